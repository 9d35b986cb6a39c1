"""Where the messages that a caller sends into a run wait, until the run's own task takes them."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from praval.errors import InvalidRequestError, RunEndedError
from praval.models import ContentPart, ModelMessage

Sendable = str | Sequence[str | ContentPart] | ModelMessage | Mapping[str, Any]
"""What the user says: text, parts, or a whole `user` message."""


class Inbox:
    """Safe from any thread. A message is either taken by the run, or refused to its sender."""

    __slots__ = ("_is_closed", "_lock", "waiting")

    def __init__(self) -> None:
        self.waiting: tuple[ModelMessage, ...] = ()
        self._is_closed = False
        self._lock = threading.RLock()  # A signal handler may send while its own thread is in here.

    def put(self, given: Sendable) -> None:
        message = user_message(given)
        with self._lock:
            if self._is_closed:
                raise RunEndedError(
                    "The run has ended or paused, so the message was not sent. Give it to the next turn, or "
                    "to the stream that resumes the run."
                )
            self.waiting += (message,)

    def take(self) -> tuple[ModelMessage, ...]:
        with self._lock:
            taken = self.waiting
            self.waiting = self.waiting[len(taken) :]
        return taken

    def close(self) -> None:
        with self._lock:
            self._is_closed = True

    def reopen(self) -> None:
        with self._lock:
            self._is_closed = False

    def close_if_empty(self) -> bool:
        with self._lock:
            if not self.waiting:
                self._is_closed = True
            return not self.waiting


def user_message(given: Sendable) -> ModelMessage:
    if isinstance(given, ModelMessage):
        message = given
    elif isinstance(given, Mapping):
        message = ModelMessage(**given)
    else:
        message = ModelMessage(role="user", content=given)
    if message.role != "user" or message.tool_calls or message.tool_call_id:
        raise InvalidRequestError("Only what a user says can be sent into a run. Send text, or parts.")
    if not (message.text.strip() or message.media):
        raise InvalidRequestError("The message is empty, and providers refuse that. Send some text.")
    return message
