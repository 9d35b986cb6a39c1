"""The async face of a run: iterate it, or enter it with `async with`."""

from collections.abc import Iterator
from contextlib import AsyncExitStack
from typing import Any, Generic, Self

import anyio

from praval._background import Droppable
from praval._task_group import TaskGroup, task_group
from praval.errors import PravalError
from praval.models import ModelEvent, ModelResponse
from praval.models.response import Parsed
from praval.run.driver import Driver
from praval.runtime.steering import Steerable


class EventStream(Steerable, Generic[Parsed]):
    """The events of one run, as `astream` gives them: one `start`, the events, and one `final`.

    Nothing is sent until the first event is read, and the run goes only as fast as its reader. A failure is
    raised from the loop in place of `final`. The request closes on leaving `async with`, on `aclose()`, or
    when the last reference is dropped, so `break` out of a plain `async for` is safe.

    Inside `async with`, tools may also start early, and each result is reported as soon as it is there.

    Example:
        ```python
        async with runtime.astream("Name a city.") as events:
            async for event in events:
                if event.type == "delta":
                    print(event.delta, end="")
        ```
    """

    __slots__ = (
        "__weakref__",
        "_batches",
        "_block",
        "_group",
        "_has_ended",
        "_read_ended",
        "_reading",
        "_ready",
        "_was_cancelled",
        "driver",
    )

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._batches: Droppable[list[ModelEvent[Parsed]]] | None = None
        """Made at the first read, when it is known whether there is a block."""
        self._ready: Iterator[ModelEvent[Parsed]] = iter(())
        """What is left of the latest batch."""
        self._block: AsyncExitStack | None = None
        self._group: TaskGroup | None = None
        self._reading: anyio.CancelScope | None = None
        """The scope of the read in progress, by which another task can close the stream."""
        self._read_ended: anyio.Event | None = None
        self._has_ended = False
        self._was_cancelled = False

    @property
    def partial(self) -> ModelResponse:
        """The run so far. After a break or a cancel, its `messages` are a history that can be continued."""
        return self.driver.partial

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ModelEvent[Parsed]:
        while True:
            for event in self._ready:  # This takes the next, if there is one, more cheaply than `next`.
                return event
            batches = self._batches
            if batches is None or self._has_ended or self._reading is not None:
                batches = self._begin_or_refuse()
            try:
                with batches.loop.new_scope() as self._reading:
                    self._ready = iter(await batches.generator.__anext__())
                if self._has_ended:  # Another task closed the stream, perhaps just as these events came.
                    self._ready = iter(())
                    await batches.aclose()
            except BaseException as error:  # This includes the ordinary end.
                self._has_ended = True
                self._was_cancelled = not isinstance(error, Exception)
                raise
            finally:
                self._reading = None
                if self._has_ended:
                    batches.release()
                    if self._read_ended is not None:
                        self._read_ended.set()

    def _begin_or_refuse(self) -> Droppable[list[ModelEvent[Parsed]]]:
        if self._was_cancelled:
            # Ending quietly would let a cut answer pass for a whole one.
            raise PravalError("A cancel or timeout ended this stream. Start another, or use `partial`.")
        if self._has_ended:
            raise StopAsyncIteration
        if self._reading is not None:
            raise PravalError("Another task is reading this stream. A stream has one reader at a time.")
        self._batches = Droppable(self.driver.batches(self._group))
        return self._batches

    async def next_batch(self) -> list[ModelEvent[Parsed]] | None:
        """Wait for the next event, and take with it all that arrived at the same time.

        Returns:
            One or more events, or `None` at the end.

        Raises:
            PravalError: The run failed, a cancel ended an earlier read, or another task is reading.
        """
        first = await anext(self, None)
        return None if first is None else [first, *self._ready]

    async def aclose(self) -> None:
        """Close the request and stop the run. `partial` keeps what has arrived.

        It is safe from any task of the same loop, and more than once. A task that is reading the stream sees
        it end. Work that an adapter or a tool has shielded is waited for.
        """
        self.driver.inbox.close()
        was_running = not self._has_ended
        self._has_ended = True
        self._ready = iter(())
        if self._batches is None or not was_running:
            return
        if self._reading is not None:
            # A generator that is running cannot be closed, so its reader does that.
            self._read_ended = anyio.Event()
            self._reading.cancel()
            await self._read_ended.wait()
        else:
            await self._batches.aclose()

    async def __aenter__(self) -> Self:
        if self.driver.wants_task_group:
            self._block = AsyncExitStack()
            self._group = await self._block.enter_async_context(task_group())
        return self

    async def __aexit__(self, *exception: Any) -> bool | None:
        block = self._block
        self._block = None
        if block is None:
            await self.aclose()
            return None
        block.push_async_callback(self.aclose)  # Before the group ends, or it would wait for running tools.
        return await block.__aexit__(*exception)

    def __del__(self) -> None:
        if self._batches is not None and not self._has_ended:
            # Now, since the next turn may begin before the loop gets to the closing.
            self.driver.report_end()
            self._batches.close_soon()
