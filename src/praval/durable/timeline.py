"""A run's log as a person would want to read it."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from praval.durable.reports import TimelineEntry
from praval.durable.retelling import turn_shown_by
from praval.models import AttemptRecord, Usage
from praval.models.costs import total
from praval.models.interventions import CallRecord
from praval.run import records
from praval.run.records import Record
from praval.run.state import RunState
from praval.run.stored_form import LogReader
from praval.store.tails import LoggedWrite


class Timeline:
    """It has the `entries` and the `state` of a whole log. Raises `DamagedRecord`."""

    def __init__(self, run_id: str, writes: Iterable[LoggedWrite]) -> None:
        self.entries: list[TimelineEntry] = []
        self._started_at: dict[str, float] = {}
        self._last_step = 0
        """Where the latest step stands among the entries."""
        log = LogReader(run_id)
        self.state = log.state
        for self._at, texts in writes:
            for record in log.records_in(texts):
                before = log.state
                log.advance(record)
                self.state = log.state
                self._read(record, before)

    def _read(self, record: Record, before: RunState) -> None:
        match record:
            case records.ModelAnswered(answer):
                self._last_step = len(self.entries)
                self._add("step", model=f"{answer.provider}:{answer.model}", **_spending_of(answer.attempts))
            case records.TurnFailed(attempts):
                error = attempts[-1].error or attempts[-1].outcome if attempts else ""
                self._add("step_failed", text=error, is_error=True, **_spending_of(attempts))
            case records.Reasked(correction):
                self._add("reask", text=correction.text)
            case records.RoundOpened(calls):
                for call in calls:
                    self._add_call(call)
            case records.CallReplaced(_, successor):
                self._add_call(successor)
            case records.CallStarted(call_id):
                self._started_at[call_id] = self._at
                self._add("call_started", **_about(self.state.calls[call_id]))
            case records.CallFinished() | records.CallDropped():
                self._add_result(self.state.calls[record.call_id])
            case records.CallLost(call_id):
                self._started_at.pop(call_id, None)
                self._add("call_lost", **_about(self.state.calls[call_id]))
            case records.DecisionMade(call_id, decision):
                self._add("decision", decision=decision, **_about(self.state.calls[call_id]))
                if decision.action == "settle":
                    self._add_result(self.state.calls[call_id])
            case records.MessagesDelivered():
                for message in before.sent:
                    self._add("message", text=message.text)
            case records.CompactionReported(report):
                text = f"From about {report['tokens_before']:,} tokens to {report['tokens_after']:,}."
                self._add("compaction", text=text, usage=Usage(**report["usage"]))
            case records.RunStopped(reason, is_cancel):
                self._add("cancel" if is_cancel else "stop", text=reason)
            case records.RunFailed(error):
                self._add("failure", text=error, is_error=True)
            case records.RunReopened():
                self._add("resume")
            case records.RunFinished():
                self._add("end")
        # A turn that hooks hold back gets its text only once they have accepted it.
        if turn := turn_shown_by(record, before, self.state):
            step = self.entries[self._last_step]
            self.entries[self._last_step] = step.model_copy(update={"text": turn.content})

    def _add_call(self, call: CallRecord) -> None:
        self._add("call", **_about(call))
        if call.result is not None:
            self._add_result(call)

    def _add_result(self, call: CallRecord) -> None:
        assert call.result is not None
        started_at = self._started_at.pop(call.id, None)
        seconds = None if started_at is None else max(self._at - started_at, 0)
        self._add(
            "result", text=call.result.text, is_error=call.result.is_error, seconds=seconds, **_about(call)
        )

    def _add(self, kind: Any, **fields: Any) -> None:
        at = datetime.fromtimestamp(self._at, UTC)
        self.entries.append(TimelineEntry(at=at, kind=kind, step=self.state.steps, **fields))


def _about(call: CallRecord) -> dict[str, Any]:
    return {"tool_call": call.tool_call, "call_id": call.id, "call_state": call.state}


def _spending_of(attempts: Sequence[AttemptRecord]) -> dict[str, Any]:
    return {
        "usage": Usage.sum(attempt.usage for attempt in attempts),
        "cost": total(attempt.cost for attempt in attempts),
        "seconds": sum(attempt.seconds for attempt in attempts),
    }
