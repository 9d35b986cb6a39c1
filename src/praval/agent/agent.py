"""`Agent`: a name, a system message, tools and a history. The runtime does everything else."""

import os
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from praval._forms import async_form, sync_form
from praval.agent import history as histories
from praval.approvals import Approvals
from praval.errors import ConfigurationError
from praval.models import Adapter, ContentPart, ModelMessage, ModelRequest, ModelResponse
from praval.models.request import ToolLike
from praval.runtime.model_runtime import ModelRuntime
from praval.runtime.run import Run
from praval.runtime.stream import EventStream

if TYPE_CHECKING:
    from praval.runtime.sync_stream import SyncEventStream

Turn = str | Sequence[str | ContentPart] | Sequence[ModelMessage | Mapping[str, Any]]
"""What the user says, as text or as parts; or whole messages, such as the results of your own tools."""


class Agent(Approvals):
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
        self._defaults = {key: options.pop(key) for key in list(options) if key in ModelRequest.model_fields}
        self._owns_runtime = not isinstance(model, ModelRuntime)
        if isinstance(model, ModelRuntime) and options:
            raise ConfigurationError(f"{', '.join(options)} is no request field. Set it on the runtime.")
        self.runtime = model if isinstance(model, ModelRuntime) else ModelRuntime(model, **options)
        super().__init__(self.runtime._location)
        self.name, self.system_message, self.tools = name, system_message, list(tools)
        self.history: list[ModelMessage] = []
        """Without the system message. A turn joins it in one piece, when it ends."""
        self._changing = threading.RLock()
        self.transcribe, self.atranscribe = self.runtime.transcribe, self.runtime.atranscribe
        self.speak, self.aspeak = self.runtime.speak, self.runtime.aspeak

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, {self.runtime!r})"

    async def achat(self, message: Turn, **fields: Any) -> str:
        run = self._run(message, fields, stream=False)
        await run.aresult()
        return run.whole_text()

    async def agenerate(self, message: Turn, **fields: Any) -> ModelResponse:
        return await self._run(message, fields, stream=False).aresult()

    def astream(self, message: Turn, **fields: Any) -> EventStream:
        return EventStream(self._run(message, fields, stream=True))

    def stream(self, message: Turn, **fields: Any) -> "SyncEventStream":
        return self._run(message, fields, stream=True).sync_events()

    async def aresume(self, run_id: str, **fields: Any) -> ModelResponse:
        """Go on with a paused turn. An agent with no history gets the conversation back from the store."""
        return await self._resumed(run_id, fields, stream=False).aresult()

    def aresume_stream(self, run_id: str, **fields: Any) -> EventStream:
        return EventStream(self._resumed(run_id, fields, stream=True))

    def resume_stream(self, run_id: str, **fields: Any) -> "SyncEventStream":
        return self._resumed(run_id, fields, stream=True).sync_events()

    chat = sync_form(achat)
    generate = sync_form(agenerate)
    resume = sync_form(aresume)

    def trim(self, keep_turns: int) -> None:
        """Keep only the last turns. Nothing else ever shortens the history."""
        with self._changing:
            self.history[:] = histories.last_turns(self.history, keep_turns)

    def save(self, path: str | os.PathLike[str]) -> None:
        histories.save(list(self.history), path)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Replace the history with a saved one."""
        loaded = histories.load(path)
        with self._changing:
            self.history[:] = loaded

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

    def _run(self, message: Turn, fields: dict[str, Any], *, stream: bool) -> Run:
        system = [{"role": "system", "content": self.system_message}] if self.system_message else []
        earlier: list[Any] = [*system, *self.history]
        said: Any = [message] if isinstance(message, ModelMessage | Mapping) else message
        if not isinstance(said, list | tuple) or not (said and _is_message(said[0])):
            said = [{"role": "user", "content": said}]
        run = self.runtime._run([*earlier, *said], self._fields(fields), stream=stream)
        run.agent, run.history_span, run.on_end = self.name, (len(system), len(earlier)), self._keep
        run.own_fields = fields.keys()
        return run

    def _resumed(self, run_id: str, fields: dict[str, Any], *, stream: bool) -> Run:
        run = self.runtime._resumed(run_id, fields, stream=stream, defaults=self._fields({}))
        run.agent, run.on_end = self.name, self._keep
        return run

    def _keep(self, run: Run, added: list[ModelMessage], finished: bool) -> None:
        """A turn that did not finish is kept only if it made calls, so that the model never repeats them."""
        if not finished and not any(message.tool_calls for message in added):
            return
        messages, (start, end) = run.request.messages, run.history_span
        before, turn = messages[start:end], messages[end:] + added
        with self._changing:
            if run.journal and not self.history:
                self.history += before
            if run.journal or run.interventions or not finished:
                is_news = not (run.journal and run.journal.was_finished)
                histories.place_turn(self.history, before, turn, run.id, is_news=is_news)
            else:
                histories.append_turn(self.history, before, turn)


def _is_message(item: object) -> bool:
    return isinstance(item, ModelMessage) or (isinstance(item, Mapping) and "role" in item)
