"""The async face of a run: iterate it, or enter it with `async with`."""

import math
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Self

from praval._concurrency import Alarm, Expired, Loop, current_loop, kept, task_group
from praval.errors import PravalError
from praval.models import ModelEvent, ModelResponse
from praval.run.driver import Driver
from praval.run.model_turns import Batches

if TYPE_CHECKING:
    import anyio
    from anyio.abc import TaskGroup


class EventStream:
    """The request closes on leaving `async with`, on `aclose()`, or when the last reference is dropped."""

    __slots__ = (
        "__weakref__",
        "_alarm",
        "_batches",
        "_cancelled",
        "_left",
        "_lender",
        "_loop",
        "_reading",
        "_ready",
        "run",
    )

    def __init__(self, run: Driver) -> None:
        self.run = run
        self._batches: Batches | None = run.batches()
        self._ready: Iterator[ModelEvent] = iter(())
        self._loop: Loop | None = None
        self._alarm: Alarm | None = None
        self._reading = self._cancelled = False
        self._left: anyio.Event | None = None
        self._lender: AbstractAsyncContextManager[TaskGroup] | None = None

    @property
    def partial(self) -> ModelResponse:
        """The run so far. After a break or a cancel, its `messages` are a history that can be continued."""
        return self.run.partial

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ModelEvent:
        while True:
            for event in self._ready:
                return event
            events = await self.next_batch()
            if events is None:
                raise StopAsyncIteration
            self._ready = iter(events)

    async def next_batch(self) -> list[ModelEvent] | None:
        """The events that have arrived together, or `None` at the end."""
        batches = self._batches
        if batches is None:
            if self._cancelled:
                # Ending quietly would let a cut answer pass for a whole one.
                raise PravalError("A cancel or timeout ended this stream. Start another, or use `partial`.")
            return None
        if self._reading:
            raise PravalError("Another task is reading this stream. A stream has one reader at a time.")
        if self._alarm is None:
            self._loop = current_loop()
            self._alarm = self._loop.alarm()
            kept.add(batches)
        self._reading = True
        try:
            with self._alarm.until(math.inf):
                events = await batches.__anext__()
            if self._batches is not None:
                return events
            await batches.aclose()  # Closed by another task just as these events came.
        except (StopAsyncIteration, Expired):
            self._batches = None
        except BaseException as error:
            self._batches, self._cancelled = None, not isinstance(error, Exception)
            raise
        finally:
            self._reading = False
            if self._batches is None:
                kept.discard(batches)
            if self._left is not None:
                self._left.set()
        return None

    async def aclose(self) -> None:
        """Safe from any task of the same loop. A task that is reading the stream sees it end."""
        batches, self._batches, self._ready = self._batches, None, iter(())
        if batches is None:
            return
        if not self._reading:
            kept.discard(batches)
            await batches.aclose()
            return
        import anyio

        assert self._alarm is not None
        self._left = anyio.Event()
        self._alarm.interrupt()
        await self._left.wait()

    async def __aenter__(self) -> Self:
        """The block lends the run a task group, so tools can start early and report as they finish."""
        if self.run.wants_task_group:
            self._lender = task_group()
            group = await self._lender.__aenter__()
            if self._batches is not None and self._loop is None:  # It has not been read yet.
                self._batches = self.run.batches(group)
        return self

    async def __aexit__(self, *outcome: Any) -> bool | None:
        lender, self._lender = self._lender, None
        try:
            await self.aclose()
        except BaseException as error:
            if lender is None or not await lender.__aexit__(type(error), error, error.__traceback__):
                raise
            return True
        return await lender.__aexit__(*outcome) if lender else None

    def __del__(self) -> None:
        if self._batches is not None and self._loop is not None:
            self.run.report_end()  # Now, since the next turn may begin before the loop gets to the closing.
            self._loop.close_soon(self._batches)
