"""One attempt's holds on all of its accounts."""

from collections.abc import Awaitable, Sequence
from contextvars import ContextVar
from time import monotonic
from typing import TypeVar

import anyio

from praval._concurrency import Expired
from praval._portal import Latch
from praval.errors import ProviderTimeoutError
from praval.models import AttemptRecord
from praval.policies.budget.account import Account
from praval.policies.budget.amounts import charge_for
from praval.policies.budget.hold import Hold, Pulse
from praval.providers.attempt import Tally
from praval.providers.faults import NO_ROOM_IN_BUDGET
from praval.providers.prepared import Prepared
from praval.providers.timing import Deadline

T = TypeVar("T")

WRITING_SECONDS = 2.0
"""For how long a paid answer waits for its charge to be stored. The writing goes on after that."""

ENCLOSING: ContextVar[tuple["Reservation", ...]] = ContextVar("praval_reservations", default=())
"""Those of the attempts whose adapters, written by a user, are running this code. The innermost is last."""


class Reservation:
    """Whatever happens after it is made, it must be settled."""

    __slots__ = ("_deadline", "_provider", "_untaken", "holds", "pulse", "was_sent")

    def __init__(
        self, accounts: Sequence[Account], prepared: Prepared, deadline: Deadline, uncounted: Tally | None
    ) -> None:
        """`accounts` are in order of rank. `uncounted` has the earlier requests of a wrapper's attempt."""
        self.pulse = Pulse(deadline.loop)
        self.was_sent = False
        self._deadline = deadline
        self._provider = prepared.target.provider
        self.holds: dict[Account, Hold] = {}
        self._untaken = list(accounts)
        for account in accounts:
            self.holds[account] = Hold(prepared, self.pulse)
        for enclosing in ENCLOSING.get():
            self._go_inside(enclosing, uncounted)

    def _go_inside(self, enclosing: "Reservation", uncounted: Tally | None) -> None:
        outer_holds = {account.rank: hold for account, hold in enclosing.holds.items()}
        for account, hold in self.holds.items():
            outer = outer_holds.get(account.rank)
            if outer is not None and not outer.is_settled:
                hold.enclosing = outer
                if uncounted is not None:
                    hold.uncounted = charge_for(outer.not_yet_charged(uncounted.records()), requests=0)

    def take_at_once(self) -> bool:
        """Take the holds that need no wait and no I/O, and say whether those were all."""
        untaken = self._untaken
        while untaken and untaken[0].take_at_once(self.holds[untaken[0]]):
            del untaken[0]
        return not untaken

    async def take_if_free(self) -> bool:
        """Take the holds that need no wait for other requests, and say whether those were all."""
        while not self.take_at_once():
            account = self._untaken[0]
            if not await self._in_time(account.take_if_free(self.holds[account])):
                return False
            del self._untaken[0]
        return True

    async def take_in_turn(self) -> None:
        # The requests that this one waits for may in turn be waiting for those that enclose it.
        pulses = [enclosing.pulse for enclosing in ENCLOSING.get()]
        for pulse in pulses:
            pulse.paused_at = monotonic()
        try:
            while not self.take_at_once():
                account = self._untaken[0]
                hold = self.holds[account]
                if hold.enclosing is None or not await self._in_time(account.take_if_free(hold)):
                    await self._in_time(account.take_in_turn(hold))
                del self._untaken[0]
        finally:
            for pulse in pulses:
                pulse.paused_at = None

    async def _in_time(self, waiting: Awaitable[T]) -> T:
        alarm = self._deadline.loop.alarm()
        try:
            with alarm.until(self._deadline.at):
                return await waiting
        except Expired:
            error = ProviderTimeoutError(
                "The call reached Timeouts(total=) while it waited for room in its budget. Nothing was sent. "
                "Raise the budget, or lower max_output_tokens so that each request reserves less.",
                code=NO_ROOM_IN_BUDGET,
                retryable=False,
            )
            error.provider = self._provider
            raise error from None
        finally:
            alarm.close()

    def settle(self, records: list[AttemptRecord]) -> list[Latch]:
        """Charge the attempts, and free the rest. Gives a latch for each charge that is to be stored."""
        writes = []
        for account, hold in self.holds.items():
            own = hold.not_yet_charged(records)
            if hold.enclosing is not None:
                hold.enclosing.charged_inside = [*hold.enclosing.charged_inside, *records]
            written = account.settle(hold, own, was_sent=self.was_sent)
            if written is not None:
                writes.append(written)
        return writes


async def until_written(writes: Sequence[Latch]) -> None:
    """So that a process may end as soon as it has its answer."""
    with anyio.move_on_after(WRITING_SECONDS):
        for written in writes:
            await written.wait()
