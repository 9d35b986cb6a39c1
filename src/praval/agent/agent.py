"""`Agent`: a name, a system message, tools and a history. The runtime does everything else."""

import logging
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Self

from praval._forms import async_form, sync_form
from praval.agent import history as histories
from praval.agent import refusals
from praval.agent.call_ids import CallIds
from praval.agent.open_calls import is_answered, stand_ins, with_results
from praval.agent.saved import HistoryFiles
from praval.approvals import Approvals
from praval.errors import ConfigurationError, InvalidRequestError, ProviderError
from praval.models import Adapter, ContentPart, ModelMessage, ModelRequest, ModelResponse
from praval.models.messages import as_messages, is_message
from praval.models.request import ToolLike
from praval.run.driver import Ending, Run
from praval.runtime.model_runtime import ModelRuntime
from praval.runtime.stream import EventStream

if TYPE_CHECKING:
    from praval.runtime.sync_stream import SyncEventStream

Turn = str | Sequence[str | ContentPart] | Sequence[ModelMessage | Mapping[str, Any]]
"""What the user says, as text or as parts; or whole messages, such as the results of your own tools."""

log = logging.getLogger("praval")

_FILTERED = ("refusal", "content_filter")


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
        super().__init__(self.runtime._location)
        self.name, self.system_message, self.tools = name, system_message, list(tools)
        self.history: list[ModelMessage] = []
        """Without the system message. A turn joins it in one piece, when it ends."""
        self._changing = threading.RLock()
        self._call_ids = CallIds()
        self._being_answered: set[str | None] = set()
        """The ids of the calls whose results a running turn has brought."""
        self._files = HistoryFiles()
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
            history = self._checked_history()
            history[:] = histories.last_turns(history, keep_turns)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the history, all or nothing, to a file that only its owner can read.

        Raises `ConfigurationError` if that would erase turns that another agent has saved there in the
        meantime, unless `overwrite` is set.
        """
        self._files.save(self._checked_history(), path, overwrite=overwrite)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Replace the history with a saved one."""
        loaded = self._files.load(path)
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

    def _checked_history(self) -> list[ModelMessage]:
        """The caller may have put dicts or an SDK's objects there. They are converted in place."""
        with self._changing:
            if not isinstance(self.history, list):
                self.history = list(self.history)
            if set(map(type, self.history)) - {ModelMessage}:
                self.history[:] = as_messages(self.history)
            return self.history

    def _fields(self, given: dict[str, Any]) -> dict[str, Any]:
        return {"tools": self.tools, **self._defaults, **given} if self.tools else self._defaults | given

    def _run(self, message: Turn, fields: dict[str, Any], *, stream: bool) -> Run:
        with self._changing:
            history = list(self._checked_history())
            turns_ended = self._call_ids.turns_ended
        said: Any = message
        answered: set[str | None] = set()
        if isinstance(said, Iterator):
            said = list(said)
        elif not isinstance(said, str) and (isinstance(said, Mapping) or is_message(said)):
            said = [said]
        if isinstance(said, list | tuple) and said and is_message(said[0]):
            said = as_messages(said)
            answered = {result.tool_call_id for result in takewhile(lambda m: m.role == "tool", said)}
            history, said = with_results(history, said)
        else:
            said = [{"role": "user", "content": said}]
        # A result that is still in front answers no call. The runtime's error should name the right ids.
        if not (isinstance(said[0], ModelMessage) and said[0].role == "tool"):
            history += stand_ins(history)
        system = [{"role": "system", "content": self.system_message}] if self.system_message else []
        run = self.runtime._run([*system, *history, *said], self._fields(fields), stream=stream)
        run.history_span = (len(system), len(system) + len(history))
        run.own_fields = fields.keys()
        return self._adopted(run, turns_ended, answered)

    def _resumed(self, run_id: str, fields: dict[str, Any], *, stream: bool) -> Run:
        self._checked_history()
        run = self.runtime._resumed(run_id, fields, stream=stream, defaults=self._fields({}))
        return self._adopted(run, None, set())

    def _adopted(self, run: Run, turns_seen: int | None, answered: set[str | None]) -> Run:
        claimed: set[str] = set()
        taken: set[str | None] = set()
        run.agent = self.name
        run.turns.attempts.claim_id = partial(self._claim_id, claimed, turns_seen)
        if answered:
            run.on_start = partial(self._take_results, answered, taken)
        run.on_end = partial(self._end_turn, claimed, taken)
        return run

    def _take_results(self, answered: set[str | None], taken: set[str | None]) -> None:
        """Not before the turn starts, since a stream that is never read would hold them for good."""
        with self._changing:
            history = self._checked_history()
            for call_id in answered:
                if call_id in self._being_answered or is_answered(history, call_id):
                    raise InvalidRequestError(
                        f"The result for {call_id!r} answers no open call, since another turn has brought "
                        "one. Send it again only if that turn fails."
                    )
            taken |= answered
            self._being_answered |= answered

    def _claim_id(self, claimed: set[str], turns_seen: int | None, call_id: str) -> bool:
        with self._changing:
            return self._call_ids.claim(call_id, claimed, self.history, turns_seen)

    def _end_turn(self, claimed: set[str], taken: set[str | None], run: Run, ending: Ending) -> None:
        with self._changing:
            self._being_answered -= taken
            self._call_ids.release(claimed)
            self._keep(run, ending)

    def _keep(self, run: Run, ending: Ending) -> None:
        """A turn that failed or was filtered is kept only if it made calls, so that none is made again."""
        added, finished, error = ending
        filtered = run.answer is not None and run.answer.finish_reason in _FILTERED
        refused = isinstance(error, refusals.FOR_ITS_CONTENT)
        if (filtered or not finished) and not any(message.tool_calls for message in added):
            if filtered:
                self._withhold_from_history(run, None)
            elif refused and not added and isinstance(error, ProviderError):
                self._withhold_from_history(run, error)
            return
        if filtered or refused:
            added = self._withheld(added, refusals.in_turn(added, filtered=filtered))
        start, end = run.history_span
        before = run.request.messages[start:end]
        said = run.request.messages[end:]
        if run.journal and not self.history:
            self.history += before
        is_news = not (run.journal and run.journal.was_finished)
        if is_news:
            histories.remove_continued_turns(self.history, said)
        if run.journal or run.interventions or not finished:
            histories.place_turn(self.history, before, said + added, run.id, is_news=is_news)
        else:
            histories.append_turn(self.history, before, said + added)

    def _withhold_from_history(self, run: Run, error: ProviderError | None) -> None:
        sent = run.request.messages
        said = sent[run.history_span[1] :]
        history = self._checked_history()
        history[:] = self._withheld(history, refusals.in_history(history, sent, said, error))

    def _withheld(self, messages: list[ModelMessage], results: list[ModelMessage]) -> list[ModelMessage]:
        if results:
            log.warning("%s keeps a note in place of a tool result that was refused.", self.name)
        return refusals.with_notes(messages, results)
