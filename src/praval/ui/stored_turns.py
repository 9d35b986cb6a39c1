"""Finds in stored messages what each turn's stream has shown."""

from itertools import groupby, takewhile

from praval.durable import RunExport
from praval.models import ModelMessage


def split_into_turns(messages: list[ModelMessage]) -> list[list[ModelMessage]]:
    """Each begins with the user's message. Messages that were imported have no run to group them."""
    turns: list[list[ModelMessage]] = []
    for run_id, group in groupby(messages, lambda message: message.run_id):
        has_question = False
        for message in group:
            if message.role == "user" and not (run_id and has_question):
                has_question = True
                turns.append([message])
            elif turns:
                turns[-1].append(message)
    return turns


def needs_its_log(answer: list[ModelMessage]) -> bool:
    """Only the log tells a rejection from a failure, and a reask from a message that was sent in."""
    return any(message.is_error or message.role == "user" for message in answer)


def without_void_replies(answer: list[ModelMessage], run: RunExport | None) -> list[ModelMessage]:
    """A reply that was refused stays in the history, for the model to learn from."""
    return [
        message
        for position, message in enumerate(answer)
        if message.role != "assistant" or not _was_refused(answer, position, run)
    ]


def _was_refused(answer: list[ModelMessage], position: int, run: RunExport | None) -> bool:
    reply = answer[position]
    following = answer[position + 1 : position + len(reply.tool_calls) + 2]
    results = list(takewhile(lambda message: message.role == "tool", following))
    is_corrected = len(following) > len(results) and following[len(results)].role == "user"
    if not is_corrected or not all(result.is_error for result in results):
        return False
    if run is None:
        return True  # The log has been pruned, and a guard may have refused this text.
    if reply.tool_calls:
        return not any(
            entry.tool_call and entry.tool_call.id == reply.tool_calls[0].id for entry in run.timeline
        )
    reasked = {entry.step for entry in run.timeline if entry.kind == "reask"}
    return any(
        entry.kind == "step" and entry.step in reasked and entry.text == reply.text for entry in run.timeline
    )
