"""One HTTP client for each event loop, since connections belong to the loop that opened them."""

import sys
import threading
from collections.abc import AsyncGenerator, Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from praval._background import Droppable
from praval._concurrency import Loop, current_loop
from praval.errors import ConfigurationError
from praval.transport.callers_client import CallersClient
from praval.transport.exchange import Client

if TYPE_CHECKING:
    import httpx
    import httpx2

    HttpClient: TypeAlias = httpx.AsyncClient | httpx2.AsyncClient
    """What `http_client=` takes."""
else:
    HttpClient = Any  # Neither library is imported until it is used, and httpx2 may not be installed.


class _Opened(NamedTuple):
    """The client of one loop."""

    client: Client
    keeper: Droppable[None]
    """Closing this closes the client."""


class Clients:
    """Gives each loop its client: the caller's own if there is one, and otherwise one of ours."""

    def __init__(self, http_client: HttpClient | None = None) -> None:
        self._opened: dict[object, _Opened] = {}
        """By the key of each loop. Other threads change it too, so it is copied before any iteration."""
        self._callers: CallersClient | None = None
        self.http_client = http_client
        self.callers_own = http_client is not None
        if http_client is not None:
            self._callers = CallersClient(http_client)

    def require_no_login(self, other: str) -> None:
        """Refuse to send to `other` through a caller's client that would add credentials of its own."""
        if self._callers is not None and self._callers.has_a_login:
            raise ConfigurationError(
                f"http_client has headers or a login that are not meant for {other}. Make a ModelRuntime of "
                "its own for that, which may also be a fallback."
            )

    def keep_cookies_apart(self) -> None:
        """Several keys share the connections from now on. Our own clients keep no cookies."""
        if self._callers is not None:
            self._callers.sends_cookies_of_replies = False

    async def on(self, loop: Loop) -> Client:
        """The client for the running loop."""
        if self._callers is not None:
            return self._callers
        opened = self._opened.get(loop.key)
        if opened is None:
            self._forget_closed_loops()
            client = _new_client(loop)
            opened = _Opened(client, Droppable(_keep(client, self._opened, loop.key)))
            self._opened[loop.key] = opened
            await anext(opened.keeper.generator)
        return opened.client

    async def aclose(self) -> None:
        """Close this loop's client now, and ask other loops to close theirs."""
        opened = self._opened.pop(current_loop().key, None)
        self.close_soon()
        if opened is not None:
            await opened.keeper.aclose()

    def close_soon(self) -> None:
        """Ask every loop to close its client. Safe from any thread."""
        for key in list(self._opened):
            opened = self._opened.pop(key, None)
            if opened is not None:
                opened.keeper.close_soon(slow_part=opened.client.aclose)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit the loops have closed their own, and this module's globals may already be gone.
        if not is_finalizing() and threading.main_thread().is_alive():
            self.close_soon()

    def _forget_closed_loops(self) -> None:
        for key, opened in self._opened.copy().items():
            if opened.keeper.loop.was_closed_by_hand:
                self._opened.pop(key, None)
                opened.keeper.release()


def _new_client(loop: Loop) -> Client:
    # Each of these libraries is slow to import, and a program needs only one.
    if loop.library == "asyncio":
        from praval.transport.on_aiohttp import AiohttpClient

        return AiohttpClient()
    from praval.transport.on_httpx import HttpxClient

    return HttpxClient()


async def _keep(client: Client, opened: dict[object, _Opened], key: object) -> AsyncGenerator[None, None]:
    """A loop closes its parked generators as it ends, which is the one hook that asyncio and trio share."""
    try:
        yield
    finally:
        if key in opened and opened[key].client is client:
            opened.pop(key).keeper.release()
        await client.aclose()
