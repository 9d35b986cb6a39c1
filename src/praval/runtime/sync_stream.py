"""The sync face of a run: iterate it, or enter it with `with`."""

from contextlib import AsyncExitStack, aclosing
from functools import partial
from typing import Generic, Self

from praval._pump import Feed, Pumped
from praval._task_group import task_group
from praval.models import ModelEvent, ModelResponse
from praval.models.response import Parsed
from praval.run.driver import Driver
from praval.runtime.steering import Steerable


class SyncEventStream(Steerable, Pumped[ModelEvent[Parsed]], Generic[Parsed]):
    """The events of one run, as `stream` gives them: one `start`, the events, and one `final`.

    Nothing is sent until the first event is read. The run then goes on in a background thread, a little ahead
    of its reader, but it waits at each `tool_call` event, before each further step, and before it ends. A
    failure is raised from the loop in place of `final`. The request closes on leaving `with`, on `close()`,
    on Ctrl-C, or when the last reference is dropped, so `break` out of a plain `for` is safe.

    Example:
        ```python
        with runtime.stream("Name a city.") as events:
            for event in events:
                if event.type == "delta":
                    print(event.delta, end="")
        ```
    """

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        super().__init__(partial(_pump_events, driver))

    @property
    def partial(self) -> ModelResponse:
        """The run so far, which may be a little ahead of the events that were read.

        After a break or a Ctrl-C, its `messages` are a history that can be continued.
        """
        return self.driver.partial

    def close(self) -> None:
        """Close the request and stop the run. It is safe from any thread, and more than once."""
        self.driver.inbox.close()
        super().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if self._visit is not None:
            self._visit.cancel()
            self.driver.report_end()  # Now, since the next turn may begin before the cancel has arrived.


async def _pump_events(driver: Driver, feed: Feed[ModelEvent]) -> None:
    async with AsyncExitStack() as block:
        block.enter_context(driver.cancellable(is_awaited=False))
        group = await block.enter_async_context(task_group()) if driver.wants_task_group else None
        batches = await block.enter_async_context(aclosing(driver.batches(group, feed.until_read)))
        async for events in batches:
            await feed.put(events)
            if events and events[0].type == "tool_call":
                # A reader that stops at a call must find that it has not run, as with an async loop.
                await feed.until_read()
