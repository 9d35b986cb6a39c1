"""A response of server-sent events that stays alive while idle, and ends when its reader leaves."""

from collections.abc import Awaitable, Callable, Mapping

import anyio
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from praval._json import Json, dumps
from praval._task_group import task_group

Producer = Callable[[Callable[[list[Json]], Awaitable[None]]], Awaitable[None]]

_HEADERS = {
    # The last two keep a compressing proxy, and nginx, from holding events back.
    "cache-control": "no-store, no-transform",
    "x-accel-buffering": "no",
}


class ServerEvents(StreamingResponse):
    """The producer pushes, since a timeout around a generator's read would end the generator."""

    media_type = "text/event-stream"

    def __init__(
        self, produce: Producer, keep_alive: float, headers: Mapping[str, str], closing: bytes
    ) -> None:
        super().__init__((), headers={**_HEADERS, **headers})
        self._produce = produce
        self._keep_alive = keep_alive
        self._closing = closing

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sending = anyio.Lock(fast_acquire=True)

        async def write(data: bytes) -> None:
            async with sending:
                try:
                    await send({"type": "http.response.body", "body": data, "more_body": True})
                except OSError:  # This is how some servers say that the reader has left.
                    tasks.cancel_scope.cancel()

        async def write_events(events: list[Json]) -> None:
            if events:
                await write(b"".join(b"data: %b\n\n" % dumps(event) for event in events))

        async def keep_alive() -> None:
            while True:
                await anyio.sleep(self._keep_alive)
                await write(b": keep-alive\n\n")

        async def end_when_the_reader_leaves() -> None:
            await self.listen_for_disconnect(receive)
            tasks.cancel_scope.cancel()

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        is_complete = False
        async with task_group() as tasks:
            tasks.start_soon(keep_alive)
            tasks.start_soon(end_when_the_reader_leaves)
            await self._produce(write_events)
            is_complete = not tasks.cancel_scope.cancel_called
            tasks.cancel_scope.cancel()
        if is_complete:
            await send({"type": "http.response.body", "body": self._closing, "more_body": False})
