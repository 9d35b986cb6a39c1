"""A batch is reserved before it is submitted, holds while it is out, and is settled once."""

import re
from decimal import Decimal

import pytest

from praval import Budget, Price
from praval.bulk.funds import Funds
from praval.errors import (
    AuthenticationError,
    BudgetExceededError,
    ConfigurationError,
    InvalidRequestError,
    StoreError,
)
from praval.store.map_claims import JobClaim
from tests.bulk.jobs import answers, prompts, said

slow = pytest.mark.slow
ROW = {"max_output_tokens": 100}
"""Each row then reserves a little over 100 tokens, and uses 15."""


@pytest.fixture(params=["tenant", pytest.param("runtime", marks=slow)])
def budgeted(request, account):
    def make(most_rows=None, **amounts):
        return account.runtime(most_rows, budget=Budget(scope=request.param, **amounts), tenant="acme")

    return make


def test_a_batch_that_may_not_fit_is_not_submitted(account, budgeted):
    runtime = budgeted(tokens=300)
    with pytest.raises(BudgetExceededError, match=r"3 rows may use 3\d\d tokens"):
        account.run(prompts(3), runtime, **ROW)
    assert account.service.calls.total() == 0
    assert said(account.run(prompts(3), runtime, max_output_tokens=50)) == answers(3)
    assert (runtime.spent().tokens, runtime.spent().requests) == (45, 3)


@pytest.mark.parametrize(
    ("limits", "longest"),
    [
        ({"output_limit": 50_000, "context_window": 200_000}, 50_000),
        ({"context_window": 200_000}, 200_000),
        ({}, 2**21),
    ],
)
def test_without_a_token_limit_each_row_reserves_the_longest_answer(account, limits, longest):
    def with_tokens(tokens):
        budget = Budget(tokens=tokens, scope="runtime")
        return account.runtime(model="openai:unlisted", capabilities={"batch": True, **limits}, budget=budget)

    with pytest.raises(BudgetExceededError, match="max_output_tokens"):
        account.run(prompts(2), with_tokens(2 * longest))
    assert account.service.calls.total() == 0
    assert said(account.run(prompts(2), with_tokens(2 * longest + 100))) == answers(2)


@slow
@pytest.mark.parametrize(
    ("provider", "options", "output"),
    [
        ("openai-chat", {"n": 8}, 800),
        ("gemini", {"generationConfig": {"candidateCount": 8}}, 800),
        ("anthropic", {"max_tokens": 5000}, 5000),
        ("openai", {"max_output_tokens": 5000}, 5000),
        ("openai", {"max_output_tokens": None}, 20_000),
    ],
)
def test_what_provider_options_allow_is_reserved(new_account, provider, options, output):
    account = new_account(provider)
    runtime = account.runtime(
        budget=Budget(tokens=500, scope="runtime"), capabilities={"output_limit": 20_000}
    )
    with pytest.raises(BudgetExceededError) as raised:
        account.run(prompts(1), runtime, provider_options={provider: options}, **ROW)
    reserved = re.search(r"may use ([\d,]+) tokens", str(raised.value))[1].replace(",", "")
    assert output < int(reserved) < output + 100


@slow
def test_a_batch_that_cannot_fit_never_holds_the_budget(account, budgeted, monkeypatch):
    set_aside = []
    monkeypatch.setattr(Funds, "set_aside", set_aside.append)
    with pytest.raises(BudgetExceededError):
        account.run(prompts(3), budgeted(tokens=300), **ROW)
    assert set_aside == []


@slow
def test_of_two_batches_that_each_saw_room_the_later_is_refused(account, budgeted, monkeypatch):
    async def see_room(funds, most):
        pass

    monkeypatch.setattr(Funds, "require_room", see_room)
    runtime = budgeted(tokens=300, requests=3)
    account.leave_running(prompts(2), runtime, **ROW)
    with pytest.raises(BudgetExceededError, match=r"0 are used and 2\d\d reserved"):
        account.run(["other"], runtime, job="other", **ROW)
    assert said(account.run(["other"], runtime, job="other", max_output_tokens=16)) == ["Re: other"]


def test_the_reservation_holds_after_a_restart_and_is_settled_once(account, budgeted):
    account.leave_running(prompts(2), budgeted(tokens=300), **ROW)
    runtime = budgeted(tokens=300)
    account.leave_running(prompts(2), runtime, **ROW)
    with pytest.raises(BudgetExceededError, match=r"0 are used and 2\d\d reserved.* Collecting other jobs"):
        account.run(["other"], runtime, job="other", **ROW)

    for _ in range(2):
        assert said(account.run(prompts(2), runtime, **ROW)) == answers(2)
        assert (runtime.spent().tokens, runtime.spent().requests) == (30, 2)
    assert said(account.run(["other"], runtime, job="other", **ROW)) == ["Re: other"]


@slow
def test_a_batch_waits_for_the_room_that_an_earlier_one_frees(account, budgeted):
    assert said(account.run(prompts(4), budgeted(most_rows=2, tokens=300), **ROW)) == answers(4)
    account.require_each_once(4)


@slow
def test_a_job_that_runs_out_half_way_goes_on_under_a_larger_budget(account, budgeted):
    with pytest.raises(
        BudgetExceededError, match=r"2 are used\. Raise the budget, and make the same call again\.$"
    ):
        account.run(prompts(4), budgeted(most_rows=2, requests=3), **ROW)
    with pytest.raises(InvalidRequestError, match="To pay for all of its rows again"):
        account.run(prompts(4), budgeted(most_rows=2, requests=9), max_output_tokens=16)
    assert said(account.run(prompts(4), budgeted(most_rows=2, requests=9), **ROW)) == answers(4)
    account.require_each_once(4)


@slow
def test_a_refused_submission_gives_its_reservation_back(account, budgeted):
    runtime = budgeted(requests=2)
    account.service.faults.refuse("create", 401)
    with pytest.raises(AuthenticationError):
        account.run(prompts(2), runtime)
    assert runtime.spent().requests == 0
    assert said(account.run(prompts(2), runtime)) == answers(2)


@slow
def test_money_is_reserved_and_charged_at_the_batch_price(account, budgeted):
    runtime = budgeted(cost=1)
    [result] = account.run(prompts(1), runtime, max_output_tokens=10_000)
    [attempt] = result.response.attempts
    listed = attempt.tariff.listed_price({}, attempt.started_at)
    assert (
        runtime.spent().cost
        == result.response.cost
        == listed.cost({"input_tokens": 10, "output_tokens": 5}) / 2
    )

    most = listed.cost({"output_tokens": 10_000})
    enough = budgeted(cost=most * Decimal("0.6"))
    assert said(account.run(prompts(1), enough, job="other", max_output_tokens=10_000)) == answers(1)
    with pytest.raises(BudgetExceededError, match=r"may use \$") as raised:
        account.run(prompts(1), budgeted(cost=most * Decimal("0.4")), job="third", max_output_tokens=10_000)
    assert most / 2 < raised.value.batch_cost < most * Decimal("0.51")


@slow
def test_a_budget_in_money_needs_a_price(account):
    options = {"model": "openai:unlisted", "budget": Budget(cost=1), "capabilities": {"batch": True}}
    with pytest.raises(ConfigurationError, match="no known price"):
        account.run(prompts(1), account.runtime(**options), **ROW)
    assert said(account.run(prompts(1), account.runtime(price=Price(1, 1), **options), **ROW)) == answers(1)


@slow
def test_a_batch_that_is_collected_twice_counts_once(account, budgeted, monkeypatch):
    replace = JobClaim.replace_submission

    def fail_at_the_end(claim, submission, was):
        if submission.state == "collected":
            raise StoreError("The disk is full.")
        replace(claim, submission, was)

    runtime = budgeted(tokens=10_000)
    with monkeypatch.context() as patch:
        patch.setattr(JobClaim, "replace_submission", fail_at_the_end)
        with pytest.raises(StoreError):
            account.run(prompts(2), runtime, **ROW)
    assert said(account.run(prompts(2), runtime, **ROW)) == answers(2)
    assert runtime.spent().tokens == runtime.usage.total_tokens == 30


@slow
def test_a_batch_that_is_given_up_is_charged_its_reservation(account):
    runtime = account.runtime(budget=Budget(tokens=1000, scope="tenant"), tenant="acme")
    account.leave_running(prompts(2), runtime, **ROW)
    assert runtime.spent().tokens == 0
    runtime.delete_map_job("job", force=True)
    assert 200 < runtime.spent().tokens < 300
