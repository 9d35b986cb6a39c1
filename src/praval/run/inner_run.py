"""A run that begins inside a tool. However often the tool is entered, the run goes on from its own log."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import anyio

from praval._concurrency import current_loop, in_thread
from praval._json import dumps
from praval._portal import Latch
from praval.models import Intervention, ModelMessage, ModelRequest, ModelResponse
from praval.run import stored_step, writable
from praval.run.agent_link import AgentLink
from praval.run.journal import ClaimedJournal
from praval.run.nesting import OuterCall, inherited_store
from praval.run.open_run import OpenRun, RunSettings
from praval.run.opening import open_new, open_with
from praval.run.planning import resumption
from praval.run.resuming import StoredRun
from praval.run.stored_request import request_text
from praval.run.uncancellable import to_the_end


class InnerRun:
    """A driver's source. `fresh` opens it if it has no log yet, and `stored` if that is in the store."""

    def __init__(self, outer: OuterCall, fresh: OpenRun | None, stored: StoredRun) -> None:
        self.id = stored.id
        self.trace = stored.trace
        self.ended = Latch()
        self.is_awaited = False
        self.can_be_cancelled = False
        self.interventions: list[Intervention] = []
        self._outer = outer
        self._fresh = fresh
        self._stored = stored
        self.run: OpenRun | None = None

    @classmethod
    def new(
        cls,
        outer: OuterCall,
        settings: RunSettings,
        request: ModelRequest,
        link: AgentLink | None,
        stream: bool,
    ) -> "InnerRun":
        """Validate and encode the request, or raise. There is no I/O."""
        settings = dataclasses.replace(settings, store=inherited_store(settings.store))
        # An agent's history may differ by the next entry, if only by this very turn.
        said = request.messages[link.origin.history_span[1] :] if link else request.messages
        run_id = outer.id_for(dumps([link.origin.agent if link else None, *map(_essence, said)], repr))
        fresh = open_new(settings, request, link, stream=stream, run_id=run_id, outer=outer)
        fields = {name: getattr(request, name) for name in request.model_fields_set - {"messages"}}
        stored = StoredRun(settings, run_id, fields, link, stream=stream, outer=outer, trace=fresh.trace)
        return cls(outer, fresh, stored)

    @classmethod
    def resumed(
        cls,
        outer: OuterCall,
        settings: RunSettings,
        run_id: str,
        fields: Mapping[str, Any],
        link: AgentLink | None,
        stream: bool,
    ) -> "InnerRun":
        """For a tool that resumes a run by its id."""
        if run_id in outer.runs:
            settings = dataclasses.replace(settings, store=inherited_store(settings.store))
        return cls(outer, None, StoredRun(settings, run_id, fields, link, stream=stream, outer=outer))

    async def open(self) -> OpenRun:
        self._outer.require_running()
        earlier = self._outer.add(self.id, self)
        assert earlier is None or isinstance(earlier, InnerRun)
        self.run = earlier.run if earlier else None
        if self._fresh is None:
            self.run = await self._stored.open()
            # What a run had used before this tool took it up is not the outer run's.
            self._outer.nest.count(self.id, self.run.journal.state.attempts, only_from_now=True)
            return self.run
        if earlier is not None and earlier.can_be_cancelled:
            await earlier.ended.wait()  # It has been cancelled, perhaps on another thread.
            self.run = earlier.run
        self.run = await self._opened(self._fresh, self.run)
        return self.run

    async def _opened(self, fresh: OpenRun, earlier: OpenRun | None) -> OpenRun:
        nest = self._outer.nest
        if earlier is not None and not earlier.journal.is_stored:
            return await _entered_again(fresh, earlier)
        store = fresh.settings.store
        if earlier is not None or nest.journal.is_claimed or nest.keys_may_repeat:
            async with store.thread_slot():
                is_stored = await in_thread(lambda: store.open().has(self.id))
            if is_stored:
                return await self._stored.open()
        if nest.journal.is_claimed and fresh.outermost_id is not None:
            await _store_from_the_start(fresh)
        return fresh

    @contextmanager
    def cancellable(self, *, is_awaited: bool) -> Iterator[None]:
        """The block of the work. A tool's thread cannot be cancelled, but the run that it waits for can."""
        self.is_awaited = is_awaited
        self.can_be_cancelled = True
        with anyio.CancelScope() as scope:
            self._outer.cut_short.when_set(partial(current_loop().call_soon, scope.cancel))
            yield
        if scope.cancelled_caught:
            self._outer.require_running()

    def report_usage(self, run: OpenRun) -> None:
        """Called between actions. It also ends a stream that no cancel can reach."""
        self._outer.nest.count(self.id, run.journal.state.attempts)
        self._outer.require_running()

    def report_end(self, response: ModelResponse) -> None:
        self._outer.nest.count(self.id, response.attempts)
        if self.run is not None and response.finish_reason == "paused":
            self.interventions = self.run.interventions()
        self.ended.set()

    async def store(self) -> None:
        if self.can_be_cancelled:  # Its call has been cut short, so it is about to end.
            await self.ended.wait()
        if self.run is not None and not self.run.journal.is_stored:
            await self.run.add_to_store()

    async def set_free(self) -> None:
        run = self.run
        goes_on = bool(self.interventions) or not self.ended.is_set
        if run is not None and run.journal.is_stored and goes_on:
            store = run.settings.store
            async with store.thread_slot():
                await to_the_end(lambda: store.open().set_free(self.id))
            self._outer.nest.stored_runs.discard(self.id)


def _essence(message: ModelMessage) -> list[Any]:
    media = [part.url or (part.data or b"").hex() for part in message.media]
    return [message.role, message.text, message.tool_calls, message.tool_call_id, media]


async def _entered_again(fresh: OpenRun, earlier: OpenRun) -> OpenRun:
    """The earlier entry's log and history, with this entry's code, since its closures are the live ones."""
    journal = earlier.journal
    journal.reopen()
    request = fresh.assignment.request.model_copy(update={"messages": earlier.assignment.request.messages})
    assignment = dataclasses.replace(fresh.assignment, request=request)
    run = open_with(
        fresh.id,
        fresh.settings,
        assignment,
        fresh.hooks,
        journal,
        origin=earlier.origin,
        keys=earlier.executor.toolbox.keys if earlier.executor else None,
        trace=fresh.trace,
        outer=fresh.outer,
        stream=fresh.turns.stream,
        reserve_id=fresh.turns.reserve_id,
    )
    if run.nest is not None and earlier.nest is not None:
        run.nest.unfinished = earlier.nest.unfinished
    run.set_step(await stored_step.restored(run, journal.state, assignment.tools, accept_changed_tools=False))
    if journal.state.phase != "finished":
        idempotent = [name for name, tool in run.step.tools.items() if tool.idempotent]
        for record in resumption(journal.state, idempotent):
            journal.note(record)
    return run


async def _store_from_the_start(run: OpenRun) -> None:
    """The outer run would survive a crash and enter the tool again, so this run must survive it too."""
    writable.require_storable(run.assignment.request)
    store = run.settings.store
    request = request_text(run.assignment, run.origin, run.hooks)

    def claim() -> ClaimedJournal:
        return ClaimedJournal(store, run.id, store.open().add_claimed(run.id, request, run.outermost_id))

    async with store.thread_slot():
        journal = await to_the_end(claim, undo=ClaimedJournal.close_blocking)
    for record in run.journal.unsaved:
        journal.note(record)
    run.journal = journal
    if run.nest is not None:
        run.nest.journal = journal
    run.note_whereabouts()
