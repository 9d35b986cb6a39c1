"""What Google's errors say in their `details`. Gateways of any protocol pass these on."""

from praval._json import Json


def is_daily_quota(violation: Json) -> bool:
    """A limit for the day has the same status and words as one for the minute, and differs in its id."""
    return "PerDay" in str(violation.get("quotaId"))


def retry_delay(detail: Json) -> str:
    """The seconds to wait, as text. Google writes them as `"34s"`, and sends no `retry-after` header."""
    return str(detail.get("retryDelay")).removesuffix("s")
