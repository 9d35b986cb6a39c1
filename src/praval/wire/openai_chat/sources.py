"""The sources of a Chat Completions answer: its `annotations`, or a list beside its choices."""

from praval._json import Json
from praval.models import Citation
from praval.wire.extras import without_offsets
from praval.wire.turn import Turn


class SourceReader:
    """Adds each source to the turn once, though a stream may repeat it in every chunk."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._seen: set[Citation] = set()
        self._waiting: list[Citation] = []
        """A stream may cite text that it has not sent yet."""
        self._lists: Json = {}

    def read_annotations(self, annotations: list[Json]) -> None:
        for annotation in annotations:
            kind = annotation.get("type") or "annotation"
            if kind == "url_citation":
                self._add(self._cited(annotation.get("url_citation") or annotation))
            elif kind != "file":  # That is the user's own PDF, as OpenRouter has parsed it.
                self._turn.add_unknown(kind, annotation)

    def read_list(self, data: Json) -> None:
        """Perplexity's form. The order is kept, since "[1]" in the text means the first."""
        if lists := {name: data[name] for name in ("citations", "search_results") if data.get(name)}:
            self._lists = lists

    def finish(self) -> None:
        for citation in self._waiting:
            self._turn.add_citation(citation)
        annotated = {citation.url for citation in self._seen}
        with self._turn.keeping_if_unreadable("citations", self._lists):
            for citation in _listed_in(self._lists):
                if citation.url not in annotated:
                    self._turn.add_citation(citation)

    def _cited(self, source: Json) -> Citation:
        citation = Citation(
            url=source.get("url"),
            title=source.get("title") or None,
            quote=source.get("content") or None,
            start=source.get("start_index"),
            end=source.get("end_index"),
        )
        tags = self._turn.think_tags
        text_has_moved = tags is not None and tags.seen
        # OpenRouter writes 0 for both offsets when it does not know them.
        return without_offsets(citation) if citation.start == citation.end or text_has_moved else citation

    def _add(self, citation: Citation) -> None:
        if citation in self._seen:
            return
        self._seen.add(citation)
        if self._waiting or (citation.end or 0) > self._turn.text_length:
            self._waiting.append(citation)
        else:
            self._turn.add_citation(citation)


def _listed_in(lists: Json) -> list[Citation]:
    results = {result["url"]: result for result in lists.get("search_results") or ()}
    return [_listed(url, results.get(url, {})) for url in lists.get("citations") or results]


def _listed(url: str, result: Json) -> Citation:
    return Citation(url=url, title=result.get("title") or None, quote=result.get("snippet") or None)
