"""What an agent's own methods do to a conversation that lives in the store. All of this blocks."""

from collections.abc import Sequence
from typing import Any

from praval.conversations.abridged import WHOLE, Abridged
from praval.conversations.conversation import Conversation
from praval.conversations.open_calls import Messages
from praval.conversations.read_only import ReadOnlyHistory
from praval.conversations.stored import StoredConversation
from praval.errors import StoreError
from praval.models.messages import as_messages
from praval.run.nesting import durable_store


class StoredMemory(StoredConversation):
    """It has the methods by which an agent changes a `Conversation`."""

    _shown: Messages | None = None
    """The history as the caller last got it, until the caller next assigns one."""

    def _here(self) -> StoredConversation:
        return self.seen_from(durable_store(self.location))

    @property
    def history(self) -> Messages:
        self._shown = self._here().read().history
        return ReadOnlyHistory(self._shown)

    @history.setter
    def history(self, messages: Sequence[Any]) -> None:
        given = list(messages)
        history = as_messages(given) if given else []
        shown = self._shown

        def assign(conversation: Conversation) -> None:
            # What is assigned was most likely made from what was shown. Clearing is meant for all of it.
            if history and shown is not None and conversation.history != shown:
                raise StoreError(
                    f"The conversation {self.name!r} has changed since agent.history was read, and this "
                    "would erase that. Read it again, and then assign."
                )
            conversation.history = list(history)

        self._here().change(assign)
        self._shown = None

    def trim(self, keep_turns: int) -> None:
        self._here().change(lambda conversation: conversation.trim(keep_turns))

    def replace(self, messages: Messages, abridged: Abridged = WHOLE) -> None:
        self._here().change(lambda conversation: conversation.replace(messages, abridged))

    def as_it_stands(self) -> tuple[Messages, Abridged]:
        return self._here().read().in_memory().as_it_stands()
