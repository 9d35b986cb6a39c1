"""What two hosts of Chat Completions say about an error outside its code and its message.

Each function gives names that the rows of `wire/causes.py` look for.
"""

from collections.abc import Container, Iterator, Mapping

from praval._json import Json

_MISTRALS_RATE_LIMIT = "1300"


def names_in_metadata(metadata: Json) -> Iterator[str]:
    """OpenRouter puts the cause into the error's `metadata`, and the HTTP status into its `code`."""
    yield str(metadata.get("error_type"))
    yield str(metadata.get("reason"))
    if "flagged_input" in metadata or "reasons" in metadata:
        yield "flagged_input"


def names_in_headers(headers: Mapping[str, str], codes: Container[str]) -> Iterator[str]:
    """Mistral sends the same 429 whether or not waiting would help, and only its headers tell."""
    if headers.get("x-ratelimit-limit-req-minute") == "0":
        yield "no_allowance"
    if _MISTRALS_RATE_LIMIT in codes and _token_allowance_is_untouched(headers):
        yield "token_allowance_untouched"


def _token_allowance_is_untouched(headers: Mapping[str, str]) -> bool:
    """It refused although the minute's tokens are all unspent, and not for the number of requests."""
    remaining = headers.get("x-ratelimit-remaining-tokens-minute")
    return (
        remaining is not None
        and remaining == headers.get("x-ratelimit-limit-tokens-minute")
        and headers.get("x-ratelimit-remaining-req-minute") != "0"
    )
