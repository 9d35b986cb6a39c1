"""What a run and the agent that it belongs to tell each other."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Protocol

from praval.errors import PravalError
from praval.models import ModelMessage
from praval.models.compaction import Abridgement
from praval.store.location import StoreLocation


class ConversationPoint(NamedTuple):
    """Where a turn begins in a stored conversation. Until the store has been read, only its name is known."""

    name: str
    number: int = 0
    revision: int = 0
    shared: int = 0
    """How many messages of that revision the turn's history begins with."""


class Origin(NamedTuple):
    """Where a run comes from. It is stored with the run, so that an agent can take it back."""

    agent: str | None = None
    history_span: tuple[int, int] = (0, 0)
    """Where the agent's earlier turns lie in the request's messages."""
    own_fields: Collection[str] = ()
    """Those that were set for this run alone, which the agent's defaults may not replace at a resume."""
    conversation: ConversationPoint | None = None

    @property
    def conversation_name(self) -> str | None:
        return self.conversation.name if self.conversation else None


class Ending(NamedTuple):
    """How a run ended, in this process."""

    run_id: str
    sent: list[ModelMessage]
    """The messages of its request."""
    origin: Origin
    added: list[ModelMessage]
    finish_reason: str
    error: PravalError | None
    is_whole: bool
    """It finished. Otherwise it paused, failed or was cancelled."""
    was_resumed: bool
    is_news: bool
    """False if it had finished before, and this only read its answer again."""
    abridgement: Abridgement | None
    """What the model was last shown in place of `sent` and `added`."""


class StoredHistory(Protocol):
    """What a turn in a stored conversation has besides its link."""

    async def recall(self, store: StoreLocation, /) -> list[Any]:
        """Read the conversation, and give all the messages to send.

        From then on, the link's `origin` and `abridgement` are about those messages.
        """

    async def take_in(self, store: StoreLocation, ending: Ending, /) -> None:
        """Have the turn join the conversation. It is called once the run's claim is free."""


class AgentLink(Protocol):
    """An agent's side of one run."""

    @property
    def origin(self) -> Origin: ...

    @property
    def defaults(self) -> Mapping[str, Any]:
        """The request fields that a resume has unless it is given others."""

    @property
    def abridgement(self) -> Abridgement | None:
        """What a new run's model is shown in place of the request's messages."""

    @property
    def stored_history(self) -> StoredHistory | None:
        """Set if the agent keeps its conversation in the store."""

    def reserve_id(self, call_id: str, /) -> bool:
        """Reserve a call's id, unless a run beside this one has it."""

    def on_start(self) -> None:
        """Called before anything is sent. It may refuse the run by raising."""

    def on_end(self, ending: Ending | None, /) -> None:
        """Called once, however the run ends. There is no ending if a stored run could not be opened."""
