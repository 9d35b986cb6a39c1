"""A tenant's budget, across runtimes, processes, crashes and outages."""

import json
import logging
import os
import signal
import time
from contextlib import ExitStack
from datetime import timedelta
from decimal import Decimal

import anyio
import pytest

from praval import Agent, Budget, ModelRuntime, errors, tool
from praval.models import ToolCall
from praval.run.accounts import accounts_for, charge
from praval.store import bookkeeper, postgres_pool, spending
from praval.testing import ScriptedProvider
from tests.store.helpers import hear, process, sql, tell
from tests.store.servers import Relay
from tests.support.metered import COUNTS, PRICE, Metered, burst, metered_reply
from tests.support.server import wait_until

IN_A_CHILD = """
import json, anyio
from praval import Budget, ModelRuntime
from praval.store import spending
from tests.support.metered import *
def runtime(model, amounts, tenant="a", **options):
    budget = Budget(scope="tenant", **amounts)
    return ModelRuntime(model, budget=budget, price=PRICE, store=sys.argv[1], tenant=tenant, **options)
"""


def tenant(location, name="a", model=None, price=PRICE, **amounts):
    budget = Budget(scope="tenant", **amounts)
    return ModelRuntime(model or Metered(), budget=budget, store=location, tenant=name, price=price)


def test_runtimes_count_the_same_spending_and_tenants_do_not(via, location):
    via.invoke(tenant(location, tokens=1000))
    with pytest.raises(errors.BudgetExceededError, match=r"tenant 'a' has used \$0.03 of"):
        via.invoke(tenant(location, cost=0.03))
    via.invoke(tenant(location, "b'; --", cost=0.03))
    spent = via.call(tenant(location), "spent")
    assert (spent.tokens, spent.cost, spent.requests, spent.period_ends) == (15, Decimal("0.03"), 1, None)


def test_a_template_sends_nothing_until_it_has_a_tenant(location):
    model = Metered()
    base = tenant(location, None, model, requests=1)
    with pytest.raises(errors.ConfigurationError, match=r"with_options\(tenant="):
        base.invoke("Hi")
    for name in "ab":
        base.with_options(tenant=name).invoke("Hi")
    with pytest.raises(errors.BudgetExceededError):
        base.with_options(tenant="a").invoke("Hi")
    assert len(model.prompts) == 2


def test_reading_creates_no_store(tmp_path):
    assert tenant(tmp_path / "db").spent().tokens == 0
    assert list(tmp_path.iterdir()) == []


def test_a_run_inside_a_tool_is_charged_once_and_held_to_both_budgets(via, location):
    inner = tenant(location, tokens=1000)
    answered = []

    async def delegate() -> str:
        """Ask many times at once."""
        answered.extend(await burst(inner, 10, "Hi"))
        return "Done"

    outer = tenant(location, model=ScriptedProvider(ToolCall(id="c", name="delegate")), tokens=60)
    with pytest.raises(errors.BudgetExceededError, match=r"Budget\(tokens=60\)"):
        via.invoke(outer, tools=[delegate])
    assert (len(answered), inner.spent().tokens, inner.spent().requests) == (3, 60, 4)


@pytest.mark.parametrize("name", ["a", None])
def test_a_run_inside_a_tool_spends_in_the_store_of_its_own_runtime(location, tmp_path, name):
    inner = tenant(location, name, requests=2)
    inner.with_options(tenant="a").invoke("Hi")

    async def delegate() -> int:
        """Ask many times at once."""
        return len(await burst(inner, 3, "Hi"))

    model = ScriptedProvider(ToolCall(id="c", name="delegate"), "Done")
    response = ModelRuntime(model, tenant="a", store=tmp_path / "other").invoke("Hi", tools=[delegate])
    assert (response.messages[1].text, inner.with_options(tenant="a").spent().requests) == ("1", 2)


def test_a_template_without_a_store_spends_in_that_of_the_outer_run(location, monkeypatch):
    monkeypatch.delenv("PRAVAL_STORE", raising=False)
    inner = tenant(None, None, requests=2)

    def delegate() -> str:
        """Ask."""
        return inner.invoke("Hi").content

    model = ScriptedProvider(ToolCall(id="c", name="delegate"), "Done")
    ModelRuntime(model, tenant="a", store=location).invoke("Hi", tools=[delegate])
    assert tenant(location).spent().requests == 1


@pytest.mark.slow
@pytest.mark.anyio
async def test_tenants_that_wait_ask_the_store_no_more_often_as_they_grow_in_number(tmp_path, monkeypatch):
    model = Metered()
    base = tenant(tmp_path / "db", None, model, tokens=1000)
    reads = []
    read = spending.read
    monkeypatch.setattr(spending, "read", lambda *some, **named: reads.append(1) or read(*some, **named))
    model.is_open = False
    async with anyio.create_task_group() as group:
        for number in [*range(60)] * 2:
            group.start_soon(base.with_options(tenant=str(number)).ainvoke, "Hi")
        await model.until_asked(60)
        await anyio.sleep(0.5)
        reads.clear()
        started = time.monotonic()
        await anyio.sleep(1)
        per_second = len(reads) / (time.monotonic() - started)
        model.is_open = True
    assert (per_second < 300, len(model.prompts)) == (True, 120)


def test_a_paused_run_that_the_budget_refuses_can_be_resumed_later(location):
    @tool(requires_approval=True)
    def refund() -> str:
        """Refund the order."""
        return "Refunded"

    runtime = tenant(location, model=ScriptedProvider(ToolCall(id="c", name="refund"), "Done"), tokens=15)
    with pytest.raises(errors.InterventionRequired) as paused:
        runtime.invoke("Hi", tools=[refund])
    runtime.approve(paused.value.interventions[0].id)
    with pytest.raises(errors.BudgetExceededError):
        runtime.resume(paused.value.run_id, tools=[refund])
    richer = runtime.with_options(budget=Budget(tokens=100, scope="tenant"))
    assert richer.resume(paused.value.run_id, tools=[refund]).content == "Done"
    assert runtime.spent().tokens == 30


def test_an_agent_and_a_map_spend_the_tenants_budget(location):
    runtime = tenant(location, tokens=60)
    Agent("clerk", runtime).chat("Hi")
    assert [result.error for result in runtime.map(["Hi"] * 8)].count(None) == 3


def test_attempts_of_another_process_can_be_charged(location):
    attempts = ModelRuntime(Metered(), price=PRICE).invoke("Hi").attempts
    runtime = tenant(location)
    anyio.run(charge, accounts_for(runtime.assembly.setup, runtime.assembly.store, (), ()), attempts * 2)
    assert (runtime.spent().tokens, runtime.spent().requests) == (30, 2)


def test_a_model_without_a_price_does_not_end_the_tenants_budget_in_money(location):
    tenant(location, price=None, tokens=100).invoke("Hi")
    assert tenant(location, cost=1).invoke("Hi").content == "Fine"


def test_rows_and_past_periods_do_not_pile_up(location, monkeypatch):
    monkeypatch.setattr(bookkeeper, "_ADD_UP_AT", 4)
    monkeypatch.setattr(bookkeeper, "_DROP_EVERY_SECONDS", 0)
    tenant(location, "gone", per=timedelta(days=1)).invoke("Hi")
    sql(location, "UPDATE praval_spending SET starts = starts - 172800, ends = ends - 172800")
    runtime = tenant(location)
    for _ in range(15):
        runtime.invoke("Hi")
    assert (runtime.spent().tokens, runtime.spent().requests) == (225, 15)
    tenants = sql(location, "SELECT tenant FROM praval_spending")
    assert set(tenants) == {("a",)} and len(tenants) <= 6


def test_a_store_that_cannot_be_used_sends_nothing(via, tmp_path):
    (tmp_path / "db").write_text("This is no database. " * 50)
    model = Metered()
    with pytest.raises(
        errors.StoreError, match="budget of tenant 'a' cannot be checked, so nothing was sent"
    ):
        via.invoke(tenant(tmp_path / "db", model=model, tokens=100))
    assert model.prompts == []


def test_a_settlement_that_fails_keeps_the_answer_and_is_written_later(location, caplog):
    def take_the_table_away(request):
        sql(location, "ALTER TABLE praval_spending RENAME TO away")
        return "Fine"

    runtime = tenant(location, model=ScriptedProvider(take_the_table_away), tokens=100)
    with caplog.at_level(logging.WARNING, "praval"):
        assert runtime.invoke("Hi").content == "Fine"
    assert "will be tried again" in caplog.text
    sql(location, "ALTER TABLE away RENAME TO praval_spending")
    assert wait_until(lambda: runtime.spent().tokens == 15, 5)


@pytest.mark.slow
def test_a_live_request_outlasts_the_expiry(location, monkeypatch):
    monkeypatch.setattr(spending, "EXPIRY_SECONDS", 0.9)
    seen = []

    class Slow(Metered):
        async def ainvoke(self, request):
            await anyio.sleep(1.2)
            seen.append((await runtime.aspent()).tokens)
            return await super().ainvoke(request)

    runtime = tenant(location, model=Slow(), tokens=100)
    runtime.invoke("Hi")
    assert (seen, runtime.spent().tokens) == ([0], 15)


HOLDER = f"""{IN_A_CHILD}
spending.EXPIRY_SECONDS = 1
class Held(Metered):
    async def ainvoke(self, request):
        print("sent")
        await anyio.to_thread.run_sync(wait)
        return await super().ainvoke(request)
print(runtime(Held(), {{"tokens": 1000}}).invoke(PROMPT, max_output_tokens=100).content)
"""


@pytest.mark.slow
def test_the_reservation_of_a_killed_process_expires_and_is_charged(location):
    runtime = tenant(location, tokens=1000)
    with process(location, HOLDER) as child:
        assert hear(child) == "sent"
        child.kill()
    assert runtime.spent().tokens == 0
    runtime.invoke("Hi")  # It waits for the expiry.
    spent = runtime.spent()
    assert spent.requests == 2 and 15 + 200 < spent.tokens < 15 + 230 and spent.cost > Decimal("0.5")


@pytest.mark.slow
def test_a_frozen_process_that_wakes_is_not_charged_twice(location):
    runtime = tenant(location, tokens=1000)
    with process(location, HOLDER) as child:
        assert hear(child) == "sent"
        os.kill(child.pid, signal.SIGSTOP)
        assert wait_until(lambda: runtime.spent().tokens > 200, 5)
        os.kill(child.pid, signal.SIGCONT)
        tell(child)
        assert hear(child) == "Fine"
    assert (runtime.spent().tokens, runtime.spent().requests) == (15, 1)


@pytest.mark.slow
def test_a_cancel_just_before_the_exit_is_still_written(location):
    code = f"""{IN_A_CHILD}
async def main():
    model = Metered()
    async with anyio.create_task_group() as group:
        group.start_soon(runtime(model, {{}}).ainvoke, "Hang")
        await model.until_asked(1)
        group.cancel_scope.cancel()
anyio.run(main)
"""
    with process(location, code) as child:
        assert (child.wait(20), child.stderr.read()) == (0, "")
    assert sql(location, "SELECT state, requests FROM praval_spending") == [("settled", 1)]


@pytest.mark.slow
def test_a_forked_child_keeps_its_own_books(location):
    code = f"""{IN_A_CHILD}
made = runtime(Metered(), {{"tokens": 1000}})
made.invoke("Hi")
if os.fork() == 0:
    made.invoke("Hi")
    os._exit(0)
os.wait()
print("done")
"""
    with process(location, code, "-W", "ignore") as child:
        assert hear(child) == "done"
    assert tenant(location).spent().tokens == 30


@pytest.mark.slow
def test_four_processes_pass_the_budget_by_less_than_one_request(location, server):
    code = f"""{IN_A_CHILD}
while line := wait():
    name, amounts = json.loads(line)
    made = runtime("openai-chat:test", amounts, name, base_url={server.url!r}, api_key="x")
    print(len(anyio.run(lambda: burst(made, 75, max_output_tokens=OUTPUT))))
"""
    with ExitStack() as stack:
        children = [stack.enter_context(process(location, code)) for _ in range(4)]
        for count in ("as estimated", "a token a byte"):
            server.default = metered_reply(COUNTS[count])
            for amount, limit in (("tokens", 10_000), ("cost", 15), ("requests", 25)):
                name = f"{amount} {count}"
                server.requests.clear()
                for child in children:
                    print(json.dumps([name, {amount: limit}]), file=child.stdin, flush=True)
                answered = sum(int(hear(child)) for child in children)
                spent = tenant(location, name).spent()
                used = getattr(spent, amount)
                assert answered == spent.requests == len(server.requests)
                assert limit <= used < limit + used / answered


@pytest.mark.live
@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_an_outage_fails_closed_and_loses_no_answer(location, monkeypatch):
    monkeypatch.setattr(postgres_pool, "RETRY_SECONDS", 0.3)
    relay = Relay(location)

    def go_down(request):
        relay.is_down = True
        return "Fine"

    runtime = tenant(relay.url, model=ScriptedProvider(go_down), tokens=1000)
    assert runtime.invoke("Hi").content == "Fine"
    began = time.monotonic()
    results = list(runtime.map(["Hi"] * 30, concurrency=30))
    assert {type(result.error) for result in results} == {errors.StoreError}
    assert time.monotonic() - began < 5
    relay.is_down = False
    assert wait_until(lambda: tenant(location).spent().tokens == 15, 15)
    relay.close()


@pytest.mark.live
@pytest.mark.parametrize("store", ["postgres"], indirect=True)
@pytest.mark.parametrize("statement", [b"INSERT INTO praval_spending", b"WITH given"])
def test_a_lost_reply_charges_once(location, statement):
    of_other_tests = set(bookkeeper._at_work)  # One whose schema was dropped under it keeps trying.
    relay = Relay(location + "&sslmode=disable")
    runtime = tenant(relay.url, tokens=1000)
    runtime.invoke("Hi")
    relay.lose_reply_to = statement
    runtime.invoke("Hi")
    assert relay.lose_reply_to is None
    assert (runtime.spent().tokens, runtime.spent().requests) == (30, 2)
    assert wait_until(lambda: bookkeeper._at_work <= of_other_tests, 5)
    relay.close()
