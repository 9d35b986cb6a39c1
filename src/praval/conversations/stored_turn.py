"""One turn in a stored conversation."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from praval.conversations.conversation import Conversation, new_turn
from praval.conversations.stored import StoredConversation
from praval.errors import StoreError
from praval.models.compaction import Abridgement
from praval.run.agent_link import ConversationPoint, Ending, Origin
from praval.run.revisions import shared_start
from praval.store.location import StoreLocation

log = logging.getLogger("praval")


class StoredTurn:
    """The `AgentLink` and the `StoredHistory` of the turn's run. As it is made, it serves a resume."""

    def __init__(self, conversation: StoredConversation, agent: str, defaults: Mapping[str, Any]) -> None:
        self.origin = Origin(agent, conversation=ConversationPoint(conversation.name))
        self.defaults = defaults
        self.abridgement: Abridgement | None = None
        self._conversation = conversation
        self._agent = agent
        self._system_message: str | None = None
        self._said: list[Any] = []

    @property
    def stored_history(self) -> "StoredTurn":
        return self

    def begin(self, system_message: str | None, said: Any, fields: Mapping[str, Any]) -> list[Any]:
        """Gives the messages of a new turn without its history, so that they are checked before any I/O."""
        turn, messages = new_turn(Conversation(), self._agent, system_message, said, fields)
        self._system_message = system_message
        self._said = messages[turn.origin.history_span[1] :]
        self.origin = turn.origin._replace(conversation=self.origin.conversation)
        return messages

    async def recall(self, store: StoreLocation) -> list[Any]:
        reading = await store.call(partial(self._conversation.seen_from(store).read, create=True))
        fields = dict.fromkeys(self.origin.own_fields)
        turn, messages = new_turn(reading.in_memory(), self._agent, self._system_message, self._said, fields)
        turn.on_start()
        start, end = turn.origin.history_span
        shared = shared_start(reading.history, messages[start:end])
        self.origin = turn.origin._replace(conversation=reading.point._replace(shared=shared))
        self.abridgement = turn.abridgement
        return messages

    async def take_in(self, store: StoreLocation, ending: Ending) -> None:
        try:
            await store.call(partial(self._conversation.seen_from(store).read, own_ending=ending))
        except StoreError as error:  # The run has its answer or its error, and its log is safe.
            log.warning("%s joins its conversation when that is next read. %s", ending.run_id, error)

    def reserve_id(self, call_id: str) -> bool:
        return True  # Ids that clash with those of a turn beside this one are changed when it joins.

    def on_start(self) -> None:
        pass

    def on_end(self, ending: Ending | None) -> None:
        pass
