"""A reader that attaches at any time, or again from any cursor, ends with exactly the final text."""

import random
import threading

import anyio
import pytest

from praval import Compaction, Reask, ToolContext, ToolSpec, errors, tool
from praval.durable import RunStore
from praval.testing import Reply
from tests.compaction.models import TASK, Reader, Windowed, read
from tests.durable.helpers import Screen, running
from tests.shaping.helpers import call, hooks, paused, scripted
from tests.store.helpers import sql
from tests.support.interfaces import SYNC
from tests.support.server import wait_until

WORDS = "one two three four five six seven eight nine ten"


def stock():
    return "Seven"


@tool(requires_approval=True)
def refund():
    return "Refunded"


def test_a_finished_run_is_told_as_its_stream_was(via, store):
    steps = Reply("Let me look.", [call("stock"), call("nothing")], "Hm."), Reply("{"), Reply('{"n": 7}')
    runtime, _ = scripted(*steps, store=store)
    streamed = via.stream(runtime, tools=[stock], response_schema={"type": "object"}, run_id="r")
    screen = Screen().read(RunStore(store).follow("r"))
    text = ("delta", "partial", "tool_call_delta")
    assert [kind for kind in screen.kinds if kind not in text] == [k for k in streamed.kinds if k not in text]
    assert screen.turns == [
        {"delta": "Let me look.", "reasoning_delta": "Hm."},
        {"delta": '{"n": 7}', "reasoning_delta": ""},
    ]
    assert (screen.response, screen.of("start")) == (streamed.response, streamed.of("start"))


def test_every_cursor_gives_just_what_followed_it(store):
    steps = Reply("Look.", [call("stock"), call("nothing")], "Hm."), Reply("Yours.", [call("weigh")])
    runtime, _ = scripted(*steps, store=store)
    runtime.invoke("Hi", tools=[stock, ToolSpec("weigh")], run_id="r")
    told = list(runtime.follow("r"))
    assert [call.name for call in told[-1][1].response.tool_calls] == ["weigh"]
    for place, (cursor, _) in enumerate(told):
        assert [event for _, event in runtime.follow("r", after=cursor)] == [e for _, e in told[place + 1 :]]


@pytest.mark.parametrize("after", ["", "7", 7, "0-" * 10 + "0", "f" * 10_000, "other"])
def test_what_is_no_cursor_of_the_run_is_refused(store, after):
    runtime, _ = scripted("One", "Two", store=store)
    for run_id in ("r", "other"):
        runtime.invoke("Hi", run_id=run_id)
    if after == "other":
        after = next(runtime.follow("other"))[0]
    with pytest.raises(errors.InvalidRequestError, match="no cursor"):
        runtime.afollow("r", after=after)


@pytest.mark.slow
@pytest.mark.anyio
async def test_text_and_progress_come_while_they_happen_and_are_not_kept(store):
    was_seen = anyio.Event()

    async def pack(context: ToolContext):
        context.progress({"done": 1})
        await was_seen.wait()

    runtime, _ = scripted(call("pack"), Reply(WORDS, delay=0.03), store=store)
    async with running(runtime, runtime.ainvoke("Hi", tools=[pack], run_id="r")):
        following = RunStore(store).afollow("r")
        screen = await Screen().aread(following, until="tool_progress")
        was_seen.set()
        await screen.aread(following)
    assert [event.value for event in screen.of("tool_progress")] == [{"done": 1}]
    assert screen.texts == ["", WORDS] and len(screen.of("delta")) > 1
    assert sql(store, "SELECT * FROM praval_pieces") == []


@pytest.mark.anyio
async def test_a_turns_pieces_go_once_it_is_in_the_log_though_the_run_goes_on(store):
    async def wait():
        while sql(store, "SELECT * FROM praval_pieces"):
            await anyio.sleep(0.01)

    runtime, _ = scripted(Reply(WORDS, [call("wait")], delay=0.02), "Done", store=store)
    async with running(runtime, runtime.ainvoke("Hi", tools=[wait], run_id="r")) as attempt:
        while not sql(store, "SELECT * FROM praval_pieces"):
            await anyio.sleep(0.01)
    assert attempt.response.content == "Done"


@pytest.mark.anyio
@pytest.mark.parametrize("when", ["before the next try", "after it"])
async def test_a_lost_turn_is_withdrawn(store, when):
    runtime, _ = scripted(Reply("Wrong " * 500, delay=0.01), "Right", store=store)
    async with running(runtime, runtime.ainvoke("Hi", run_id="r")) as first:
        screen = await Screen().aread(runtime.afollow("r"), until="delta")
        await first.abort()
    if when == "before the next try":
        await screen.aread(runtime.afollow("r", after=screen.cursor), until="retry")
        assert screen.texts == []
    await runtime.ainvoke("Hi", run_id="r")
    await screen.aread(runtime.afollow("r", after=screen.cursor))
    assert (screen.texts, len(screen.of("retry"))) == (["Right"], 1)


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("seed", range(3))
async def test_readers_that_keep_leaving_end_with_the_final_text(store, seed):
    """Turns are cut and retried, refused by a hook, and lost with their caller."""
    chance = random.Random(seed)

    def reply(*calls, **fields):
        text = " ".join(f"{chance.randrange(100)}é😀" for _ in range(chance.randrange(4, 12)))
        return Reply(text, calls, chance.choice(["", f"Hm {chance.random()}."]), delay=0.012, **fields)

    def judge(step, response):
        if response.content == refused.text:
            raise Reask("No.")

    refused = reply()
    kept = [reply(call("stock")), reply()]
    runtime, _ = scripted(reply(cut=True), kept[0], refused, reply(cut=True), kept[1], store=store)
    screens = [Screen() for _ in range(4)]

    async def read(screen):
        await anyio.sleep(chance.random() * 0.3)
        while "final" not in screen.kinds:
            await screen.aread(
                runtime.afollow("r", after=screen.cursor), until=chance.choice(["delta", "usage"])
            )

    invocation = runtime.ainvoke("Hi", tools=[stock], hooks=[hooks(after_step=judge)], run_id="r")
    async with running(runtime, invocation), anyio.create_task_group() as group:
        for screen in screens:
            group.start_soon(read, screen)
    for screen in screens:
        assert screen.turns == [{"delta": one.text, "reasoning_delta": one.reasoning} for one in kept]
        assert [len(screen.of(kind)) for kind in ("start", "tool_call", "tool_result")] == [1, 1, 1]


@pytest.mark.anyio
@pytest.mark.parametrize("end", ["accepted", "failed", "cancelled"])
async def test_a_turn_that_is_held_back_reaches_no_reader(store, end):
    is_judging = anyio.Event()

    async def judge(step, response):
        if step.number == 1:
            raise Reask("No.")
        if "SECRET" in response.content:
            is_judging.set()
            await anyio.sleep(60 if end == "cancelled" else 0)
            raise OSError

    second = "Fine" if end == "accepted" else "SECRET again"
    runtime, _ = scripted(Reply("SECRET " * 8, delay=0.015), second, store=store)
    guard = hooks(after_step=judge, holds_output=True)
    screen = Screen()
    async with running(runtime, runtime.ainvoke("Hi", hooks=[guard], run_id="r")) as attempt:
        if end == "cancelled":
            await is_judging.wait()
            assert "SECRET" not in (await runtime.aexport_run("r")).to_json()
            await attempt.abort()
            await runtime.acancel("r")
        try:
            await screen.aread(runtime.afollow("r"))
        except errors.HookError as error:
            assert "SECRET" not in error.partial.model_dump_json()
    assert screen.texts == (["Fine"] if end == "accepted" else [])
    assert "SECRET" not in repr(screen.told) + (await runtime.aexport_run("r")).to_json()


def test_a_pause_ends_the_loop_and_its_cursor_waits_for_what_follows(store):
    runtime, _ = scripted(call("refund"), "Done", store=store)
    pause = paused(SYNC, runtime, tools=[refund])
    screen = Screen().read(runtime.follow(pause.run_id))
    assert screen.kinds == ["start", "tool_call", "usage", "approval_required", "final"]
    assert (screen.response, screen.of("approval_required")[0].interventions) == (
        pause.partial,
        pause.interventions,
    )
    patient = Screen()
    readers = [
        threading.Thread(target=screen.read, args=[runtime.follow(pause.run_id, after=screen.cursor)]),
        threading.Thread(target=patient.read, args=[runtime.follow(pause.run_id, through_pauses=True)]),
    ]
    for reader in readers:
        reader.start()
    assert wait_until(lambda: patient.of("approval_required"), 10)
    runtime.approve(pause.interventions[0].id)
    runtime.resume(pause.run_id, tools=[refund])
    for reader in readers:
        reader.join()
    assert screen.texts == patient.texts == ["", "Done"]
    assert (len(screen.of("approval_required")), len(patient.of("final"))) == (1, 1)
    assert "approval_required" not in Screen().read(runtime.follow(pause.run_id)).kinds


def test_a_failed_run_raises_its_class_and_never_its_text(store):
    runtime, _ = scripted(call("stock"), Reply("SECRET", status=401), store=store)
    with pytest.raises(errors.AuthenticationError):
        runtime.invoke("Hi", tools=[stock], run_id="r")
    screen = Screen()
    with pytest.raises(errors.AuthenticationError, match="has failed") as raised:
        screen.read(runtime.follow("r"))
    assert screen.kinds[-1] == "tool_result" and raised.value.partial.messages[-1].text == "Seven"
    assert "SECRET" not in repr(sql(store, "SELECT * FROM praval_log"))


@pytest.mark.anyio
async def test_a_timeout_around_a_read_loses_nothing(store):
    runtime, _ = scripted(Reply(WORDS, delay=0.02), store=store)
    screen = Screen()
    async with running(runtime, runtime.ainvoke("Hi", run_id="r")):
        following = runtime.afollow("r")
        patience = random.Random(1)
        while "final" not in screen.kinds:
            with anyio.move_on_after(patience.random() * 0.04):
                screen.show(*await anext(following))
    assert screen.texts == [WORDS] and not screen.of("retry")


@pytest.mark.anyio
async def test_a_reader_of_a_run_that_is_deleted_is_told(store):
    runtime, _ = scripted(call("refund"), store=store)
    with pytest.raises(errors.InterventionRequired):
        await runtime.ainvoke("Hi", tools=[refund], run_id="r")
    following = runtime.afollow("r", through_pauses=True)
    await Screen().aread(following, until="approval_required")
    await runtime.adelete_run("r")
    with pytest.raises(errors.NotFoundError, match="deleted"):
        await Screen().aread(following)


def test_compaction_is_told_as_in_the_stream(store):
    runtime = scripted(store=store)[0].with_options(model=Windowed(3000, Reader(12, size=2000).next_reply))
    streamed = SYNC.stream(runtime, TASK, tools=[read], compaction=Compaction(), run_id="r")
    screen = Screen().read(runtime.follow("r"))
    assert screen.of("compaction") == streamed.of("compaction") != []
    assert screen.response == streamed.response
