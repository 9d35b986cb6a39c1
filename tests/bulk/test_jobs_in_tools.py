"""A job that begins inside a tool has the tenant and the budgets of that tool's run."""

import threading
from datetime import timedelta

import pytest

from praval import Budget, ModelRuntime, tool
from praval.errors import BudgetExceededError, InvalidRequestError, PravalError
from praval.models import ToolCall
from praval.testing import Reply, ScriptedProvider
from tests.bulk.jobs import answers, mapped, prompts, said
from tests.support.speakers import say

slow = pytest.mark.slow
CALL = Reply(tool_calls=[ToolCall(id="call_1", name="work", arguments={})])


@pytest.fixture
def in_a_tool(store):
    def run(action, **options):
        """Gives what `action` gave or raised, and the outer runtime."""
        outcomes = []

        def work() -> str:
            try:
                outcomes.append(action())
            except PravalError as error:
                outcomes.append(error)
            return "Worked."

        outer = ModelRuntime(ScriptedProvider(CALL, "Done."), store=store, **options)
        outer.invoke("Go.", tools=[work])
        return outcomes[0], outer

    return run


@pytest.mark.parametrize("batch", [True, pytest.param(False, marks=slow)])
def test_each_tenant_has_its_own_job_and_pays_for_it(new_account, in_a_tool, batch):
    account = new_account(chat=say("Re: row 0"))
    shared = account.runtime()
    options = {} if batch else {"batch": False, "poll_interval": None}

    def work():
        return said(account.run(prompts(1), shared, **options)), shared.map_job("job").answered

    for tenant in ("acme", "other"):
        outcome, outer = in_a_tool(work, tenant=tenant, budget=Budget(requests=9, scope="tenant"))
        assert outcome == (answers(1), 1)
        assert [job.name for job in outer.list_map_jobs()] == ["job"]
        assert outer.spent().requests == 3
    assert shared.list_map_jobs() == []


@slow
@pytest.mark.parametrize("scope", ["run", "runtime", "tenant"])
def test_a_batch_must_fit_in_the_budget_of_the_outer_run(account, in_a_tool, scope):
    budget = Budget(requests=3, scope=scope)
    outcome, _ = in_a_tool(lambda: account.run(prompts(3)), tenant="acme", budget=budget)
    assert isinstance(outcome, BudgetExceededError)
    assert not account.service.submitted


@slow
def test_a_batch_that_cannot_be_reserved_there_is_refused(account, in_a_tool, tmp_path):
    elsewhere = account.runtime(store=tmp_path / "other.db")
    daily = account.runtime(budget=Budget(requests=9, scope="tenant", per=timedelta(days=1)))
    for runtime in (elsewhere, daily):
        outcome, _ = in_a_tool(
            lambda runtime=runtime: account.run(prompts(1), runtime),
            tenant="acme",
            budget=Budget(requests=9, scope="tenant"),
        )
        assert isinstance(outcome, InvalidRequestError) and "outside the tool" in str(outcome)
    assert not account.service.submitted


@slow
def test_the_timeout_of_the_tool_is_not_stored_as_the_error_of_each_row(store):
    ended = threading.Event()
    slow_model = ModelRuntime(ScriptedProvider(Reply("Late.", delay=60), repeat=True), store=store)

    @tool(timeout=0.2)
    def work() -> str:
        try:
            return str(mapped(slow_model, prompts(3), job="job", concurrency=1))
        finally:
            ended.set()

    ModelRuntime(ScriptedProvider(CALL, "Done."), store=store).invoke("Go.", tools=[work])
    assert ended.wait(10)
    assert slow_model.map_job("job").failed == 0
