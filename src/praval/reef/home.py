"""The loop and task group that a Reef lives in, reachable from any other loop or thread."""

import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

from praval._background import Outcome
from praval._concurrency import Loop, current_loop, task_group
from praval.errors import ReefError

T = TypeVar("T")
Step = Callable[[], Coroutine[Any, Any, None]]


class Home:
    def __init__(self) -> None:
        self.loop: Loop | None = None
        self._group: TaskGroup | None = None
        self._life: AbstractAsyncContextManager[None] | None = None
        self._visits: set[anyio.CancelScope] = set()

    async def enter(self, open: Step, wind_down: Step, close: Step) -> None:
        if self._life is not None:
            raise ReefError("A Reef is entered once. Make another.")
        self._life = self._live(open, wind_down, close)
        await self._life.__aenter__()

    async def exit(self, *outcome: Any) -> bool | None:
        assert self._life is not None
        return await self._life.__aexit__(*outcome)

    @asynccontextmanager
    async def _live(self, open: Step, wind_down: Step, close: Step) -> AsyncIterator[None]:
        try:
            await open()
            async with task_group() as self._group:
                self.loop = current_loop()
                yield
                await wind_down()
        finally:
            self.loop = None
            for visit in list(self._visits):
                visit.cancel()
            with anyio.CancelScope(shield=True):
                await close()

    def start_soon(self, function: Step) -> None:
        assert self._group is not None
        self._group.start_soon(function)

    async def run(self, function: Callable[[], Awaitable[T]]) -> T:
        """Await `function` at home. A sync agent's tools, for one, call from another loop."""
        home, here = self.loop, current_loop()
        if home is None:
            raise _not_open()
        if here.key is home.key:
            return await function()

        outcomes: list[Outcome[T]] = []
        scopes: list[anyio.CancelScope] = []
        done, left = anyio.Event(), False

        async def visit() -> None:
            with anyio.CancelScope() as scope:
                scopes.append(scope)
                self._visits.add(scope)
                try:
                    if self.loop is not None and not left:
                        outcomes.append(Outcome(await function()))
                except Exception as error:
                    outcomes.append(Outcome(error=error))
                finally:
                    self._visits.discard(scope)
                    here.call_soon(done.set)

        # An empty context, since this one may name the wrong async library.
        if not contextvars.Context().run(home.call_soon, lambda: home.spawn(visit)):
            raise _not_open()
        try:
            await done.wait()
        except BaseException:
            left = True
            home.call_soon(lambda: scopes[0].cancel() if scopes else None)
            raise
        if not outcomes:
            raise _not_open()
        return outcomes[0].unwrap()


def _not_open() -> ReefError:
    return ReefError("The Reef is not open. Use it inside `async with Reef() as reef:`.")
