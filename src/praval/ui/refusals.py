"""What a browser is told when something goes wrong. It is always our own sentence, never an error's text."""

from typing import Literal, NamedTuple

from praval.errors import (
    BudgetExceededError,
    CapabilityError,
    ContextWindowError,
    ProviderTimeoutError,
    ProviderUnavailableError,
    RateLimitError,
)

RefusalCode = Literal[
    "bad_request",
    "unauthorized",
    "not_allowed",
    "unknown_call",
    "turn_unfinished",
    "already_decided",
    "cannot_edit",
    "too_large",
    "not_json",
    "unavailable",
]

_STATUSES: dict[RefusalCode, int] = {
    "bad_request": 400,
    "unauthorized": 401,
    "not_allowed": 403,
    "unknown_call": 404,
    "turn_unfinished": 409,
    "already_decided": 409,
    "cannot_edit": 409,
    "too_large": 413,
    "not_json": 415,
    "unavailable": 503,
}


class RequestRefused(Exception):
    """Ends a request before its stream has begun."""

    def __init__(self, code: RefusalCode, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.status = _STATUSES[code]


def edit_refused() -> RequestRefused:
    return RequestRefused("cannot_edit", "A message cannot be edited or regenerated. Send a new one.")


class ShownFailure(NamedTuple):
    """Ends a stream."""

    code: str
    message: str


_BUSY = ShownFailure("busy", "The assistant is busy. Try again in a moment.")
_FAILED = ShownFailure("failed", "The assistant could not answer. Try again.")
_FAILURES: dict[type[Exception], ShownFailure] = {
    BudgetExceededError: ShownFailure("limit_reached", "The usage limit has been reached. Try again later."),
    CapabilityError: ShownFailure("unsupported", "The assistant cannot read this kind of message."),
    ContextWindowError: ShownFailure("too_long", "This conversation has grown too long. Start a new one."),
    RateLimitError: _BUSY,
    ProviderTimeoutError: _BUSY,
    ProviderUnavailableError: _BUSY,
}


def shown_failure(error: Exception) -> ShownFailure:
    return next((shown for kind, shown in _FAILURES.items() if isinstance(error, kind)), _FAILED)
