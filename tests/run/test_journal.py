"""What a resumed run writes to its store, and what it does when a write fails or is cancelled."""

import json
import threading
from pathlib import Path

import anyio
import pytest

from praval import ModelResponse, ModelRuntime, errors, tool
from praval.models import ToolCall
from praval.testing import ScriptedProvider
from tests.run.test_stuck_runs import Till, approved, pay


class Meddled:
    """A claim that calls `meddle(kinds, append)` in place of each append."""

    def __init__(self, claim, meddle):
        self.read = claim.read
        self.release = claim.release
        self.posts_after = claim.posts_after
        self.in_a_thread = claim.in_a_thread
        self.correspond = claim.correspond
        self._claim = claim
        self._meddle = meddle

    def append(self, write):
        kinds = [json.loads(record)["type"] for record in write.records]
        self._meddle(kinds, lambda: self._claim.append(write))


@pytest.fixture
def meddle_with(monkeypatch):
    def install(runtime, meddle):
        store = runtime.approvals.location.open()
        claim = store.claim
        monkeypatch.setattr(store, "claim", lambda *arguments: Meddled(claim(*arguments), meddle))

    return install


@pytest.mark.parametrize("was_committed", [False, True])
def test_a_call_whose_start_was_not_stored_does_not_run_and_needs_no_settling(
    via, store, meddle_with, was_committed
):
    till = Till()
    runtime, _, run_id = approved(store, till, "Done")
    failures = [errors.StoreError("The disk is full.")]

    def fail_once(kinds, append):
        if was_committed or not failures:
            append()
        if failures:
            raise failures.pop()

    meddle_with(runtime, fail_once)
    with pytest.raises(errors.StoreError, match="disk is full") as raised:
        via.call(runtime, "resume", run_id, tools=till.tools)
    assert "did not run" in raised.value.partial.messages[-1].text
    assert (till.paid, runtime.pending(), runtime.resumable()) == ([], [], [run_id])
    assert (runtime.resume(run_id, tools=till.tools).content, till.paid) == ("Done", [100])


def test_a_result_that_could_not_be_stored_at_first_is_stored_at_the_end(via, store, meddle_with):
    till = Till()
    runtime, _, run_id = approved(store, till, "Done")
    failures = [errors.StoreError("The disk is full.")]

    def fail_once(kinds, append):
        if "call_finished" in kinds and failures:
            raise failures.pop()
        append()

    meddle_with(runtime, fail_once)
    with pytest.raises(errors.StoreError) as raised:
        via.call(runtime, "resume", run_id, tools=till.tools)
    assert (raised.value.partial.messages[-1].text, runtime.pending()) == ("Paid", [])
    assert (runtime.resume(run_id, tools=till.tools).content, till.paid) == ("Done", [100])


def test_a_store_that_stays_down_is_not_waited_for_by_each_call(via, store, meddle_with):
    till = Till()
    runtime, _, run_id = approved(store, till, [pay(amount) for amount in range(50)])
    tries = []

    def fail_from_the_second_round(kinds, append):
        if tries or ("call_started" in kinds and till.paid):
            tries.append(kinds)
            raise errors.StoreError("It is down.")
        append()

    meddle_with(runtime, fail_from_the_second_round)
    with pytest.raises(errors.StoreError):
        via.call(runtime, "resume", run_id, tools=till.tools)
    assert till.paid == [100] and len(tries) <= 3


@pytest.mark.anyio
async def test_a_cancel_while_a_start_is_being_stored_leaves_the_call_ready(store, meddle_with):
    till = Till()
    runtime, _, run_id = await anyio.to_thread.run_sync(approved, store, till, "Done")
    scope = anyio.CancelScope()

    cancelled = threading.Event()
    loop = anyio.lowlevel.current_token()

    def cancel_at_the_start(kinds, append):
        append()
        if "call_started" in kinds and not cancelled.is_set():
            cancelled.set()
            anyio.from_thread.run_sync(scope.cancel, token=loop)

    meddle_with(runtime, cancel_at_the_start)
    with scope:
        await runtime.aresume(run_id, tools=till.tools)
    assert scope.cancelled_caught and (till.paid, await runtime.apending()) == ([], [])
    assert ((await runtime.aresume(run_id, tools=till.tools)).content, till.paid) == ("Done", [100])


@pytest.mark.anyio
async def test_a_person_who_settles_a_call_just_before_its_retry_wins(store, meddle_with):
    entered = []
    scope = anyio.CancelScope()

    @tool(requires_approval=True, idempotent=True)
    async def ship():
        entered.append(True)
        scope.cancel()
        await anyio.sleep_forever()

    runtime = ModelRuntime(ScriptedProvider(ToolCall(id="c", name="ship"), "Done"), store=store)
    with pytest.raises(errors.InterventionRequired) as raised:
        await runtime.ainvoke("Ship.", tools=[ship])
    [call] = raised.value.interventions
    await runtime.aapprove(call.id)
    with scope:
        await runtime.aresume(call.run_id, tools=[ship])
    settled = threading.Event()

    def settle_first(kinds, append):
        if not settled.is_set():
            settled.set()
            runtime.settle(call.id, result="Shipped by hand")
        append()

    meddle_with(runtime, settle_first)
    response = await runtime.aresume(call.run_id, tools=[ship])
    assert ([message.text for message in response.messages], entered) == (
        ["", "Shipped by hand", "Done"],
        [True],
    )


def bytes_written():
    counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counts["wchar"])


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="only Linux counts what a process writes")
@pytest.mark.slow
def test_a_thousand_rounds_write_under_ten_times_their_conversation(tmp_path):
    class Steps:
        capabilities = {"tools": True}  # noqa: RUF012

        async def ainvoke(self, request):
            number = len(request.messages) // 2
            if number == 1000:
                return "Done"
            call = ToolCall(id=f"c{number}", name="step", arguments={"number": number})
            return ModelResponse(tool_calls=[call])

    @tool(requires_approval=lambda arguments: arguments["number"] == 0)
    async def step(number: int):
        return "x" * 1000

    runtime = ModelRuntime(Steps(), store=tmp_path / "runs.db")
    with pytest.raises(errors.InterventionRequired) as raised:
        runtime.invoke("Go.", tools=[step], max_tool_rounds=1000)
    runtime.approve(raised.value.interventions[0].id)
    before = bytes_written()
    response = runtime.resume(raised.value.run_id, tools=[step])
    written = bytes_written() - before
    size = sum(len(message.model_dump_json(exclude_defaults=True)) for message in response.messages)
    assert len(response.messages) == 2001 and size < written < 10 * size
    assert runtime.resume(raised.value.run_id) == response


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_burst_of_runs_shares_a_few_threads(store):
    till = Till()
    most_threads = 0

    def answer(request):
        nonlocal most_threads
        most_threads = max(most_threads, threading.active_count())
        return "Done" if request.messages[-1].role == "tool" else pay(100)

    runtime = ModelRuntime(ScriptedProvider(*[answer] * 300), store=store)

    async def pause_approve_and_resume():
        with pytest.raises(errors.InterventionRequired) as raised:
            await runtime.ainvoke("Pay.", tools=till.tools)
        await runtime.aapprove(raised.value.interventions[0].id)
        await runtime.aresume(raised.value.run_id, tools=till.tools)

    threads_before = threading.active_count()
    async with anyio.create_task_group() as group:
        for _ in range(150):
            group.start_soon(pause_approve_and_resume)
    assert till.paid == [100] * 150 and most_threads < threads_before + 75
