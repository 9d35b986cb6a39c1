"""Read any provider's error, from a failed request or from inside a stream, as one of ours.

This is shared by the protocols, since a gateway passes on its upstream's error whatever it speaks itself.
"""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from praval.errors import ProviderError, QuotaExceededError, TooLargeForRateLimitError
from praval.wire.causes import CAUSES, STATUS_OF_KIND, STATUS_OF_NAME, UNSTATED, Cause
from praval.wire.complaint import Complaint
from praval.wire.gemini.errors import retry_delay
from praval.wire.openai_chat.errors import names_in_headers

_SEARCHED_CHARACTERS = 4000
_SHORT_WAIT_SECONDS = 60
# A validation error goes on to quote the request, whose words are the user's and explain nothing.
_START_OF_ECHO = r"""['"]input['"]: ?|input_value="""


def request_id_in(headers: Mapping[str, str]) -> str | None:
    return headers.get("x-request-id") or headers.get("request-id") or headers.get("x-amzn-requestid")


def failure_from(
    status: int, body: Any, headers: Mapping[str, str], where: str, provider: str | None = None
) -> ProviderError:
    """The error that a reply means. `body` is its bytes, text or parsed JSON. `where` begins the message."""
    complaint = Complaint(body)
    if name_on_aws := headers.get("x-amzn-errortype"):
        complaint.labels.insert(0, name_on_aws.partition(":")[0])  # An address may follow the name.
    text = complaint.text
    opening = f"{where} answered HTTP {status}"
    if status < 300:
        opening += " with an error"
        status = _status_meant_by(complaint)
    elif status < 400:
        text = "it redirects, and redirects are not followed. Set base_url to the final address."

    names = {name.lower() for name in complaint.names()}
    names |= set(names_in_headers(headers, names))
    wait = _wait_hint(status, headers, complaint)
    cause = _cause_of(status, names, _own_words(text), provider, wait)
    if status == UNSTATED:
        status = STATUS_OF_KIND.get(cause.kind, UNSTATED)
    return cause.kind(
        f"{opening}: {text}",
        status=status,
        code=next((label for label in complaint.labels if not label.isdigit()), None),
        request_id=request_id_in(headers),
        retry_after=wait,
        retryable=_may_retry(cause, headers),
    )


def status_of_error(body: Any) -> int:
    """The status that an error in the results of a batch would have had by itself."""
    return _status_meant_by(Complaint(body))


def _status_meant_by(complaint: Complaint) -> int:
    """The status that an error inside a good reply would have had by itself."""
    for label in complaint.labels:
        if re.fullmatch(r"[45]\d\d", label):
            return int(label)
        if label.lower() in STATUS_OF_NAME:
            return STATUS_OF_NAME[label.lower()]
    return UNSTATED


def _own_words(text: str) -> str:
    """The part of a message in which the server explains, in lower case."""
    before_echo = re.split(_START_OF_ECHO, text[:_SEARCHED_CHARACTERS], maxsplit=1)[0]
    return before_echo.lower()


def _cause_of(status: int, names: set[str], words: str, provider: str | None, wait: float | None) -> Cause:
    """The first row that fits. The last one fits every error."""
    waits_briefly = wait is not None and wait <= _SHORT_WAIT_SECONDS
    return next(
        cause
        for cause in CAUSES
        if status in cause.statuses
        and cause.provider in (None, provider)
        and not (cause.rolling and waits_briefly)
        and cause.describes(names, words)
    )


def _may_retry(cause: Cause, headers: Mapping[str, str]) -> bool | None:
    """`None` leaves it to the error's class."""
    if cause.kind in (QuotaExceededError, TooLargeForRateLimitError):
        return False  # Whatever the header says: gateways set it from the status alone.
    advice = headers.get("x-should-retry")
    if advice in ("true", "false"):
        return advice == "true"
    return cause.retryable


def _wait_hint(status: int, headers: Mapping[str, str], complaint: Complaint) -> float | None:
    """The seconds that the server asks us to wait. Each hint that is missing or unreadable is NaN."""
    retry_after = headers.get("retry-after")
    hints = [
        _number(headers.get("retry-after-ms")) / 1000,
        _number(retry_after),
        _seconds_until_date(retry_after),
    ]
    hints += [_number(retry_delay(detail)) for detail in complaint.details]
    if status == 429:
        hints.append(_seconds_until_timestamp(headers.get("x-ratelimit-reset")))
    for hint in hints:
        if math.isfinite(hint):
            return max(hint, 0.0)
    return None


def _number(text: str | None) -> float:
    try:
        return float(text or "nan")
    except ValueError:
        return math.nan


def _seconds_until_date(date: str | None) -> float:
    with suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(date):
            return mktime_tz(parsed) - time.time()
    return math.nan


def _seconds_until_timestamp(text: str | None) -> float:
    """Hosts count from 1970 in seconds or in milliseconds, and the number's size tells which."""
    timestamp = _number(text)
    if 1e9 < timestamp <= 1e11:
        return timestamp - time.time()
    if 1e11 < timestamp < 1e13:
        return timestamp / 1000 - time.time()
    return math.nan
