"""Read any provider's error, from a failed request or from inside a stream, as one of ours."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from praval import errors
from praval._json import dumps, loads

_QUOTA_CODES = {
    "insufficient_quota",
    "billing_error",
    "billing_hard_limit_reached",
    "credit_balance_exhausted",
    "exceeded_current_quota_error",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "project_spend_limit_exceeded",
    "usage_limit_reached",
}
# The status that each name would have had, for errors that arrive after a 200.
_STATUS_OF = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "too_many_requests": 429,
    "RESOURCE_EXHAUSTED": 429,
    "api_error": 500,
    "server_error": 500,
    "internal_server_error": 500,
    "service_unavailable": 503,
    "service_unavailable_error": 503,
    "server_is_overloaded": 503,
    "UNAVAILABLE": 503,
    "timeout_error": 504,
    "overloaded": 529,
    "overloaded_error": 529,
}
_CONTEXT_CODES = {"context_length_exceeded", "exceed_context_size_error"}
_CONTEXT_WORDS = (
    r"context (length|window|size|limit)|prompt is too long|input token count|too many tokens"
    r"|reduce the length of the messages|too large to process|maximum (input|prompt) length"
)
_NEVER_PASSES = r"input is not supported|does not support"  # llama-server sends these as 500.


def request_id_in(headers: Mapping[str, str]) -> str | None:
    return headers.get("x-request-id") or headers.get("request-id")


def failure_from(status: int, body: Any, headers: Mapping[str, str], where: str) -> errors.ProviderError:
    """`body` is the reply's bytes or its parsed JSON. `where` begins the message."""
    detail = _detail(body)
    text = str(detail.get("message") or detail.get("detail") or dumps(detail).decode())
    names = [str(detail[key]) for key in ("code", "type", "status") if detail.get(key) is not None]
    said = f"{where} answered HTTP {status}" + (" with an error" if status < 300 else "")
    if status < 300:
        known = (
            _STATUS_OF.get(name) or (int(name) if re.fullmatch(r"[45]\d\d", name) else 0) for name in names
        )
        status = next(filter(None, known), status)
    if 300 <= status < 400:
        text = "it redirects, and redirects are not followed. Set base_url to the final address."
    details = [item for item in _listed(detail.get("details")) if isinstance(item, dict)]
    kind = _kind(status, text, {*names, *(str(item.get("reason")) for item in details)})
    should_retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
    return kind(
        f"{said}: {text}",
        status=status,
        code=next((name for name in names if not name.isdigit()), None),
        request_id=request_id_in(headers),
        retry_after=_wait_hint(status, headers, details),
        # OpenAI says the latter with a 429 when one request is larger than the whole quota.
        retryable=False if kind is errors.QuotaExceededError or "Request too large" in text else should_retry,
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _detail(body: Any) -> dict[str, Any]:
    if isinstance(body, bytes):
        try:
            body = loads(body)
        except ValueError:
            body = body.decode(errors="replace").strip() or "the reply was empty"
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body
    return body if isinstance(body, dict) else {"message": body}


def _kind(status: int, text: str, names: set[str]) -> type[errors.ProviderError]:
    if status == 402 or names & _QUOTA_CODES or (status == 400 and "credit balance is too low" in text):
        return errors.QuotaExceededError
    if status == 429:
        return errors.RateLimitError
    if status in (401, 403) or "API_KEY_INVALID" in names:
        return errors.AuthenticationError
    if names & _CONTEXT_CODES or (status <= 500 and re.search(_CONTEXT_WORDS, text, re.IGNORECASE)):
        return errors.ContextWindowError
    if status in (408, 504):
        return errors.ProviderTimeoutError
    if status == 501 or (status == 500 and re.search(_NEVER_PASSES, text)):
        return errors.RequestRejectedError
    if status == 409 or status >= 500:
        return errors.ProviderUnavailableError
    return errors.RequestRejectedError if status >= 300 else errors.ProviderError


def _wait_hint(status: int, headers: Mapping[str, str], details: list[dict[str, Any]]) -> float | None:
    after = headers.get("retry-after")
    hints = [
        _number(headers.get("retry-after-ms")) / 1000,
        _number(after),
        _seconds_until(after),
        *(_number(str(item.get("retryDelay")).removesuffix("s")) for item in details),
    ]
    if status == 429 and 1e9 < (reset := _number(headers.get("x-ratelimit-reset"))) < 1e13:
        hints.append(reset / (1000 if reset > 1e11 else 1) - time.time())
    return next((max(hint, 0.0) for hint in hints if math.isfinite(hint)), None)


def _number(text: str | None) -> float:
    try:
        return float(text or "nan")
    except ValueError:
        return math.nan


def _seconds_until(date: str | None) -> float:
    from email.utils import mktime_tz, parsedate_tz

    with suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(date):
            return mktime_tz(parsed) - time.time()
    return math.nan
