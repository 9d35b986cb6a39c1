"""A run that begins inside a tool. However often the tool is entered, the run goes on from its own log."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any

import anyio

from praval._concurrency import current_loop
from praval._portal import Latch
from praval.errors import InvalidRequestError, StoreError
from praval.models import Intervention, ModelRequest, ModelResponse
from praval.providers.open_streams import bound
from praval.run import reentry, writable
from praval.run.agent_link import AgentLink
from praval.run.durable_run import DurableRun, fields_of, is_durable, store_from_the_start
from praval.run.model_turns import Batches
from praval.run.nesting import OuterCall, durable_store, inherited_store, outer_call
from praval.run.open_run import OpenRun, RunSettings
from praval.run.opening import NO_AGENT, open_new
from praval.run.prompts import essence_of
from praval.run.resuming import StoredRun
from praval.run.uncancellable import to_the_end


class InnerRun:
    """A driver's source. It opens as `fresh` if it has no log yet, and as `stored` if the store has one."""

    def __init__(self, outer: OuterCall, fresh: OpenRun | None, stored: StoredRun | DurableRun) -> None:
        self.id = stored.id
        self.trace = stored.trace
        self.ended = Latch()
        self.is_awaited = False
        self.can_be_cancelled = False
        self.interventions: list[Intervention] = []
        self.was_replayed = False
        self.run: OpenRun | None = None
        self._outer = outer
        self._ways_to_open: tuple[OpenRun | None, StoredRun | DurableRun] | None = (fresh, stored)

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
        run_id = outer.id_for(essence_of(request, link.origin if link else NO_AGENT))
        if is_durable(request, link):
            settings = dataclasses.replace(settings, store=durable_store(settings.store))
            durable = DurableRun(settings, request, link, stream=stream, run_id=run_id, outer=outer)
            return cls(outer, None, durable)
        settings = dataclasses.replace(settings, store=inherited_store(settings.store))
        fresh = open_new(settings, request, link, stream=stream, run_id=run_id, outer=outer)
        fields = fields_of(request) | outer.nest.accepted_changes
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
        assert self._ways_to_open is not None
        fresh, stored = self._ways_to_open
        self._ways_to_open = None  # They hold the prompt, and this object stays for as long as the call.
        await self._take_over_from_an_earlier_entry()
        if fresh is None or isinstance(stored, DurableRun):
            self.run = await stored.open()
            # What a run had used before this tool took it up is not the outer run's.
            is_ours = self._outer.call.was_entered and isinstance(stored, DurableRun)
            self._outer.nest.count(self.id, self.run.journal.state.attempts, only_from_now=not is_ours)
        else:
            self.run = await self._new_or_going_on(fresh, stored)
            self.was_replayed = self.run.journal.state.phase == "finished"
        return self.run

    async def _take_over_from_an_earlier_entry(self) -> None:
        self._outer.require_running()
        earlier = self._outer.add(self.id, self)
        if isinstance(earlier, InnerRun):
            self.run = earlier.run
            if earlier.can_be_cancelled:
                await earlier.ended.wait()  # It has been cancelled, perhaps on another thread.
                self.run = earlier.run

    async def _new_or_going_on(self, fresh: OpenRun, stored: StoredRun) -> OpenRun:
        earlier = self.run
        if earlier is not None and not earlier.journal.is_stored:
            return await reentry.from_memory(fresh, earlier)
        if earlier is not None or await self._is_in_the_store(fresh):
            try:
                return await stored.open(partial(reentry.require_same_run, fresh))
            except reentry.EarlierFailure as failure:
                raise failure.error from None
            except (InvalidRequestError, StoreError) as refusal:
                self._outer.refusal = refusal
                raise
        if self._outer.nest.journal.is_claimed and fresh.outermost_id is not None:
            # The outer run would survive a crash and enter the tool again, so this run must survive it too.
            writable.require_storable(fresh.assignment.request)
            await store_from_the_start(fresh)
        return fresh

    async def _is_in_the_store(self, fresh: OpenRun) -> bool:
        nest = self._outer.nest
        if not (nest.journal.is_claimed or nest.keys_may_repeat):
            return False  # The outer run has never left this process, so `earlier` would have told.
        store = fresh.settings.store
        return await store.call(lambda: store.open().has(self.id))

    async def outside_the_tool(self, batches: Batches) -> Batches:
        """A run that this one's hooks or adapters begin is no work of the tool's, and is never replayed."""
        async with aclosing(batches):
            while True:
                with bound(outer_call, None):
                    events = await anext(batches, None)
                if events is None:
                    return
                yield events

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
        run = self.run
        if run is not None and run.journal.state.phase == "finished":
            self.run = reentry.log_alone(run)
        elif run is not None and response.finish_reason == "paused":
            self.interventions = run.interventions()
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
