"""What the store needs from a database. SQLite and PostgreSQL each supply it.

SQL that is given to a database has `?` for its values, and must suit both.
"""

import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from praval.store.log import Write

Row = tuple[Any, ...]

PLACES_PER_RUN = 2**32
"""A record's place is its run's number times this, plus its sequence number, which counts from 1.

One integer is the only key that SQLite keeps without an index, which each append would have to write too.
"""

SEPARATOR = "\x1e"
"""Stands between the records of one write, which share a row. JSON never holds this character unescaped.

A row for each record would make SQLite split, and so write, more pages.
"""


def place_of(run: int, sequence: int) -> int:
    return run * PLACES_PER_RUN + sequence


def new_token() -> int:
    """A positive 64-bit number that nobody else has: an owner, a fence or the id of a write."""
    return secrets.randbelow(2**63 - 1) + 1


@dataclass(frozen=True, slots=True)
class StampedWrite:
    """A write, with what stays the same however often it is sent."""

    write: Write
    id: int = field(default_factory=new_token)
    """Stored with its records, so that a sender who got no reply can tell that they arrived."""
    at: float = field(default_factory=time.time)

    @property
    def joined_records(self) -> str:
        return SEPARATOR.join(self.write.records)


class NewRun(NamedTuple):
    """The columns of a run that is to be added."""

    tenant: str
    id: str
    outer: str | None
    request: str
    metadata: str | None
    worker: str | None = None
    conversation: int | None = None
    owner: int | None = None
    fence: int = 0

    @property
    def columns(self) -> dict[str, Any]:
        """Its fields, and the columns that follow from them."""
        due = None if self.worker is None else 0.0
        return self._asdict() | {"due": due, "unjoined": int(self.conversation is not None)}


class Transaction(Protocol):
    """Several statements that are kept together or not at all. Only changes to the tables need one."""

    def rows(self, sql: str, *values: Any) -> list[Row]: ...
    def execute(self, sql: str, *values: Any) -> None: ...
    def execute_many(self, sql: str, rows: Sequence[Row]) -> None: ...


class OwnerLocks(Protocol):
    """A lock for each process that has claims. It ends with the process, and so shows who is alive."""

    def take(self, owner: int) -> None:
        """Hold this process's lock, if it is not held yet, until the database closes."""

    def dead(self, owners: Iterable[int]) -> set[int]:
        """Those of the owners whose lock nobody holds."""


class Database(ABC):
    """One process's connections to one database. They stay open while a `with` block or a claim uses them."""

    locks: OwnerLocks
    counter_column: str
    """The type of a primary key that numbers its rows, and never uses a number again."""
    integer_key: str
    """The type of a primary key of 64 bits."""
    passing_table: str
    """The kind of table for rows that a crash may lose."""
    has_table: str
    """A query that gives a row if the named table exists."""

    def __init__(self) -> None:
        self._users = 0
        self._counting = threading.RLock()

    def __enter__(self) -> None:
        self.add_user()

    def __exit__(self, *error: object) -> None:
        self.remove_user()

    def add_user(self) -> None:
        with self._counting:
            self._users += 1

    def remove_user(self) -> None:
        with self._counting:
            self._users -= 1
            if self._users == 0:
                self._on_idle()

    def close_if_idle(self) -> None:
        with self._counting:
            if self._users == 0:
                self._close()

    @abstractmethod
    def _on_idle(self) -> None:
        """See to it that the database is closed, now or soon."""

    @abstractmethod
    def _close(self) -> None:
        """Close the connections and give up this process's lock. The next use opens them again."""

    @abstractmethod
    def find(self, *, create: bool) -> bool:
        """Whether there is a database to connect to, with or without tables."""

    @abstractmethod
    def tune(self) -> None:
        """Make the database cheap to append to. It holds the present format."""

    @abstractmethod
    def alter(self, work: Callable[[Transaction], None]) -> None:
        """Do `work` in a transaction, while no other process alters the tables. It may be called again."""

    @abstractmethod
    def rows(self, sql: str, *values: Any) -> list[Row]:
        """Run a query."""

    @abstractmethod
    def change(self, sql: str, *values: Any, retry: bool = True) -> int:
        """Run one statement and count the rows it changed. If a reply is lost, it may run twice."""

    @abstractmethod
    def change_in_passing(self, sql: str, *values: Any) -> None:
        """Change a passing table, without waiting for the disk and without a retry."""

    @abstractmethod
    def forget_deleted(self) -> None:
        """Remove the copies of deleted rows from the database's files, as far as that is up to a client."""

    @abstractmethod
    def add(self, run: NewRun, stamped: StampedWrite) -> bool:
        """Store a new run. It writes nothing and gives `False` if the id is taken."""

    @abstractmethod
    def append(self, run: int, sequence: int, fence: int | None, stamped: StampedWrite) -> bool:
        """Store a write whose first record gets that sequence number, or write nothing and give `False`.

        The number must be free, each listing must have the version that is to be replaced, and the run must
        have that fence. Without a fence, the run must be open, and the write wakes its outermost run.
        A new status deletes the run's pieces.
        """
