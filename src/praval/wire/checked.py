"""What an encoder is given."""

from collections.abc import Sequence
from dataclasses import dataclass

from praval.models import HostedTool, ModelRequest
from praval.profiles import Capabilities
from praval.profiles.dialogue import Dialogue
from praval.schemas.nodes import WireSchema
from praval.wire.turn import Turn


@dataclass(slots=True)
class CheckedRequest:
    """A request that has passed validation. `earlier` is the turn so far, when a provider asks to go on."""

    request: ModelRequest
    dialogue: Dialogue
    capabilities: Capabilities
    stream: bool
    schema: WireSchema | None = None
    earlier: Turn | None = None
    promised_stream: bool = False
    """The caller asked for the stream, so a whole reply in its place is a downgrade."""
    hosted_tools: Sequence[HostedTool] = ()
    """They have been taken out of the request's `tools`, which are functions alone."""

    def with_all_tools(self) -> ModelRequest:
        """The request as a user's adapter is given it."""
        if not self.hosted_tools:
            return self.request
        return self.request.model_copy(update={"tools": [*self.request.tools, *self.hosted_tools]})
