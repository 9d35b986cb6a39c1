"""The distinct sources behind an answer's citations, for whatever lists them to a person or an agent."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from praval.models.outputs import Citation

_WEB_ADDRESS = re.compile(r"https?://[^\s/\\]", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class CitedSource:
    """One page or document, with every citation of it. Its texts are not to be trusted."""

    url: str | None
    title: str | None
    source_id: str | None
    citations: list[Citation]

    def __str__(self) -> str:
        """All that names it, on one line."""
        where = self.url or (self.source_id and f"document {self.source_id}")
        text = f"{self.title} ({where})" if self.title and where else self.title or where
        return " ".join((text or "an unnamed source").split())


def sources_of(citations: Iterable[Citation]) -> list[CitedSource]:
    """In the order in which they are first cited."""
    groups: dict[str | None, list[Citation]] = {}
    for citation in citations:
        groups.setdefault(citation.url or citation.source_id or citation.title, []).append(citation)
    sources = []
    for group in groups.values():
        title = next((citation.title for citation in group if citation.title), None)
        sources.append(CitedSource(group[0].url, title, group[0].source_id, group))
    return sources


def is_web_address(url: str | None) -> bool:
    """Only such an address may become a link. A `javascript:` one would run in the page."""
    return url is not None and _WEB_ADDRESS.match(url) is not None
