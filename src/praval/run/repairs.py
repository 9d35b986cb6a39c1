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
)


class Repairs:
    """Those of one run. Each covers the messages that were refused, and leaves later ones alone."""

    def __init__(self) -> None:
        self.downgrades: list[Downgrade] = []
        self._covered: dict[_Repair, int] = {}
        """How many messages, from the first, each repair is for."""
        self._originals: list[ModelMessage] = []
        self._repaired: list[ModelMessage] = []

    def applied_to(self, request: ModelRequest) -> ModelRequest:
        if not self._covered:
            return request
        count = max(self._covered.values())
        # Each round gets the same repaired messages, so that they are not validated and encoded again.
        if request.messages[:count] != self._originals:
            self._originals = request.messages[:count]
            self._repaired = list(self._originals)
            for repair, covered in self._covered.items():
                self._repaired[:covered] = map(repair.apply, self._repaired[:covered])
        return request.model_copy(update={"messages": self._repaired + request.messages[count:]})

    def add_for(self, error: PravalError, request: ModelRequest) -> bool:
        """Gives `False` if no repair would change anything."""
        if isinstance(error, ProviderError) and is_moderation(error):
            return False  # That is a verdict for the caller to see, and no fault of form.
        for repair in _REPAIRS:
            uncovered = request.messages[self._covered.get(repair, 0) :]
            helps = any(repair.apply(message) is not message for message in uncovered)
            may_be_meant = repair.refusal is None or re.search(repair.refusal, str(error), re.IGNORECASE)
            if helps and may_be_meant:
                self._originals = []
                self._covered[repair] = len(request.messages)
                self.downgrades.append(Downgrade(setting=repair.setting, action="drop", reason=repair.reason))
                return True
        return False
