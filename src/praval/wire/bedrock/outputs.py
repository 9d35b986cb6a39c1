"""Converse's citations, images and calls of system tools, in our terms."""

import base64
from typing import Any

from praval._json import Json
from praval.models import Citation, ContentPart, HostedCall
from praval.wire.bedrock.families import SYSTEM_TOOLS
from praval.wire.bedrock.media import name_of
from praval.wire.generated import media_from_data, media_from_url

_OUR_NAMES = {theirs: ours for ours, theirs in SYSTEM_TOOLS.items()}
_IN_A_DOCUMENT = ("documentChar", "documentPage", "documentChunk")


def citation_of(cited: Json, start: int, end: int, documents: list[ContentPart]) -> Citation:
    """It supports all the text of its block, which runs from `start` to `end` and may be empty.

    The offsets in its `location` are in the source, and say nothing about the answer.
    """
    location = cited.get("location") or {}
    web = location.get("web") or {}
    url = web.get("url")
    title = cited.get("title") or web.get("domain")
    source_id = cited.get("source")
    if source_id and source_id.startswith(("http://", "https://")):
        url = url or source_id
        source_id = None
    for place in _IN_A_DOCUMENT:
        position = (location.get(place) or {}).get("documentIndex")
        if position is not None:
            source_id = str(position)
            title = _file_name(title, documents[position : position + 1])
    quotes = [content["text"] for content in cited.get("sourceContent") or () if content.get("text")]
    return Citation(
        url=url,
        title=title,
        quote="".join(quotes) or None,
        start=start if start < end else None,
        end=end if start < end else None,
        source_id=source_id,
    )


def _file_name(title: str | None, candidates: list[ContentPart]) -> str | None:
    """Bedrock knows a document only by the plain name that it was sent under."""
    for document in candidates:
        if title is None or title.startswith(name_of(document)):
            return document.filename or title
    return title


def image_of(format: object, pieces: list[Json]) -> ContentPart | None:
    """Each piece has base64 of its own, or says where the image was put. `None` if there is no image."""
    declared_type = f"image/{format}"
    if not pieces or any(piece.get("error") for piece in pieces):
        return None
    sources = [piece.get("source") or {} for piece in pieces]
    if location := sources[-1].get("s3Location"):
        return media_from_url(location.get("uri"), "image", declared_type)
    try:
        data = b"".join(base64.b64decode(source.get("bytes", ""), validate=True) for source in sources)
    except ValueError:
        return None
    return media_from_data(data, declared_type)


def hosted_call_of(use: Json, result: Json | None) -> HostedCall:
    name = str(use["name"])
    arguments = use["input"]
    contents = [_value_of(content) for content in result["content"]] if result else []
    return HostedCall(
        id=use.get("toolUseId") or "",
        name=_OUR_NAMES.get(name, name),
        arguments=arguments if isinstance(arguments, dict) else {"input": arguments},
        result=contents[0] if len(contents) == 1 else contents or None,
        is_error=result is not None and result.get("status") == "error",
    )


def _value_of(content: Json) -> Any:
    return content.get("json", content.get("text", content))
