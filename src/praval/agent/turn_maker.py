"""Makes the parts of an agent's runs, for the agent itself and for a worker that serves it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from praval.conversations.conversation import AgentTurn, Conversation, new_turn
from praval.conversations.stored import StoredConversation
from praval.conversations.stored_turn import StoredTurn
from praval.models.any_hooks import checked_hooks
from praval.models.request import ToolLike
from praval.run.agent_link import AgentLink, Origin


@dataclass(frozen=True, slots=True)
class TurnMaker:
    """An agent's settings as they are at one moment, and its conversation."""

    name: str
    system_message: str | None
    tools: Sequence[ToolLike]
    defaults: Mapping[str, Any]
    conversation: Conversation | StoredConversation

    def fields(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The agent's request fields, with those of one turn in their place."""
        fields = {**self.defaults, **options}
        if "hooks" in options and "hooks" in self.defaults:  # A turn cannot shed the agent's guard.
            fields["hooks"] = (*self.defaults["hooks"], *checked_hooks(options["hooks"]))
        if self.tools:
            fields.setdefault("tools", self.tools)
        return fields

    def new(self, said: Any, options: Mapping[str, Any]) -> tuple[AgentLink, list[Any]]:
        """The link of a new turn's run, and its messages."""
        if isinstance(self.conversation, Conversation):
            return new_turn(self.conversation, self.name, self.system_message, said, options)
        turn = StoredTurn(self.conversation, self.name, {})
        return turn, turn.begin(self.system_message, said, options)

    def resumed(self) -> AgentLink:
        if isinstance(self.conversation, StoredConversation):
            return StoredTurn(self.conversation, self.name, self.fields({}))
        self.conversation.checked_history()  # A history that cannot be read fails now, before a tool runs.
        return AgentTurn(self.conversation, Origin(self.name), self.fields({}))
