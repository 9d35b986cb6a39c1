"""Reads a run's log, and appends to it exactly once.

A writer names the sequence number that it wants, and the key of `praval_log` gives each number to one
writer. That leaves no gaps, puts all writes to a run in one order, and makes a write safe to send again.
"""

from praval.errors import RunBusyError, StoreError
from praval.store.database import PLACES_PER_RUN, SEPARATOR, Database, NewRun, StampedWrite, place_of
from praval.store.log import ListingChanged, Relisting, RunExists, UnreadPost, Write

_OF_RUN = "FROM praval_log WHERE place > ? AND place < ?"


def read_records(database: Database, run: int) -> list[str]:
    rows = database.rows(
        f"SELECT CAST(records AS TEXT) {_OF_RUN} ORDER BY place", place_of(run, 0), place_of(run + 1, 0)
    )
    return [record for (records,) in rows for record in records.split(SEPARATOR)]


def read_posts(database: Database, run: int, skipped: int) -> list[str]:
    query = f"SELECT CAST(records AS TEXT) {_OF_RUN} AND posted = 1 ORDER BY place LIMIT ? OFFSET ?"
    rows = database.rows(query, place_of(run, 0), place_of(run + 1, 0), PLACES_PER_RUN, skipped)
    return [record for (record,) in rows]


def add_run(database: Database, run: NewRun, write: Write) -> None:
    stamped = _stamp(write)
    if database.add(run, stamped):
        return
    found = database.rows(
        "SELECT number, fence FROM praval_runs WHERE tenant = ? AND id = ?", run.tenant, run.id
    )
    if not found:
        raise StoreError(f"The store already has one of the calls of the run {run.id}.")
    [(number, fence)] = found
    if run.owner is None:
        only_reply_was_lost = _write_id_at(database, number, 1) == stamped.id
    else:
        only_reply_was_lost = fence == run.fence
    if not only_reply_was_lost:
        raise RunExists(f"The store already has the run {run.id}, or had it until it was pruned.")


class Appender:
    """Appends to one run's log. A claimer gives its fence, and a reviewer has none."""

    def __init__(self, database: Database, run: int, fence: int | None) -> None:
        self._database = database
        self._run = run
        self._fence = fence
        self._sequence: int | None = None
        """Where the next record goes, unless somebody else has appended since."""
        self._stamps: dict[int, tuple[Write, StampedWrite]] = {}
        """By the identity of each write that was given. Holding the write keeps that identity its own."""
        self._stored: set[int] = set()

    def append(self, write: Write) -> bool:
        """A write that is given again, after an error or not, is still stored once.

        Gives `True` unless it is sure that nobody else has appended since its last write.
        """
        expected = self._sequence
        if id(write) not in self._stamps:
            self._stamps[id(write)] = (write, _stamp(write))
        _, stamped = self._stamps[id(write)]
        if stamped.id not in self._stored:
            self._send(stamped)
            self._stored.add(stamped.id)
        return expected is None or self._sequence != expected + len(write.records)

    def _send(self, stamped: StampedWrite) -> None:
        database = self._database
        if self._sequence is None:
            self._sequence = _next_sequence(database, self._run)
        self._require_posts_taken(stamped.write)
        while not database.append(self._run, self._sequence, self._fence, stamped):
            write_id = _write_id_at(database, self._run, self._sequence)
            if write_id == stamped.id:
                break  # It was sent twice, since the first reply was lost.
            if self._fence is not None and not _has_fence(database, self._run, self._fence):
                raise RunBusyError("Another caller has taken over the run, so this one has stopped.")
            if write_id is None:
                raise ListingChanged("Somebody else has decided or moved the call since it was read.")
            self._sequence = _next_sequence(database, self._run)
            self._require_posts_taken(stamped.write)
        self._sequence += len(stamped.write.records)

    def _require_posts_taken(self, write: Write) -> None:
        """A post that comes after this look takes the write's place, and so brings about another look."""
        if write.posts_taken is not None and read_posts(self._database, self._run, write.posts_taken):
            raise UnreadPost("Something was sent to the run just as it was ending. Resume it.")


def _stamp(write: Write) -> StampedWrite:
    if write.relistings and not write.records:
        raise ValueError("A listing repeats the log, so it cannot change without a record.")
    if any(SEPARATOR in record for record in write.records):
        raise ValueError("A record must be JSON text.")
    # One statement cannot change a row twice, so a call that moves twice goes straight to its last version.
    by_call: dict[str, Relisting] = {}
    for relisting in write.relistings:
        first = by_call.get(relisting.listing.id, relisting)
        by_call[relisting.listing.id] = Relisting(relisting.listing, first.replaces)
    if len(by_call) < len(write.relistings):
        write = write._replace(relistings=list(by_call.values()))
    return StampedWrite(write)


def _next_sequence(database: Database, run: int) -> int:
    start = place_of(run, 0)
    query = f"SELECT place + count {_OF_RUN} ORDER BY place DESC LIMIT 1"
    found = database.rows(query, start, place_of(run + 1, 0))
    return found[0][0] - start if found else 1


def _write_id_at(database: Database, run: int, sequence: int) -> int | None:
    found = database.rows("SELECT write_id FROM praval_log WHERE place = ?", place_of(run, sequence))
    return found[0][0] if found else None


def _has_fence(database: Database, run: int, fence: int) -> bool:
    return bool(database.rows("SELECT 1 FROM praval_runs WHERE number = ? AND fence = ?", run, fence))
