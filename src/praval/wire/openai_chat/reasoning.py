"""Reasoning in Chat Completions, which has no standard form, and must go back in the form it came in."""

from typing import NamedTuple

from praval._json import Json
from praval.wire.turn import Turn

REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details")
_STREAMED_FIELDS = ("text", "summary")


class _ThinkingChunk(NamedTuple):
    """One of Mistral's chunks of thinking, as far as it has arrived."""

    pieces: list[str]
    signature: str | None


class ReasoningReader:
    """Adds a reply's reasoning to the turn, and remembers what the next request needs to replay it.

    Hosts send text in a field of the message, a list of `reasoning_details` (OpenRouter), or `thinking`
    chunks among the content (Mistral).
    """

    __slots__ = ("_chunks", "_details", "_field", "_turn")

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._field: str | None = None
        self._details: list[Json] = []
        """Each of their streamed fields is still a list of pieces."""
        self._chunks: list[_ThinkingChunk] = []

    def read_fields(self, message: Json, *, streamed: bool) -> None:
        field = "reasoning_content"
        text = message.get(field)
        if not text:
            field = "reasoning"
            text = message.get(field)
        if text and isinstance(text, str):
            self._field = field
            self._turn.add_reasoning(text)
        if "reasoning_details" not in message:
            return
        for detail in message["reasoning_details"] or ():
            self._add_detail(detail, streamed)
            if not text:  # Where there are both, they say the same.
                self._turn.add_reasoning(detail.get("text") or detail.get("summary") or "")

    def read_thinking_chunk(self, part: Json) -> None:
        """A stream cuts a chunk into pieces, and its signature ends it."""
        self._field = "content"
        text = part.get("thinking") or ""
        if not isinstance(text, str):
            text = "".join(piece.get("text") or "" for piece in text)
        self._turn.add_reasoning(text)

        signature = part.get("signature") or None
        continues_last_chunk = bool(self._chunks) and self._chunks[-1].signature in (None, signature)
        pieces = self._chunks.pop().pieces if continues_last_chunk else []
        pieces.append(text)
        self._chunks.append(_ThinkingChunk(pieces, signature))

    def details(self) -> list[Json]:
        """The `reasoning_details`, as a reply that did not stream would have had them."""
        if not self._details:
            return []
        return [
            {name: "".join(value) if name in _STREAMED_FIELDS else value for name, value in detail.items()}
            for detail in self._details
        ]

    def item(self) -> Json | None:
        """The turn's item that says where the reasoning came, with its signatures, if there was any."""
        tags = self._turn.think_tags
        if self._field:
            return {"reasoning_in": self._field, **self._signatures()}
        if tags and tags.seen:
            return {"reasoning_in": "tags"}
        return None

    def _signatures(self) -> Json:
        signatures = [chunk.signature for chunk in self._chunks if chunk.signature]
        if not signatures:
            return {}
        if len(self._chunks) == 1:
            return {"signature": signatures[0]}
        chunks = [{"text": "".join(chunk.pieces), "signature": chunk.signature} for chunk in self._chunks]
        return {"signature": signatures[-1], "chunks": chunks}

    def _add_detail(self, piece: Json, streamed: bool) -> None:
        if not (streamed and self._continues_last_detail(piece)):
            self._details.append({})
        detail = self._details[-1]
        for name, value in piece.items():
            if name in _STREAMED_FIELDS:
                detail.setdefault(name, []).append(value or "")
            elif value or name not in detail:  # A later piece's null does not erase a value.
                detail[name] = value

    def _continues_last_detail(self, piece: Json) -> bool:
        """The pieces of one detail share its type and index, and its signature comes last."""
        last = self._details[-1] if self._details else None
        if not last or last.get("signature"):
            return False
        if "data" in piece:
            return False  # An encrypted detail comes whole.
        return last.get("type") == piece.get("type") and last.get("index") == piece.get("index")
