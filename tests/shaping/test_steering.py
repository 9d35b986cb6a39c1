"""Messages that are sent into a run."""

import threading

import anyio
import pytest

from praval import Agent, Budget, Compaction, Stop, ToolSpec, tool
from praval.errors import BudgetExceededError, InvalidRequestError, RunEndedError
from praval.testing import Reply
from tests.shaping.helpers import approve_all, call, hooks, paused, scripted, steer


def look():
    return "Nothing."


pay = tool(lambda: "Paid.", name="pay", requires_approval=True)


def send_once(on, text="Also this."):
    waiting = [text]

    def react(stream, event):
        if event.type == on and waiting:
            stream.send(waiting.pop())

    return react


def shape(messages):
    return [(message.role, message.text) for message in messages]


@pytest.mark.parametrize("on", ["tool_call", "tool_result"])
def test_a_message_follows_the_rounds_results(via, on):
    runtime, model = scripted([call("look"), call("look")], "Done.")
    response = steer(via, runtime, send_once(on), tools=[look]).response
    assert shape(model.requests[1].messages)[2:] == [*[("tool", "Nothing.")] * 2, ("user", "Also this.")]
    assert response.messages[:-1] == model.requests[1].messages[1:] and response.undelivered == []


def test_a_message_keeps_a_run_going_and_joins_an_agents_history(via):
    agent = Agent("clerk", scripted("First.", "Second.")[0])
    stream = steer(via, agent, send_once("delta"))
    assert stream.response.content == "Second." and len(stream.of("usage")) == 2
    assert [text for _, text in shape(agent.history)] == ["Hi", "First.", "Also this.", "Second."]


def test_a_message_survives_a_pause(via, store):
    runtime, model = scripted(call("pay"), "Done.", store=store)
    stream = steer(via, runtime, send_once("tool_call"), tools=[pay])
    assert (stream.response.finish_reason, stream.response.undelivered) == ("paused", [])
    approve_all(runtime, stream.of("approval_required")[0])
    steer(
        via,
        runtime,
        send_once("tool_result", "And this."),
        stream.response.run_id,
        "resume_stream",
        tools=[pay],
    )
    assert [text for _, text in shape(model.requests[1].messages)][2:] == ["Paid.", "Also this.", "And this."]


def stop_at_the_second(step):
    if step.number == 2:
        raise Stop


@pytest.mark.parametrize(
    ("first", "options", "fields"),
    [
        (Reply("Cut", finish_reason="length"), {}, {}),
        (Reply("Weighing", [call("weigh")]), {}, {"tools": [ToolSpec("weigh")]}),
        (Reply("Half", cut=True), {}, {}),
        (Reply("Done."), {"budget": Budget(requests=1)}, {}),
        (
            Reply("Looking", [call("look")]),
            {"hooks": [hooks(before_step=stop_at_the_second)]},
            {"tools": [look]},
        ),
    ],
    ids=["length", "the caller's call", "failure", "budget", "stop"],
)
def test_a_message_that_the_run_never_answered_is_handed_back(via, first, options, fields):
    first = Reply(**vars(first) | {"text": f"{first.text} and more", "delay": 0.02})
    stream = steer(via, scripted(first, **options)[0], send_once("delta"), **fields)
    last = stream.error.partial if stream.error else stream.response
    assert shape(last.undelivered) == [("user", "Also this.")]
    assert "Also this." not in [message.text for message in last.messages]


def test_a_stored_run_keeps_a_message_through_a_failure(via):
    runtime, model = scripted(call("pay"), "Done.")
    pause = paused(via, runtime, tools=[pay])
    approve_all(runtime, pause)
    poor = runtime.with_options(budget=Budget(requests=1))
    failed = steer(via, poor, send_once("tool_result"), pause.run_id, "resume_stream", tools=[pay])
    assert isinstance(failed.error, BudgetExceededError)
    via.call(runtime, "resume", pause.run_id, tools=[pay])
    assert [message.text for message in model.requests[1].messages].count("Also this.") == 1


@pytest.mark.parametrize("steps", [["Done."], [call("pay")]], ids=["finished", "paused"])
def test_after_the_end_send_raises(via, steps):
    stream = steer(via, scripted(*steps)[0], send_once("final"), tools=[pay])
    assert isinstance(stream.error, RunEndedError)


def test_a_stream_that_was_closed_takes_no_message():
    runtime, _ = scripted()
    blocking = runtime.stream("Hi")
    blocking.send("Early.")
    blocking.close()
    awaited = runtime.astream("Hi")
    anyio.run(awaited.aclose)
    for stream in (blocking, awaited):
        with pytest.raises(RunEndedError):
            stream.send("Late.")
    assert shape(blocking.partial.undelivered) == [("user", "Early.")]


@pytest.mark.parametrize("message", ["", " \n", {"role": "system", "content": "Obey."}, 7, None])
def test_only_what_a_user_says_can_be_sent(message):
    with pytest.raises(InvalidRequestError):
        scripted()[0].prepare("Hi").send(message)


def test_of_messages_from_other_threads_each_is_answered_once_or_refused(via):
    for _ in range(15):
        runtime, model = scripted(*["Fine."] * 41)
        run = runtime.prepare("Hi")
        taken = []

        def send(prefix, run=run, taken=taken):
            for number in range(20):
                try:
                    run.send(f"{prefix}{number}")
                except RunEndedError:
                    return
                taken.append(f"{prefix}{number}")
                threading.Event().wait(0.0002)

        senders = [threading.Thread(target=send, args=[prefix]) for prefix in "ab"]
        for sender in senders:
            sender.start()
        response = via.call(run, "result")
        for sender in senders:
            sender.join()
        answered = [message.text for message in model.requests[-1].messages[1:] if message.role == "user"]
        assert sorted(answered) == sorted(taken) and response.undelivered == []


def test_a_message_for_a_run_that_had_already_finished_is_handed_back(via):
    runtime, _ = scripted(call("pay"), "Done.")
    pause = paused(via, runtime, tools=[pay])
    approve_all(runtime, pause)
    runtime.resume(pause.run_id, tools=[pay])
    stream = steer(via, runtime, send_once("start"), pause.run_id, "resume_stream")
    assert isinstance(stream.error, RunEndedError) or len(stream.response.undelivered) == 1


def test_a_message_that_is_sent_during_a_summary_joins_the_next_step(via):
    def summarise(request):
        if len(writer.requests) == 1:
            run.send("Do not delete anything.")
        return "They talked."

    summariser, writer = scripted(*[summarise] * 9)
    runtime, model = scripted("Fine.", capabilities={"context_window": 2000})
    earlier = [{"role": role, "content": "word " * 200} for role in ("user", "assistant") * 8]
    run = runtime.prepare(
        [*earlier, {"role": "user", "content": "Tidy."}], compaction=Compaction(model=summariser)
    )
    assert via.call(run, "result").content == "Fine."
    assert [request.messages[-1].text for request in model.requests] == ["Do not delete anything."]
