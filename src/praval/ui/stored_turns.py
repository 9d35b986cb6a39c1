"""Finds in stored messages what each turn's stream has shown."""

from itertools import groupby, takewhile

from praval.conversations.history import with_ids_restored
from praval.conversations.open_calls import is_stand_in
from praval.durable import RunExport, RunInfo
from praval.models import ModelMessage
from praval.run.state import TURN_WITHHELD


def split_into_turns(messages: list[ModelMessage]) -> list[list[ModelMessage]]:
    """Each is a run's. Imported messages have none, so there a user's message or a greeting begins one."""
    turns: list[list[ModelMessage]] = []
    said = [message for message in messages if message.role != "system"]
    for run_id, group in groupby(said, lambda message: message.run_id):
        if run_id is not None:
            turns.append(list(group))
            continue
        for message in group:
            if turns and message.role != "user":
                turns[-1].append(message)
            elif message.role != "tool":
                turns.append([message])
    return turns


def needs_its_log(turn: list[ModelMessage], run: RunInfo) -> bool:
    """Only the log has the decisions on calls, and tells which replies were refused."""
    return run.status == "failed" or any(message.role != "assistant" for message in turn[1:])


def question_of(turn: list[ModelMessage], run: RunExport | None) -> ModelMessage | None:
    """In a turn that the app began without one, a user's message is from a guard or from `send`."""
    first = turn[0]
    if first.role != "user":
        return None
    if run is None:
        return None if first.text.startswith(TURN_WITHHELD) else first
    return first if any(message.role == "user" for message in run.prompt) else None


def as_streamed(answer: list[ModelMessage], run: RunExport | None) -> list[ModelMessage]:
    """The history also keeps what only the model needs: refused replies, and calls that were never made."""
    made = None if run is None else {entry.tool_call.id for entry in run.timeline if entry.tool_call}
    if run is not None:
        answer = with_ids_restored(answer, run.response.messages)
    shown = []
    for position, message in enumerate(answer):
        if is_stand_in(message):
            continue
        if message.role != "assistant":
            shown.append(message)
        elif not _was_refused(answer, position, run):
            calls = [call for call in message.tool_calls if made is None or call.id in made]
            shown.append(message.model_copy(update={"tool_calls": calls}))
    return shown


def _was_refused(answer: list[ModelMessage], position: int, run: RunExport | None) -> bool:
    reply = answer[position]
    following = answer[position + 1 : position + len(reply.tool_calls) + 2]
    results = list(takewhile(lambda message: message.role == "tool", following))
    if not all(result.is_error for result in results):
        return False
    is_last = len(following) == len(results)
    is_corrected = not is_last and following[len(results)].role == "user"
    if run is None:
        return is_corrected  # The log has been pruned, and a guard may have refused this text.
    has_failed_on_it = is_last and run.info.status == "failed"
    if reply.tool_calls:
        was_made = any(
            entry.tool_call and entry.tool_call.id == reply.tool_calls[0].id for entry in run.timeline
        )
        return (is_corrected or has_failed_on_it) and not was_made
    if has_failed_on_it and not reply.text:  # It is media alone, and stands if a sent message came after it.
        kinds = [entry.kind for entry in run.timeline if entry.kind in ("step", "message")]
        return kinds[-1:] == ["step"]
    if has_failed_on_it:
        return run.response.content == reply.text  # It is empty once the run has moved past a reply.
    corrections = {entry.text for entry in run.timeline if entry.kind == "reask"}
    return is_corrected and following[0].text in corrections
