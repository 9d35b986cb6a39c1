"""A budget with what has been spent under it, and the line of those who wait for room in it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from time import monotonic

import anyio

from praval._background import SHARED_SERVICES
from praval._portal import Latch
from praval.errors import BudgetExceededError
from praval.models import AttemptRecord, Budget
from praval.policies.budget.allowance import allowance_of
from praval.policies.budget.amounts import Amount, Standing
from praval.policies.budget.forecast import Estimate, Forecast, output_limit_of
from praval.policies.budget.hold import Hold
from praval.policies.budget.hosted import hosted_use_of
from praval.providers.prepared import Prepared

STUCK_SECONDS = 5.0
"""For how long the line waits while all that is left belongs to requests that make no progress."""
_ASKING_AT_ONCE = 4
"""How many requests of one account may be asking a store. More would leave no thread for other tenants."""


class WaitingRoom:
    """The part of an account that lives on the services loop, so that it serves every thread and trio."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.front = asyncio.Lock()
        """It goes to whoever asked first."""
        self.asking = asyncio.Semaphore(_ASKING_AT_ONCE)
        self.freed = asyncio.Event()


class Account(ABC):
    """Any number of loops and threads may share it."""

    __slots__ = (
        "_forecasts",
        "_room",
        "_stuck",
        "_stuck_at",
        "allowance",
        "budget",
        "is_priced",
        "is_used_up",
        "waiting",
    )

    def __init__(self, budget: Budget, owner: str, *, is_priced: bool) -> None:
        self.budget = budget
        self.allowance = allowance_of(budget, owner)
        self.waiting: set[Hold] = set()
        """Their own threads add and remove them."""
        self.is_priced = is_priced
        self.is_used_up = False
        """It was when a request last asked."""
        self._forecasts: dict[tuple[str, str, Amount], Forecast] = {}
        self._room: WaitingRoom | None = None
        self._stuck: Standing | None = None
        self._stuck_at = 0.0

    @property
    @abstractmethod
    def rank(self) -> tuple[object, ...]:
        """Names the spending. Requests take accounts in this order, so no two wait for each other."""

    @property
    def is_likely_full(self) -> bool:
        return self.is_used_up or bool(self.waiting)

    def _estimate(self, hold: Hold) -> Estimate:
        if hold.estimate is None:
            hold.estimate = self._forecast_for(hold.prepared).estimate(hold.prepared)
        return hold.estimate

    def _learn(self, hold: Hold, records: Sequence[AttemptRecord]) -> None:
        if not records or records[0].outcome != "ok":
            return
        if hold.estimate is not None:
            self._forecast_for(hold.prepared).learn(hold.prepared, hold.estimate, records[0])
        elif not output_limit_of(hold.prepared):
            # Only an account in memory skips estimates, and there a limit always counts in full.
            self._forecast_for(hold.prepared).learn_length(records[0])

    def _forecast_for(self, prepared: Prepared) -> Forecast:
        """Requests with hosted tools say nothing of the others, so they have forecasts of their own."""
        kind = (prepared.target.provider, prepared.target.model, hosted_use_of(prepared))
        forecast = self._forecasts.get(kind)
        if forecast is None:
            forecast = Forecast(self.allowance, is_priced=self.is_priced)
            self._forecasts[kind] = forecast
        return forecast

    @abstractmethod
    def take_at_once(self, hold: Hold) -> bool:
        """Grant the hold if that needs no wait and no I/O. Each way to take raises if nothing is left."""

    @abstractmethod
    async def take_if_free(self, hold: Hold) -> bool:
        """Grant the hold if that needs no wait for other requests. Call `take_at_once` first."""

    async def take_in_turn(self, hold: Hold) -> None:
        """Wait until the hold is granted."""
        self.waiting.add(hold)
        try:
            await SHARED_SERVICES.run(partial(self._stand_in_line, hold, monotonic()))
        finally:
            self.waiting.discard(hold)

    @abstractmethod
    def settle(self, hold: Hold, records: Sequence[AttemptRecord], *, was_sent: bool) -> Latch | None:
        """Charge the attempts in place of the hold. It never blocks: a latch tells when they are written."""

    @abstractmethod
    def add(self, records: Sequence[AttemptRecord]) -> Latch | None:
        """The same for attempts that had no hold."""

    @abstractmethod
    async def standing(self) -> Standing: ...

    @abstractmethod
    async def _try_from_line(self, hold: Hold, asked_at: float) -> bool: ...

    @abstractmethod
    async def _until_worth_trying(self) -> None: ...

    async def _stand_in_line(self, hold: Hold, asked_at: float) -> None:
        async with self._own_room().front:
            while not hold.is_settled and not await self._try_from_line(hold, asked_at):
                await self._until_worth_trying()

    def _wake_the_line(self) -> None:
        if self.waiting and self._room is not None and (services := SHARED_SERVICES.running):
            services.call_soon(self._room.freed.set)

    async def _until_freed(self, seconds: float) -> None:
        """Wait at most that long for a request of this process to end."""
        with anyio.move_on_after(seconds):
            await self._own_room().freed.wait()

    def _own_room(self) -> WaitingRoom:
        # After a fork the services have another loop.
        if self._room is None or self._room.loop is not asyncio.get_running_loop():
            self._room = WaitingRoom()
        return self._room

    def _admits(self, hold: Hold, standing: Standing) -> bool:
        """Whether the hold may be granted now. It raises if waiting would not help."""
        spent = standing.spent if hold.uncounted is None else standing.spent.plus(hold.uncounted)
        try:
            self.allowance.require_some_left(spent, standing.period)
        except BudgetExceededError:
            self.is_used_up = True
            raise
        self.is_used_up = False
        if hold.enclosing is not None or self.allowance.has_room(standing):
            self._stuck = None
            return True
        if standing.moving or standing.slow or standing != self._stuck:
            self._stuck = standing
            self._stuck_at = monotonic()
        elif monotonic() - self._stuck_at > STUCK_SECONDS:
            raise self.allowance.held_by_stalled(standing.period)
        return False
