"""The sources of a Gemini answer, and the searches that only the candidate's metadata tells of."""

from collections.abc import Iterator

from praval._json import Json
from praval.models import Citation, HostedCall
from praval.wire.spans import NOWHERE, Span, Spans

_LISTS = (
    "webSearchQueries",
    "imageSearchQueries",
    "retrievalQueries",
    "groundingChunks",
    "groundingSupports",
)
_FETCHED = "URL_RETRIEVAL_STATUS_SUCCESS"


class Grounding:
    """Gathers the metadata of all the chunks of one reply."""

    def __init__(self) -> None:
        self.lists: dict[str, list[Json]] = {name: [] for name in _LISTS}
        """As a reply that did not stream would have had them in `groundingMetadata`."""
        self._suggestions: str | None = None
        self._recited: list[Json] = []
        self._recited_in_bytes = True
        self._statuses: dict[str, str] = {}
        """Of each page that was fetched, by its address."""

    def read(self, candidate: Json) -> None:
        metadata = candidate.get("groundingMetadata") or {}
        for name, known in self.lists.items():
            _extend(known, metadata.get(name) or [])
        entry_point = metadata.get("searchEntryPoint") or {}
        self._suggestions = entry_point.get("renderedContent") or self._suggestions

        recited = candidate.get("citationMetadata") or {}
        _extend(self._recited, recited.get("citationSources") or recited.get("citations") or [])
        if recited.get("citations"):
            self._recited_in_bytes = False  # That is Vertex's name for them, and it names no unit.

        fetched = candidate.get("urlContextMetadata") or {}
        for page in fetched.get("urlMetadata") or ():
            self._statuses[page.get("retrievedUrl") or ""] = page.get("urlRetrievalStatus") or _FETCHED

    def hosted_calls(self) -> Iterator[HostedCall]:
        # Google's terms ask an app to show its suggestions beside a grounded answer.
        suggestions = {"search_suggestions": self._suggestions} if self._suggestions else None
        if queries := self._queries("webSearchQueries"):
            yield HostedCall(name="web_search", arguments={"queries": queries}, result=suggestions)
        if queries := self._queries("imageSearchQueries"):
            yield HostedCall(name="image_search", arguments={"queries": queries})
        queries = self._queries("retrievalQueries")
        if queries or any("retrievedContext" in chunk for chunk in self.lists["groundingChunks"]):
            yield HostedCall(name="file_search", arguments={"queries": queries} if queries else {})
        for url, status in self._statuses.items():
            result = {"urlRetrievalStatus": status}
            yield HostedCall(
                name="web_fetch", arguments={"url": url}, result=result, is_error=status != _FETCHED
            )

    def citations(self, text: str, earlier_characters: int) -> list[Citation]:
        """The offsets count from the start of this reply, which may have gone on from earlier text."""
        if not (self.lists["groundingChunks"] or self._recited):
            return []
        spans = Spans(text[earlier_characters:])
        found = [*self._grounded(spans), *self._recitations(spans)]
        return list(dict.fromkeys(_placed(citation, span, earlier_characters) for citation, span in found))

    def _queries(self, name: str) -> list[object]:
        return [query for query in self.lists[name] if query]

    def _grounded(self, spans: Spans) -> Iterator[tuple[Citation, Span]]:
        sources = dict(enumerate(map(_source_in, self.lists["groundingChunks"])))
        unused = dict(sources)
        for support in self.lists["groundingSupports"]:
            span = _span_of(support.get("segment") or {}, spans)
            for index in support.get("groundingChunkIndices") or ():
                if index in sources:
                    unused.pop(index, None)
                    yield sources[index], span
        for source in unused.values():
            yield source, NOWHERE

    def _recitations(self, spans: Spans) -> Iterator[tuple[Citation, Span]]:
        """Passages that the model has repeated from what it was trained on."""
        for source in self._recited:
            offsets = _offsets_in(source)
            span = spans.of_bytes(*offsets)
            if span != offsets and not self._recited_in_bytes:
                span = NOWHERE  # The unit matters here, and there are no words to check it against.
            title = source.get("title") or source.get("license") or None
            if source.get("uri") or title:
                yield Citation(url=source.get("uri") or None, title=title), span


def _extend(known: list[Json], latest: list[Json]) -> None:
    """A chunk brings the new entries, or all of them so far."""
    repeats_them = latest[: len(known)] == known
    known.extend(latest[len(known) :] if repeats_them else latest)


def _source_in(chunk: Json) -> Citation:
    """A chunk has one field, named for its kind: `web`, `retrievedContext`, `maps` or `image`."""
    source: Json = next((value for value in chunk.values() if isinstance(value, dict)), {})
    passage = source.get("ragChunk") or source
    return Citation(
        url=source.get("uri") or source.get("sourceUri") or None,
        title=source.get("title") or source.get("domain") or None,
        quote=source.get("text") or passage.get("text") or None,
        source_id=source.get("documentName") or source.get("placeId") or source.get("fileSearchStore"),
    )


def _span_of(segment: Json, spans: Spans) -> Span:
    """The offsets count bytes and are often a little off, so the segment's own words decide."""
    start, end = _offsets_in(segment)
    if words := segment.get("text"):
        return spans.of_words(words, near=spans.characters_before(start))
    return NOWHERE if segment.get("partIndex") else spans.of_bytes(start, end)


def _offsets_in(segment: Json) -> tuple[int, int]:
    return int(segment.get("startIndex") or 0), int(segment.get("endIndex") or 0)  # A zero is left out.


def _placed(citation: Citation, span: Span, shift: int) -> Citation:
    start, end = span
    if start is None or end is None:
        return citation
    return citation.model_copy(update={"start": start + shift, "end": end + shift})
