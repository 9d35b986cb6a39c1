"""Send nothing once a budget is used up, and nothing that the requests in flight may leave no room for."""

from collections.abc import Callable, Sequence
from contextlib import aclosing
from operator import attrgetter
from time import monotonic

from praval.models import Adapter, ModelRequest
from praval.policies.budget.account import Account
from praval.policies.budget.prices import require_price
from praval.policies.budget.reservation import ENCLOSING, Reservation, until_written
from praval.policies.policy import Policy
from praval.providers.adapter import BaseAdapter
from praval.providers.attempt import Items, Progress, Tally
from praval.providers.open_streams import bound
from praval.providers.prepared import JobRequest, Prepared, TurnOptions
from praval.providers.timing import Deadline


class BudgetPolicy(Policy):
    """Holds each attempt to all the `accounts`.

    `limited` puts an adapter in its limits. An attempt reserves once it has passed those, since others have
    been spending while it waited there. If it must then wait for room, it first gives its slot back: other
    budgets may share those limits, and so may the requests that it waits for.
    """

    def __init__(
        self,
        adapter: Adapter,
        accounts: Sequence[Account],
        limited: Callable[[BaseAdapter], BaseAdapter] = lambda adapter: adapter,
        *,
        runs_users_code: bool = True,
        uncounted: Tally | None = None,
    ) -> None:
        """`uncounted` is for a continuation below a wrapper, and has that wrapper's requests so far."""
        super().__init__(adapter)
        self._accounts = sorted(accounts, key=attrgetter("rank"))
        self._needs_price = any(account.budget.cost is not None for account in accounts)
        self._limited = limited
        self._runs_users_code = runs_users_code
        self._uncounted = uncounted

    def prepare(self, request: ModelRequest | JobRequest, options: TurnOptions) -> Prepared:
        prepared = self._limited(self.adapter).prepare(request, options)
        if self._needs_price:
            require_price(prepared)
        return prepared

    async def wait_to_retry(self, seconds: float) -> None:
        await self._limited(self.adapter).wait_to_retry(seconds)

    async def send(self, prepared: Prepared, deadline: Deadline) -> Items:
        reservation = Reservation(self._accounts, prepared, deadline, self._uncounted)
        pulse = reservation.pulse
        adapter = self._limited(_Reserving(self.adapter, reservation))
        tally = Tally()
        must_wait = reservation.would_queue()
        try:
            while not reservation.was_sent:
                if must_wait:
                    await reservation.take_in_turn()
                items = adapter.send(prepared, deadline)
                if self._runs_users_code:
                    items = _enclosed(items, reservation)
                try:
                    async for item in items:
                        if isinstance(item, Progress):
                            tally.append(item)
                        pulse.paused_at = monotonic()
                        yield item
                        pulse.paused_at = None
                except _NoRoom:
                    must_wait = True
                finally:
                    await items.aclose()
        finally:
            writes = reservation.settle(tally.records())
        if writes:
            await until_written(writes)


class _NoRoom(Exception):
    """Takes an attempt back up through the limits, before anything has been sent or yielded."""


class _Reserving(Policy):
    """For one attempt, below the limits."""

    def __init__(self, adapter: BaseAdapter, reservation: Reservation) -> None:
        super().__init__(adapter)
        self._reservation = reservation

    def send(self, prepared: Prepared, deadline: Deadline) -> Items:
        if not self._reservation.take_at_once():
            return self._send_if_free(prepared, deadline)
        self._reservation.was_sent = True
        return self.adapter.send(prepared, deadline)

    async def _send_if_free(self, prepared: Prepared, deadline: Deadline) -> Items:
        if not await self._reservation.take_if_free():
            raise _NoRoom
        async with aclosing(self.send(prepared, deadline)) as items:
            async for item in items:
                yield item


async def _enclosed(items: Items, reservation: Reservation) -> Items:
    """A user's adapter may itself call a runtime, whose request must not wait for the one that it serves."""
    enclosing = (*ENCLOSING.get(), reservation)
    async with aclosing(items):
        while True:
            # Until its first item, the attempt is only reserving.
            with bound(ENCLOSING, enclosing if reservation.was_sent else enclosing[:-1]):
                item = await anext(items, None)
            if item is None:
                return
            yield item
