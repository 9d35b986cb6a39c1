"""What differs between two outlines of one history."""

from collections import deque

from praval.models import Downgrade
from praval.models.compaction import Outline
from praval.profiles.sections import Messages
from praval.run.compaction import shortening
from praval.run.compaction.planning import Planner
from praval.run.compaction.summaries import Passage
from praval.run.compaction.view import form_of
from praval.run.compaction.wording import transcript_of


def passages_up_to(end: int, planner: Planner, outline: Outline) -> deque[Passage]:
    """What a summary up to `end` must add to that of `outline`, in the form that the model last saw."""
    history = planner.history
    # An earlier summary had no need to repeat what was kept beside it.
    text = "".join(transcript_of(history[at]) for at in outline.kept if at not in planner.task)
    passages: deque[Passage] = deque()
    for position in range(outline.summarised, end):
        if position not in planner.task:
            text += transcript_of(form_of(history, position, outline))
        if planner.may_part_at(position + 1):
            passages.append(Passage(text, position + 1, position >= planner.task.start))
            text = ""
    return passages


def count_cleared(history: Messages, before: Outline, after: Outline) -> int:
    newly_old = history[max(before.cleared, after.summarised) : after.cleared]
    return sum(shortening.cleared(message) is not message for message in newly_old)


def calls_cut(history: Messages, before: Outline, after: Outline) -> list[str]:
    """The ids of the calls whose result or arguments are newly cut."""
    ids: list[str] = []
    for cut in after.cuts:
        if cut in before.cuts:
            continue
        for message in history[cut.start : cut.end]:
            shorter = shortening.cut(message, cut.size)
            if message.tool_call_id is not None and shorter is not message:
                ids.append(message.tool_call_id)
            if message.role == "assistant" and shorter.content is not message.content:
                ids += [call.id or call.name for call in message.hosted_calls]
            calls = zip(message.tool_calls, shorter.tool_calls, strict=True)
            ids += [call.id for call, shown in calls if shown is not call]
    return list(dict.fromkeys(ids))


def downgrades_for(cut_calls: list[str], failure: str | None) -> list[Downgrade]:
    """What a caller who reads no events must still be told."""
    downgrades = []
    for call_id in cut_calls:
        reason = (
            f"Call {call_id!r} is too large for the context window. The model is shown a part, and told so."
        )
        downgrades.append(Downgrade(setting="tool_result", action="drop", reason=reason))
    if failure is not None:
        reason = f"The old messages stay, since they could not be summarised. {failure}"
        downgrades.append(Downgrade(setting="compaction", action="drop", reason=reason))
    return downgrades
