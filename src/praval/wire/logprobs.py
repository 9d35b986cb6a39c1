"""The probabilities of tokens, in the form that OpenAI gave them and others have copied."""

from collections.abc import Iterable
from typing import Any

from praval._json import Json, whole_characters
from praval.models import Logprob, ModelRequest
from praval.wire.turn import Turn

_IMPOSSIBLE = -9999.0
"""OpenAI's stand-in for minus infinity, which JSON lacks and which other servers write as null."""


def logprobs_asked(request: ModelRequest) -> Json:
    """The fields of a request that wants them."""
    if request.top_logprobs is None:
        return {"logprobs": True}
    return {"logprobs": True, "top_logprobs": request.top_logprobs}


def add_logprobs(turn: Turn, entries: Iterable[Json] | None) -> None:
    with turn.keeping_if_unreadable("logprobs", entries):
        turn.extras.logprobs += logprobs_in(entries)


def logprobs_in(entries: Iterable[Json] | None) -> list[Logprob]:
    """Each entry has a `token` and its `logprob`, and may have `bytes` and `top_logprobs`."""
    return [_read(entry) for entry in entries or ()]


def _read(entry: Json) -> Logprob:
    utf8 = entry.get("bytes")
    logprob = entry.get("logprob")
    return Logprob(
        token_text(entry.get("token")),
        _IMPOSSIBLE if logprob is None else float(logprob),
        tuple(bytes(list(utf8))) if utf8 else None,
        tuple(logprobs_in(entry.get("top_logprobs"))),
    )


def token_text(token: Any) -> str:
    """The token that ends an answer may have no text, and another may be half of a character."""
    return whole_characters(token or "")
