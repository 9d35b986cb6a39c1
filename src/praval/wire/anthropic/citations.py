"""Anthropic's citations, and the documents that they name by position."""

from collections.abc import Sequence
from typing import NamedTuple

from praval._json import Json
from praval.models import Citation, ContentPart, ModelMessage
from praval.profiles.media import is_text_file
from praval.wire.anthropic.blocks import fetched_page

_READ_WITHOUT_CODE = (
    None,
    "application/pdf",
    "text/plain",
    "image/png",
    "image/jpeg",
    "image/gif",
    "image/webp",
)


class Document(NamedTuple):
    """A file that was attached, or else a page that was fetched from `url`."""

    title: str | None
    url: str | None = None
    text: str | None = None


def is_only_for_code(part: ContentPart) -> bool:
    """Whether an upload is of a kind that Claude should open with its code, where it can run any."""
    return part.file_id is not None and part.mime_type not in _READ_WITHOUT_CODE


def needs_code(part: ContentPart) -> bool:
    """Whether Claude cannot read an upload in any other way."""
    return is_only_for_code(part) and not is_text_file(part)


def documents_in(messages: list[ModelMessage], tag: str, runs_code: bool) -> list[Document]:
    """In the order in which the request shows them."""
    documents = []
    for message in messages:
        if message.role == "assistant":
            documents += pages_in(message.items_for(tag) or ())
            continue
        for part in message.media:
            is_in_the_container = runs_code and message.role == "user" and is_only_for_code(part)
            if part.type != "image" and not (is_in_the_container or needs_code(part)):
                documents.append(Document(part.filename))
    return documents


def pages_in(blocks: Sequence[Json]) -> list[Document]:
    pages = []
    for block in blocks:
        if page := fetched_page(block):
            source = page.get("source") or {}
            text = source.get("data") if source.get("type") == "text" else None
            pages.append(Document(page.get("title"), block["content"].get("url"), text))
    return pages


def web_citation(cited: Json, start: int, end: int) -> Citation | None:
    """For a result of a search, or else `None`."""
    source = cited.get("url") or cited.get("source")
    if not isinstance(source, str):
        return None
    is_address = "url" in cited or source.startswith(("http://", "https://"))
    return Citation(
        url=source if is_address else None,
        source_id=None if is_address else source,
        title=cited.get("title"),
        quote=cited.get("cited_text"),
        start=start,
        end=end,
    )


def document_citation(cited: Json, start: int, end: int, documents: Sequence[Document]) -> Citation:
    """A fetched page is cited like any document, without its address."""
    position = _position_of(cited, documents)
    url = None
    source_id = str(cited["document_index"])
    if position is not None:
        url = documents[position].url
        attached_before = [document for document in documents[:position] if document.url is None]
        source_id = str(len(attached_before))
    return Citation(
        url=url,
        source_id=None if url else cited.get("file_id") or source_id,
        title=cited.get("document_title"),
        quote=cited.get("cited_text"),
        start=start,
        end=end,
    )


def _position_of(cited: Json, documents: Sequence[Document]) -> int | None:
    """How fetched pages are counted is not documented, so the index holds only if the document fits."""
    title = cited.get("document_title")
    quote = (cited.get("cited_text") or "").strip()
    titled = [position for position, document in enumerate(documents) if document.title == title]
    holding = [position for position in titled if quote in (documents[position].text or quote)]
    fitting = holding or titled
    if cited["document_index"] in fitting:
        return int(cited["document_index"])
    addresses = {documents[position].url for position in fitting}
    return fitting[0] if len(addresses) == 1 and None not in addresses else None
