"""No cancel, at any pass of the loop, costs a caller's client a slot of its pool."""

import asyncio
import itertools
import socket
from contextlib import suppress

import anyio
import httpx
import httpx2
import pytest

from praval import ModelRuntime, Retry, errors
from tests.support.speakers import chat_chunk, chat_end

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])

BODY = chat_chunk("Fine") + chat_end()
HEAD = b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: %d\r\n\r\n" % len(BODY)
MOST_PASSES = 2000


@pytest.fixture(params=[httpx, httpx2], ids=["httpx", "httpx2"])
def library(request):
    return request.param


class Stepper:
    """A server with no thread or task. It acts once in each pass, so a run always takes the same passes."""

    def __init__(self, listener):
        listener.setblocking(False)
        self.listener = listener
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.replies = {}
        self.pause = 3
        """The passes for which the client waits for the body."""

    async def step(self):
        with suppress(BlockingIOError):
            connection, _ = self.listener.accept()
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.replies[connection] = []
        for connection, pieces in self.replies.items():
            with suppress(OSError):
                if pieces:
                    connection.send(pieces.pop(0))
                elif connection.recv(65536).endswith(b"}"):
                    pieces += [HEAD, *[b""] * self.pause, BODY]
        await anyio.lowlevel.checkpoint()

    async def step_until(self, condition):
        """Gives whether it came true."""
        for _ in range(MOST_PASSES):
            if condition():
                return True
            await self.step()
        return False

    def hang_up(self):
        while self.replies:
            self.replies.popitem()[0].close()


@pytest.fixture
def stepper():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        made = Stepper(listener)
        yield made
        made.hang_up()


@pytest.fixture
async def client(library):
    limits = library.Limits(max_connections=1)
    async with library.AsyncClient(verify=False, trust_env=False, limits=limits) as made:
        yield made


def runtime_on(client, url):
    return ModelRuntime("vllm:test", base_url=url, http_client=client, retry=Retry(attempts=1))


async def read(runtime, answers):
    events = [event async for event in runtime.astream("Hi")]
    answers.append(events[-1].response.content)


async def still_answers(runtime, stepper):
    answers = []
    async with anyio.create_task_group() as group:
        group.start_soon(read, runtime, answers)
        await stepper.step_until(lambda: answers)
        group.cancel_scope.cancel()
    stepper.hang_up()
    return answers == ["Fine"]


@pytest.mark.parametrize("whom", ["all", "queued"])
async def test_cancel_of_a_scope(client, stepper, whom):
    """Each caller has a runtime of its own, and they share only the client."""
    runtimes = [runtime_on(client, stepper.url) for _ in range(5)]
    stepper.pause = 20  # On trio, a cancel is held for that long.

    async def read_in(scope, runtime, answers):
        with scope:
            await read(runtime, answers)
        running.remove(scope)

    running = []
    for passes in range(60):  # By then the slot has been handed on.
        answers = []
        scopes = [anyio.CancelScope() for _ in runtimes]
        running.extend(scopes)
        async with anyio.create_task_group() as group:
            for scope, runtime in zip(scopes, runtimes, strict=True):
                group.start_soon(read_in, scope, runtime, answers)
                await stepper.step()
            for _ in range(passes):
                await stepper.step()
            for scope in scopes if whom == "all" else scopes[1:]:
                scope.cancel()
            assert await stepper.step_until(lambda: not running)
        assert await still_answers(runtimes[0], stepper), f"The slot was lost at pass {passes}."
    assert answers


@on_asyncio
@pytest.mark.usefixtures("excuse_anyios_connects")
@pytest.mark.parametrize(
    ("whom", "times"), [("callers", 1), ("callers", 2), ("callers", 10), ("all", 1), ("queued", 1)]
)
async def test_cancel_of_tasks(client, stepper, whom, times):
    bystanders = asyncio.all_tasks()
    async with runtime_on(client, stepper.url) as runtime:
        for passes in itertools.count():
            answers = []
            callers = [asyncio.create_task(read(runtime, answers)) for _ in range(3)]
            for _ in range(passes):
                await stepper.step()
            cancelled = []
            for _ in range(times):
                victims = {"callers": callers, "all": asyncio.all_tasks() - bystanders, "queued": callers[1:]}
                cancelled += [task for task in victims[whom] if task.cancel()]
                await stepper.step()

            assert await stepper.step_until(lambda: asyncio.all_tasks() <= bystanders)
            assert all(task.cancelled() for task in callers if task in cancelled)
            assert await still_answers(runtime, stepper), f"The slot was lost at pass {passes}."
            if len(answers) > 1:  # So the slot has also been handed on.
                break


def runtime_with_hook(library, hook):
    transport = library.MockTransport(lambda request: library.Response(200, content=BODY))
    client = library.AsyncClient(transport=transport, event_hooks={"request": [hook]})
    return runtime_on(client, "http://127.0.0.1:9")


@on_asyncio
async def test_hooks_can_share_a_future_and_time_out(library):
    login = asyncio.create_task(asyncio.sleep(0.01))

    async def hook(request):
        await login
        with suppress(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.Event().wait()

        # The event is set in the same pass as the timeout, whose cancel must not outlive its block.
        event = asyncio.Event()
        asyncio.get_running_loop().call_soon(event.set)
        with suppress(TimeoutError):
            async with asyncio.timeout(0):
                await event.wait()

    async with runtime_with_hook(library, hook) as runtime:
        assert await asyncio.gather(*(runtime.agenerate_text("Hi") for _ in range(2))) == ["Fine", "Fine"]


@on_asyncio
async def test_hook_that_awaits_something_cancelled_fails_the_request(library):
    async def hook(request):
        login = asyncio.Future()
        login.cancel()
        await login

    async with runtime_with_hook(library, hook) as runtime:
        with pytest.raises(errors.ProviderUnavailableError):
            await runtime.ainvoke("Hi")
