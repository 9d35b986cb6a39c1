"""Go on when a provider refuses something in the history that only it could judge.

A signature from another account, or an image that turns out to be broken, would be refused again on every
later turn. So the request is sent once more without it.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from praval.errors import PravalError, ProviderError
from praval.models import Downgrade, ModelMessage, ModelRequest
from praval.profiles.media import with_notes_for
from praval.profiles.shown_outputs import only_in_words
from praval.profiles.signatures import with_state
from praval.wire.causes import is_moderation


class _Repair(NamedTuple):
    """One thing that a provider may refuse, and how to take it out of a message."""

    refusal: str | None
    """A pattern for the provider's words, or `None` where any words may mean it."""
    apply: Callable[[ModelMessage], ModelMessage]
    setting: str
    reason: str


def _without_state(message: ModelMessage) -> ModelMessage:
    return with_state(message, None) if message.provider_state else message


def _without_tool_media(message: ModelMessage) -> ModelMessage:
    return with_notes_for(message, message.media) if message.role == "tool" and message.media else message


def _without_hosted_state(message: ModelMessage) -> ModelMessage:
    return _without_state(message) if message.hosted_calls or message.unknown_content else message


def _without_made_media(message: ModelMessage) -> ModelMessage:
    return only_in_words(message) if message.role == "assistant" and message.media else message


_REPAIRS = (
    _Repair(
        r"signature|encrypted.content|thinking.{0,30}block|reasoning.{0,10}item|item with id",
        _without_state,
        "provider_state",
        "The provider refused the signed reasoning of earlier turns, which are now sent without it.",
    ),
    _Repair(
        None,  # Hosts say as little as "content must be a string", or "Input validation error".
        _without_tool_media,
        "tool_result",
        "The provider refused a request with media that a tool returned. "
        "The model is told what it cannot be shown.",
    ),
    _Repair(
        r"container|encrypted|server.tool|tool.result|tool.use.id|_call\b|\btag\b",
        _without_hosted_state,
        "provider_state",
        "The provider refused its own record of earlier hosted calls, which are now shown as text.",
    ),
    _Repair(
        r"image|media|audio|inline.?data|content must be",
        _without_made_media,
        "media",
        "The provider refused a request with media that a model made. The model is told what that was.",
    ),
)


_Name = tuple[str | None, int | None]


def _name_of(message: ModelMessage) -> _Name:
    """What tells a result or a signed turn from the others. Compaction and hooks change their positions."""
    state = message.provider_state
    return message.tool_call_id, None if state is None else state.checksum


class Repairs:
    """Those of one run. Each covers the messages that were refused, and leaves later ones alone."""

    def __init__(self) -> None:
        self.downgrades: list[Downgrade] = []
        self._covered: dict[_Repair, set[_Name]] = {}
        self._repaired: dict[int, tuple[ModelMessage, ModelMessage]] = {}
        """By identity, each message of the last request, and what was sent in its place."""
        self._is_uncached = False

    def applied_to(self, request: ModelRequest) -> ModelRequest:
        if self._is_uncached and request.prompt_cache == "auto":
            request = request.model_copy(update={"prompt_cache": False})
        if not self._covered:
            return request
        # Each round gets the same repaired messages, so that they are not validated and encoded again.
        pairs = [self._repaired.get(id(one)) or (one, self._repair(one)) for one in request.messages]
        self._repaired = {id(pair[0]): pair for pair in pairs}
        return request.model_copy(update={"messages": [repaired for _, repaired in pairs]})

    def _repair(self, message: ModelMessage) -> ModelMessage:
        name = _name_of(message)
        for repair, covered in self._covered.items():
            if name in covered:
                message = repair.apply(message)
        return message

    def add_for(self, error: PravalError, request: ModelRequest) -> bool:
        """Gives `False` if no repair would change anything."""
        if isinstance(error, ProviderError) and is_moderation(error):
            return False  # That is a verdict for the caller to see, and no fault of form.
        if request.prompt_cache == "auto" and not self._is_uncached and "cache_control" in str(error):
            self._is_uncached = True  # A gateway has refused what the caller never asked for.
            return True
        for repair in _REPAIRS:
            covered = self._covered.get(repair, set())
            names = {
                _name_of(message) for message in request.messages if repair.apply(message) is not message
            }
            helps = not names <= covered
            may_be_meant = repair.refusal is None or re.search(repair.refusal, str(error), re.IGNORECASE)
            if helps and may_be_meant:
                self._repaired = {}
                self._covered[repair] = covered | names
                self.downgrades.append(Downgrade(setting=repair.setting, action="drop", reason=repair.reason))
                return True
        return False
