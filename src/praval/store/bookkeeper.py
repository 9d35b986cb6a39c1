"""This process's reservations in one store.

While there are any, a thread renews them and writes their settlements. So a request that ends, even by a
cancel, need not wait for the store, and a settlement that fails is tried again.
"""

import atexit
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

from praval._background import start_upkeep
from praval._portal import Latch
from praval.errors import BudgetExceededError, StoreError
from praval.policies.budget.amounts import Charge, Standing
from praval.policies.budget.hold import Hold, Pace
from praval.store import spending
from praval.store.database import Database, new_token
from praval.store.formats import make_ready
from praval.store.spending import Sheet

log = logging.getLogger("praval")

_TICK_SECONDS = 0.25
_RENEWALS_PER_EXPIRY = 6
_SETTLED_AT_ONCE = 100
_ADD_UP_AT = 64
_DROP_EVERY_SECONDS = 60
_EXIT_SECONDS = 5.0

_at_work: set["Bookkeeper"] = set()


@dataclass(slots=True, eq=False)
class _Posting:
    """A row that is in the store, or may be."""

    sheet: Sheet
    hold: Hold | None
    row: int = field(default_factory=new_token)
    is_being_stored: bool = False
    """Its settlement must wait, or it might come before the row."""
    pace: Pace = "held"
    """As the row has it."""
    charge: Charge = field(default_factory=Charge)
    tried: Latch = field(default_factory=Latch)
    written: Latch = field(default_factory=Latch)


class Bookkeeper:
    """Safe from any thread. Only `standing` and `reserve` block."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._id = new_token()
        self._lock = threading.RLock()
        self._open: dict[Hold, _Posting] = {}
        self._due: dict[_Posting, None] = {}
        """Those whose charge is to be written, in order."""
        self._untidy: set[Sheet] = set()
        self._news = threading.Event()
        self._has_thread = False
        self._is_failing = False
        self._renewed_at = 0.0
        self._checked_at = 0.0
        self._dropped_at: float | None = None

    def standing(self, sheet: Sheet) -> Standing | None:
        """Gives `None` if there is no store yet."""
        for posting in self._due_now():
            posting.tried.block(_EXIT_SECONDS)
        with self._database:
            if not make_ready(self._database, create=False):
                return None
            return spending.read(self._database, sheet).standing

    def reserve(self, sheet: Sheet, hold: Hold, admits: Callable[[Standing], bool]) -> bool:
        database = self._database
        with database:
            if not self._open:  # Otherwise it has stayed open since it was made ready.
                make_ready(database, create=True)
            reading = spending.read(database, sheet)
            if not admits(reading.standing):
                return False
            with self._lock:
                if hold.is_settled:
                    return False  # Its caller has left.
                posting = self._open.setdefault(hold, _Posting(sheet, hold))
                posting.sheet = sheet
                posting.is_being_stored = True
                if reading.settled_rows >= _ADD_UP_AT:
                    self._untidy.add(sheet)
                self._need_thread()
            try:
                return self._store_and_check(posting, hold, admits)
            finally:
                posting.is_being_stored = False
                if hold.is_settled:
                    self._news.set()

    def _store_and_check(self, posting: _Posting, hold: Hold, admits: Callable[[Standing], bool]) -> bool:
        """Of two processes that do this at once, at least one sees the other's row. So it takes no lock."""
        assert hold.estimate is not None
        spending.hold(self._database, posting.row, posting.sheet, hold.estimate, self._id)
        standing = spending.read(self._database, posting.sheet, without=posting.row).standing
        try:
            if admits(standing):
                return True
        except BudgetExceededError:
            pass  # What it counted may be a row that is about to be withdrawn too.
        spending.withdraw(self._database, posting.row)
        return False

    def settle(self, hold: Hold, charge: Charge) -> Latch | None:
        with self._lock:
            posting = self._open.pop(hold, None)
            return None if posting is None else self._write_soon(posting, charge)

    def add(self, sheet: Sheet, charge: Charge) -> Latch:
        with self._lock:
            self._need_thread()
            return self._write_soon(_Posting(sheet, None), charge)

    def wait_for_writes(self, until: float) -> None:
        for posting in self._due_now():
            posting.written.block(max(until - monotonic(), 0))

    def _write_soon(self, posting: _Posting, charge: Charge) -> Latch:
        posting.charge = charge
        self._due[posting] = None
        if self._is_failing:
            posting.tried.set()  # No answer should wait for a store that is known to be down.
        self._news.set()
        return posting.tried

    def _due_now(self) -> list[_Posting]:
        with self._lock:
            return list(self._due)

    def _need_thread(self) -> None:
        if not self._has_thread:
            start_upkeep(self._keep_books, "praval-budgets")
            self._has_thread = True
            self._renewed_at = monotonic()
            _at_work.add(self)

    def _keep_books(self) -> None:
        self._database.add_user()
        try:
            while self._has_work():
                self._news.wait(_TICK_SECONDS)
                self._news.clear()
                try:
                    self._write_charges()
                    self._look_after_holds()
                    self._tidy()
                except StoreError as error:
                    self._note_failure(error)
                else:
                    self._is_failing = False
        finally:
            with suppress(RuntimeError):  # Closing may need a thread, and none starts while Python exits.
                self._database.remove_user()

    def _has_work(self) -> bool:
        with self._lock:
            self._has_thread = bool(self._open or self._due)
            if not self._has_thread:
                _at_work.discard(self)
            return self._has_thread

    def _write_charges(self) -> None:
        due = [posting for posting in self._due_now() if not posting.is_being_stored]
        settlements = [posting for posting in due if posting.hold is not None]
        for start in range(0, len(settlements), _SETTLED_AT_ONCE):
            some = settlements[start : start + _SETTLED_AT_ONCE]
            spending.settle(self._database, {posting.row: posting.charge for posting in some})
            self._note_written(some)
        for posting in due:
            if posting.hold is None:
                make_ready(self._database, create=True)
                spending.add(self._database, posting.row, posting.sheet, posting.charge)
                self._note_written([posting])

    def _note_written(self, postings: list[_Posting]) -> None:
        for posting in postings:
            with self._lock:
                del self._due[posting]
            posting.written.set()
            posting.tried.set()

    def _look_after_holds(self) -> None:
        now = monotonic()
        if now - self._checked_at < _TICK_SECONDS:
            return
        self._checked_at = now
        with self._lock:
            postings = dict(self._open)
        if now - self._renewed_at >= spending.EXPIRY_SECONDS / _RENEWALS_PER_EXPIRY:
            for sheet in {posting.sheet for posting in postings.values()}:
                spending.renew(self._database, sheet, self._id)
            self._renewed_at = now
        for hold, posting in postings.items():
            if posting.is_being_stored or (pace := hold.pulse.pace()) == posting.pace:
                continue
            assert hold.estimate is not None
            if spending.mark_stalled(self._database, posting.row, pace, hold.estimate.if_stalled):
                posting.pace = pace

    def _tidy(self) -> None:
        while self._untidy:
            spending.add_up(self._database, self._untidy.pop())
        if self._dropped_at is None or monotonic() - self._dropped_at >= _DROP_EVERY_SECONDS:
            self._dropped_at = monotonic()
            spending.drop_past_periods(self._database)

    def _note_failure(self, error: StoreError) -> None:
        if not self._is_failing:
            log.warning("What tenants have spent cannot be stored now, and will be tried again. %s", error)
        self._is_failing = True
        for posting in self._due_now():
            posting.tried.set()


@atexit.register
def _finish_writing() -> None:
    """What is not written now expires, and is charged its estimate."""
    until = monotonic() + _EXIT_SECONDS
    for bookkeeper in list(_at_work):
        bookkeeper.wait_for_writes(until)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_at_work.clear)
