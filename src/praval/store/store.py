"""The run store: the same SQL on SQLite and PostgreSQL. Everything here blocks, so callers use threads."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from praval._json import dumps_whole, loads_whole
from praval.errors import AlreadyDecidedError, NotFoundError, RunBusyError, StoreError
from praval.models import Intervention
from praval.models.interventions import CallRecord, CallState
from praval.store.databases import Connection, Database

R = TypeVar("R", bound=CallRecord)

log = logging.getLogger("praval")

FORMAT = 1

_TABLES = (
    """CREATE TABLE praval_runs (
        id TEXT PRIMARY KEY, finished INTEGER NOT NULL, fence BIGINT NOT NULL, round INTEGER NOT NULL,
        updated DOUBLE PRECISION NOT NULL, progress TEXT NOT NULL)""",
    "CREATE INDEX praval_runs_by_age ON praval_runs (finished, updated)",
    "CREATE TABLE praval_requests (run_id TEXT PRIMARY KEY, request TEXT NOT NULL)",
    """CREATE TABLE praval_calls (
        id TEXT PRIMARY KEY, run_id TEXT NOT NULL, round INTEGER NOT NULL, position INTEGER NOT NULL,
        state TEXT NOT NULL, created DOUBLE PRECISION NOT NULL, record TEXT NOT NULL)""",
    "CREATE INDEX praval_calls_by_run ON praval_calls (run_id, round)",
    "CREATE INDEX praval_calls_by_state ON praval_calls (state)",
    "CREATE TABLE praval_format (version INTEGER NOT NULL)",
    f"INSERT INTO praval_format VALUES ({FORMAT})",
)
_ID = re.compile(r"[\w-]{1,100}", re.ASCII)
_CLAIM_GRACE_SECONDS = 0.3  # Long enough to outwait someone who is only looking for dead resumers.
_PRUNED_AT_ONCE = 500


class DamagedRecord(StoreError):
    """Only the run that it belongs to is affected."""


@dataclass(slots=True)
class Saved:
    request: dict[str, Any]
    progress: dict[str, Any]
    finished: bool
    records: list[CallRecord]
    """Of the latest round."""


class Store:
    def __init__(self, database: Database) -> None:
        self._database = database

    def _connect(self, *, create: bool = False) -> Connection | None:
        """Only a pause creates the store. Anything else finds nothing in one that is not there."""
        connection = self._database.connect(create=create)
        if connection is None:
            return None
        try:
            if not connection.rows(self._database.has_table, "praval_format"):
                if not create:
                    connection.close()
                    return None
                with connection.transaction():
                    connection.execute(self._database.creation_lock)
                    for statement in (
                        () if connection.rows(self._database.has_table, "praval_format") else _TABLES
                    ):
                        connection.execute(statement)
            if (version := connection.rows("SELECT version FROM praval_format")[0][0]) > FORMAT:
                raise StoreError(
                    f"The store has format {version}, and this Praval reads {FORMAT}. Upgrade it."
                )
        except BaseException:
            connection.close()
            raise
        return connection

    @contextmanager
    def _finding(self, what: str, id: str) -> Iterator[Connection]:
        connection = self._connect() if _ID.fullmatch(id) else None
        if connection is None:
            raise _not_found(what, id)
        with closing(connection):
            yield connection

    def _rows(self, sql: str, *values: Any) -> list[Any]:
        if (connection := self._connect()) is None:
            return []
        with closing(connection):
            return connection.rows(sql, *values)

    def prepare(self) -> None:
        connection = self._connect(create=True)
        assert connection is not None
        connection.close()

    def add(self, run_id: str, request: Any, progress: Any, records: list[CallRecord]) -> None:
        """Save a run at its first pause."""
        connection = self._connect(create=True)
        assert connection is not None
        with closing(connection), connection.transaction():
            connection.execute(
                "INSERT INTO praval_runs VALUES (?, 0, 0, 0, ?, ?)", run_id, time.time(), _text(progress)
            )
            connection.execute("INSERT INTO praval_requests VALUES (?, ?)", run_id, _text(request))
            _add_calls(connection, 0, records)

    def claim(self, run_id: str, *, grace: float = _CLAIM_GRACE_SECONDS) -> "Claim":
        """Become the run's only resumer. Calls that an earlier one left started become `unknown`."""
        connection = self._connect() if _ID.fullmatch(run_id) else None
        if connection is None:
            raise _not_found("paused run", run_id)
        claim = Claim(self._database, connection, run_id)
        try:
            claim.take(time.monotonic() + grace)
        except BaseException:
            claim.release()
            raise
        return claim

    def pending(self, run_id: str | None) -> list[Intervention]:
        if run_id is not None and not _ID.fullmatch(run_id):
            return []
        only, values = ("", ()) if run_id is None else (" AND run_id = ?", (run_id,))
        return self._waiting(only, values)[0]

    def _waiting(self, only: str = "", values: tuple[str, ...] = ()) -> tuple[list[Intervention], set[str]]:
        """The calls that wait for a person, and the ids of runs with a call that cannot be read."""
        query = (
            "SELECT id, run_id, state, record FROM praval_calls "
            f"WHERE state IN ('pending', 'unknown', 'started'){only} ORDER BY created, position"
        )
        rows = self._rows(query, *values)
        if running := {run_id for _, run_id, state, _ in rows if state == "started"}:
            for run_id in running:
                self._recover(run_id)
            rows = self._rows(query, *values)
        calls = []
        damaged = set()
        for id, run_id, _, text in rows:
            try:
                call = _record(Intervention, id, text)
            except DamagedRecord as error:
                log.warning("%s It is left out of this list.", error)
                damaged.add(run_id)
                continue
            if call.state == "pending" or (call.state == "unknown" and not call.idempotent):
                calls.append(call)
        return calls, damaged

    def _recover(self, run_id: str) -> None:
        try:
            self.claim(run_id, grace=0).release()
        except (RunBusyError, NotFoundError):
            return  # Its resumer is alive, or has finished.
        except DamagedRecord as error:
            log.warning("%s", error)

    def resumable(self) -> list[str]:
        calls, damaged = self._waiting()
        waiting = {call.run_id for call in calls} | damaged
        rows = self._rows("SELECT id FROM praval_runs WHERE finished = 0 ORDER BY updated")
        return [id for (id,) in rows if id not in waiting]

    def get(self, id: str) -> Intervention:
        for _ in range(2):
            with self._finding("intervention", id) as connection:
                call = _call(connection, id)
            if call.state != "started":
                break
            self._recover(call.run_id)
        return call

    def request_of(self, run_id: str) -> dict[str, Any]:
        with self._finding("paused run", run_id) as connection:
            return _request(connection, run_id)

    def decide(self, id: str, expected: CallState, change: Callable[[Intervention], None]) -> Intervention:
        """Of any number of people who decide at once, one succeeds."""
        self.get(id)  # This finds out whether a started call's resumer has died.
        with self._finding("intervention", id) as connection, connection.transaction():
            connection.execute("UPDATE praval_calls SET state = state WHERE id = ?", id)  # Locks the row.
            call = _call(connection, id)
            if call.state != expected:
                raise _wrong_state(call, expected)
            change(call)
            _update(connection, call)
        return call

    def prune(self, before: float) -> int:
        if (connection := self._connect()) is None:
            return 0
        count, query = (
            0,
            f"SELECT id FROM praval_runs WHERE finished = 1 AND updated < ? LIMIT {_PRUNED_AT_ONCE}",
        )
        with closing(connection):
            while ids := [id for (id,) in connection.rows(query, before)]:
                marks = ", ".join("?" * len(ids))
                with connection.transaction():
                    for table, column in (("calls", "run_id"), ("requests", "run_id"), ("runs", "id")):
                        connection.execute(f"DELETE FROM praval_{table} WHERE {column} IN ({marks})", *ids)
                count += len(ids)
        return count


class Claim:
    """The right to advance one run. Each write checks a fencing token, in case the lock was lost."""

    saved: Saved

    def __init__(self, database: Database, connection: Connection, run_id: str) -> None:
        self._database, self._connection, self._run_id = database, connection, run_id
        self._unlock: Callable[[], None] | None = None
        self._writing = threading.RLock()
        self._fence = self._round = 0
        self._finished = False

    def take(self, deadline: float) -> None:
        connection, run_id = self._connection, self._run_id
        while not self._load() and (unlock := self._database.try_lock(connection, run_id)) is None:
            if time.monotonic() >= deadline:
                raise RunBusyError(
                    f"Another caller is resuming {run_id}. Try again once it has finished or died."
                )
            time.sleep(0.02)
        if not self._finished:
            self._unlock = unlock
            with connection.transaction():
                connection.execute("UPDATE praval_runs SET fence = fence + 1 WHERE id = ?", run_id)
                self._load()
                query = "SELECT id, record FROM praval_calls WHERE run_id = ? AND round = ? ORDER BY position"
                for id, text in connection.rows(query, run_id, self._round):
                    self.saved.records.append(record := _record(CallRecord, id, text))
                    if record.state == "started":
                        record.state = "unknown"
                        _update(connection, record)
        self.saved.request = _request(connection, run_id)

    def _load(self) -> bool:
        """Whether the run has finished, in which case it needs no lock."""
        query = "SELECT finished, fence, round, progress FROM praval_runs WHERE id = ?"
        if not (rows := self._connection.rows(query, self._run_id)):
            raise _not_found("paused run", self._run_id)
        self._finished, self._fence, self._round = bool(rows[0][0]), rows[0][1], rows[0][2]
        self.saved = Saved({}, _object(self._run_id, rows[0][3]), self._finished, [])
        return self._finished

    @contextmanager
    def _fenced(self) -> Iterator[Connection]:
        with self._writing, self._connection.transaction():
            sql = "UPDATE praval_runs SET updated = ? WHERE id = ? AND fence = ?"
            if not self._connection.execute(sql, time.time(), self._run_id, self._fence).rowcount:
                raise RunBusyError(f"Another caller has taken over {self._run_id}, so this one has stopped.")
            yield self._connection

    def record(self, record: CallRecord) -> None:
        with self._fenced() as connection:
            _update(connection, record)

    def resolve_unknown(self, record: CallRecord, *, idempotent: bool) -> None:
        """Make the call ready again, or else a person's to settle. A person who was faster wins."""
        with self._fenced() as connection:
            record.state, record.idempotent = "ready" if idempotent else "unknown", idempotent
            sql = "UPDATE praval_calls SET state = ?, record = ? WHERE id = ? AND state = 'unknown'"
            if not connection.execute(sql, record.state, _text(record), record.id).rowcount:
                vars(record).update(vars(_call(connection, record.id)))

    def save(
        self, progress: Any, new_round: list[CallRecord] | None = None, *, finished: bool = False
    ) -> None:
        round = self._round + bool(new_round)
        with self._fenced() as connection:
            sql = "UPDATE praval_runs SET progress = ?, round = ?, finished = ? WHERE id = ?"
            connection.execute(sql, _text(progress), round, int(finished), self._run_id)
            _add_calls(connection, round, new_round or [])
        self._round, self._finished = round, finished

    def release(self) -> None:
        with self._writing:
            unlock, self._unlock = self._unlock, None
            if unlock is not None:
                unlock()
                if self._finished:
                    self._database.forget_lock(self._run_id)
            self._connection.close()

    def __del__(self) -> None:
        """A claim whose caller was cancelled just as it was granted has nobody else to release it."""
        self.release()


def _text(value: Any) -> str:
    try:
        return dumps_whole(value.model_dump() if isinstance(value, CallRecord) else value).decode()
    except ValueError as error:
        raise StoreError(f"The run cannot be stored: {error}. Keep such objects in `deps`.") from None


def _object(id: str, text: str) -> dict[str, Any]:
    try:
        return dict(loads_whole(text))
    except (ValueError, TypeError):
        raise _damaged(id) from None


def _record(kind: type[R], id: str, text: str) -> R:
    try:
        return kind.model_validate(_object(id, text))
    except ValueError:
        raise _damaged(id) from None


def _add_calls(connection: Connection, round: int, records: list[CallRecord]) -> None:
    now = time.time()
    for position, record in enumerate(records):
        values = (record.id, record.run_id, round, position, record.state, now, _text(record))
        connection.execute("INSERT INTO praval_calls VALUES (?, ?, ?, ?, ?, ?, ?)", *values)


def _update(connection: Connection, record: CallRecord) -> None:
    sql = "UPDATE praval_calls SET state = ?, record = ? WHERE id = ?"
    connection.execute(sql, record.state, _text(record), record.id)


def _call(connection: Connection, id: str) -> Intervention:
    for (text,) in connection.rows("SELECT record FROM praval_calls WHERE id = ?", id):
        return _record(Intervention, id, text)
    raise _not_found("intervention", id)


def _request(connection: Connection, run_id: str) -> dict[str, Any]:
    for (text,) in connection.rows("SELECT request FROM praval_requests WHERE run_id = ?", run_id):
        return _object(run_id, text)
    raise _not_found("paused run", run_id)


def _damaged(id: str) -> DamagedRecord:
    return DamagedRecord(f"The stored record of {id} is damaged. Restore it from a backup, or delete it.")


def _not_found(what: str, id: str) -> NotFoundError:
    return NotFoundError(f"The store has no {what} {id!r}. Check the id, and `store=` or PRAVAL_STORE.")


def _wrong_state(call: Intervention, expected: CallState) -> StoreError:
    if call.state in ("pending", "unknown") and call.state != expected:
        cure = "approve or reject" if call.state == "pending" else "settle"
        return StoreError(f"{call.id} is {call.state}, not {expected}; {cure} it instead.")
    if call.state == "started":
        return AlreadyDecidedError(f"{call.id} is running now, so there is nothing to decide.")
    last = call.decisions[-1] if call.decisions else None
    by = f": {last.action}, by {last.reviewer} at {last.at:%Y-%m-%d %H:%M:%S} UTC" if last else ""
    return AlreadyDecidedError(f"{call.id} needs no further decision{by}.")
