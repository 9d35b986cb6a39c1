"""The parts of a run that is ready to be driven."""

from collections.abc import Sequence
from dataclasses import dataclass

from praval.cache import Cache
from praval.cache.policy import RunCache
from praval.models import Compaction, Intervention
from praval.models.any_hooks import AnyHooks
from praval.models.lender import Lender
from praval.policies.budget import Account
from praval.policies.route import Setup
from praval.policies.tracing import RunTrace
from praval.run import destinations
from praval.run.agent_link import Origin
from praval.run.assignment import Assignment
from praval.run.journal import Journal
from praval.run.model_turns import ModelTurns
from praval.run.moves import WAITS_FOR_A_PERSON
from praval.run.nesting import Nest, OuterCall
from praval.run.records import DestinationChanged, KeysChanged, SpanChanged
from praval.run.stored_request import request_text
from praval.store.location import StoreLocation
from praval.tools import ToolPolicy
from praval.tools.executor import Executor
from praval.tools.hook_set import NO_HOOKS, HookSet


@dataclass(frozen=True, slots=True)
class RunSettings:
    """What a runtime gives to each of its runs."""

    setup: Setup
    tool_policy: ToolPolicy
    store: StoreLocation
    hooks: tuple[AnyHooks, ...]
    compaction: Compaction | None
    cache: Cache | None

    def run_cache(self) -> RunCache | None:
        return None if self.cache is None else RunCache(self.cache, self.store.tenant)

    def hooks_with(self, others: Sequence[AnyHooks]) -> HookSet:
        """The runtime's come first, and a request cannot shed them."""
        return HookSet([*self.hooks, *others]) if self.hooks or others else NO_HOOKS


@dataclass(slots=True)
class OpenRun:
    """A new run and a resumed one differ only in the records that their journals start with."""

    id: str
    settings: RunSettings
    origin: Origin
    assignment: Assignment
    step: Assignment
    """That of the latest step. It is the run's own, unless hooks have changed the step."""
    hooks: HookSet
    journal: Journal
    turns: ModelTurns
    executor: Executor | None
    """Unset if the run has no calls of its own to run."""
    trace: RunTrace | None
    accounts: tuple[Account, ...]
    nest: Nest | None
    """For the runs that begin inside its tools. It is there whenever `executor` is."""
    outer: OuterCall | None
    """The call that this run began inside."""
    is_durable: bool = False
    """It has been stored from its first step, because its caller asked for that."""
    replays_answer: bool = False
    """Its caller may know nothing of earlier processes, so a stream gives a stored answer's text too."""

    @property
    def outermost_id(self) -> str | None:
        """The run that this one belongs to in the store, for as long as its tool has not returned."""
        outer = self.outer
        if outer is None or outer.state == "returned" or self.settings.store is not outer.nest.store:
            return None
        return outer.nest.outermost_id

    def set_step(self, step: Assignment) -> None:
        self.step = step
        if self.executor is not None:
            self.executor.toolbox.offer = step.offer()

    def interventions(self) -> list[Intervention]:
        """The calls that wait for a person, and first those of its inner runs that this process knows of."""
        tenant = self.settings.store.tenant
        metadata = self.assignment.request.metadata or {}
        waiting = self.journal.state.calls_in(*WAITS_FOR_A_PERSON)
        own = [
            Intervention(**dict(call), tenant=tenant, metadata=metadata, outer_run_id=self.outermost_id)
            for call in waiting
        ]
        return [*self.nest.waiting_inside, *own] if self.nest else own

    async def add_to_store(self) -> None:
        """Store the whole log, which has been in memory until now."""
        if self.journal.state.phase != "finished":
            self.note_keys()
            self.note_whereabouts()
            if self.nest is not None:
                await self.nest.store_unfinished()
        request = request_text(self.assignment, self.origin, self.hooks)
        outermost_id = self.outermost_id
        await self.journal.add_to(self.settings.store, self.id, request, outermost_id)
        if self.outer is not None and outermost_id is not None:
            self.outer.nest.stored_runs.add(self.id)

    @property
    def would_leave_orphans(self) -> bool:
        """Inner runs wait for it in the store, and only its own entry there can tell them that it is over."""
        nest = self.nest
        if nest is None or not nest.stored_runs:
            return False
        return nest.outermost_id == self.id and not self.journal.is_stored

    def note_keys(self) -> None:
        changes = self.executor.toolbox.keys.take_changes() if self.executor else None
        if changes is not None:
            self.journal.note(KeysChanged(changes))

    def note_whereabouts(self) -> None:
        """Write down where a later process must send the run, and which span it follows."""
        state = self.journal.state
        destination = destinations.destination_of(self.id, self.turns.own.route, self.turns.own.routes)
        if destination != state.destination:
            self.journal.note(DestinationChanged(destination))
        span = self.trace.reference() if self.trace else None
        if span is not None and span != state.span:
            self.journal.note(SpanChanged(span))

    def side_turns(self, lender: Lender | None) -> ModelTurns:
        """For requests beside the run's own turns, which count against its budgets and join its trace."""
        turns = ModelTurns(
            self.settings.setup,
            self.accounts,
            stream=False,
            prefer_stream=False,
            trace=self.trace,
            reserve_id=None,
            cache=self.settings.run_cache(),
            routes=self.turns.own.routes,
            current=self.turns.own.route,
        )
        turns.borrow(lender)
        return turns
