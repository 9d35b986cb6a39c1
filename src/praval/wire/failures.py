"""Read any provider's error, from a failed request or from inside a stream, as one of ours."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from praval._json import dumps, loads
from praval.errors import ProviderError, QuotaExceededError, TooLargeForRateLimitError
from praval.wire.causes import CAUSES, STATUS_OF_KIND, STATUS_OF_NAME, UNSTATED, Cause

_MOST_LAYERS = 4
_SEARCHED_CHARACTERS = 4000
_SHORT_WAIT_SECONDS = 60
_MISTRALS_RATE_LIMIT = "1300"
_NAME_FIELDS = ("code", "type", "status", "error_type")
# A validation error goes on to quote the request, whose words are the user's and explain nothing.
_START_OF_ECHO = r"""['"]input['"]: ?|input_value="""


def request_id_in(headers: Mapping[str, str]) -> str | None:
    return headers.get("x-request-id") or headers.get("request-id")


class Complaint:
    """The body of an error. Gateways wrap the error that they got in their own, so it may have layers."""

    def __init__(self, body: Any) -> None:
        self.layers = [_error_object(body)]
        while len(self.layers) < _MOST_LAYERS and (inner := _wrapped_in(self.layers[-1])):
            self.layers.append(_error_object(inner))
        self.labels = [
            str(layer[field])
            for layer in self.layers
            for field in _NAME_FIELDS
            if isinstance(layer.get(field), str | int) and layer[field] not in ("", "error")
        ]
        """Its codes and types, the outermost and most exact first."""
        self.details = [item for layer in self.layers for item in _objects(layer.get("details"))]

    @property
    def text(self) -> str:
        # A message that is itself JSON is the next layer, where it reads better and hides no escaped key.
        messages = [_message(layer) for layer in self.layers[:-1] if not _is_json(layer.get("message"))]
        return ": ".join(dict.fromkeys([*messages, _message(self.layers[-1])]))

    def names(self) -> Iterator[str]:
        """The labels, and names for what the other fields say."""
        yield from self.labels
        for detail in self.details:
            yield str(detail.get("reason") or detail.get("error_code"))
            if any("PerDay" in str(quota.get("quotaId")) for quota in _objects(detail.get("violations"))):
                yield "daily_quota"
        for layer in self.layers:
            for metadata in _objects(layer.get("metadata")):
                yield str(metadata.get("error_type"))
                yield str(metadata.get("reason"))
                if "flagged_input" in metadata or "reasons" in metadata:
                    yield "flagged_input"


def failure_from(
    status: int, body: Any, headers: Mapping[str, str], where: str, provider: str | None = None
) -> ProviderError:
    """`body` is the reply's bytes, text or parsed JSON. `where` begins the message."""
    complaint = Complaint(body)
    text = complaint.text
    said = f"{where} answered HTTP {status}"
    if status < 300:
        said += " with an error"
        status = _status_meant_by(complaint) or UNSTATED
    elif status < 400:
        text = "it redirects, and redirects are not followed. Set base_url to the final address."

    wait = _wait_hint(status, headers, complaint.details)
    names = {name.lower() for name in complaint.names()}
    if _MISTRALS_RATE_LIMIT in names and _allowance_is_untouched(headers):
        names.add("token_allowance_untouched")
    if headers.get("x-ratelimit-limit-req-minute") == "0":
        names.add("no_allowance")
    words = re.split(_START_OF_ECHO, text[:_SEARCHED_CHARACTERS], maxsplit=1)[0].lower()
    waits_briefly = wait is not None and wait <= _SHORT_WAIT_SECONDS
    cause = next(
        cause
        for cause in CAUSES
        if status in cause.statuses
        and cause.provider in (None, provider)
        and not (cause.rolling and waits_briefly)
        and _describes(cause, names, words)
    )
    return cause.kind(
        f"{said}: {text}",
        status=STATUS_OF_KIND.get(cause.kind, status) if status == UNSTATED else status,
        code=next((label for label in complaint.labels if not label.isdigit()), None),
        request_id=request_id_in(headers),
        retry_after=wait,
        retryable=_may_retry(cause, headers),
    )


def _describes(cause: Cause, names: set[str], words: str) -> bool:
    if not cause.names and not cause.words:
        return True
    return not names.isdisjoint(cause.names) or bool(cause.words and re.search(cause.words, words))


def _may_retry(cause: Cause, headers: Mapping[str, str]) -> bool | None:
    if cause.kind in (QuotaExceededError, TooLargeForRateLimitError):
        return False  # Whatever the header says: gateways set it from the status alone.
    return {"true": True, "false": False}.get(headers.get("x-should-retry", ""), cause.retryable)


def _status_meant_by(complaint: Complaint) -> int | None:
    for label in complaint.labels:
        if re.fullmatch(r"[45]\d\d", label):
            return int(label)
        if label.lower() in STATUS_OF_NAME:
            return STATUS_OF_NAME[label.lower()]
    return None


def _allowance_is_untouched(headers: Mapping[str, str]) -> bool:
    """Mistral refused although the minute's tokens are all unspent, and not for the number of requests."""
    remaining = headers.get("x-ratelimit-remaining-tokens-minute")
    return (
        remaining is not None
        and remaining == headers.get("x-ratelimit-limit-tokens-minute")
        and headers.get("x-ratelimit-remaining-req-minute") != "0"
    )


def _error_object(body: Any) -> dict[str, Any]:
    if isinstance(body, bytes | str):
        try:
            body = loads(body)
        except ValueError:
            text = body if isinstance(body, str) else body.decode(errors="replace")
            body = text.strip() or "the reply was empty"
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return {"message": body}
    error = body.get("error")
    if isinstance(error, dict) and error:
        return error
    if isinstance(error, str) and error and body.get("message"):
        return {"type": error, **body}
    return {**body, "message": error} if error and error is not True else body


def _wrapped_in(layer: dict[str, Any]) -> Any:
    """OpenRouter's `metadata.raw`, an error within an error, or one that is written into the message."""
    raw = next((metadata.get("raw") for metadata in _objects(layer.get("metadata"))), None)
    if raw:
        return raw
    for field in ("error", "detail"):
        if isinstance(layer.get(field), dict):
            return layer[field]
    return layer["message"] if _is_json(layer.get("message")) else None


def _is_json(message: Any) -> bool:
    if not isinstance(message, str) or not message.lstrip().startswith(("{", "[")):
        return False
    try:
        loads(message)
    except ValueError:
        return False
    return True


def _message(layer: dict[str, Any]) -> str:
    message = layer.get("message") or layer.get("detail") or layer.get("msg") or layer
    return message if isinstance(message, str) else dumps(message, str).decode()


def _objects(value: Any) -> list[dict[str, Any]]:
    """The objects in a list, or the one that stands in its place."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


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
