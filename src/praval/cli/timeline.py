"""A stored run for a person: what it is, what happened when, and the totals."""

from itertools import zip_longest

from praval.cli.terminal import shown
from praval.cli.transcript import (
    LONGEST_DETAIL,
    abridged,
    call_text,
    counted,
    duration,
    indented,
    label_of,
    labelled,
    output_lines,
    spending,
    text_of,
)
from praval.durable import RunExport, RunInfo, TimelineEntry
from praval.models import Decision, ToolCall

_CLOCK_WIDTH = len("00:00:00.0  ")
_DECIDED = {"approve": "approved", "reject": "rejected", "settle": "settled", "run_again": "run again"}
_LABELS = {
    "message": "user",
    "cancel": "cancelled",
    "stop": "stopped",
    "failure": "failed",
    "resume": "resumed",
    "end": "ended",
}


def status_of(info: RunInfo) -> str:
    return f"{info.status} ({info.error})" if info.error else info.status


def described(export: RunExport, *, in_full: bool) -> str:
    """Unless it is `in_full`, long arguments, results and system messages are abridged."""
    longest = None if in_full else LONGEST_DETAIL
    outputs = output_lines(export.response, longest)
    sections = (_heading(export), _story(export, longest), outputs, _totals(export))
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _heading(export: RunExport) -> list[str]:
    info = export.info
    facts = {
        "run": info.id,
        "status": status_of(info),
        "tenant": None if info.tenant is None else shown(info.tenant),
        "agent": export.agent and shown(export.agent),
        "worker": info.worker and shown(info.worker),
        "conversation": info.conversation,
        "metadata": shown(info.metadata) if info.metadata else None,
        "started": f"{info.created_at:%Y-%m-%d %H:%M:%S} UTC",
    }
    width = max(len(name) for name, fact in facts.items() if fact)
    return [f"{name:<{width}}  {fact}" for name, fact in facts.items() if fact]


def _story(export: RunExport, longest: int | None) -> list[str]:
    began = export.info.created_at
    timed = []
    for message in export.prompt:
        text = text_of(message.content or "")
        is_the_question = message is export.prompt[-1]
        timed.append(
            (began, labelled(label_of(message), text if is_the_question else abridged(text, longest)))
        )
    timed += [
        (entry.at, line) for entry in _worth_a_line(export.timeline) for line in _lines_of(entry, longest)
    ]
    for message in export.response.undelivered:
        told = f"The model has not answered: {abridged(text_of(message.content), longest)}"
        timed.append((export.info.updated_at, labelled("sent", told)))
    lines = []
    day = began.date()
    last_clock = ""
    for at, line in timed:
        if at.date() != day:
            day = at.date()
            last_clock = ""
            lines.append(str(day))
        clock = f"{at:%H:%M:%S}.{at.microsecond // 100_000}"
        margin = "" if clock == last_clock else clock
        last_clock = clock
        lines.append(margin.ljust(_CLOCK_WIDTH) + indented(line, _CLOCK_WIDTH))
    return lines


def _worth_a_line(timeline: list[TimelineEntry]) -> list[TimelineEntry]:
    ended = {entry.call_id for entry in timeline if entry.kind == "result"}
    worthy = []
    for entry, following in zip_longest(timeline, timeline[1:]):
        has_a_timed_result = entry.kind == "call_started" and entry.call_id in ended
        is_only_to_cancel = entry.kind == "resume" and following is not None and following.kind == "cancel"
        if not (has_a_timed_result or is_only_to_cancel):
            worthy.append(entry)
    return worthy


def _lines_of(entry: TimelineEntry, longest: int | None) -> list[str]:
    if entry.tool_call is not None:
        return _lines_of_call(entry, entry.tool_call, longest)
    if entry.kind == "step":
        facts = labelled(f"step {entry.step}", "; ".join([entry.model, *_costs_of(entry)]))
        return [facts, labelled("model", entry.text)] if entry.text.strip() else [facts]
    if entry.kind == "step_failed" and entry.text == "cancelled":
        return [labelled("withdrawn", "; ".join(["The model's turn was cut off", *_costs_of(entry)]))]
    if entry.kind == "step_failed":
        return [labelled("error", "; ".join([f"The model's turn failed: {entry.text}", *_costs_of(entry)]))]
    if entry.kind == "reask":
        return [labelled("withdrawn", f"The model was asked again: {abridged(entry.text, longest)}")]
    return [labelled(_LABELS.get(entry.kind, entry.kind), entry.text)]


def _costs_of(entry: TimelineEntry) -> list[str]:
    facts = spending(entry.usage, entry.cost)
    return facts if entry.seconds is None else [duration(entry.seconds), *facts]


def _lines_of_call(entry: TimelineEntry, call: ToolCall, longest: int | None) -> list[str]:
    if entry.decision is not None:
        return [_decided(entry.decision, call, longest)]
    if entry.kind == "call":
        lines = [labelled("call", call_text(call, longest))]
        if entry.call_state == "pending":
            lines.append(labelled("paused", f"{call.name} needs approval as {entry.call_id}"))
        return lines
    if entry.kind == "call_lost":
        return [labelled("lost", f"{call.name} started and was not seen to end")]
    if entry.kind == "call_started":
        return [labelled("started", call.name)]
    took = "" if entry.seconds is None else f" ({duration(entry.seconds)})"
    return [
        labelled(
            "error" if entry.is_error else "result", f"{call.name}{took}: {abridged(entry.text, longest)}"
        )
    ]


def _decided(decision: Decision, call: ToolCall, longest: int | None) -> str:
    text = f"{call.name} by {shown(decision.reviewer)}"
    for detail in (decision.arguments, decision.reason):
        if detail is not None:
            text += f" with {abridged(shown(detail), longest)}"
    return labelled(_DECIDED[decision.action], text)


def _totals(export: RunExport) -> list[str]:
    kinds = [entry.kind for entry in export.timeline]
    info = export.info
    facts = [
        counted(kinds.count("step"), "step"),
        counted(kinds.count("call"), "call"),
        duration((info.updated_at - info.created_at).total_seconds()),
        *spending(export.response.usage, export.response.cost),
    ]
    return [f"Total: {'; '.join(facts)}"]
