"""What a run does next. Like the state that it reads, this needs no I/O, clock or chance."""

from collections.abc import Iterable
from typing import Literal

from praval.run import records
from praval.run.moves import IllegalMove
from praval.run.records import Record
from praval.run.state import RunState

CANCELLED = "The run was cancelled."

Action = Literal[
    "ask_model",
    "deliver",
    "review",
    "check_answer",
    "open_round",
    "refuse_round",
    "run_calls",
    "end_round",
    "finish",
    "pause",
    "end",
]


def next_action(state: RunState, *, runs_calls: bool, max_rounds: int, reviews: bool = False) -> Action:
    """Unless the run `runs_calls`, every call goes back to the caller. It `reviews` with `after_step`."""
    if state.phase == "finished" or state.failure is not None:
        return "end"
    if state.stop_reason is not None:
        # The round tells its ready calls that they did not run, and waits for those that were eager.
        return "run_calls" if state.calls_in("ready") and not state.was_cancelled else "finish"
    if state.phase == "asking":
        return "deliver" if state.sent else "ask_model"
    if state.phase == "calling":
        return _next_in_round(state)
    assert state.answer is not None
    if reviews and not state.is_accepted:
        return "review"
    if not state.answer.tool_calls:
        return "deliver" if state.sent and takes_more_messages(state) else "check_answer"
    if not runs_calls:
        return "finish"
    return "open_round" if state.rounds < max_rounds else "refuse_round"


def takes_more_messages(state: RunState) -> bool:
    """Whether one more would keep the run going. It would hide an answer that was cut or refused."""
    answer = state.answer
    if state.phase != "answered" or state.stop_reason is not None or answer is None:
        return False
    return answer.finish_reason == "stop" and not answer.tool_calls


def _next_in_round(state: RunState) -> Action:
    states = {call.state for call in state.calls.values()}
    if "started" in states:
        raise IllegalMove("A call that has started must finish, or be lost, before the run goes on.")
    if "unknown" in states:
        return "pause"
    if "pending" in states:
        # Calls that need nobody run before the pause. After it, the round's approvals are one unit.
        has_paused = any(call.decisions for call in state.calls.values())
        return "run_calls" if "ready" in states and not has_paused else "pause"
    if "ready" in states:
        return "run_calls"
    if "paused" in states:
        return "pause"
    return "finish" if "external" in states else "end_round"


def seems_paused(state: RunState) -> bool:
    """Whether the run can do nothing as it stands. A resume may yet retry a call, or pass a deadline."""
    if state.phase != "calling" or state.stop_reason is not None or state.is_cancel_posted:
        return False
    return not state.calls_in("started") and _next_in_round(state) == "pause"


def interruption(state: RunState) -> list[Record]:
    """The records that a cancel or a crash makes true: nobody will see the running calls end."""
    return [records.CallLost(call.id) for call in state.calls_in("started")]


def cancellation(state: RunState) -> list[Record]:
    """The records with which `cancel` stops a run, once none of its tools is running any more."""
    if state.was_cancelled:
        return []
    unjudged_answer = [records.AnswerDropped()] if state.awaits_review else []
    return [*interruption(state), *unjudged_answer, records.RunStopped(CANCELLED, is_cancel=True)]


def reopening(state: RunState) -> list[Record]:
    """The records that let a failed run go on."""
    if state.failure is None:
        return []
    # The caller was told that this answer is void, and that its calls did not run. So they never do.
    if state.phase == "answered" and not state.failure_may_pass:
        return [records.RunReopened(), records.AnswerDropped()]
    return [records.RunReopened()]


def resumption(state: RunState, idempotent_tools: Iterable[str]) -> list[Record]:
    """The records with which a resume begins, given the tools that may now safely run twice."""
    opening = [*reopening(state), *interruption(state)]
    repeatable = set(idempotent_tools)
    for call in state.calls_in("started", "unknown"):
        if not call.idempotent:
            continue
        if call.tool_call.name in repeatable:
            opening.append(records.CallRetried(call.id))
        else:
            opening.append(records.CallHeld(call.id))
    for call in state.calls_in("paused"):
        # One that is paused without being idempotent only asks another agent, and may always ask again.
        is_safe = not call.idempotent or call.tool_call.name in repeatable
        opening.append(records.CallRetried(call.id) if is_safe else records.CallHeld(call.id))
    return opening
