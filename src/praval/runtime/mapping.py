"""Many requests from a lazy iterable, a bounded number at a time."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable
from contextlib import AsyncExitStack, aclosing, closing
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Self

import anyio

from praval._background import start_without_block
from praval._concurrency import current_loop, is_own_failure
from praval._portal import Latch
from praval._pump import Feed, Pumped
from praval._task_group import TaskGroup, task_group
from praval.errors import ConfigurationError, PravalError
from praval.models import MapResult, ModelResponse
from praval.models.response import Parsed
from praval.providers.faults import is_fault_of_a_test

Invoke = Callable[[Any], Awaitable[ModelResponse]]
Requests = Iterable[Any] | AsyncIterable[Any]

_END = object()


@dataclass(frozen=True, slots=True)
class Shape:
    """How many requests run at once, and whether their results keep the order of the input."""

    concurrency: int
    ordered: bool

    def __post_init__(self) -> None:
        if not isinstance(self.concurrency, int) or self.concurrency < 1:
            raise ConfigurationError("concurrency must be a whole number above zero.")

    @property
    def window(self) -> int:
        """The most requests that are taken but not yet handed back. In order, results wait for a slow one."""
        return self.concurrency * (4 if self.ordered else 2)


class Dispatcher(ABC):
    """The work and its results. It knows nothing of the iterator, so that dropping that can stop it."""

    def __init__(self, shape: Shape) -> None:
        self._loop = current_loop()
        self._window = anyio.Semaphore(shape.window, fast_acquire=True)
        self._results: dict[int, MapResult] = {}
        """Those that the reader has yet to take, by their place in the output."""
        self._finished = 0
        self._taken = 0
        self._is_whole = False
        self._failure: BaseException | None = None
        """What the reader gets once it has had the results."""
        self._news = anyio.Event()
        self._scope = anyio.CancelScope()
        self._has_begun = False
        self._was_stopped = False
        self._ended = anyio.Event()

    def start(self, group: TaskGroup | None) -> None:
        if group is None:
            start_without_block(self._loop, self._run, self._end)
        else:
            group.start_soon(self._run)

    async def stop(self) -> None:
        """Cancel the requests, and wait until they have closed."""
        self._was_stopped = True
        self._scope.cancel()
        if not self._has_begun:
            self._end()  # Its task may never run, so it cannot be waited for. If it does, it ends at once.
            return
        with anyio.CancelScope(shield=True):
            await self._ended.wait()

    def stop_soon(self) -> None:
        """Safe from any thread and from `__del__`."""
        self._loop.call_soon(self._scope.cancel)

    async def next_result(self) -> MapResult | None:
        """Gives `None` at the end."""
        while self._taken not in self._results:
            if self._ended.is_set():
                self._raise_unless_whole()
                return None
            await self._news.wait()
            self._news = anyio.Event()
        result = self._results.pop(self._taken)
        self._taken += 1
        self._window.release()
        return result

    def _raise_unless_whole(self) -> None:
        failure = self._failure
        self._failure = None
        if failure is not None:
            raise failure
        if not self._is_whole and not self._was_stopped:
            raise _cancelled()  # Somebody cancelled our tasks, but not the reader.

    async def _run(self) -> None:
        self._has_begun = True
        try:
            with self._scope:
                await anyio.lowlevel.checkpoint_if_cancelled()
                await self._work()
        except Exception as error:
            self._failure = error
        finally:
            self._end()

    @abstractmethod
    async def _work(self) -> None:
        """Acquire the window for each result and `_give` it. Set `_is_whole` after the last."""

    def _end(self) -> None:
        self._ended.set()
        self._news.set()

    def _give(self, result: MapResult, place: int) -> None:
        self._results[place] = result
        self._finished += 1
        self._news.set()


class _Invoker(Dispatcher):
    """It has a task for each request in flight."""

    def __init__(self, invoke: Invoke, requests: Requests, shape: Shape) -> None:
        super().__init__(shape)
        self._invoke = invoke
        self._requests = requests
        self._ordered = shape.ordered
        self._slots = anyio.Semaphore(shape.concurrency, fast_acquire=True)
        self._started = 0
        self._has_read_all = False

    async def _work(self) -> None:
        async with task_group() as group:
            await self._start_requests(group)
        self._is_whole = self._has_read_all and self._finished == self._started

    async def _start_requests(self, group: TaskGroup) -> None:
        async with aclosing(each(self._requests)) as requests:
            try:
                # Room comes first, so that no request is taken from the iterable only to wait.
                await self._make_room()
                async for request in requests:
                    group.start_soon(self._answer, self._started, request)
                    self._started += 1
                    await self._make_room()
                self._has_read_all = True
            except Exception as error:  # The iterable failed. What it gave is still answered.
                self._failure = error

    async def _make_room(self) -> None:
        await self._window.acquire()
        await self._slots.acquire()

    async def _answer(self, index: int, request: Any) -> None:
        result: MapResult
        try:
            result = MapResult(index, request, await self._invoke(request), None)
        except PravalError as error:
            result = MapResult(index, request, None, error.with_traceback(None))
        except BaseException as error:
            if is_own_failure(error) and not is_fault_of_a_test(error):
                result = MapResult(index, request, None, as_row_error(error))
            elif isinstance(error, anyio.get_cancelled_exc_class() | GeneratorExit):
                raise
            else:  # A test has failed, or the program is ending. That is for the reader, not for one row.
                self._failure = error
                self._scope.cancel()
                return
        self._slots.release()
        self._give(result, index if self._ordered else self._finished)


def as_row_error(error: BaseException) -> PravalError:
    """A result's `error` is always a `PravalError`. Any other exception becomes its `__cause__`."""
    if isinstance(error, PravalError):
        return error
    wrapped = PravalError(f"This request raised {type(error).__name__}: {error}")
    wrapped.__cause__ = error
    return wrapped


def _cancelled() -> PravalError:
    """Ending quietly would let the missing results pass unnoticed."""
    return PravalError("A cancel or timeout ended this map. Start another for the rest.")


async def each(requests: Requests) -> AsyncGenerator[Any, None]:
    if isinstance(requests, AsyncIterable):
        async for request in requests:
            yield request
    else:
        for request in requests:
            yield request


class MapResults(Generic[Parsed]):
    """One `MapResult` for each request, as `amap` gives them.

    Nothing is sent until the first result is asked for. From then on the requests go on while the body of
    your loop runs. A request that fails has its `error` set and stops no other. An error of the iterable
    itself is raised from the loop, after the results of all that it gave.

    The requests still running are cancelled on leaving `async with`, on `aclose()`, or when the last
    reference is dropped. Inside `async with`, that block owns their tasks.

    Example:
        ```python
        async with runtime.amap(prompts, concurrency=32) as results:
            async for result in results:
                print(result.index, result.error or result.response.content)
        ```
    """

    def __init__(self, new_dispatcher: Callable[[], Dispatcher], note_on_cancel: str | None = None) -> None:
        self._new_dispatcher = new_dispatcher
        self._note_on_cancel = note_on_cancel
        self._dispatcher: Dispatcher | None = None
        self._block = AsyncExitStack()
        self._group: TaskGroup | None = None
        self._is_closed = False
        self._was_cancelled = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> MapResult[Parsed]:
        if self._was_cancelled:
            raise _cancelled()
        if self._is_closed:
            raise StopAsyncIteration
        if self._dispatcher is None:
            self._dispatcher = self._new_dispatcher()
            self._dispatcher.start(self._group)
        try:
            result = await self._dispatcher.next_result()
        except BaseException as error:
            self._was_cancelled = not isinstance(error, Exception)
            if self._was_cancelled and self._note_on_cancel is not None:
                error.add_note(self._note_on_cancel)
            await self.aclose()
            raise
        if result is None:
            await self.aclose()
            raise StopAsyncIteration
        return result

    async def aclose(self) -> None:
        """Cancel the requests that are running, wait until they have closed, and start no more.

        It is safe from any task of the same loop, and more than once.
        """
        self._is_closed = True
        dispatcher = self._dispatcher
        self._dispatcher = None
        if dispatcher is not None:
            await dispatcher.stop()

    async def __aenter__(self) -> Self:
        self._group = await self._block.enter_async_context(task_group())
        self._block.push_async_callback(self.aclose)
        return self

    async def __aexit__(self, *exception: Any) -> None:
        if await self._block.__aexit__(*exception):
            # Our task was cancelled from outside, for which the group cancelled the body of the block.
            raise _cancelled() from None

    def __del__(self) -> None:
        if self._dispatcher is not None:
            self._dispatcher.stop_soon()


def map_results(invoke: Invoke, requests: Requests, shape: Shape) -> MapResults:
    return MapResults(partial(_Invoker, invoke, requests, shape))


class _Inbox:
    """Carries requests from the caller's thread to the loop of sync calls."""

    def __init__(self) -> None:
        self._requests: deque[Any] = deque()
        self._filled = Latch()

    def put(self, request: Any) -> None:
        self._requests.append(request)
        self._filled.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        while not self._requests:
            self._filled = Latch()
            if not self._requests:  # One may have come while the old latch was still in place.
                await self._filled.wait()
        request = self._requests.popleft()
        if request is _END:
            raise StopAsyncIteration
        return request


def map_blocking(invoke: Invoke, requests: Iterable[Any], shape: Shape) -> Generator[MapResult, None, None]:
    """The iterable is read in the caller's thread, since it may block, or belong to that thread."""
    inbox = _Inbox()
    failure: Exception | None = None

    async def pump(feed: Feed[MapResult]) -> None:
        async with map_results(invoke, inbox, shape) as mapped:
            async for result in mapped:
                await feed.put([result])

    with closing(Pumped(pump)) as results:
        results.start()
        remaining = iter(requests)
        unanswered = 0
        while True:
            try:
                request = next(remaining, _END)
            except Exception as error:  # What it gave is still answered.
                request = _END
                failure = error
            inbox.put(request)
            if request is _END:
                break
            unanswered += 1
            # Results that are ready go first, since the next request may be long in coming.
            while unanswered >= shape.window or (unanswered > 0 and results.has_more()):
                unanswered -= 1
                yield next(results)
        yield from results
    if failure is not None:
        raise failure
