"""The events that a record of the log stands for, apart from a turn's text. They come as in a stream."""

from typing import Any

from praval.models import (
    CompactionEvent,
    ModelEvent,
    ModelResponse,
    RetryEvent,
    ToolCallEvent,
    Usage,
    UsageEvent,
)
from praval.providers.attempt import downgrade_events
from praval.run import records
from praval.run.records import Record
from praval.run.responses import results_among
from praval.run.state import RunState
from praval.run.stored_response import model_of


def turn_shown_by(record: Record, before: RunState, after: RunState) -> ModelResponse | None:
    """The turn whose text readers may see from this record on."""
    was_unseen = isinstance(record, records.ModelAnswered) or before.withholds_answer
    if not was_unseen or after.withholds_answer:
        return None
    if isinstance(record, records.Reasked | records.AnswerDropped):
        return None
    return before.answer if before.withholds_answer else after.answer


def withdrawal(state: RunState, reason: str) -> RetryEvent:
    return RetryEvent("reask", len(state.attempts) + 1, 0.0, reason, *model_of(state))


def events_of(record: Record, before: RunState, after: RunState) -> list[ModelEvent]:
    if before.phase == "answered" and after.phase != "answered":
        return _end_of_turn(record, before, after)
    match record:
        case records.ModelAnswered(answer):
            return downgrade_events(answer.downgrades)
        case records.TurnFailed(_, downgrades) | records.HistoryCompacted(_, downgrades):
            return downgrade_events(downgrades)
        case records.MessageRefused():
            return downgrade_events(after.downgrades[-1:])
        case records.CompactionReported(report):
            summary = (
                after.abridgement.outline.summary if after.abridgement and report["summarised"] else None
            )
            fields: dict[str, Any] = report | {"usage": Usage(**report["usage"]), "summary": summary}
            return [CompactionEvent(**fields)]
        case records.CallFinished() | records.CallDropped() | records.DecisionMade():
            return results_among([after.calls[record.call_id]])
    return []


def _end_of_turn(record: Record, before: RunState, after: RunState) -> list[ModelEvent]:
    answer = before.answer
    assert answer is not None
    # A turn that the provider has continued took several requests.
    used = [attempt.usage for attempt in answer.attempts if attempt.outcome == "ok"]
    usage = UsageEvent(Usage.sum(used) if len(used) > 1 else answer.usage, answer.provider, answer.model)
    calls = list(map(ToolCallEvent, answer.tool_calls))
    match record:
        case records.RoundOpened(checked):
            return [*calls, usage, *results_among(checked)]
        case records.RunFinished() if after.stop_reason is None:
            return [*calls, usage]
        case records.Reasked(correction):
            return [usage, withdrawal(after, correction.text)]
        case records.AnswerDropped():
            return [usage, withdrawal(after, "The turn was not accepted.")]
    return [usage]
