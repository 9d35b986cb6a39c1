"""Send nothing once a budget is used up, and nothing that the requests in flight may leave no room for."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from operator import attrgetter
from time import monotonic

from praval.models import Adapter, ModelRequest
from praval.policies.budget.account import Account
from praval.policies.budget.prices import require_price
from praval.policies.budget.reservation import ENCLOSING, Reservation, until_written
from praval.policies.policy import Policy
from praval.profiles import Capabilities
from praval.providers.adapter import BaseAdapter
from praval.providers.attempt import Items, Tally
from praval.providers.open_streams import bound
from praval.providers.prepared import JobRequest, Prepared, TurnOptions
from praval.providers.registry import bridged
from praval.providers.timing import Deadline

_rank_of = attrgetter("rank")
_is_likely_full = attrgetter("is_likely_full")


class Corridor:
    """The way from a budget through the limits to the model. Runs with different accounts may share it.

    An attempt reserves once it has passed the limits, since others have been spending while it waited there.
    If it must then wait for room, it first gives its slot back: other budgets may share those limits, and so
    may the requests that it waits for.
    """

    def __init__(
        self,
        adapter: BaseAdapter,
        limited: Callable[[BaseAdapter], BaseAdapter] = lambda adapter: adapter,
        *,
        runs_users_code: bool = True,
    ) -> None:
        """`limited` puts an adapter in its limits."""
        self.reservations: dict[Deadline, Reservation] = {}
        """Those on their way down. Attempts that share a deadline never run side by side."""
        self.adapter = limited(_Reserving(adapter, self.reservations))
        self.runs_users_code = runs_users_code
        self._priced: Capabilities | None = None

    def require_price(self, prepared: Prepared) -> None:
        """Of a request, only its options for the provider and its capabilities can change the answer."""
        if prepared.given.provider_options:
            require_price(prepared)
        elif prepared.capabilities is not self._priced:
            require_price(prepared)
            self._priced = prepared.capabilities


class BudgetPolicy(Policy):
    """Holds each attempt to all the `accounts`."""

    def __init__(
        self, adapter: Adapter | Corridor, accounts: Sequence[Account], uncounted: Tally | None = None
    ) -> None:
        """`uncounted` is for a continuation below a wrapper, and has that wrapper's requests so far."""
        self._corridor = adapter if isinstance(adapter, Corridor) else Corridor(bridged(adapter))
        self.adapter = self._corridor.adapter
        self.info = self.adapter.info
        self._accounts = accounts if len(accounts) == 1 else sorted(accounts, key=_rank_of)
        self._uncounted = uncounted

    def prepare(self, request: ModelRequest | JobRequest, options: TurnOptions) -> Prepared:
        prepared = self.adapter.prepare(request, options)
        for account in self._accounts:
            if account.budget.cost is not None:
                self._corridor.require_price(prepared)
        return prepared

    async def send(self, prepared: Prepared, deadline: Deadline) -> Items:
        corridor = self._corridor
        reservation = Reservation(self._accounts, prepared, deadline, self._uncounted)
        pulse = reservation.pulse
        tally = Tally()
        # Without room, a trip through the limits would be wasted, and would hold up others who share them.
        must_wait = any(map(_is_likely_full, self._accounts))
        corridor.reservations[deadline] = reservation
        try:
            while not reservation.was_sent:
                if must_wait:
                    await reservation.take_in_turn()
                items = self.adapter.send(prepared, deadline)
                if corridor.runs_users_code:
                    items = _enclosed(items, reservation)
                try:
                    async for item in items:
                        if not isinstance(item, list):
                            tally.append(item)
                        pulse.paused_at = monotonic()
                        yield item
                        pulse.paused_at = None
                except _NoRoom:
                    must_wait = True
                finally:
                    await items.aclose()
        finally:
            del corridor.reservations[deadline]
            writes = reservation.settle(tally.records())
        if writes:
            await until_written(writes)


class _NoRoom(Exception):
    """Takes an attempt back up through the limits, before anything has been sent or yielded."""


class _Reserving(Policy):
    """The part of a budget that is below the limits."""

    def __init__(self, adapter: BaseAdapter, reservations: Mapping[Deadline, Reservation]) -> None:
        super().__init__(adapter)
        self._reservations = reservations

    def send(self, prepared: Prepared, deadline: Deadline) -> Items:
        reservation = self._reservations[deadline]
        if not reservation.take_at_once():
            return self._send_if_free(prepared, deadline)
        reservation.was_sent = True
        return self.adapter.send(prepared, deadline)

    async def _send_if_free(self, prepared: Prepared, deadline: Deadline) -> Items:
        if not await self._reservations[deadline].take_if_free():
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
