"""Records as a store keeps them (format 2): one JSON object each, named by its `type`."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from praval._json import dumps_whole, loads_whole
from praval.errors import StoreError
from praval.models import Intervention, ModelResponse, ToolCall
from praval.models.interventions import CallRecord
from praval.run import first_release, records
from praval.run.moves import IllegalMove
from praval.run.records import Record
from praval.run.state import START, RunState, advance, advance_call
from praval.store.log import Listing, Relisting, Status, Version, Write
from praval.wire.extras import said_in

# These names are in users' stores, so they stay as they are when a class is renamed.
_KINDS: dict[str, type] = {
    "model_answered": records.ModelAnswered,
    "step_changed": records.StepChanged,
    "answer_accepted": records.AnswerAccepted,
    "message_sent": records.MessageSent,
    "messages_delivered": records.MessagesDelivered,
    "run_stopped": records.RunStopped,
    "message_posted": records.MessagePosted,
    "cancel_posted": records.CancelPosted,
    "message_refused": records.MessageRefused,
    "compaction_reported": records.CompactionReported,
    "turn_failed": records.TurnFailed,
    "reasked": records.Reasked,
    "answer_dropped": records.AnswerDropped,
    "history_compacted": records.HistoryCompacted,
    "attempts_added": records.AttemptsAdded,
    "round_opened": records.RoundOpened,
    "round_ended": records.RoundEnded,
    "decision_made": records.DecisionMade,
    "call_started": records.CallStarted,
    "call_withdrawn": records.CallWithdrawn,
    "call_finished": records.CallFinished,
    "call_dropped": records.CallDropped,
    "call_replaced": records.CallReplaced,
    "call_paused": records.CallPaused,
    "call_lost": records.CallLost,
    "call_retried": records.CallRetried,
    "call_held": records.CallHeld,
    "run_finished": records.RunFinished,
    "run_failed": records.RunFailed,
    "run_reopened": records.RunReopened,
    "keys_changed": records.KeysChanged,
    "destination_changed": records.DestinationChanged,
    "span_changed": records.SpanChanged,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}
_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, IllegalMove)


class DamagedRecord(StoreError):
    """Only the run that it belongs to is affected."""

    def __init__(self, id: str) -> None:
        super().__init__(f"The stored record of {id} is damaged. Restore it from a backup, or delete it.")


def write_for(saved: RunState, unsaved: Sequence[Record]) -> Write:
    """What takes a store that holds the state `saved` through these records."""
    state = saved
    texts = []
    latest: dict[str, CallRecord] = {}
    for record in unsaved:
        texts.append(text_of(record, state.answer))
        if isinstance(record, records.CallReplaced) and record.call_id in state.listed:
            latest[record.call_id] = advance_call(state.calls[record.call_id], record)
        state = advance(state, record)
        for call_id in _calls_in(record):
            if call_id in state.listed:
                latest[call_id] = state.calls[call_id]
    relistings = []
    for call in latest.values():
        as_listed = saved.calls[call.id] if call.id in saved.listed else None
        relistings.append(relisting_of(call, replacing=as_listed))
    status = _status_of(state)
    if (status, state.failure) == (_status_of(saved), saved.failure):
        return Write(texts, relistings)
    outcome = state.failure or ("cancelled" if state.was_cancelled else None)
    return Write(texts, relistings, status, outcome)


def _calls_in(record: Record) -> list[str]:
    if isinstance(record, records.RoundOpened):
        return [call.id for call in record.calls]
    if isinstance(record, records.CallReplaced):
        return [record.successor.id]
    if isinstance(record, records.CallMove):
        return [record.call_id]
    return []


def _status_of(state: RunState) -> Status:
    if state.phase == "finished":
        return "finished"
    return "open" if state.failure is None else "failed"


def relisting_of(call: CallRecord, *, replacing: CallRecord | None) -> Relisting:
    listing = Listing(call.id, call.run_id, _version_of(call), as_text(call.model_dump()))
    return Relisting(listing, None if replacing is None else _version_of(replacing))


def _version_of(call: CallRecord) -> Version:
    return Version(call.state, len(call.decisions))


def intervention_in(listing: Listing) -> Intervention:
    try:
        return Intervention.model_validate(loads_whole(listing.text))
    except _UNREADABLE:
        raise DamagedRecord(listing.id) from None


def text_of(record: Record, answer: ModelResponse | None = None) -> str:
    """`answer` is the run's latest before this record. What only repeats an answer is left out."""
    kind: type = type(record)
    fields = _adapter_of(kind).dump_python(record, exclude_defaults=True)
    if isinstance(record, records.ModelAnswered):
        for name, value in said_in(record.answer.messages[-1]).items():
            if getattr(record.answer, name) == value:
                fields["answer"].pop(name, None)
            else:
                fields["answer"].setdefault(name, getattr(record.answer, name))
    elif isinstance(record, records.RoundOpened):
        assert answer is not None
        for call, as_written, stored in zip(record.calls, answer.tool_calls, fields["calls"], strict=True):
            del stored["run_id"]
            # They differ where the check has decoded JSON that came inside a string.
            if call.tool_call == as_written:
                del stored["tool_call"]
    return as_text({"type": _NAMES[kind], **fields})


def state_in(run_id: str, texts: Iterable[str]) -> RunState:
    """Fold a stored log."""
    log = LogReader(run_id)
    for record in log.records_in(texts):
        log.advance(record)
    return log.state


class LogReader:
    """The reverse of `text_of`, for a log that may come a few records at a time. Raises `DamagedRecord`."""

    def __init__(self, run_id: str) -> None:
        self.state = START
        self._run_id = run_id
        self._tool_calls: list[ToolCall] = []

    def records_in(self, texts: Iterable[str]) -> Iterator[Record]:
        try:
            for text in texts:
                yield from self._records_of(loads_whole(text))
        except _UNREADABLE:
            raise DamagedRecord(self._run_id) from None

    def advance(self, record: Record) -> None:
        try:
            self.state = advance(self.state, record)
        except _UNREADABLE:
            raise DamagedRecord(self._run_id) from None

    def _records_of(self, fields: dict[str, Any]) -> Iterator[Record]:
        name = fields.pop("type")
        if name == "run_imported":
            yield from first_release.records_of(fields["progress"], fields["calls"])
        elif name == "model_answered":
            answer = _answer_in(fields["answer"])
            self._tool_calls = answer.tool_calls
            is_held = fields.get("is_held", False)
            needs_review = fields.get("needs_review", False)
            yield records.ModelAnswered(answer, is_held, needs_review)
        elif name == "round_opened":
            calls = [
                CallRecord.model_validate({"run_id": self._run_id, "tool_call": as_written, **stored})
                for as_written, stored in zip(self._tool_calls, fields["calls"], strict=True)
            ]
            yield records.RoundOpened(calls)
        else:
            yield _adapter_of(_KINDS[name]).validate_python(fields)


def _answer_in(stored: dict[str, Any]) -> ModelResponse:
    answer = ModelResponse.model_validate(stored)
    left_out = {name: value for name, value in said_in(answer.messages[-1]).items() if name not in stored}
    return answer.model_copy(update=left_out)


@cache
def _adapter_of(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def as_text(value: Any) -> str:
    try:
        return dumps_whole(value).decode()
    except ValueError as error:
        raise StoreError(f"The run cannot be stored: {error}. Keep such objects in `deps`.") from None


def object_in(id: str, text: str) -> dict[str, Any]:
    try:
        return dict(loads_whole(text))
    except _UNREADABLE:
        raise DamagedRecord(id) from None
