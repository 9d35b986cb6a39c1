"""Whose fault a failure is, and our error for an exception that a user's adapter raised."""

import traceback

from praval.errors import (
    IncompleteStreamError,
    InvalidResponseError,
    ProviderError,
    ProviderTimeoutError,
    ProviderUnavailableError,
    QuotaExceededError,
    RateLimitError,
)
from praval.wire.failures import failure_from

RUNTIME_CLOSED = "runtime_closed"
"""The `code` of an error that our own `close` caused."""
NO_ROOM_IN_BUDGET = "budget"
"""The `code` of a timeout in a budget's line. A fallback would stand in the same line."""
STALE_CONNECTION = "stale_connection"
"""The `code` of a failure on a connection that had died in the pool. It says nothing about the provider."""
FAULT_OF_THE_TEST = "This comes from the script of a ScriptedProvider."
"""A note on an exception that must reach the test as it is, past any code that handles our errors."""

_PROVIDERS_FAULTS = (
    ProviderUnavailableError,
    ProviderTimeoutError,
    RateLimitError,
    QuotaExceededError,
    IncompleteStreamError,
    InvalidResponseError,
)
# By name, since the libraries that an adapter uses are not ours to import.
_ERROR_BY_CLASS_NAME: dict[str, type[ProviderError]] = {
    "Timeout": ProviderTimeoutError,
    "ConnectionError": ProviderUnavailableError,
    "TransportError": ProviderUnavailableError,
    "ClientPayloadError": ProviderUnavailableError,
    "ChunkedEncodingError": ProviderUnavailableError,
}


def is_providers_fault(error: ProviderError) -> bool:
    """Whether another provider may well answer the same request."""
    if error.code in (RUNTIME_CLOSED, NO_ROOM_IN_BUDGET):
        return False
    is_unexplained_in_a_good_reply = type(error) is ProviderError and error.status == 200
    return isinstance(error, _PROVIDERS_FAULTS) or error.retryable or is_unexplained_in_a_good_reply


def comes_from_a_script(error: BaseException) -> bool:
    return FAULT_OF_THE_TEST in getattr(error, "__notes__", ())


def is_fault_of_a_test(error: BaseException) -> bool:
    return isinstance(error, AssertionError) or comes_from_a_script(error)


def translated(error: Exception, who: str) -> ProviderError:
    """Our error in place of any exception. The original may hold a key, so only its text is passed on."""
    if known := known_failure(error, who):
        return known
    failure = ProviderError(f"{who} raised {type(error).__name__}: {error}")
    failure.add_note("".join(traceback.format_exception(error, chain=False)))
    return failure


def known_failure(error: Exception, who: str) -> ProviderError | None:
    """Our error for an SDK's or an HTTP library's exception, if that tells its cause."""
    response = getattr(error, "response", None)
    status = _status_of(error, response)
    body = getattr(error, "body", None)
    if status and not body:
        body = getattr(error, "details", None)  # This is google-genai's name for it.
    if status or isinstance(body, dict):
        headers = getattr(response, "headers", None) or getattr(error, "headers", None) or {}
        is_readable = isinstance(body, dict | list | str | bytes)
        return failure_from(status or 200, body if is_readable else str(error), headers, who)

    class_names = [parent.__name__ for parent in type(error).__mro__]
    for mark, kind in _ERROR_BY_CLASS_NAME.items():
        if any(mark in name for name in class_names):
            return kind(f"{who} raised {type(error).__name__}: {error}")
    return None


def _status_of(error: Exception, response: object) -> int | None:
    for holder, name in ((error, "status_code"), (response, "status_code"), (error, "code")):
        status = getattr(holder, name, None)
        if isinstance(status, int) and 200 <= status < 600:
            return status
    return None
