"""Open a stored run: claim it, fold its log, and check that this runtime may go on with it."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from praval._concurrency import in_thread
from praval.errors import InvalidRequestError
from praval.models.any_hooks import checked_hooks
from praval.models.plain_arguments import require_flag
from praval.policies.route import Route
from praval.policies.tracing import RunTrace, trace_for
from praval.run import destinations, first_release, stored_step
from praval.run.agent_link import AgentLink, Origin
from praval.run.compaction.view import shown
from praval.run.expiry import overdue_rejections
from praval.run.journal import ClaimedJournal
from praval.run.nesting import OuterCall
from praval.run.open_run import OpenRun, RunSettings
from praval.run.opening import open_with, telemetry_for
from praval.run.planning import resumption
from praval.run.responses import history_so_far
from praval.run.revisions import history_at
from praval.run.state import RunState, fold
from praval.run.stored_request import StoredRequest, read_request
from praval.run.uncancellable import to_the_end
from praval.store.log import ANY_CLAIMER, Claimer, ListingChanged
from praval.tools.keys import RunKeys

Check = Callable[[Mapping[str, Any] | None, RunState], None]
"""Gets a stored run's metadata and state, and may refuse it by raising."""


class Takeover(NamedTuple):
    """How a worker opens a run, whose `request` it has read already."""

    request: StoredRequest
    claimer: Claimer
    check: Check
    make_deps: Callable[[], Awaitable[Any]] | None = None
    """It is called only for a run that does go on."""


class StoredRun:
    """A run that somebody has asked to resume, with `fields`. Nothing is read until `open`."""

    def __init__(
        self,
        settings: RunSettings,
        run_id: str,
        fields: Mapping[str, Any],
        link: AgentLink | None,
        *,
        stream: bool,
        outer: OuterCall | None = None,
        trace: RunTrace | None = None,
        takeover: Takeover | None = None,
    ) -> None:
        if "messages" in fields:
            raise InvalidRequestError("A resumed run keeps its own messages. Remove `messages`.")
        self.id = run_id
        self.trace = trace or trace_for(telemetry_for(settings, outer))
        if self.trace and takeover:
            self.trace.begin_a_trace()  # Or all of a worker's runs would be one trace without end.
        self._outer = outer
        self._settings = settings
        self._fields = dict(fields)
        self._accepted = {name: fields[name] for name in fields if name.startswith("accept_changed_")}
        for name, accepts in self._accepted.items():
            require_flag(name, accepts)
        self._accept_changed_tools = self._fields.pop("accept_changed_tools", False)
        self._accept_changed_model = self._fields.pop("accept_changed_model", False)
        self._accept_changed_hooks = self._fields.pop("accept_changed_hooks", False)
        agents_hooks = link.defaults.get("hooks", ()) if link else ()
        self._hooks = settings.hooks_with([*agents_hooks, *checked_hooks(self._fields.pop("hooks", None))])
        self._link = link
        self._stream = stream
        self._claimer = takeover.claimer if takeover else ANY_CLAIMER
        self._check = takeover.check if takeover else None
        self._make_deps = takeover.make_deps if takeover else None
        self._request = takeover.request if takeover else None

    async def open(self, check: Check | None = None) -> OpenRun:
        """The run's journal holds its claim, and must be closed. A refused resume leaves the run unharmed."""
        check = check or self._check
        request = await self.request()
        self._request = None  # It holds the prompt, and this object stays for as long as the run.
        while True:
            async with self._settings.store.thread_slot():
                journal = await to_the_end(self._claim, undo=ClaimedJournal.close_blocking)
            try:
                if check is not None:
                    check(request.metadata, journal.state)
                return await self._open(request, journal)
            except ListingChanged:
                # A person has settled a lost call just as we were about to retry it. Their word stands.
                await journal.close()
            except BaseException:
                await journal.close()
                raise

    async def request(self) -> StoredRequest:
        """Raises `NotFoundError`."""
        if self._request is None:
            self._request = await self._settings.store.call(read_request, self._settings.store, self.id)
        return self._request

    def _claim(self) -> ClaimedJournal:
        store = self._settings.store
        return ClaimedJournal(store, self.id, store.open().claim(self.id, self._claimer))

    async def _open(self, request: StoredRequest, journal: ClaimedJournal) -> OpenRun:
        state = journal.state
        has_finished = state.phase == "finished"
        link = self._link
        self._require_own_agent(request.origin)
        routes, current = await self._routes_for(state)
        if not (has_finished or self._accept_changed_hooks):
            request.require_hooks(self._hooks)
        if self._make_deps is not None:
            self._fields["deps"] = await self._make_deps()
        assignment, given_tools = request.assignment(
            self._fields | await self._with_its_history(request),
            link.defaults if link else {},
            self._settings.tool_policy,
            accept_changed_tools=self._accept_changed_tools,
            has_finished=has_finished,
        )
        keys = RunKeys.restored(self.id, state.key_changes)
        run = open_with(
            self.id,
            self._settings,
            assignment,
            self._hooks,
            journal,
            origin=request.origin,
            keys=keys,
            trace=self.trace,
            outer=self._outer,
            stream=self._stream,
            reserve_id=link.reserve_id if link else None,
            routes=routes,
            current=current,
            durable=request.prompt_digest is not None,
        )
        assert run.nest is not None
        run.nest.accepted_changes |= self._accepted
        accept_changed_tools = self._accept_changed_tools
        run.set_step(
            await stored_step.restored(run, state, given_tools, accept_changed_tools=accept_changed_tools)
        )
        if self.trace and state.span:
            self.trace.link_to(state.span)
        if not has_finished:
            await _take_up(run, keys)
        return run

    async def _with_its_history(self, request: StoredRequest) -> dict[str, Any]:
        conversation = request.origin.conversation
        if conversation is None:
            return {}
        store = self._settings.store
        return {"messages": request.messages(await store.call(history_at, store.open(), conversation))}

    def _require_own_agent(self, stored: Origin) -> None:
        if self._link is None:
            return
        own = self._link.origin
        if own.agent != stored.agent:
            raise InvalidRequestError(
                f"{self.id} belongs to {stored.agent or 'no agent'}, not {own.agent}. Resume it there."
            )
        if own.conversation_name not in (None, stored.conversation_name):
            raise InvalidRequestError(
                f"{self.id} is no turn of the conversation {own.conversation_name!r}. Resume it with an "
                "agent that has its conversation, or none."
            )

    async def _routes_for(self, state: RunState) -> tuple[tuple[Route, ...], Route]:
        """The routes that the run may use, and the one that it goes on with."""
        routes = self._settings.setup.routes
        destination = state.destination
        # A finished run sends nothing, so any runtime may read it. One without a destination has no log yet.
        if state.phase == "finished" or destination is None:
            return routes, routes[0]
        current = destinations.paused_on(self.id, destination, routes)
        if self._accept_changed_model:
            return routes, current or routes[0]
        if current is None:
            current = await in_thread(destinations.restarted_as, self.id, destination, routes)
        if current is None:
            raise destinations.refusal(self.id, destination, routes)
        return destinations.known_to_run(self.id, destination, routes, current), current


async def _take_up(run: OpenRun, keys: RunKeys) -> None:
    """Write down that the run goes on, unless its next request would be refused."""
    journal = run.journal
    tools = run.step.tools
    opening = resumption(journal.state, [name for name, tool in tools.items() if tool.idempotent])
    opening += overdue_rejections(journal.state.calls_in("pending"))
    state = fold(opening, journal.state)
    # Now, so that no approved tool runs for a model that could never be told its result.
    will_ask_again = state.stop_reason is None and (state.answer is None or bool(state.answer.tool_calls))
    if will_ask_again and not run.hooks.before_step:  # With such a hook, the request is not known yet.
        history = history_so_far(state, runs_calls=True)
        run.turns.check(
            shown(run.assignment.request_after(history, has_called=state.rounds > 0), state.abridgement)
        )

    journal.note_all(opening)
    if state.old_keys is not None:
        first_release.carry_keys_over(state, tools, keys)
        run.note_keys()
    await journal.save()
