"""One reader of a stored run. It holds nothing in the store, so it may be dropped at any moment."""

import threading
from collections import deque
from functools import partial
from typing import Self

from praval._pump import Feed, Pumped
from praval.approvals.listed_calls import waiting_calls
from praval.durable.cursors import Cursor, Final, checksum, cursor_in
from praval.durable.narrator import Narrator, Told
from praval.errors import PravalError
from praval.models import ApprovalRequiredEvent, FinalEvent, Intervention, StartEvent
from praval.run.planning import seems_paused
from praval.run.responses import paused_response
from praval.run.stored_request import read_request
from praval.run.stored_response import error_in, model_of, response_in
from praval.store.location import StoreLocation
from praval.store.tails import Tail


class Following:
    """What `afollow` gives: pairs of a cursor and an event, for `async for`.

    A timeout around one read loses nothing, so the loop may go on after it.

    Example:
        ```python
        async for cursor, event in runtime.afollow("order-7"):
            if event.type == "delta":
                print(event.delta, end="")
        ```
    """

    def __init__(self, location: StoreLocation, run_id: str, after: str | None, through_pauses: bool) -> None:
        self._location = location
        self._run_id = run_id
        self._through_pauses = through_pauses
        self._narrator = Narrator(run_id, Cursor() if after is None else cursor_in(after, run_id))
        self._owes_start = after is None
        self._tail: Tail | None = None
        self._reading = threading.Lock()
        """A read that was cancelled goes on in its thread, and leaves its events for the next."""
        self._ready: deque[Told] = deque()
        self._must_wait = False
        self._has_ended = False
        self._error: PravalError | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Told:
        if not self._ready and not await self._until_ready():
            raise StopAsyncIteration
        return self._ready.popleft()

    async def next_batch(self) -> list[Told] | None:
        """Wait for the next event, and take with it all that are there.

        Returns:
            One or more pairs of a cursor and an event, or `None` at the end.

        Raises:
            PravalError: As from the loop.
        """
        if not await self._until_ready():
            return None
        return [self._ready.popleft() for _ in range(len(self._ready))]

    async def aclose(self) -> None:
        """Stop reading. The run goes on, and leaving the loop without this leaks nothing either."""
        self._has_ended = True
        self._error = None
        self._ready.clear()

    async def _until_ready(self) -> bool:
        while True:
            has_ended = self._has_ended  # Before the events, which a thread adds first.
            if self._ready:
                return True
            if has_ended:
                break
            if self._must_wait and self._tail is not None:
                await self._tail.until_news()
            self._must_wait = False
            await self._location.call(self._read)
        if self._error is not None:
            raise self._error
        return False

    def _read(self) -> None:
        with self._reading:
            if self._ready or self._has_ended:
                return
            try:
                is_over = self._read_news()
            except PravalError as error:
                self._error = error
                is_over = True
            if is_over and self._tail is not None:
                self._tail.close()
            self._ready += self._narrator.take_told()
            self._has_ended = is_over

    def _read_news(self) -> bool:
        """Gives `True` if nothing more will be told."""
        narrator = self._narrator
        self._tail = self._tail or self._location.open().tail(self._run_id)
        self._must_wait = True
        news = self._tail.read()
        narrator.read(news)
        state = narrator.state
        if self._owes_start:
            self._owes_start = False
            start = StartEvent(self._run_id, *model_of(state))
            self._ready.append((Cursor().written_for(self._run_id), start))
        if error := error_in(state, self._run_id):
            raise error
        if state.phase == "finished":
            self._tell_the_end()
            return True
        if not seems_paused(state):
            return False
        # This also frees a dead process's claim. The pause is told once the run is free to be resumed.
        waiting = waiting_calls(self._location, self._run_id, with_metadata=True).calls
        return bool(waiting) and not news.mark.is_claimed and self._tell_of_pause(waiting)

    def _tell_the_end(self) -> None:
        narrator = self._narrator
        if narrator.cursor.final != Final.FINISHED:
            response = response_in(narrator.state, self._run_id, read_request(self._location, self._run_id))
            narrator.cursor.final = Final.FINISHED
            narrator.tell(FinalEvent(response))

    def _tell_of_pause(self, waiting: list[Intervention]) -> bool:
        narrator = self._narrator
        cursor = narrator.cursor
        pause = checksum(repr([(call.id, call.state, len(call.decisions)) for call in waiting]))
        if pause != cursor.pause:
            cursor.pause = pause
            cursor.final = Final.NONE
            narrator.tell(ApprovalRequiredEvent(self._run_id, waiting))
            self._must_wait = False  # The reader may decide at once, and then there is no pause to end at.
            return False
        if self._through_pauses or cursor.final == Final.PAUSED:
            return False
        cursor.final = Final.PAUSED
        narrator.tell(FinalEvent(paused_response(narrator.state, self._run_id)))
        return True


class SyncFollowing(Pumped[Told]):
    """What `follow` gives: pairs of a cursor and an event, for `for`. Ctrl-C ends it, and not the run.

    Example:
        ```python
        for cursor, event in runtime.follow("order-7"):
            print(event.type)
        ```
    """

    def __init__(self, following: Following) -> None:
        super().__init__(partial(_pump_told, following))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


async def _pump_told(following: Following, feed: Feed[Told]) -> None:
    while batch := await following.next_batch():
        await feed.put(batch)
        if batch[-1][1].type == "approval_required":
            await feed.until_read()
