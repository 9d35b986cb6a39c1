"""Estimates of how many tokens a prompt has, and their conversion into a model's own count."""

from collections.abc import Iterable
from typing import NamedTuple

from praval._json import dumps
from praval.models import ContentPart, ModelMessage, ModelRequest
from praval.models.compaction import Measure
from praval.profiles.media import is_text_file
from praval.profiles.sections import sections_of
from praval.profiles.shown_outputs import in_words
from praval.wire.turn import BYTES_PER_TOKEN

_TOKENS_PER_MESSAGE = 4
_TOKENS_PER_CALL = 10
_TOKENS_PER_ATTACHMENT = 1500
"""About a large image, or one page of a document."""
_BYTES_PER_TOKEN_OF = {"file": 50, "audio": 1000}

_STEADYING_TOKENS = 1000
"""A short prompt is mostly the provider's own framing, and says little about the next message."""
_STEEPEST_SLOPE = 3


def bytes_in(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def estimate_of_text(text: str) -> int:
    return bytes_in(text) // BYTES_PER_TOKEN


def estimate_of_media(part: ContentPart) -> int:
    if part.data is None or part.type == "image":
        return _TOKENS_PER_ATTACHMENT
    if is_text_file(part):
        return len(part.data) // BYTES_PER_TOKEN
    return max(_TOKENS_PER_ATTACHMENT, len(part.data) // _BYTES_PER_TOKEN_OF[part.type])


def estimate_of_parts(message: ModelMessage) -> int:
    """Of its media, and of its hosted calls in the form that they are sent in again."""
    tokens = sum(map(estimate_of_media, message.media))
    if not message.hosted_calls:
        return tokens
    state = message.provider_state
    size = len(dumps(state.items, repr)) if state else bytes_in(in_words(message, []))
    return tokens + max(size - bytes_in(message.text), 0) // BYTES_PER_TOKEN


def estimate_of_message(message: ModelMessage) -> int:
    tokens = _TOKENS_PER_MESSAGE + estimate_of_text(message.text)
    if not isinstance(message.content, str):
        tokens += estimate_of_parts(message)
    for call in message.tool_calls:
        tokens += _TOKENS_PER_CALL + len(dumps(call.arguments, repr)) // BYTES_PER_TOKEN
    return tokens


def estimate_of_messages(messages: Iterable[ModelMessage]) -> int:
    return sum(map(estimate_of_message, messages))


def estimate_of_definitions(request: ModelRequest) -> int:
    """Of its tools and its response schema."""
    return len(dumps([request.tools, request.response_schema], repr)) // BYTES_PER_TOKEN


def estimate_of(request: ModelRequest) -> int:
    """It is remembered with the history, so only new messages are measured."""
    messages = sum(section.once(estimate_of_messages) for section in sections_of(request.messages))
    return messages + estimate_of_definitions(request)


class Scale(NamedTuple):
    """Converts between our estimates and a model's tokens, by one prompt for which both are known."""

    known_estimate: int = 1
    known_tokens: int = 1

    @staticmethod
    def of(measure: Measure | None) -> "Scale":
        return Scale(measure.estimate, measure.tokens) if measure else Scale()

    @property
    def slope(self) -> float:
        """The tokens that new text is likely to have for each one that we estimate."""
        ratio = (self.known_tokens + _STEADYING_TOKENS) / (self.known_estimate + _STEADYING_TOKENS)
        return min(max(ratio, 1), _STEEPEST_SLOPE)

    def tokens(self, estimate: int) -> int:
        if estimate <= self.known_estimate:
            return estimate * self.known_tokens // self.known_estimate
        return self.known_tokens + int((estimate - self.known_estimate) * self.slope)

    def estimate(self, tokens: float) -> int:
        if tokens <= self.known_tokens:
            return int(tokens * self.known_estimate / self.known_tokens)
        return self.known_estimate + int((tokens - self.known_tokens) / self.slope)
