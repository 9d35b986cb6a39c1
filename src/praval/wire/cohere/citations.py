"""The citations of a Cohere answer. Their sources are documents, or the results of tools."""

from collections.abc import Iterator, Mapping
from typing import Any

from praval._json import Json
from praval.models import Citation
from praval.wire.spans import NOWHERE, Span, Spans

_LONGEST_QUOTE = 2000
"""Each citation repeats its whole source, and does not say which passage it means."""


def citations_in(entries: list[Json], text: str, block_starts: Mapping[Any, int]) -> Iterator[Citation]:
    """One for each source of each entry. `block_starts` tells where each block of content is in `text`."""
    spans = Spans(text)
    for entry in entries:
        start, end = _span_of(entry, spans, block_starts.get(entry.get("content_index"), 0))
        for source in entry.get("sources") or ():
            fields = source.get("document") or source.get("tool_output") or {}
            quote = _text_in(fields, "snippet", "text", "content")
            yield Citation(
                url=_text_in(fields, "url"),
                title=_text_in(fields, "title"),
                quote=quote if quote and len(quote) <= _LONGEST_QUOTE else None,
                start=start,
                end=end,
                source_id=_text_in(source, "id"),
            )


def _span_of(entry: Json, spans: Spans, block_start: int) -> Span:
    if entry.get("type") not in (None, "TEXT_CONTENT"):
        return NOWHERE  # Its offsets are in the plan or in the thinking.
    if not entry.get("text"):
        return NOWHERE  # Cohere names no unit for its offsets, so they count only if words bear them out.
    return spans.of_words(entry["text"], near=block_start + int(entry.get("start") or 0))


def _text_in(fields: Json, *names: str) -> str | None:
    """The first of these that holds text. A document may have any fields, with any values."""
    values = (fields.get(name) for name in names)
    return next((value for value in values if value and isinstance(value, str)), None)
