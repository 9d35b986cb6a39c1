"""A row's response or error as the store keeps it, and which errors it keeps."""

from collections.abc import Sequence
from typing import Any

from praval._json import loads_whole
from praval.bulk.call import JobCall
from praval.errors import (
    AuthenticationError,
    BudgetExceededError,
    CacheError,
    ConfigurationError,
    InterventionRequired,
    InvalidRequestError,
    JobCancelledError,
    PravalError,
    ProviderError,
    QuotaExceededError,
    RateLimitError,
    StoreError,
    TooLargeForRateLimitError,
)
from praval.models import AttemptRecord, ModelResponse
from praval.providers.faults import NO_ROOM_IN_BUDGET, RUNTIME_CLOSED, STALE_CONNECTION
from praval.run import answers
from praval.run.reentry import error_named
from praval.run.stored_form import DamagedRecord, as_text
from praval.store.map_rows import StoredResult

RowOutcome = ModelResponse | PravalError

_NOT_THE_ROWS_OWN = (
    AuthenticationError,
    BudgetExceededError,
    CacheError,
    ConfigurationError,
    InterventionRequired,
    JobCancelledError,
    QuotaExceededError,
    RateLimitError,
    StoreError,
)
_CODES_OF_UNSENT_REQUESTS = ("connect", STALE_CONNECTION, RUNTIME_CLOSED, NO_ROOM_IN_BUDGET)
_DETAILS = ("provider", "status", "code", "request_id", "retryable", "scope", "problems")


def is_the_rows_own(error: PravalError) -> bool:
    """Any other failure would have met any row. It is not stored, so the next call sends the row again."""
    if isinstance(error, BudgetExceededError):
        return error.scope == "run"
    if isinstance(error, TooLargeForRateLimitError):
        return True
    if isinstance(error, ProviderError) and error.code in _CODES_OF_UNSENT_REQUESTS:
        return False
    return not isinstance(error, _NOT_THE_ROWS_OWN)


def attempts_of(error: PravalError) -> Sequence[AttemptRecord]:
    return () if error.partial is None else error.partial.attempts


def cancelled(job: str) -> JobCancelledError:
    return JobCancelledError(f"The job {job} was cancelled. To send this row, pass retry_errors=True.")


def stored_form(position: int, outcome: RowOutcome) -> StoredResult:
    if isinstance(outcome, ModelResponse):
        stored = {"response": _fields_of(outcome), "is_parsed": outcome.parsed is not None}
        return StoredResult(position, as_text(stored), is_error=False, is_unsent=False)
    stored = {
        "error": type(outcome).__name__,
        "message": str(outcome),
        "details": {name: value for name, value in vars(outcome).items() if name in _DETAILS},
        "partial": _fields_of(outcome.partial) if outcome.partial else None,
    }
    is_unsent = isinstance(outcome, InvalidRequestError) and not attempts_of(outcome)
    return StoredResult(position, as_text(stored), is_error=True, is_unsent=is_unsent)


def outcome_in(text: str, call: JobCall, position: int) -> RowOutcome:
    try:
        stored = loads_whole(text)
        if "error" in stored:
            return _error_in(stored)
        response = ModelResponse.model_validate(stored["response"])
    except (ValueError, TypeError, LookupError):
        return DamagedRecord(f"row {position} of the job {call.options.name}")
    if stored["is_parsed"]:
        try:
            response.parsed = _parsed(response, call, position)
        except PravalError as error:
            error.partial = response
            return error
    return response


def _fields_of(response: ModelResponse) -> dict[str, Any]:
    return response.model_dump(exclude={"parsed"}, exclude_defaults=True)


def _error_in(stored: dict[str, Any]) -> PravalError:
    error = error_named(stored["error"], stored["message"])
    vars(error).update(stored["details"])
    if stored["partial"] is not None:
        error.partial = ModelResponse.model_validate(stored["partial"])
    return error


def _parsed(response: ModelResponse, call: JobCall, position: int) -> Any:
    """The text is validated again, since a value of the user's type cannot be stored."""
    row = call.row(position)
    output = row.assignment.output
    parsed = answers.Misfit("") if output is None else answers.parse(response, output)
    if not isinstance(parsed, answers.Misfit):
        return parsed
    if row.request.hooks or call.settings.hooks:
        return answers.unchecked(response)  # A hook has asked for a schema of its own.
    raise parsed.error()
