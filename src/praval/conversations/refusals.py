"""Find the tool results that got a request refused, and with which every later one would be refused too."""

from praval.conversations.open_calls import Messages, is_stand_in
from praval.errors import ContextWindowError, InvalidRequestError, ProviderError, RequestRejectedError
from praval.models import ModelMessage
from praval.wire.causes import is_about_size, is_moderation

FOR_ITS_CONTENT = (ContextWindowError, RequestRejectedError, InvalidRequestError)

_LONGEST_HARMLESS_RESULT = 2000


def in_turn(added: Messages, *, filtered: bool) -> Messages:
    """For a turn that made calls itself. Only the results of its last round are new to the provider."""
    last_round = max(position for position, message in enumerate(added) if message.tool_calls)
    return _suspects(added[last_round + 1 :], filtered=filtered)


def in_history(history: Messages, sent: Messages, said: Messages, error: ProviderError | None) -> Messages:
    """For a turn whose first request, `sent`, was refused with `error`, or else was filtered.

    The results at the end of the history are as new to the provider as what the caller `said`. They are
    blamed only where that is the less likely cause.
    """
    filtered = error is None or is_moderation(error)
    if error is not None and not filtered and not is_about_size(error):
        return []  # A wrong setting of this turn's must not cost the history a result.
    # Another turn may have joined the history since the request was made.
    held = _unanswered(sent)
    results = [message for message in _unanswered(history) if _is_among(message, held)]
    suspects = _suspects(results, filtered=filtered)

    # A turn that brings results begins with a copy of the turn that waited for them.
    own = [message for message in _unanswered(said) if not _is_among(message, results)]
    if any(message.media for message in own):
        return []
    if filtered and any(message.role != "tool" for message in own):
        return []
    own_length = _length(own)
    if own_length > _LONGEST_HARMLESS_RESULT and own_length >= _length(suspects):
        return []
    return suspects


def with_notes(messages: Messages, refused: Messages) -> Messages:
    # By identity, since an earlier call may have had the same id and the same result.
    places = {id(result) for result in refused}
    return [_note_for(message) if id(message) in places else message for message in messages]


def _suspects(messages: Messages, *, filtered: bool) -> Messages:
    """A short text cannot overflow a window or be a broken file, though a filter may refuse it."""
    results = [message for message in messages if message.role == "tool" and not is_stand_in(message)]
    if filtered:
        return results
    return [result for result in results if result.media or len(result.text) > _LONGEST_HARMLESS_RESULT]


def _unanswered(messages: Messages) -> Messages:
    """Those after the model's last message."""
    start = len(messages)
    while start and messages[start - 1].role != "assistant":
        start -= 1
    return messages[start:]


def _is_among(message: ModelMessage, results: Messages) -> bool:
    return message.role == "tool" and any(
        message.tool_call_id == result.tool_call_id and message.content == result.content
        for result in results
    )


def _length(messages: Messages) -> int:
    return sum(len(message.text) for message in messages)


def _note_for(result: ModelMessage) -> ModelMessage:
    outcome = "failed" if result.is_error else "ran"
    note = f"The call {outcome}. Its result is withheld, because a request that held it was refused."
    return result.model_copy(update={"content": note})
