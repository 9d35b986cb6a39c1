"""How many tokens a request seems to have, before any provider has counted them."""

import re
from collections.abc import Sequence

from praval.models import ContentPart, ModelMessage
from praval.providers.prepared import Prepared
from praval.wire.turn import BYTES_PER_TOKEN

_TOKENS_OF_A_LINKED_FILE = 10_000
_TOKENS_PER_PAGE = 2500
"""A provider may read both the text of a page and a picture of it."""
_BYTES_PER_PAGE = 50_000
_AUDIO_BYTES_PER_TOKEN = 250
"""Speech at 64 kbit/s, and 32 tokens for a second."""
_PAGE = re.compile(rb"/Type\s{0,4}/Page\b")


def size_of(prepared: Prepared) -> int:
    """Text, tools, the schema and media. What was measured in an earlier round is remembered."""
    size = prepared.input_tokens()
    if prepared.checked is not None:
        size += sum(prepared.checked.dialogue.map(_tokens_in_files))
    return size


def _tokens_in_files(messages: Sequence[ModelMessage]) -> int:
    """`Prepared.input_tokens` takes every part for an image, but files and audio grow with their length."""
    tokens = 0
    for message in messages:
        if not isinstance(message.content, str):
            tokens += sum(_tokens_in(part) for part in message.content if part.type in ("file", "audio"))
    return tokens


def _tokens_in(part: ContentPart) -> int:
    if part.data is None:
        return _TOKENS_OF_A_LINKED_FILE
    if part.type == "audio" or (part.mime_type or "").startswith("video/"):
        return len(part.data) // _AUDIO_BYTES_PER_TOKEN
    if part.mime_type == "application/pdf":
        # Some files compress the objects that tell their pages.
        pages = len(_PAGE.findall(part.data)) or 1 + len(part.data) // _BYTES_PER_PAGE
        return pages * _TOKENS_PER_PAGE
    return len(part.data) // BYTES_PER_TOKEN
