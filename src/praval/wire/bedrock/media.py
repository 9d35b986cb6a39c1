"""Images, documents, video and audio as content blocks."""

import re
from collections import Counter

from praval._json import Json
from praval.errors import CapabilityError
from praval.models import ContentPart, ModelMessage
from praval.profiles.media import described, is_text_file
from praval.transport.body import Base64

_MOST_IN_A_MESSAGE = {"image": 20, "document": 5}
_LONGEST_NAME = 180
"""Of the 200 characters that Bedrock takes, some are left for a number."""

# Those that are not the second half of the media type.
_FORMATS = {
    "text/csv": "csv",
    "text/html": "html",
    "text/markdown": "md",
    "application/json": "txt",
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
    "audio/mpeg": "mp3",
    "video/3gpp": "three_gp",
    "video/quicktime": "mov",
    "video/x-flv": "flv",
    "video/x-matroska": "mkv",
    "video/x-ms-wmv": "wmv",
}


def kind_of(part: ContentPart) -> str:
    """The name of the block that holds the part."""
    if part.type != "file":
        return part.type
    return "video" if (part.mime_type or "").startswith("video/") else "document"


def documents_in(messages: list[ModelMessage]) -> list[ContentPart]:
    shown = [message for message in messages if type(message.content) is list and message.role != "assistant"]
    return [part for message in shown for part in message.media if kind_of(part) == "document"]


def name_of(document: ContentPart) -> str:
    """Its file name, in the few characters that Bedrock allows."""
    stem = (document.filename or "").rsplit(".", 1)[0][:_LONGEST_NAME]
    words = re.findall(r"[A-Za-z0-9()\[\]-]+", stem)
    return " ".join(words) or "document"


def require_sendable(message: ModelMessage, *, cites: bool) -> None:
    """For a user's message. What a tool has returned is never refused, since nobody could correct it."""
    kinds = [kind_of(part) for part in message.media]
    for kind, most in _MOST_IN_A_MESSAGE.items():
        if kinds.count(kind) > most:
            raise CapabilityError(
                f"Bedrock takes at most {most} {kind}s in a message, and one has {kinds.count(kind)}; "
                "send fewer, or spread them over several turns."
            )
    if not cites:
        return
    for document in documents_in([message]):
        if not _can_be_cited(document):
            raise CapabilityError(
                f"Bedrock cites only PDF and text that are sent as bytes, and not {described(document)}; "
                "convert or download it, or remove `cite_documents`."
            )


def within_limits(blocks: list[Json]) -> list[list[Json]]:
    """Messages in a row make one turn, so it may have to be cut into several. There is one at least."""
    contents: list[list[Json]] = [[]]
    counts: Counter[str] = Counter()
    for block in blocks:
        [kind] = block
        if counts[kind] == _MOST_IN_A_MESSAGE.get(kind):
            contents.append([])
            counts.clear()
        counts[kind] += 1
        contents[-1].append(block)
    return contents


class MediaWriter:
    """Writes the media of one request, in which no two documents may have the same name."""

    def __init__(self, *, cites: bool) -> None:
        self._cites = cites
        self._taken_names: set[str] = set()

    def block(self, part: ContentPart) -> Json:
        kind = kind_of(part)
        fields: Json = {"format": _format_of(part), "source": _source_of(part)}
        if kind == "document":
            fields["name"] = self._free_name(part)
        if self._cites and _can_be_cited(part):
            fields["citations"] = {"enabled": True}
            if is_text_file(part):
                fields |= {"format": "txt", "source": {"text": part.decoded()}}
        return {kind: fields}

    def _free_name(self, document: ContentPart) -> str:
        name = name_of(document)
        number = 1
        while name.lower() in self._taken_names:
            number += 1
            name = f"{name_of(document)} ({number})"
        self._taken_names.add(name.lower())
        return name


def _can_be_cited(part: ContentPart) -> bool:
    return part.data is not None and (part.mime_type == "application/pdf" or is_text_file(part))


def _format_of(part: ContentPart) -> str:
    mime_type = part.mime_type or ""
    usual = "txt" if is_text_file(part) else mime_type.partition("/")[2]
    return _FORMATS.get(mime_type, usual)


def _source_of(part: ContentPart) -> Json:
    if part.data is None:
        return {"s3Location": {"uri": part.url}}
    return {"bytes": Base64(part.data)}
