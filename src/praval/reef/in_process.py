"""Mailboxes in memory."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection
from contextlib import AbstractAsyncContextManager, nullcontext

import anyio
from anyio.lowlevel import checkpoint

from praval.errors import ReefError
from praval.reef.carrier import Answer, HandlerTask
from praval.reef.spore import Failure, Spore

_MOST_FAILURES = 1000
_STEPS_PER_CHECKPOINT = 64
"""Handing the loop over at each message would cost more than the message."""


class _Mailbox:
    """The messages of one name. A message takes up room until its handler has ended."""

    def __init__(self, size: int) -> None:
        self.spores: deque[Spore] = deque()
        self._room = anyio.Semaphore(size, fast_acquire=True)
        self._filled = anyio.Semaphore(0, fast_acquire=True)
        self._subscriptions = 0
        self._users = 0
        """Senders and workers that are waiting on it, or that hold one of its messages."""

    @property
    def is_in_use(self) -> bool:
        return self._subscriptions > 0 or self._users > 0

    @property
    def has_work(self) -> bool:
        return self._subscriptions > 0 and bool(self.spores)

    def count_subscriptions(self, change: int) -> None:
        self._subscriptions += change

    async def put(self, spore: Spore, *, wait: bool) -> bool:
        if self._room.value > 0:
            self._room.acquire_nowait()
        elif not wait:
            return False
        else:
            self._users += 1
            try:
                await self._room.acquire()
            finally:
                self._users -= 1
        self.spores.append(spore)
        self._filled.release()
        return True

    async def take(self, worker: HandlerTask) -> Spore | None:
        """Call `done` after each message that this gives."""
        if self._filled.value > 0:
            self._filled.acquire_nowait()
        else:
            self._users += 1
            with worker.idle() as idle:
                await self._filled.acquire()
            self._users -= 1
            if idle.cancelled_caught:
                return None
        self._users += 1
        return self.spores.popleft()

    def done(self) -> None:
        self._room.release()
        self._users -= 1


class _Requester:
    """Somebody who waits for a handler's answer."""

    def __init__(self) -> None:
        self._answer: Answer = {}
        self._answered = anyio.Event()

    def tell(self, answer: Answer) -> None:
        self._answer = answer
        self._answered.set()

    async def answer(self) -> Answer:
        await self._answered.wait()
        return self._answer


class InProcess:
    """The `Carrier` of a Reef that has no URL."""

    drains_on_exit = True

    def __init__(self, mailbox_size: int) -> None:
        self._mailboxes: dict[str, _Mailbox] = defaultdict(lambda: _Mailbox(mailbox_size))
        self._channels: dict[str, Counter[str]] = defaultdict(Counter)
        """For each channel, how many subscriptions each name has on it."""
        self._requesters: dict[str, _Requester] = {}
        self._failures: deque[Failure] = deque(maxlen=_MOST_FAILURES)
        self._running_handlers = 0
        self._steps = 0
        self._lull: anyio.Event | None = None
        """There only while somebody waits until all is quiet."""

    def connected(self) -> AbstractAsyncContextManager[object]:
        return nullcontext()

    async def join(self, name: str, channels: Collection[str]) -> None:
        self._mailboxes[name].count_subscriptions(+1)
        for channel in channels:
            self._channels[channel][name] += 1

    async def leave(self, name: str, channels: Collection[str]) -> None:
        self._mailboxes[name].count_subscriptions(-1)
        for channel in channels:
            members = self._channels[channel]
            members[name] -= 1
            if members[name] == 0:
                del members[name]
            if not members:
                del self._channels[channel]
        self._forget_if_unused(name)
        self._note_lull()

    async def members(self, channel: str) -> list[str]:
        return list(self._channels.get(channel, ()))

    async def put(self, spore: Spore, *, wait: bool) -> bool:
        await self._share_the_loop()
        try:
            return await self._mailboxes[spore.recipient].put(spore, wait=wait)
        except BaseException:
            self._forget_if_unused(spore.recipient)
            raise

    async def take(self, worker: HandlerTask) -> Spore | None:
        await self._share_the_loop()
        if worker.is_stopping:
            return None
        spore = await self._mailboxes[worker.name].take(worker)
        if spore is None:
            self._forget_if_unused(worker.name)
        else:
            self._running_handlers += 1
        return spore

    async def finish(
        self, worker: HandlerTask, spore: Spore, answer: Answer | None, failure: Failure | None
    ) -> None:
        if failure is not None:
            self._failures.append(failure)
        if answer is not None and spore.reply_to in self._requesters:
            self._requesters[spore.reply_to].tell(answer)
        self.abandon(worker)

    def abandon(self, worker: HandlerTask) -> None:
        self._mailboxes[worker.name].done()
        self._forget_if_unused(worker.name)
        self._running_handlers -= 1
        self._note_lull()

    async def request(self, spore: Spore) -> Answer:
        assert spore.reply_to is not None
        requester = _Requester()
        self._requesters[spore.reply_to] = requester
        try:
            await self.put(spore, wait=True)
            return await requester.answer()
        finally:
            del self._requesters[spore.reply_to]
            self._forget_if_unused(spore.recipient)

    async def until_quiet(self) -> None:
        while True:
            await checkpoint()  # A sender that has just been given room has yet to use it.
            if self._is_quiet():
                break
            if self._lull is None:
                self._lull = anyio.Event()
            await self._lull.wait()
        stranded = [name for name, mailbox in self._mailboxes.items() if self._has_live_messages(mailbox)]
        if stranded:
            raise ReefError(
                f"Messages wait for {', '.join(map(repr, stranded))}, to which nobody has subscribed. "
                "Check the name, or subscribe first."
            )

    async def failures(self) -> list[Failure]:
        return list(self._failures)

    def _has_live_messages(self, mailbox: _Mailbox) -> bool:
        """A request that timed out does not count, since its sender has already been told."""
        return any(spore.reply_to is None or spore.reply_to in self._requesters for spore in mailbox.spores)

    def _is_quiet(self) -> bool:
        if self._running_handlers > 0:
            return False
        return not any(mailbox.has_work for mailbox in self._mailboxes.values())

    def _forget_if_unused(self, name: str) -> None:
        """Names may come and go without end, such as one for each session."""
        mailbox = self._mailboxes.get(name)
        if mailbox is not None and not mailbox.is_in_use and not self._has_live_messages(mailbox):
            del self._mailboxes[name]

    def _note_lull(self) -> None:
        if self._lull is not None and self._is_quiet():
            self._lull.set()
            self._lull = None

    async def _share_the_loop(self) -> None:
        self._steps += 1
        if self._steps % _STEPS_PER_CHECKPOINT == 0:
            await checkpoint()
