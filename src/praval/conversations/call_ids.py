"""Keep the call ids of an agent's concurrent turns apart.

Some models number their calls from zero. A caller that was shown one id for two calls could not say which
of them a result answers.
"""

from praval.models import ModelMessage


class CallIds:
    """Its user holds a lock around each call."""

    def __init__(self) -> None:
        self.turns_ended = 0
        self._running: set[str] = set()
        """The ids of turns that have yet to join the history."""

    def reserve(
        self, call_id: str, own: set[str], history: list[ModelMessage], turns_seen: int | None
    ) -> bool:
        """Reserve an id for the turn that has `own`, and that began when `turns_seen` turns had ended."""
        if call_id in own:
            return True
        if call_id in self._running:
            return False
        # A turn avoids the ids of the history that it was asked on by itself.
        is_behind = turns_seen != self.turns_ended
        if is_behind and any(call.id == call_id for message in history for call in message.tool_calls):
            return False
        own.add(call_id)
        self._running.add(call_id)
        return True

    def release(self, own: set[str]) -> None:
        self._running -= own
        self.turns_ended += 1
