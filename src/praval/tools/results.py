"""From what a tool returned or raised to what the model is told."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from praval._json import mend
from praval.errors import ToolError
from praval.models import ContentPart
from praval.models.content import OUTPUT_TYPES
from praval.tools.iterators import IteratorReader
from praval.tools.writing import as_text

E = TypeVar("E", bound=BaseException)

Content = str | list[ContentPart]


class OutcomeUnknown(ToolError):
    """The work was not seen to end, and may still be going on."""


class TimedOut(ToolError):
    """The work was stopped part of the way."""


@dataclass(slots=True)
class Outcome:
    """What a tool returned or raised, with the `content` that the model is told of it."""

    content: Content = ""
    value: Any = None
    error: BaseException | None = None

    @classmethod
    def failed(cls, error: BaseException) -> "Outcome":
        """The model is shown the text of a `ToolError`, and only the type of another exception."""
        if isinstance(error, ToolError):
            return cls(mend(str(error)), error=error)
        # The text of any other exception may hold secrets.
        return cls(f"The tool raised {type(error).__name__}.", error=error)

    @classmethod
    def returned(cls, value: Any, deadline: float = math.inf) -> "Outcome":
        """Reads what is lazy in the value, and raises what that raises: it is the tool's own work."""
        if isinstance(value, str):
            return cls(mend(str.__str__(value)), value)
        reader = IteratorReader(deadline)
        try:
            value = _with_iterators_read(value, reader)
            return cls(_as_content(value, reader), value)
        except (ValueError, TypeError, RecursionError) as error:
            if reader.failure is None:
                told = f"The tool ran, but JSON cannot hold its {type(value).__name__} result."
                return cls(told, value, error)
        # One of the tool's iterators raised, which pydantic has disguised as a failure of its own.
        raise reader.failure


def raised_in(error: BaseException | None, kind: type[E]) -> list[E]:
    """The errors of this kind that a tool has raised, also from the tasks of a group."""
    if isinstance(error, BaseExceptionGroup):
        return [found for member in error.exceptions for found in raised_in(member, kind)]
    return [error] if isinstance(error, kind) else []


def _with_iterators_read(value: Any, reader: IteratorReader) -> Any:
    """Those at the top. Pydantic reads any others as it writes them, but with no limit."""
    if isinstance(value, Iterator):
        return reader.read(value)
    if isinstance(value, dict) and _has_any(value.values(), Iterator):
        return {key: reader.read(item) if isinstance(item, Iterator) else item for key, item in value.items()}
    return value


def _has_any(items: Iterable[Any], wanted: type) -> bool:
    """Each type is tested once, since a result may have a million items of one type."""
    return any(issubclass(kind, wanted) for kind in set(map(type, items)))


def _as_content(value: Any, reader: IteratorReader) -> Content:
    """Text, or a list of parts if the value is or holds any."""
    media: list[ContentPart] = []
    items = value if isinstance(value, list | tuple) else [value]
    if not _has_any(items, ContentPart):
        text = as_text(value, reader, media)
        return [ContentPart.from_text(text), *media] if media else text
    parts = []
    for item in items:
        if isinstance(item, ContentPart) and item.type in OUTPUT_TYPES:
            # Only an assistant's message may have such a part.
            parts.append(ContentPart.from_text(as_text(getattr(item, item.type), reader, media)))
        elif isinstance(item, ContentPart):
            parts.append(item)
        else:
            parts.append(ContentPart.from_text(as_text(item, reader, media)))
    return parts + media


def capped(content: Content, limit: int | None) -> Content:
    """The content with at most `limit` characters of text in all, and a note wherever some was cut."""
    if limit is None:
        return content
    if isinstance(content, str):
        return _capped_text(content, limit)
    parts = []
    for part in content:
        if part.text is None:
            parts.append(part)
        else:
            parts.append(ContentPart.from_text(_capped_text(part.text, limit)))
            limit = max(limit - len(part.text), 0)
    return parts


def _capped_text(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[Truncated: this is the first {limit:,} of {len(text):,} characters.]"
