"""A request's parts by name, from which the error for a miss says what differs."""

import hashlib
import os
from collections.abc import Iterable
from typing import Any

from praval._json import dumps, loads
from praval.cache.keys import settings_of, surroundings
from praval.models import ModelMessage, ModelRequest
from praval.providers.adapter import ModelInfo
from praval.providers.option_secrets import secrets_in_options

_MESSAGES_NAMED = 40
"""Those before them are one part, or each turn of a long run would store more than the last."""
_MOST_DIFFERENCES = 3
_SHOWN_BEFORE = 30
_SHOWN = 120
# These may hold a secret that nothing marks as one.
_NEVER_SHOWN = ("address", "the header ", "adapter ", "provider_options", "metadata")


class RequestOutline:
    """A cache stores a short digest of each part. Only a recording also stores their texts."""

    def __init__(self, info: ModelInfo, tenant: str | None, request: ModelRequest) -> None:
        parts = surroundings(info, tenant, request) | settings_of(request)
        self._texts = {name: dumps(value, repr).decode() for name, value in parts.items()}
        earlier = request.messages[:-_MESSAGES_NAMED]
        if earlier:
            self._texts[f"messages[:{len(earlier)}]"] = "\n".join(map(_text_of, earlier))
        for position, message in enumerate(request.messages[-_MESSAGES_NAMED:], len(earlier)):
            self._texts[f"messages[{position}]"] = _text_of(message)
        self._digests = {name: _digest(text.encode(errors="replace")) for name, text in self._texts.items()}
        self._secrets = info.secrets.joined(secrets_in_options(request.provider_options))

    def written(self, *, with_texts: bool) -> bytes:
        return dumps({"digests": self._digests, "texts": self._shown() if with_texts else {}})

    def compared_with(self, written: Iterable[bytes]) -> str:
        """Some lines on how this request differs from the nearest of those."""
        nearest = min(map(loads, written), key=lambda other: len(self._differences(other)), default=None)
        if nearest is None:
            return "It holds no answers."
        names = self._differences(nearest)
        if not names:
            return (
                "It has the same request in another payload, so Praval, a profile or the provider's "
                "settings have changed since."
            )
        shown = self._shown()
        lines = ["The nearest request that it has differs in:"]
        for name in names[:_MOST_DIFFERENCES]:
            lines.append(f"- {name}{self._change_in(name, nearest, shown)}")
        if len(names) > _MOST_DIFFERENCES:
            lines.append(f"- {len(names) - _MOST_DIFFERENCES} more")
        return "\n".join(lines)

    def _differences(self, other: dict[str, Any]) -> list[str]:
        theirs = other["digests"]
        return [name for name in self._digests | theirs if self._digests.get(name) != theirs.get(name)]

    def _change_in(self, name: str, other: dict[str, Any], shown: dict[str, str]) -> str:
        if name not in self._digests:
            return ", which this request lacks"
        if name == "address":
            return ", which base_url= or a variable such as OPENAI_BASE_URL sets"
        if name not in shown:
            return ""
        now = shown[name]
        if name not in other["digests"]:
            return f", which is new: {_excerpt(now, 0)}"
        before = other["texts"].get(name)
        if before is None:
            return f", which is now {_excerpt(now, 0)}"
        alike = os.path.commonprefix([before, now])  # noqa: RUF071
        start = max(len(alike) - _SHOWN_BEFORE, 0)
        return f"\n    was: {_excerpt(before, start)}\n    now: {_excerpt(now, start)}"

    def _shown(self) -> dict[str, str]:
        return {
            name: self._secrets.redact(text)
            for name, text in self._texts.items()
            if not name.startswith(_NEVER_SHOWN)
        }


def _text_of(message: ModelMessage) -> str:
    if isinstance(message.content, str) and not message.tool_calls:
        return f"{message.role}: {message.content}"
    words = [f"{message.role}:", message.text]
    words += [dumps([call.name, call.arguments], repr).decode() for call in message.tool_calls]
    for part in message.media:
        # A signed URL is a credential.
        words.append(f"<{part.type} {_digest(part.data or dumps(part.url or part.file_id))}>")
    return " ".join(words)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]


def _excerpt(text: str, start: int) -> str:
    """Quoted, so that no control character reaches a terminal."""
    opening = "..." if start else ""
    ending = "..." if len(text) > start + _SHOWN else ""
    return repr(f"{opening}{text[start : start + _SHOWN]}{ending}")
