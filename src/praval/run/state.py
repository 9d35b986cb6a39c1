"""A run is a fold over its log: `advance` gives the state after a record, and planning.py what to do.

Nothing here does I/O, reads a clock or draws a random number, and no state is ever changed in place. So a
log gives the same state in any process, and another thread may read a state while the run goes on.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeVar, assert_never

from praval.models import AttemptRecord, Downgrade, ModelMessage, ModelResponse, Usage
from praval.models.compaction import Abridgement
from praval.models.interventions import CallRecord
from praval.run import records
from praval.run.moves import CALL_MOVES, RUN_MOVES, WAITS_FOR_A_PERSON, IllegalMove, Phase
from praval.run.records import CallMove, Destination, Record
from praval.tools.keys import KeyChanges

C = TypeVar("C", bound=CallRecord)

RUN_STOPPED = "It did not run, since the run was stopped."
TURN_WITHHELD = "Your last turn was withheld."
_TURN_REFUSED = "It did not run, since its turn was not accepted."


class RunState(NamedTuple):
    """All that a run's records add up to. The request is not here, since it never changes."""

    phase: Phase = "asking"
    messages: tuple[ModelMessage, ...] = ()
    """What the run has added to the request's messages. An open round's results are still in `calls`."""
    answer: ModelResponse | None = None
    """The latest turn, until the model is asked again."""
    is_accepted: bool = False
    """`after_step` has let the answer pass."""
    is_held: bool = False
    """Until then, nobody may see it."""
    needs_review: bool = False
    step_changes: Mapping[str, Any] = {}
    """What hooks had changed in the answer's step."""
    calls: Mapping[str, CallRecord] = {}
    """Those of the open round, in call order, by our own ids. A model may give two calls one id."""
    listed: frozenset[str] = frozenset()
    """The ids among them that wait or have waited for a person."""
    abridgement: Abridgement | None = None
    """What the model is shown in place of the whole history, once that has been compacted."""
    last_usage: Usage | None = None
    """That of the latest turn, unless the history has been compacted since."""
    sent: tuple[ModelMessage, ...] = ()
    """Those that the caller has sent in, and that wait for the next step."""
    unanswered: int = 0
    """How many of the last `messages` were sent in, and have had no answer yet."""
    posted: tuple[ModelMessage, ...] = ()
    """Those that others have posted to the log, and that the run has yet to take."""
    refused: tuple[ModelMessage, ...] = ()
    """Those of them that the model cannot take."""
    posts: int = 0
    is_cancel_posted: bool = False
    stop_reason: str | None = None
    was_cancelled: bool = False
    steps: int = 0
    """The turns that the model has finished."""
    rounds: int = 0
    reasks: int = 0
    refused_turns: tuple[int, ...] = ()
    """The positions in `messages` of the turns that a hook has refused."""
    attempts: tuple[AttemptRecord, ...] = ()
    inner_attempts: tuple[tuple[str, int], ...] = ()
    """How many of each inner run's are among them. Of two entries for one run, the later holds."""
    downgrades: tuple[Downgrade, ...] = ()
    wasted_turns: int = 0
    """Failed turns since the last answer in which the model answered, but not in a form that can be used."""
    failure: str | None = None
    failure_may_pass: bool = False
    key_changes: tuple[KeyChanges, ...] = ()
    old_keys: dict[str, str] | None = None
    """Those of `RunImported`, until a resume has carried them over into `key_changes`."""
    destination: Destination | None = None
    span: list[str] | None = None

    def calls_in(self, *states: str) -> list[CallRecord]:
        return [call for call in self.calls.values() if call.state in states]

    @property
    def withholds_answer(self) -> bool:
        return self.is_held and not self.is_accepted and self.phase == "answered"

    @property
    def awaits_review(self) -> bool:
        return self.needs_review and not self.is_accepted and self.phase == "answered"

    def results(self) -> tuple[ModelMessage, ...]:
        """Those that the open round has so far, in call order."""
        return tuple(call.result for call in self.calls.values() if call.result is not None)


START = RunState()


def fold(log: Iterable[Record], state: RunState = START) -> RunState:
    for record in log:
        state = advance(state, record)
    return state


def advance(state: RunState, record: Record) -> RunState:
    """The state after one more record. Raises `IllegalMove`."""
    phase = RUN_MOVES[state.phase].get(type(record))
    if phase is None:
        raise IllegalMove(f"A run that is {state.phase} cannot take {type(record).__name__}.")
    if state.failure is not None and not isinstance(record, records.RunReopened):
        raise IllegalMove(f"A run that has failed cannot take {type(record).__name__}.")
    return state._replace(phase=phase, **_changes(state, record))


def _changes(state: RunState, record: Record) -> dict[str, Any]:
    """The fields of the state, besides its phase, that a record changes."""
    match record:
        case records.ModelAnswered(answer, is_held, needs_review):
            return {
                "answer": answer,
                "is_held": is_held,
                "needs_review": needs_review,
                "last_usage": answer.original_usage or answer.usage,
                "is_accepted": False,
                "step_changes": {},
                "unanswered": 0,
                "steps": state.steps + 1,
                "wasted_turns": 0,
                "messages": (*state.messages, *answer.messages),
                "attempts": state.attempts + tuple(answer.attempts),
                "downgrades": state.downgrades + tuple(answer.downgrades),
            }
        case records.RunFinished():
            return _finished(state)
        case records.RoundOpened(calls):
            return {
                "calls": {call.id: call for call in calls},
                "listed": frozenset(call.id for call in calls if call.state in WAITS_FOR_A_PERSON),
                "rounds": state.rounds + 1,
            }
        case (
            records.CallStarted()
            | records.CallFinished()
            | records.DecisionMade()
            | records.CallWithdrawn()
            | records.CallDropped()
            | records.CallReplaced()
            | records.CallPaused()
            | records.CallLost()
            | records.CallRetried()
            | records.CallHeld()
        ):
            return _call_moved(state, record)
        case records.RoundEnded():
            _require_calls_in(state, "done")
            return _round_closed(state) | {"answer": None}
        case records.TurnFailed(attempts, downgrades):
            return {
                "attempts": state.attempts + tuple(attempts),
                "downgrades": state.downgrades + tuple(downgrades),
                "wasted_turns": state.wasted_turns + 1 if _was_wasted(attempts) else state.wasted_turns,
            }
        case records.AnswerAccepted():
            return {"is_accepted": True}
        case records.StepChanged(fields):
            return {"step_changes": fields}
        case records.MessageSent(message, was_posted):
            # The run's own process has never folded the post, and has none to take away.
            return {
                "sent": (*state.sent, message),
                "posted": state.posted[1:] if was_posted else state.posted,
            }
        case records.MessagePosted(message):
            return {"posted": (*state.posted, message), "posts": state.posts + 1}
        case records.MessageRefused(message, reason):
            dropped = Downgrade(setting="send", action="drop", reason=reason)
            return {
                "posted": state.posted[1:],
                "refused": (*state.refused, message),
                "downgrades": (*state.downgrades, dropped),
            }
        case records.CancelPosted():
            return {"is_cancel_posted": True, "posts": state.posts + 1}
        case records.CompactionReported():
            return {}
        case records.MessagesDelivered():
            return {
                "answer": None,
                "messages": state.messages + state.sent,
                "sent": (),
                "unanswered": state.unanswered + len(state.sent),
            }
        case records.RunStopped(reason, is_cancel):
            return {"stop_reason": reason, "was_cancelled": is_cancel}
        case records.HistoryCompacted(abridgement, downgrades):
            downgraded = state.downgrades + tuple(downgrades)
            return {"abridgement": abridgement, "last_usage": None, "downgrades": downgraded}
        case records.AttemptsAdded(attempts, inner_run, total):
            counted = ((inner_run, total),) if inner_run else ()
            return {
                "attempts": state.attempts + tuple(attempts),
                "inner_attempts": state.inner_attempts + counted,
            }
        case records.Reasked(correction, withholds_answer):
            return _reasked(state, correction, withholds_answer)
        case records.AnswerDropped():
            return {"answer": None, "messages": state.messages[:-1]}
        case records.RunFailed(error, may_pass):
            return {"failure": error, "failure_may_pass": may_pass}
        case records.RunReopened():
            return {"failure": None, "wasted_turns": 0}
        case records.RunImported(rounds, reasks, old_keys):
            # Format 1 listed every call, whether or not it ever waited.
            listed = frozenset(state.calls)
            counts = {"steps": max(rounds + reasks, 1), "rounds": rounds, "reasks": reasks}
            return counts | {"old_keys": old_keys, "listed": listed}
        case records.KeysChanged(changes):
            return {"key_changes": (*state.key_changes, changes), "old_keys": None}
        case records.DestinationChanged(destination):
            return {"destination": destination}
        case records.SpanChanged(span):
            return {"span": span}
    assert_never(record)


def _reasked(state: RunState, correction: ModelMessage, withholds_answer: bool) -> dict[str, Any]:
    kept = state.messages[:-1] if withholds_answer else _with_calls_not_run(state, _TURN_REFUSED)
    changes: dict[str, Any] = {"answer": None, "messages": (*kept, correction), "reasks": state.reasks + 1}
    if state.awaits_review and not withholds_answer:
        changes["refused_turns"] = (*state.refused_turns, len(state.messages) - 1)
    return changes


def _was_wasted(attempts: list[AttemptRecord]) -> bool:
    was_refused_by_us = bool(attempts) and attempts[-1].outcome == "ok"
    return was_refused_by_us or any(attempt.error == "InvalidResponseError" for attempt in attempts)


def _finished(state: RunState) -> dict[str, Any]:
    if state.stop_reason is not None and state.phase == "answered":
        return {"messages": _with_calls_not_run(state, RUN_STOPPED)}
    if state.stop_reason is None and state.phase == "asking":
        raise IllegalMove("A run cannot finish without an answer, unless it has been stopped.")
    if not state.calls:
        return {}
    _require_calls_in(state, "done", "external")
    assert state.answer is not None
    # The caller is handed only the calls that it has to answer.
    external = [call.tool_call for call in state.calls_in("external")]
    return _round_closed(state) | {"answer": state.answer.model_copy(update={"tool_calls": external})}


def _with_calls_not_run(state: RunState, told: str) -> tuple[ModelMessage, ...]:
    """The messages, with a result for each call of the answer, since no provider takes a call without."""
    assert state.answer is not None
    results = [
        ModelMessage(role="tool", tool_call_id=call.id, content=told, is_error=True)
        for call in state.answer.tool_calls
    ]
    return (*state.messages, *results)


def _round_closed(state: RunState) -> dict[str, Any]:
    return {"messages": state.messages + state.results(), "calls": {}, "listed": frozenset()}


def _require_calls_in(state: RunState, *states: str) -> None:
    for call in state.calls.values():
        if call.state not in states:
            raise IllegalMove(f"A round cannot end while {call.id} is {call.state}.")


def _call_moved(state: RunState, record: CallMove) -> dict[str, Any]:
    if record.call_id not in state.calls:
        raise IllegalMove(f"The open round has no call {record.call_id}.")
    call = advance_call(state.calls[record.call_id], record)
    changes: dict[str, Any] = {"calls": {**state.calls, call.id: call}}
    if isinstance(record, records.CallReplaced):
        call = record.successor
        in_order = [call if other.id == record.call_id else other for other in state.calls.values()]
        changes = {"calls": {one.id: one for one in in_order}, "listed": state.listed - {record.call_id}}
    if call.state in WAITS_FOR_A_PERSON:
        changes["listed"] = changes.get("listed", state.listed) | {call.id}
    return changes


def advance_call(call: C, record: CallMove) -> C:
    """The call after one more record. Raises `IllegalMove`."""
    move = record.decision.action if isinstance(record, records.DecisionMade) else type(record)
    next_state = CALL_MOVES[call.state].get(move)
    if next_state is None:
        raise IllegalMove(f"{call.id} is {call.state}, and cannot take {type(record).__name__}.")
    changes: dict[str, Any] = {"state": next_state}
    match record:
        case records.CallStarted():
            changes |= record.changes
        case records.CallFinished():
            changes["result"] = record.result
            changes["may_have_run"] = record.may_have_run
            changes["was_stopped"] = record.was_stopped
        case records.CallDropped():
            changes["result"] = record.result
        case records.CallReplaced():
            told = f"A hook changed its arguments, so {record.successor.id} took its place."
            changes["result"] = call.answer(told, is_error=True)
        case records.DecisionMade():
            changes["decisions"] = [*call.decisions, record.decision]
            changes["result"] = record.result
        case records.CallLost():
            changes["was_entered"] = True
        case records.CallPaused():
            changes["was_entered"] = True
            changes["inner_runs"] = record.inner_runs
            changes["validated_arguments"] = record.validated_arguments or call.validated_arguments
        case records.CallRetried() if call.state == "unknown" and not call.idempotent:
            raise IllegalMove(f"{call.id} is not idempotent, so only a person may have it run again.")
        case records.CallHeld():
            changes["idempotent"] = False
    return call.model_copy(update=changes)
