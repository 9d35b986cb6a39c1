"""Give an attempt that is slow to answer a twin. The first with output goes on; the other is closed."""

from contextlib import AsyncExitStack

import anyio

from praval._task_group import task_group
from praval.errors import PravalError
from praval.models import Adapter, AttemptRecord, RetryEvent
from praval.policies.policy import Policy
from praval.providers.adapter import BaseAdapter
from praval.providers.attempt import Attempt, Batch, Items, Progress, Tally
from praval.providers.prepared import Prepared
from praval.providers.timing import Deadline


class HedgePolicy(Policy):
    """`delay` is the seconds without output after which the twin starts. Time in a queue does not count."""

    def __init__(self, adapter: Adapter, delay: float) -> None:
        super().__init__(adapter)
        self._delay = delay

    async def send(self, prepared: Prepared, deadline: Deadline) -> Items:
        # The stack closes every attempt however this ends, even if a cancel interrupts the closing of one.
        async with AsyncExitStack() as open_attempts:
            race = _Race(self.adapter, prepared, open_attempts)
            await race.enter(deadline)
            yield race
            # Nothing may be yielded inside a task group, so the race is over before any output goes up.
            winner, output = await race.run(self._delay, deadline)
            for loser in race.losers():
                await loser.items.aclose()
            if race.losers():
                yield [RetryEvent("hedge", 2, 0.0, "No output yet.", self.name, self.model)]
            yield output
            async for item in winner.items:
                yield item


class _Racer:
    """One of the attempts in a race."""

    def __init__(self, items: Items, progress: Progress) -> None:
        self.items = items
        self.attempts = Tally([progress])

    async def first_output(self) -> Batch:
        while True:
            item = await anext(self.items)
            if not isinstance(item, Progress):
                return item
            self.attempts.append(item)


class _Race(Progress):
    """It shows the layers above both attempts, since nothing can be yielded to them when the twin starts."""

    def __init__(self, adapter: BaseAdapter, prepared: Prepared, open_attempts: AsyncExitStack) -> None:
        self._adapter = adapter
        self._prepared = prepared
        self._open_attempts = open_attempts
        self._racers: list[_Racer] = []
        self._errors: dict[_Racer, PravalError] = {}
        self._won: tuple[_Racer, Batch] | None = None

    async def enter(self, deadline: Deadline) -> _Racer:
        """Start an attempt, and wait until it has left the queue."""
        items = self._adapter.send(self._prepared, deadline)
        self._open_attempts.push_async_callback(items.aclose)
        progress = await anext(items)
        assert isinstance(progress, Progress)
        racer = _Racer(items, progress)
        self._racers.append(racer)
        return racer

    async def run(self, delay: float, deadline: Deadline) -> tuple[_Racer, Batch]:
        """Gives the winner with its first output. If there is none, this raises the first attempt's error."""
        first = self._racers[0]
        async with task_group() as group:
            group.start_soon(self._run_twin, delay, deadline, group.cancel_scope)
            await self._run_one(first, group.cancel_scope)
        if self._won is None:
            raise self._errors[first]
        return self._won

    async def _run_twin(self, delay: float, deadline: Deadline, scope: anyio.CancelScope) -> None:
        await anyio.sleep(delay)
        try:
            twin = await self.enter(deadline.for_a_newcomer())
        except PravalError:
            return  # The budget or the quota has no room for it, so the first goes on alone.
        await self._run_one(twin, scope)

    async def _run_one(self, racer: _Racer, scope: anyio.CancelScope) -> None:
        """The race ends when one has output, or when all that have started have failed."""
        try:
            output = await racer.first_output()
        except PravalError as error:
            self._errors[racer] = error
            if len(self._errors) == len(self._racers):
                scope.cancel()
            return
        if self._won is None:  # Both may get output in the same pass of the loop.
            self._won = (racer, output)
        scope.cancel()

    def losers(self) -> list[_Racer]:
        leader = self._leader()
        return [racer for racer in self._racers if racer is not leader]

    def records(self) -> list[AttemptRecord]:
        racers = [*self.losers(), self._leader()]
        return [record for racer in racers for record in racer.attempts.records()]

    def leading(self) -> Attempt | None:
        return self._leader().attempts.leading()

    def _leader(self) -> _Racer:
        return self._racers[0] if self._won is None else self._won[0]
