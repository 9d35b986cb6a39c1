"""What a run and the runs that begin inside its tools pass to each other.

An inner run may be on another thread and loop, so all that it touches here is safe from any thread.
"""

import hashlib
import threading
from collections import Counter, deque
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, Protocol

from praval._portal import Latch
from praval.errors import InterventionRequired, PravalError, ToolError
from praval.models import AttemptRecord, Intervention, Telemetry
from praval.models.interventions import CallRecord
from praval.policies.budget import Account
from praval.run.endings import give_up
from praval.run.journal import Journal
from praval.run.records import AttemptsAdded
from praval.store.location import StoreLocation
from praval.tools.results import Outcome, OutcomeUnknown, TimedOut, raised_in

MAX_DEPTH = 32
"""Of runs inside runs. Agents that ask each other in a circle would otherwise never end."""


class _OuterRunCancelled(PravalError, ToolError):
    """If it escapes the tool, the model is told its text, and does not take the tool for one that failed."""


class Inner(Protocol):
    """A run inside a tool, as the call of that tool sees it. inner_run.py implements it."""

    ended: Latch
    is_awaited: bool
    """It goes to its end by itself. A stream moves only while somebody reads it."""
    interventions: list[Intervention]
    """Those that it has paused for."""
    was_replayed: bool
    """It had finished on an earlier entry, and has only given its answer again."""

    async def store(self) -> None:
        """Put its log in the store, unless it is there, so that any process can go on from it."""

    async def set_free(self) -> None:
        """Its call is over. If it still has a way to go, it does so as a run like any other."""


@dataclass(slots=True, eq=False)
class Nest:
    """The outer run's side. `journal` is replaced if the run turns out to have a log already."""

    outermost_id: str
    stored_runs: set[str]
    """The inner runs that the store has under `outermost_id`. All the nests below that run share this set."""
    store: StoreLocation
    accounts: tuple[Account, ...]
    telemetry: Telemetry
    journal: Journal
    accepted_changes: dict[str, bool]
    """The `accept_changed_` options of the resume, which hold for inner runs too."""
    depth: int
    keys_may_repeat: bool
    """Another run, such as one for an earlier delivery of a message, may have had the same keys."""
    outer: "Nest | None"
    """That of the run whose tool this run began inside."""
    unfinished: dict[str, dict[str, Inner]] = field(default_factory=dict)
    """By idempotency key, the inner runs of each call that was cut short, and so may be entered again."""
    calls: dict[str, "OuterCall"] = field(default_factory=dict)
    """By our id, those of the open round that have begun a run."""
    waiting_inside: list[Intervention] = field(default_factory=list)
    spent: deque[AttemptsAdded] = field(default_factory=deque)
    """What inner runs have used, until the outer run's own task notes it."""
    _counted: dict[str, int] | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def is_being_cancelled(self) -> bool:
        return self.journal.is_being_cancelled or (self.outer is not None and self.outer.is_being_cancelled)

    def enclose(self, call: CallRecord, outcomes: list[Outcome]) -> "OuterCall":
        return OuterCall(self, call, outcomes)

    def count(self, run_id: str, attempts: Sequence[AttemptRecord], *, only_from_now: bool = False) -> None:
        """`attempts` has all of an inner run's so far. Each is counted once, however often it is entered."""
        with self._lock:
            if self._counted is None:
                self._counted = dict(self.journal.state.inner_attempts)
            counted = self._counted.setdefault(run_id, len(attempts) if only_from_now else 0)
            if len(attempts) > counted:
                self._counted[run_id] = len(attempts)
                self.spent.append(AttemptsAdded(list(attempts[counted:]), run_id, len(attempts)))

    def note_spent(self) -> None:
        while self.spent:
            self.journal.note(self.spent.popleft())

    async def store_unfinished(self) -> None:
        """The outer run is going into the store, and the process that enters them again may be another."""
        for runs in list(self.unfinished.values()):
            for inner in list(runs.values()):
                await inner.store()


class OuterCall:
    """One entry into a tool. As a context manager, it makes the runs that begin inside it inner runs."""

    __slots__ = (
        "_outcomes",
        "_prompts",
        "_token",
        "call",
        "cut_short",
        "is_reentrant",
        "nest",
        "refusal",
        "runs",
        "state",
    )

    def __init__(self, nest: Nest, call: CallRecord, outcomes: list[Outcome]) -> None:
        self.nest = nest
        self.call = call
        self.state: Literal["running", "returned", "cut short"] = "running"
        self.cut_short = Latch()
        self.is_reentrant = False
        """The tool does nothing but wait for an inner run, so entering it again repeats nothing."""
        self.runs = nest.unfinished.pop(call.idempotency_key, {})
        """By id, those of this entry and of earlier ones."""
        self.refusal: PravalError | None = None
        """Why one of its runs could not go on from the store. It is no failure of the tool's work."""
        self._outcomes = outcomes
        self._prompts: Counter[bytes] | None = None
        if self.runs or call.inner_runs:
            nest.calls[call.id] = self

    def __enter__(self) -> None:
        self._token = outer_call.set(self)

    def __exit__(self, *exception: object) -> None:
        outer_call.reset(self._token)
        error = self._outcomes[0].error if self._outcomes else None
        if not self._outcomes or isinstance(error, TimedOut | OutcomeUnknown):
            self._cut()
        elif not raised_in(error, InterventionRequired):
            self.state = "returned"
        # After a pause it stays running until `pause`, since runs beside the paused one may still be going.

    def _cut(self) -> None:
        self.state = "cut short"
        self.cut_short.set()
        if self.runs:
            self.nest.unfinished[self.call.idempotency_key] = self.runs

    def id_for(self, prompt: bytes) -> str:
        """The same on every entry. A prompt that is sent again on purpose gets another."""
        self.require_running()
        if self.nest.depth >= MAX_DEPTH:
            raise PravalError(
                f"Runs are nested {MAX_DEPTH} deep. See whether tools call each other in a circle."
            )
        digest = hashlib.sha256(prompt).digest()
        with _counting:
            self._prompts = self._prompts or Counter()
            self._prompts[digest] += 1
            count = self._prompts[digest]
        name = f"{self.call.idempotency_key} {digest.hex()} {count}"
        return f"run_{hashlib.sha256(name.encode()).hexdigest()[:24]}"

    def require_running(self) -> None:
        if self.state == "running" and self.nest.is_being_cancelled:
            raise _OuterRunCancelled(
                "The run was cancelled while this tool ran. It may have done part of its work."
            )
        if self.state == "cut short":
            raise PravalError(
                f"This run is inside a call of {self.call.tool_call.name}, which was cancelled, timed out or "
                "paused. Start work that should outlive a tool from outside it."
            )

    def add(self, run_id: str, inner: Inner) -> Inner | None:
        """Gives what an earlier entry has left of that run."""
        earlier = self.runs.get(run_id)
        self.runs[run_id] = inner
        self.nest.calls[self.call.id] = self
        return earlier

    def shares_store_with(self, own: StoreLocation) -> bool:
        """A runtime that names another tenant keeps its runs to that tenant."""
        return own.tenant in (None, self.nest.store.tenant)

    async def pause(self) -> list[Intervention]:
        """Store all its runs, the finished ones too, so that the next entry repeats none of them."""
        try:
            # Runs beside the one that paused, as under `asyncio.gather`, have been left to go on.
            while going := [
                run for run in list(self.runs.values()) if run.is_awaited and not run.ended.is_set
            ]:
                await going[0].ended.wait()
        finally:
            self._cut()
        for inner in list(self.runs.values()):
            await inner.store()
        return [waiting for inner in self.runs.values() for waiting in inner.interventions]

    @property
    def paused_runs(self) -> list[str]:
        return [run_id for run_id, inner in self.runs.items() if inner.interventions]

    def has_paused_for(self, id: object) -> bool:
        """Whether that is the id of one of its paused runs, or of a call that such a run waits for."""
        waiting = [one for inner in list(self.runs.values()) for one in inner.interventions]
        return any(id in (one.id, one.run_id) for one in waiting)

    @property
    def has_lost_its_place(self) -> bool:
        """It took answers from the log, yet never came to the run that had paused. They may be others'."""
        has_skipped = any(run_id not in self.runs for run_id in self.call.inner_runs)
        return has_skipped and any(inner.was_replayed for inner in self.runs.values())

    async def end(self) -> None:
        """The call has its result."""
        if self.state != "returned":
            return
        runs = self.runs
        self.runs = {}
        for inner in list(runs.values()):
            await inner.set_free()
        if skipped := [run_id for run_id in self.call.inner_runs if run_id not in runs]:
            await self.nest.store.call(give_up, self.nest.store, skipped)


_counting = threading.Lock()

outer_call: ContextVar[OuterCall | None] = ContextVar("praval_outer_call", default=None)


def current_outer_call() -> OuterCall | None:
    """A task that a tool has left behind is inside it no longer, once the tool has returned."""
    outer = outer_call.get()
    return None if outer is None or outer.state == "returned" else outer


def outer_accounts() -> tuple[Account, ...]:
    """The budgets of the runs whose tools the caller is inside."""
    outer = current_outer_call()
    return outer.nest.accounts if outer else ()


def durable_store(own: StoreLocation) -> StoreLocation:
    """For a run or a conversation that has a name. That must mean the same store, whoever calls."""
    outer = current_outer_call()
    if outer is None or not outer.shares_store_with(own):
        return own
    outers = outer.nest.store
    return outers if own.is_in_the_store_of(outers) else own.for_tenant(outers.tenant)


def inherited_store(own: StoreLocation) -> StoreLocation:
    """The store and tenant for work that begins here."""
    outer = current_outer_call()
    return outer.nest.store if outer and outer.shares_store_with(own) else own
