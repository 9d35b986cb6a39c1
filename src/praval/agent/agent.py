"""`Agent`: a name, a system message, tools and a history. The runtime does everything else."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

from praval._forms import async_form, sync_form
from praval.agent.conversation import AgentTurn, Conversation, new_turn
from praval.agent.saved import HistoryFiles
from praval.approvals.forwarding import HasApprovals
from praval.errors import ConfigurationError
from praval.models import Adapter, ContentPart, ModelMessage, ModelRequest, ModelResponse
from praval.models.request import ToolLike
from praval.run.driver import Driver
from praval.run.owner import Origin
from praval.runtime.model_runtime import ModelRuntime
from praval.runtime.stream import EventStream
from praval.runtime.sync_stream import SyncEventStream

UserInput = str | Sequence[str | ContentPart] | Sequence[ModelMessage | Mapping[str, Any]]
"""What the user says, as text or as parts; or whole messages, such as the results of your own tools."""


class Agent(HasApprovals):
    """Other keywords are request fields for every turn or, with a model string, options of its runtime."""

    def __init__(
        self,
        name: str,
        model: str | Adapter | ModelRuntime,
        *,
        system_message: str | None = None,
        tools: Sequence[ToolLike] = (),
        **options: Any,
    ) -> None:
        for keyword in ("messages", "history"):
            if keyword in options:
                raise ConfigurationError(
                    f"An agent takes no `{keyword}`. Assign earlier turns to agent.history."
                )
        self._owns_runtime = not isinstance(model, ModelRuntime)
        request_fields = set(ModelRequest.model_fields)
        if self._owns_runtime:
            request_fields.remove("capabilities")  # It is also a runtime's option, and means that here.
        self._defaults = {key: options.pop(key) for key in list(options) if key in request_fields}
        if isinstance(model, ModelRuntime) and options:
            raise ConfigurationError(f"{', '.join(options)} is no request field. Set it on the runtime.")
        self.runtime = model if isinstance(model, ModelRuntime) else ModelRuntime(model, **options)
        self.approvals = self.runtime.approvals
        self.name, self.system_message, self.tools = name, system_message, list(tools)
        self._conversation = Conversation()
        self._files = HistoryFiles()
        self.transcribe, self.atranscribe = self.runtime.transcribe, self.runtime.atranscribe
        self.speak, self.aspeak = self.runtime.speak, self.runtime.aspeak

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, {self.runtime!r})"

    @property
    def history(self) -> list[ModelMessage]:
        """Without the system message. A turn joins it in one piece, when it ends."""
        return self._conversation.history

    @history.setter
    def history(self, messages: list[ModelMessage]) -> None:
        self._conversation.history = messages

    async def achat(self, message: UserInput, **fields: Any) -> str:
        run = self._run(message, fields, stream=False)
        await run.result()
        return run.whole_text()

    async def agenerate(self, message: UserInput, **fields: Any) -> ModelResponse:
        return await self._run(message, fields, stream=False).result()

    def astream(self, message: UserInput, **fields: Any) -> EventStream:
        return EventStream(self._run(message, fields, stream=True))

    def stream(self, message: UserInput, **fields: Any) -> SyncEventStream:
        return SyncEventStream(self._run(message, fields, stream=True))

    async def aresume(self, run_id: str, **fields: Any) -> ModelResponse:
        """Go on with a paused turn. An agent with no history gets the conversation back from the store."""
        return await self._resumed(run_id, fields, stream=False).result()

    def aresume_stream(self, run_id: str, **fields: Any) -> EventStream:
        return EventStream(self._resumed(run_id, fields, stream=True))

    def resume_stream(self, run_id: str, **fields: Any) -> SyncEventStream:
        return SyncEventStream(self._resumed(run_id, fields, stream=True))

    chat = sync_form(achat)
    generate = sync_form(agenerate)
    resume = sync_form(aresume)

    def trim(self, keep_turns: int) -> None:
        """Keep only the last turns. Nothing else ever shortens the history."""
        self._conversation.trim(keep_turns)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the history, all or nothing, to a file that only its owner can read.

        Raises `ConfigurationError` if that would erase turns that another agent has saved there in the
        meantime, unless `overwrite` is set.
        """
        self._files.save(self._conversation.checked_history(), path, overwrite=overwrite)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Replace the history with a saved one."""
        self._conversation.replace(self._files.load(path))

    asave = async_form(save)
    aload = async_form(load)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *outcome: object) -> None:
        if self._owns_runtime:
            await self.runtime.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *outcome: object) -> None:
        if self._owns_runtime:
            self.runtime.close()

    def _fields(self, given: dict[str, Any]) -> dict[str, Any]:
        return {"tools": self.tools, **self._defaults, **given} if self.tools else self._defaults | given

    def _run(self, message: UserInput, fields: dict[str, Any], *, stream: bool) -> Driver:
        turn, messages = new_turn(self._conversation, self.name, self.system_message, message, fields)
        return self.runtime.runs.new(messages, self._fields(fields), stream=stream, owner=turn)

    def _resumed(self, run_id: str, fields: dict[str, Any], *, stream: bool) -> Driver:
        self._conversation.checked_history()
        turn = AgentTurn(self._conversation, Origin(self.name), self._fields({}))
        return self.runtime.runs.resumed(run_id, fields, stream=stream, owner=turn)
