"""A Reef's methods for sync code."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

from praval._background import SYNC_CALLS
from praval._concurrency import running_loop_key
from praval.errors import ReefError
from praval.reef.reef import Handler, Reef

P = ParamSpec("P")
T = TypeVar("T")


class BlockingSubscription(NamedTuple):
    name: str
    channels: Collection[str]
    cancel: Callable[[], None]


class BlockingReef:
    """`with Reef().sync as reef:` opens the Reef on the loop that runs sync calls."""

    def __init__(self, reef: Reef) -> None:
        self._reef = reef
        self._opened: AbstractContextManager[Reef] | None = None
        self.subscribe = self._blocking(self._subscribe)
        self.send = self._blocking(reef.send)
        self.broadcast = self._blocking(reef.broadcast)
        self.request = self._blocking(reef.request)
        self.wait_until_quiet = self._blocking(reef.wait_until_quiet)
        self.failures = self._blocking(reef.failures)
        self.tool_for = reef.tool_for

    async def _subscribe(
        self, name: str, handler: Handler, *, channels: Collection[str] = (), concurrency: int = 1
    ) -> BlockingSubscription:
        made = await self._reef.subscribe(name, handler, channels=channels, concurrency=concurrency)
        return BlockingSubscription(name, made.channels, self._blocking(made.cancel))

    def _blocking(self, method: Callable[P, Awaitable[T]]) -> Callable[P, T]:
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            home = self._reef._home.loop
            if home is not None and running_loop_key() is home.key:
                raise ReefError("reef.sync would block the Reef's own loop here. Await the method instead.")
            return SYNC_CALLS.call(partial(method, *args, **kwargs))

        return call

    def __enter__(self) -> Self:
        self._opened = SYNC_CALLS.start().portal.wrap_async_context_manager(self._reef)
        self._opened.__enter__()
        return self

    def __exit__(self, *outcome: Any) -> bool | None:
        assert self._opened is not None
        return self._opened.__exit__(*outcome)
