"""A run's log as it is being written: each record is folded into the state, and passed on to the store."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property

import anyio

from praval.errors import StoreError
from praval.models import ModelMessage
from praval.run.mailbox import Mailbox
from praval.run.planning import cancellation, interruption
from praval.run.records import (
    CancelPosted,
    MessageRefused,
    MessageSent,
    ModelAnswered,
    Record,
    RunFailed,
    RunFinished,
    RunStopped,
    TurnFailed,
)
from praval.run.state import START, RunState, advance
from praval.run.stored_form import state_in, write_for
from praval.run.uncancellable import to_the_end
from praval.store.location import StoreLocation
from praval.store.log import Claim, Correspondent, ListingChanged, UnreadPost, Write

_OUTAGE_SECONDS = 60
_OUTAGE_RETRY_SECONDS = 0.25


class Journal:
    """That of a new run. It keeps its records in memory, since most runs never pause."""

    is_claimed = False
    """The run is in the store, and `save` writes there."""
    is_stored = False
    """The run is in the store, with or without our claim."""
    is_winding_down = False
    """Set from any thread when the run is cancelled or asked to leave. No further tool may start."""
    is_being_cancelled = False
    """Set in the same way by a cancel alone, which the runs inside its tools must heed too."""
    has_stored_its_failure = False
    """Its latest write has marked the run as failed."""
    _last_records: Sequence[Record] = ()

    def __init__(self, state: RunState = START) -> None:
        self.state = state
        self.unsaved: list[Record] = []

    def note(self, record: Record) -> None:
        self.state = advance(self.state, record)
        self.unsaved.append(record)

    def note_all(self, records: Iterable[Record]) -> None:
        for record in records:
            self.note(record)

    def note_stop(self, reason: str) -> None:
        """Of several at once, the first gives the reason."""
        if self.state.stop_reason is None:
            self.note(RunStopped(reason))

    async def save(self) -> None:
        """Return once all that was noted is as safe as this journal can make it."""

    async def take_in_decisions(self) -> None:
        """Learn what reviewers have decided while this process had the run. All else must be saved."""

    async def finish(self, last_records: Sequence[Record]) -> bool:
        """Note these and the run's end, and save that. Gives `False` if a post or a decision came first."""
        self.note_all([*last_records, RunFinished()])
        return True

    async def close(self, last_records: Sequence[Record] = ()) -> None:
        """End this process's part in the run, which `last_records` explain to a later one."""
        self._last_records = last_records

    def reopen(self) -> None:
        """For an inner run that goes on in this process, from a log that was never stored."""
        self.note_all(self._last_records)
        self._last_records = ()

    async def add_to(self, store: StoreLocation, run_id: str, request: str, outer: str | None) -> None:
        """Store the run with its whole log: at its first pause, or at that of the run `outer`."""
        write = write_for(START, [*self.unsaved, *interruption(self.state), *self._last_records])
        async with store.thread_slot():
            await to_the_end(lambda: store.open().add(run_id, request, write, outer))
        self.is_stored = True


class ClaimedJournal(Journal):
    """That of a durable or a resumed run. It holds the run's claim, and appends each record once."""

    is_claimed = True
    is_stored = True
    outlasts_an_outage = False
    """No caller waits for the run's error, so `close` may wait for the store to take the tools' results."""

    def __init__(
        self, store: StoreLocation, run_id: str, claim: Claim, state: RunState | None = None
    ) -> None:
        """Without a `state` it reads the log, which blocks. It releases the claim if that fails."""
        try:
            super().__init__(state or state_in(run_id, claim.read()))
        except BaseException:
            claim.release(tidy=False)
            raise
        self._store = store
        self._run_id = run_id
        self._claim = claim
        self.mailbox = Mailbox(run_id, claim, self.state)
        self._state_when_queued = self.state
        self._queued: deque[Write] = deque()
        """A write stays here until it has succeeded, so that after a failure it is tried before any other."""
        self._writing = threading.Lock()
        self._failure: StoreError | None = None
        self._is_closed = False

    @cached_property
    def _saving(self) -> anyio.Lock:
        return anyio.Lock(fast_acquire=True)

    def correspond(self, correspondent: Correspondent) -> None:
        self._claim.correspond(correspondent)

    def note_posts(self, obstacle_to: Callable[[ModelMessage], str | None] = lambda message: None) -> None:
        """Take what others have posted. No tool may be running, since a cancel counts it as lost."""
        for post in self.mailbox.take():
            if isinstance(post, CancelPosted):
                self.note_all(cancellation(self.state))
            elif obstacle := obstacle_to(post.message):
                self.note(MessageRefused(post.message, obstacle))
            else:
                self.note(MessageSent(post.message, was_posted=True))

    async def take_in_decisions(self) -> None:
        if self.state.listed:
            stored = await self._store.call(lambda: state_in(self._run_id, self._claim.read()))
            self.state = self.state._replace(calls=stored.calls)
            self._state_when_queued = self.state

    async def finish(self, last_records: Sequence[Record]) -> bool:
        state = self.state
        state_when_queued = self._state_when_queued
        unsaved = list(self.unsaved)
        self.note_all([*last_records, RunFinished()])
        try:
            await self.save()
        except (UnreadPost, ListingChanged):
            self._queued.pop()
            self.state = state
            self._state_when_queued = state_when_queued
            self.unsaved = unsaved
            await self._store.call(self.mailbox.fetch)
            return False
        return True

    async def save(self) -> None:
        # One save at a time, or a large round would hold a thread for each call. Whoever is next writes
        # the records of all who wait, so calls that start together share one commit.
        earlier_failure = self._failure
        with anyio.CancelScope(shield=True):
            async with self._saving:
                if self._failure is not None and self._failure is not earlier_failure:
                    # The store has just been given its time. Each waiting call must not give it that again.
                    raise self._failure
                self._queue()
                if self._queued:
                    await self._write_in_thread()

    async def _write_in_thread(self) -> None:
        try:
            await self._claim.in_a_thread(self._write_queued)
        except StoreError as error:
            self._failure = error
            raise

    async def close(self, last_records: Sequence[Record] = ()) -> None:
        self.mailbox.on_cancel = None  # It leads back here, and a cycle would keep the whole run in memory.
        self._queue_last(last_records)  # On the loop, so that no task can note a record in between.
        try:
            if self.outlasts_an_outage and self._failure is not None:
                await self._write_once_the_store_is_back()
        finally:
            # It waits for no thread slot. asyncio's own cancel could end that wait, and lose a result.
            await to_the_end(self._write_and_release)

    async def _write_once_the_store_is_back(self) -> None:
        give_up_at = anyio.current_time() + _OUTAGE_SECONDS
        while self._queued and not self.is_winding_down and anyio.current_time() < give_up_at:
            try:
                await self._write_in_thread()
            except StoreError as error:
                if type(error) is not StoreError:
                    return  # A subclass is the store's answer, such as that the run has been taken over.
                await anyio.sleep(_OUTAGE_RETRY_SECONDS)

    def close_blocking(self, last_records: Sequence[Record] = ()) -> None:
        self._queue_last(last_records)
        self._write_and_release()

    def _queue(self) -> None:
        if self._is_closed:
            raise StoreError("The run has ended, so nothing more can be added to its log.")
        if self.unsaved:
            self._queued.append(self._write_for(self.unsaved))
            self._state_when_queued = self.state
            self.unsaved = []

    def _queue_last(self, last_records: Sequence[Record]) -> None:
        self._is_closed = True
        records = [*self.unsaved, *interruption(self.state), *last_records]
        if not records:
            return
        try:
            write = self._write_for(records)
        except StoreError:
            write = self._write_for(_without_the_answer(records))
        self._queued.append(write)

    def _write_for(self, records: Sequence[Record]) -> Write:
        write = write_for(self._state_when_queued, records)
        return write._replace(posts_taken=self.mailbox.taken) if write.status == "finished" else write

    def _write_and_release(self) -> None:
        is_tidy = False
        try:
            # The run has its answer or its error by now. If this cannot be written, the run is left as a
            # crash would leave it, and whoever comes next puts that right.
            with suppress(StoreError):
                self._write_queued()
                is_tidy = True
        finally:
            self._claim.release(tidy=is_tidy)

    def _write_queued(self) -> None:
        # asyncio's own cancel goes through a shield, and leaves a thread in here while the run closes.
        with self._writing:
            while self._queued:
                may_have_posts = self._claim.append(self._queued[0])
                written = self._queued.popleft()
                self.has_stored_its_failure = written.status == "failed"
                # So a post that was stored before a write is heeded before the step or tool that follows.
                if may_have_posts and not self._is_closed and self.state.phase != "finished":
                    self.mailbox.fetch()


def _without_the_answer(records: list[Record]) -> list[Record]:
    """For an adapter's answer that JSON cannot hold. It has been paid for, and the next would be like it."""
    storable: list[Record] = []
    for record in records:
        if isinstance(record, ModelAnswered):
            return [*storable, TurnFailed(record.answer.attempts), RunFailed(StoreError.__name__)]
        storable.append(record)
    return storable
