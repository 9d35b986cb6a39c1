"""A run that begins inside a tool. However often the tool is entered, the run goes on from its own log."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import aclosing, contextmanager
from functools import partial
from hashlib import sha256
from typing import Any

import anyio

from praval._concurrency import current_loop, in_thread
from praval._json import dumps
from praval._portal import Latch
from praval.errors import InvalidRequestError, StoreError
from praval.models import Intervention, ModelMessage, ModelRequest, ModelResponse
from praval.providers.open_streams import bound
from praval.run import reentry
from praval.run.agent_link import AgentLink
from praval.run.model_turns import Batches
from praval.run.nesting import OuterCall, inherited_store, outer_call
from praval.run.open_run import OpenRun, RunSettings
from praval.run.opening import open_new
from praval.run.resuming import StoredRun
from praval.run.uncancellable import to_the_end


class InnerRun:
    """A driver's source. It opens as `fresh` if it has no log yet, and as `stored` if the store has one."""

    def __init__(self, outer: OuterCall, fresh: OpenRun | None, stored: StoredRun) -> None:
        self.id = stored.id
        self.trace = stored.trace
        self.ended = Latch()
        self.is_awaited = False
        self.can_be_cancelled = False
        self.interventions: list[Intervention] = []
        self.was_replayed = False
        self.run: OpenRun | None = None
        self._outer = outer
        self._ways_to_open: tuple[OpenRun | None, StoredRun] | None = (fresh, stored)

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
        fields |= outer.nest.accepted_changes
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
        if fresh is None:
            self.run = await stored.open()
            # What a run had used before this tool took it up is not the outer run's.
            self._outer.nest.count(self.id, self.run.journal.state.attempts, only_from_now=True)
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
            await reentry.store_from_the_start(fresh)
        return fresh

    async def _is_in_the_store(self, fresh: OpenRun) -> bool:
        nest = self._outer.nest
        if not (nest.journal.is_claimed or nest.keys_may_repeat):
            return False  # The outer run has never left this process, so `earlier` would have told.
        store = fresh.settings.store
        async with store.thread_slot():
            return await in_thread(lambda: store.open().has(self.id))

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


def _essence(message: ModelMessage) -> list[Any]:
    media = [part.url or sha256(part.data or b"").hexdigest() for part in message.media]
    return [message.role, message.text, message.tool_calls, message.tool_call_id, media]
