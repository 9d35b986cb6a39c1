"""The store as a program meets it: bursts, long runs, restarts and upgrades."""

import re
import sys
import threading

import anyio
import pytest

from praval import ModelResponse, ModelRuntime, errors, tool
from praval.approvals import Approvals
from praval.models import ToolCall
from praval.testing import ScriptedProvider
from tests.store.helpers import ROOT, load, sql, written
from tests.store.test_format_1 import FINISHED, IN_THIRD_ROUND, ROUNDS, STARTED, UNKNOWN


class Payer:
    """A model that calls `pay` once in each of its rounds."""

    capabilities = {"tools": True}  # noqa: RUF012

    def __init__(self, rounds=1):
        self._rounds = rounds

    async def ainvoke(self, request):
        round = (len(request.messages) + 1) // 2
        if round > self._rounds:
            return "Done"
        call = ToolCall(id=f"c{round}", name="pay", arguments={"round": round})
        return ModelResponse(finish_reason="tool_calls", tool_calls=[call])


def approved(runtime, tools, **options):
    with pytest.raises(errors.InterventionRequired) as pause:
        runtime.invoke("Pay.", tools=tools, **options)
    runtime.approve(pause.value.interventions[0].id)
    return pause.value.run_id


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_burst_of_runs_pauses_and_resumes_together(location):
    runs = 120 if "://" in location else 30  # PostgreSQL takes 100 connections.
    paid = []
    all_are_paying = anyio.Event()

    @tool(requires_approval=True)
    async def pay(round: int):
        paid.append(round)
        if len(paid) == runs:
            all_are_paying.set()
        await all_are_paying.wait()

    answers = []

    async def one_run():
        runtime = ModelRuntime(Payer(), store=location)
        with pytest.raises(errors.InterventionRequired) as pause:
            await runtime.ainvoke("Pay.", tools=[pay])
        await runtime.aapprove(pause.value.interventions[0].id)
        answers.append((await runtime.aresume(pause.value.run_id, tools=[pay])).content)

    async with anyio.create_task_group() as group:
        for _ in range(runs):
            group.start_soon(one_run)
    assert (answers, len(paid)) == (["Done"] * runs, runs)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
@pytest.mark.parametrize("origin", ["new", "upgraded"])
def test_a_long_resumed_run_writes_under_ten_times_its_conversation(tmp_path, origin):
    @tool(requires_approval=lambda arguments: arguments["round"] == 1)
    async def pay(round: int):
        return "r" * 1000

    location = str(tmp_path / "runs.db")
    if origin == "upgraded":
        load(location, ROUNDS)
    runtime = ModelRuntime(Payer(rounds=100), store=location)
    run_id = approved(runtime, [pay], max_tool_rounds=100)
    before = written()
    response = runtime.resume(run_id, tools=[pay])
    conversation = sum(len(message.model_dump_json(exclude_defaults=True)) for message in response.messages)
    assert 100_000 < conversation < written() - before < 10 * conversation


@pytest.mark.live
@pytest.mark.parametrize("is_back_first", [True, False], ids=["back before the result", "back after it"])
def test_a_result_outlasts_a_restart_of_the_server(postgres, via, is_back_first):
    seen_by_reviewer = []
    start_later = threading.Timer(0.5, postgres.start)

    @tool(requires_approval=True)
    def pay(round: int):
        postgres.stop()
        if is_back_first:
            postgres.start()
            seen_by_reviewer.extend(Approvals(postgres.url).pending())
        else:
            start_later.start()
        return "Paid"

    runtime = ModelRuntime(Payer(), store=postgres.url)
    response = via.call(runtime, "resume", approved(runtime, [pay]), tools=[pay])
    if not is_back_first:
        start_later.join()
    assert [message.text for message in response.messages[1:]] == ["Paid", "Done"]
    assert (seen_by_reviewer, runtime.pending(), runtime.resumable()) == ([], [], [])


def test_runs_of_the_first_release_go_on_from_every_state(location, via):
    paid = []

    def pay(name: str) -> str:
        paid.append(name)
        return f"paid {name}"

    def model(request):
        return " ".join(message.text for message in request.messages if message.role == "tool")

    def resume(run_id):
        return via.call(runtime, "resume", run_id, tools=tools).content

    load(location, ROUNDS)
    tools = [tool(pay, name="free"), tool(pay, name="guarded", requires_approval=True)]
    runtime = ModelRuntime(ScriptedProvider(model, model, model), store=location)
    waiting = runtime.pending()
    assert [(call.run_id, call.state) for call in waiting] == [
        (IN_THIRD_ROUND, "pending"),
        (UNKNOWN, "unknown"),
        (STARTED, "unknown"),
    ]
    runtime.approve(waiting[0].id)
    runtime.settle(waiting[1].id, result="settled")
    runtime.settle(waiting[2].id, run_again=True)

    assert resume(FINISHED) == "paid a paid b paid c paid d paid e paid f"
    assert resume(IN_THIRD_ROUND).endswith("so it did not run. No. paid f")
    assert resume(UNKNOWN) == "paid a settled"
    assert resume(STARTED) == "paid a paid b paid c"
    assert (paid, runtime.resumable()) == (["f", "c"], [])


def test_a_damaged_run_of_the_first_release_raises_and_holds_up_no_other(location):
    load(location, ROUNDS)
    sql(location, "UPDATE praval_calls SET record = '' WHERE state = 'started'")
    runtime = ModelRuntime(ScriptedProvider(), store=location)
    assert [call.run_id for call in runtime.pending()] == [IN_THIRD_ROUND, UNKNOWN]
    with pytest.raises(errors.StoreError, match=f"{STARTED} is damaged"):
        runtime.resume(STARTED)
    assert runtime.resume(FINISHED).content.endswith("paid f")


def test_the_manual_names_every_type_of_record():
    types = re.findall(
        r'^    "(\w+)": records\.', (ROOT / "src/praval/run/stored_form.py").read_text(), re.MULTILINE
    )
    manual = (ROOT / "docs" / "store-format.md").read_text()
    assert len(types) > 10
    assert [name for name in types if f"`{name}`" not in manual] == []
