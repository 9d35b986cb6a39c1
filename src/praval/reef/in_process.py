"""Mailboxes in memory."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection
from typing import Any

import anyio
from anyio.lowlevel import checkpoint

from praval.errors import ReefError
from praval.reef.spore import Failure, Spore, Worker

_MOST_FAILURES_KEPT = 1000
_STEPS_PER_CHECKPOINT = 64  # Handing the loop over at each message would cost more than the message.


class _Mailbox:
    def __init__(self, size: int) -> None:
        self.spores: deque[Spore] = deque()
        self.room = anyio.Semaphore(size, fast_acquire=True)
        self.filled = anyio.Semaphore(0, fast_acquire=True)


class InProcess:
    drains_on_exit = True

    def __init__(self, mailbox_size: int) -> None:
        self._mailboxes: dict[str, _Mailbox] = defaultdict(lambda: _Mailbox(mailbox_size))
        self._subscribed: Counter[str] = Counter()
        self._channels: dict[str, Counter[str]] = defaultdict(Counter)
        self._replies: dict[str, tuple[anyio.Event, list[Any]]] = {}
        self._failures: deque[Failure] = deque(maxlen=_MOST_FAILURES_KEPT)
        self._busy = self._steps = 0
        self._lull: anyio.Event | None = None

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        pass

    async def join(self, name: str, channels: Collection[str]) -> None:
        self._subscribed[name] += 1
        for channel in channels:
            self._channels[channel][name] += 1

    async def leave(self, name: str, channels: Collection[str]) -> None:
        self._subscribed[name] -= 1
        for channel in channels:
            self._channels[channel][name] -= 1
        self._note_lull()

    async def members(self, channel: str) -> list[str]:
        return list(+self._channels.get(channel, Counter()))

    async def put(self, spore: Spore, *, wait: bool) -> bool:
        await self._share_the_loop()
        mailbox = self._mailboxes[spore.recipient]
        if mailbox.room.value:
            mailbox.room.acquire_nowait()
        elif wait:
            await mailbox.room.acquire()
        else:
            return False
        mailbox.spores.append(spore)
        mailbox.filled.release()
        return True

    async def take(self, worker: Worker) -> Spore | None:
        await self._share_the_loop()
        mailbox = self._mailboxes[worker.name]
        if worker.stopping:
            return None
        if mailbox.filled.value:
            mailbox.filled.acquire_nowait()
        else:
            with anyio.CancelScope() as worker.idle:
                await mailbox.filled.acquire()
            if worker.idle.cancelled_caught:
                return None
        self._busy += 1
        return mailbox.spores.popleft()

    async def finish(self, worker: Worker, spore: Spore, reply: Any, failure: Failure | None) -> None:
        if failure is not None:
            self._failures.append(failure)
        if spore.reply_to in self._replies:
            arrived, box = self._replies[spore.reply_to]
            box.append(reply)
            arrived.set()
        self.abandon(worker)

    def abandon(self, worker: Worker) -> None:
        self._mailboxes[worker.name].room.release()
        self._busy -= 1
        self._note_lull()

    async def reply_to(self, spore: Spore) -> Any:
        assert spore.reply_to is not None
        arrived, box = self._replies[spore.reply_to] = anyio.Event(), list[Any]()
        try:
            await self.put(spore, wait=True)
            await arrived.wait()
        finally:
            del self._replies[spore.reply_to]
        return box[0]

    async def until_quiet(self) -> None:
        while True:
            await checkpoint()  # A sender that has just been given room has yet to use it.
            if self._is_quiet():
                break
            self._lull = self._lull or anyio.Event()
            await self._lull.wait()
        if stranded := [
            name for name, mailbox in self._mailboxes.items() if any(map(self._matters, mailbox.spores))
        ]:
            raise ReefError(
                f"Messages wait for {', '.join(map(repr, stranded))}, to which nobody has subscribed. "
                "Check the name, or subscribe first."
            )

    async def failures(self) -> list[Failure]:
        return list(self._failures)

    def _matters(self, spore: Spore) -> bool:
        """The sender of a request that timed out has already been told."""
        return spore.reply_to is None or spore.reply_to in self._replies

    def _is_quiet(self) -> bool:
        return not self._busy and not any(
            box.spores and self._subscribed[n] for n, box in self._mailboxes.items()
        )

    def _note_lull(self) -> None:
        if self._lull is not None and self._is_quiet():
            self._lull.set()
            self._lull = None

    async def _share_the_loop(self) -> None:
        self._steps += 1
        if not self._steps % _STEPS_PER_CHECKPOINT:
            await checkpoint()
