"""A proxy on loopback that puts a network's round trip between a client and the server."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

_READ_BYTES = 2**16


class Line:
    """One connection through the proxy. Each piece arrives half a round trip after it was sent."""

    def __init__(self, round_trip: float) -> None:
        self.one_way = round_trip / 2
        # The kernel has answered TCP's handshake at once, so the first bytes wait for it instead.
        self.opens_at = time.monotonic() + round_trip
        self.used_at = time.monotonic()

    async def carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        on_the_way = asyncio.Queue()

        async def deliver() -> None:
            while True:
                due, data = await on_the_way.get()
                await asyncio.sleep(due - time.monotonic())
                if not data:
                    raise EOFError
                writer.write(data)

        async with asyncio.TaskGroup() as group:
            group.create_task(deliver())
            data = None
            while data != b"":
                data = await reader.read(_READ_BYTES)
                self.used_at = time.monotonic()
                on_the_way.put_nowait((max(self.used_at, self.opens_at) + self.one_way, data))

    async def end_when_idle(self, seconds: float) -> None:
        while (left := self.used_at + seconds - time.monotonic()) > 0:
            await asyncio.sleep(left)
        raise EOFError


@contextlib.asynccontextmanager
async def far_away(url: str, round_trip: float, idle_limit: float) -> AsyncIterator[str]:
    """Gives the server's address by way of the proxy, which closes a connection idle for `idle_limit`."""
    server = urlsplit(url)

    async def serve(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        line = Line(round_trip)
        from_server, to_server = await asyncio.open_connection(server.hostname, server.port)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(line.carry(from_client, to_server))
                group.create_task(line.carry(from_server, to_client))
                group.create_task(line.end_when_idle(idle_limit))
        except* (EOFError, ConnectionError, asyncio.CancelledError):
            pass  # Either end has hung up, or the proxy is stopping.
        finally:
            to_client.close()
            to_server.close()

    with contextlib.closing(await asyncio.start_server(serve, "127.0.0.1", 0)) as proxy:
        yield f"{server.scheme}://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
