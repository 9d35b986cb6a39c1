"""The few event-loop operations that anyio lacks, or makes too costly to use once per token."""

import asyncio
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import cache
from types import TracebackType
from typing import Any, NamedTuple, Protocol, Self, TypeVar
from weakref import WeakValueDictionary

import anyio

T = TypeVar("T")

HangUp = Callable[[], object]
"""Closes a connection, so that the read in progress on it fails."""

_SHARED_TIMER_SECONDS = 1.0


class YieldedInScope(RuntimeError):
    """A bug in an adapter, and no failure of its provider: it is not retried, and nothing falls back."""

    advice = (
        "An adapter yielded inside a task group or a cancel scope, such as `anyio.fail_after`. Put the scope "
        "around each wait instead, and yield outside it."
    )


class Expired(Exception):
    """A wait under an `Alarm` reached its deadline."""


class Alarm(Protocol):
    """Bounds one wait at a time: `with alarm.until(deadline): await ...` raises `Expired`.

    Each wait is a cancel scope, so a shield inside it holds. Never yield from a generator inside one.
    """

    def until(self, deadline: float, hang_up: HangUp | None = None) -> Self:
        """Set the deadline of the next wait, on the clock of `Loop.now`.

        A scope on asyncio costs as much as decoding a token. So a wait that only reads one of our own sockets
        may give `hang_up`, and is then ended by that, with nothing cancelled.
        """

    def move_to(self, deadline: float) -> None:
        """Change the deadline of the wait in progress."""

    def __enter__(self) -> None: ...

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None: ...

    def close(self) -> None:
        """Drop the timer. Call this after the last wait."""


class Loop(ABC):
    """The running asyncio loop or trio run."""

    __slots__ = ("_pid", "key", "new_scope", "now")

    library: str
    """Either "asyncio" or "trio"."""

    def __init__(
        self, key: object, now: Callable[[], float], new_scope: "Callable[[], anyio.CancelScope]"
    ) -> None:
        self.key = key
        """The same object for every `Loop` that stands for this loop."""
        self.now = now
        self.new_scope = new_scope
        """`anyio.CancelScope`, without its search for the running library."""
        self._pid = os.getpid()

    @property
    def is_inherited(self) -> bool:
        """This is a forked process, and the loop and its sockets belong to the parent."""
        return self._pid != os.getpid()

    @property
    @abstractmethod
    def was_closed_by_hand(self) -> bool:
        """It has ended, perhaps without closing its async generators as `asyncio.run` and `trio.run` do."""

    @abstractmethod
    def alarm(self) -> Alarm:
        """A new alarm, for any number of waits in a row."""

    @abstractmethod
    def call_soon(self, function: Callable[[], object]) -> bool:
        """Have the loop call `function`. Safe from any thread. Gives `False` if the loop has ended."""


def current_loop() -> Loop:
    """The loop of the running task."""
    try:
        task = asyncio.current_task()
    except RuntimeError:
        task = None
    # Trio in guest mode runs on an asyncio loop, but outside any asyncio task.
    if task is None:
        return _TrioLoop()
    running = task.get_loop()
    loop = _asyncio_loops.get(id(running))
    if loop is None:
        loop = _AsyncioLoop(running)
        _asyncio_loops[id(running)] = loop
    return loop


_asyncio_loops: "WeakValueDictionary[int, _AsyncioLoop]" = WeakValueDictionary()
"""By the id of the asyncio loop, so that this table keeps none alive."""


class _AsyncioLoop(Loop):
    """A `Loop` for asyncio."""

    __slots__ = ("__weakref__", "_loop", "_shared_timer")
    library = "asyncio"

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop, loop.time, _asyncio_scope_class())
        self._loop = loop
        self._shared_timer: _SharedTimer | None = None

    @property
    def was_closed_by_hand(self) -> bool:
        return self._loop.is_closed()

    def alarm(self) -> Alarm:
        if self._shared_timer is None:
            self._shared_timer = _SharedTimer(self.now() + _SHARED_TIMER_SECONDS, set())
            # With an empty context, or it would keep the variables of whoever came first.
            self._loop.call_at(self._shared_timer.rings_at, self._ring_shared_timer, context=Context())
        return _AsyncioAlarm(self._loop, self.new_scope, self._shared_timer)

    def _ring_shared_timer(self) -> None:
        assert self._shared_timer is not None
        alarms = self._shared_timer.alarms
        self._shared_timer = None
        while alarms:
            alarms.pop().ring()

    def call_soon(self, function: Callable[[], object]) -> bool:
        try:
            self._loop.call_soon_threadsafe(function)
        except RuntimeError:
            return False
        return True


@cache
def _asyncio_scope_class() -> "type[anyio.CancelScope]":
    return type(anyio.CancelScope())


class _SharedTimer(NamedTuple):
    """The first timer of all the alarms that are made within a second. Many are closed before it rings."""

    rings_at: float
    alarms: "set[_AsyncioAlarm]"


class _AsyncioAlarm:
    """A scope with a deadline would set and cancel a timer for each token. This keeps one timer instead.

    Deadlines mostly move later, so the timer is left alone, and set again if it turns out to ring too early.
    """

    __slots__ = (
        "_deadline",
        "_hang_up",
        "_has_hung_up",
        "_is_waiting",
        "_loop",
        "_new_scope",
        "_rings_at",
        "_scope",
        "_sharing",
        "_timer",
    )

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        new_scope: "Callable[[], anyio.CancelScope]",
        first_timer: _SharedTimer,
    ) -> None:
        self._loop = loop
        self._new_scope = new_scope
        self._scope: anyio.CancelScope | None = None
        self._hang_up: HangUp | None = None
        self._has_hung_up = False
        self._is_waiting = False
        self._timer: asyncio.Handle | None = None
        self._deadline = math.inf
        self._rings_at = first_timer.rings_at
        self._sharing = first_timer.alarms
        self._sharing.add(self)

    def until(self, deadline: float, hang_up: HangUp | None = None) -> Self:
        self._deadline = deadline
        self._hang_up = hang_up
        if deadline < self._rings_at:
            self._drop_timer()
            self._rings_at = deadline
            self._timer = self._loop.call_at(deadline, self.ring)
        return self

    def move_to(self, deadline: float) -> None:
        self.until(deadline, self._hang_up)

    def __enter__(self) -> None:
        self._is_waiting = True
        if self._hang_up is None:
            self._scope = self._new_scope().__enter__()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._is_waiting = False
        if self._scope is None:
            has_expired = self._has_hung_up and isinstance(error, Exception)
        else:
            try:
                has_expired = bool(self._scope.__exit__(kind, error, trace))
            except RuntimeError as refusal:
                raise YieldedInScope(YieldedInScope.advice) from refusal
            self._scope = None
        if has_expired:
            raise Expired from None

    def ring(self) -> None:
        # After a blocked loop, data and timer arrive in the same pass. Let the reader wake first.
        self._timer = self._loop.call_soon(self._expire_or_set_again)

    def _expire_or_set_again(self) -> None:
        rang_for = self._rings_at
        self._rings_at = math.inf
        if not self._is_waiting:
            return  # The next wait sets the timer.
        if self._deadline > rang_for:
            self.until(self._deadline, self._hang_up)
        elif self._scope is not None:
            self._scope.cancel()
        elif self._hang_up is not None:
            self._has_hung_up = True
            self._hang_up()

    def _drop_timer(self) -> None:
        self._sharing.discard(self)
        self._rings_at = math.inf
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def close(self) -> None:
        self._drop_timer()
        if self._scope is not None and not self._is_waiting:
            # A generator yielded inside a scope of its own, so ours could not be left. The generator has been
            # closed since. If ours stayed open, every scope around it would fail too.
            with suppress(RuntimeError):
                self._scope.__exit__(None, None, None)
            self._scope = None


class _TrioLoop(Loop):
    """A `Loop` for trio, which it must be made under."""

    __slots__ = ("_token", "_trio")
    library = "trio"

    def __init__(self) -> None:
        import trio  # It is an extra.

        self._trio = trio
        self._token = trio.lowlevel.current_trio_token()
        new_scope: Any = trio.CancelScope
        super().__init__(self._token, trio.current_time, new_scope)

    @property
    def was_closed_by_hand(self) -> bool:
        return False

    def alarm(self) -> Alarm:
        return _TrioAlarm(self._trio.CancelScope)

    def call_soon(self, function: Callable[[], object]) -> bool:
        try:
            self._token.run_sync_soon(function)
        except self._trio.RunFinishedError:
            return False
        return True


class _TrioAlarm:
    """Trio's deadlines are cheap, so each wait has its own, and is always ended by a cancel."""

    __slots__ = ("_new_scope", "_scope")

    def __init__(self, new_scope: Any) -> None:
        self._new_scope = new_scope
        self._scope: Any = None

    def until(self, deadline: float, hang_up: HangUp | None = None) -> Self:
        self._scope = self._new_scope(deadline=deadline)
        return self

    def move_to(self, deadline: float) -> None:
        self._scope.deadline = deadline

    def __enter__(self) -> None:
        self._scope.__enter__()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            is_handled = self._scope.__exit__(kind, error, trace)
        except RuntimeError as refusal:
            raise YieldedInScope(YieldedInScope.advice) from refusal
        # Trio's scope also gives a true value when nothing was raised.
        if is_handled and kind is not None:
            raise Expired from None

    def close(self) -> None:
        pass


def is_own_failure(error: BaseException) -> bool:
    """A user's function failed, called `sys.exit`, or awaited something cancelled. The task may go on."""
    if isinstance(error, Exception | SystemExit):
        return True
    if not isinstance(error, asyncio.CancelledError):
        return False
    task = asyncio.current_task()
    return task is not None and not task.cancelling()


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """Run without anyio's cap of 40 threads. On a cancel the thread is left to finish, as it must be."""

    def boxed() -> tuple[T]:
        return (function(*args),)  # Trio refuses a function that returns a coroutine.

    limiter = anyio.CapacityLimiter(1)
    (value,) = await anyio.to_thread.run_sync(boxed, abandon_on_cancel=True, limiter=limiter)
    return value
