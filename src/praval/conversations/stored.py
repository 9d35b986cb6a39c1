"""A conversation that lives in the store. All of this blocks.

Each turn is a durable run, and joins the history from its log, by the same rules as in memory. Whoever reads
the conversation first takes in the turns that are not in it yet, so no crash can lose one.
"""

import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from praval.conversations.abridged import WHOLE, Abridged
from praval.conversations.conversation import Conversation
from praval.conversations.open_calls import Messages
from praval.conversations.saved import abridged_in, as_saved
from praval.errors import NotFoundError
from praval.run.agent_link import ConversationPoint, Ending
from praval.run.responses import is_an_exchange
from praval.run.revisions import Revision, history_after, history_at, revision_in, revision_text, shared_start
from praval.run.stored_form import state_in
from praval.run.stored_request import read_request
from praval.run.stored_response import error_in, response_in
from praval.store.claims import RunRow
from praval.store.location import StoreLocation

Change = Callable[[Conversation], object]


class AsRead(NamedTuple):
    """A conversation as it stood at one revision."""

    point: ConversationPoint
    history: Messages
    abridged: Abridged

    def in_memory(self) -> Conversation:
        conversation = Conversation(takes_history_from_runs=False)
        conversation.history = list(self.history)
        conversation.abridged = self.abridged
        return conversation


class StoredConversation:
    """It remembers what it has read, so each look asks the store only for what is new."""

    def __init__(self, location: StoreLocation, name: str) -> None:
        self.location = location
        self.name = name
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._begin_afresh(0)

    def _begin_afresh(self, number: int) -> None:
        self._number = number
        self._revision = 0
        self._history: Messages = []
        self._abridged = WHOLE

    def seen_from(self, store: StoreLocation) -> "StoredConversation":
        """Inside a tool, the name means the conversation of the outer run's tenant."""
        is_inherited = self._pid != os.getpid()  # A thread of the parent may have held the lock at the fork.
        if is_inherited or store.key != self.location.key:
            return StoredConversation(store, self.name)
        return self

    def read(self, *, create: bool = False, own_ending: Ending | None = None) -> AsRead:
        """`own_ending` is that of a turn of this process, which knows more of an error than the log does."""
        with self._lock, self.location.open().database:  # Or each query would open the file anew.
            while not self._catch_up(create, own_ending):
                pass
            return self._reading()

    def change(self, change: Change) -> None:
        """`change` is called again if another process changes the conversation meanwhile."""
        with self._lock, self.location.open().database:
            while True:
                self.read(create=True)
                if self._write(change):
                    return

    def _reading(self) -> AsRead:
        point = ConversationPoint(self.name, self._number, self._revision)
        return AsRead(point, self._history, self._abridged)

    def _catch_up(self, create: bool, own_ending: Ending | None) -> bool:
        """Gives `False` if another process was faster.

        The order matters. A turn that is not among the unjoined ones is in the revisions that are read next.
        And its log is read after those, so a turn is never written over a later state of itself.
        """
        table = self.location.open().conversations
        row = table.find_or_add(self.name) if create else table.find(self.name)
        number = row.number if row else 0
        if number != self._number:
            self._begin_afresh(number)
        if row is None:
            return True
        unjoined = table.unjoined(number)
        self._add(table.revisions(number, self._revision))
        return all(self._take_in(run, own_ending) for run in unjoined)

    def _add(self, texts: dict[int, str]) -> None:
        revisions = [revision_in(self.name, text) for text in texts.values()]
        self._revision = max(texts, default=self._revision)
        self._history = history_after(revisions, self._history)
        for revision in reversed(revisions):
            if revision.compaction is not None:
                stored = abridged_in(revision.compaction or None, f"the conversation {self.name}")
                self._abridged = stored.with_windows_of(self._abridged)
                break

    def _take_in(self, run: RunRow, own_ending: Ending | None) -> bool:
        try:
            ending = self._ending_of(run.id)
        except NotFoundError:
            return True  # It has just been deleted.
        if own_ending is not None and own_ending.run_id == run.id and ending.error is not None:
            ending = ending._replace(error=own_ending.error, finish_reason=own_ending.finish_reason)
        if not self._write(lambda conversation: conversation.take_in(ending, WHOLE)):
            return False
        self.location.open().conversations.mark_joined(run)
        return True

    def _ending_of(self, run_id: str) -> Ending:
        request = read_request(self.location, run_id)
        point = request.origin.conversation
        assert point is not None
        store = self.location.open()
        before = self._history if point.revision == self._revision else history_at(store, point)
        writes = store.tail(run_id).read().writes
        state = state_in(run_id, [record for write in writes for record in write.records])
        response = response_in(state, run_id, request)
        return Ending(
            run_id=run_id,
            sent=request.messages(before[: point.shared]),
            origin=request.origin,
            added=response.messages,
            finish_reason=response.finish_reason,
            error=error_in(state, run_id),
            is_whole=state.phase == "finished" and is_an_exchange(response),
            was_resumed=True,
            is_news=True,
            abridgement=state.abridgement,
        )

    def _write(self, change: Change) -> bool:
        conversation = self._reading().in_memory()
        change(conversation)
        history, abridged = conversation.as_it_stands()
        kept = shared_start(self._history, history)
        compaction = _as_stored(abridged)
        is_same_compaction = compaction == _as_stored(self._abridged)
        if not (is_same_compaction and kept == len(history) == len(self._history)):
            # Readers begin at the last revision that keeps nothing, so such a one must say it all.
            revision = Revision(kept, history[kept:], None if is_same_compaction and kept else compaction)
            table = self.location.open().conversations
            if not table.append(self._number, self._revision + 1, kept, revision_text(revision)):
                return False
            self._revision += 1
            self._history = history
        self._abridged = abridged
        return True


def _as_stored(abridged: Abridged) -> dict[str, Any]:
    return as_saved(abridged) if abridged.outline.reach > 0 else {}
