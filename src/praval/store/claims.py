"""Who may advance a run, or a map job.

A claimed run's row names an owner, which is a process, and a fence, which is new with each claim. The owner's
lock tells others whether they may take the run over. The fence stops the writes of whoever had it before.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple, Protocol, TypeVar

from praval._background import start_upkeep
from praval.errors import NotFoundError, RunBusyError, StoreError
from praval.store.database import Database, NewRun, new_token
from praval.store.log import ANY_CLAIMER, Claimer, Correspondent, RunExists, RunName, Write
from praval.store.pieces import delete_pieces_of
from praval.store.records import Appender, add_run, read_posts, read_records
from praval.store.relay import Relay
from praval.store.tables import IS_KEPT, NAMED, NOBODY
from praval.store.tails import Lookout
from praval.store.writers import Writers

_RELEASE_RETRY_SECONDS = 0.2

RUN_COLUMNS = "number, tenant, id, outer_id, status, owner, fence, ticket, wakes"
RUN_ROWS = f"SELECT {RUN_COLUMNS} FROM praval_runs"


class RunRow(NamedTuple):
    """A row of `praval_runs`, as it was when it was read."""

    number: int
    tenant: str
    id: str
    outer: str | None
    status: str
    owner: int | None
    fence: int
    ticket: float | None
    wakes: int

    @property
    def name(self) -> RunName:
        return RunName(self.tenant or None, self.id, self.outer)


def find_run(database: Database, tenant: str, run_id: str) -> RunRow | None:
    found = database.rows(f"{RUN_ROWS} WHERE {NAMED}", tenant, run_id)
    return RunRow(*found[0]) if found else None


class Claimable(Protocol):
    """The row of a run or of a map job."""

    @property
    def owner(self) -> int | None: ...
    @property
    def fence(self) -> int: ...


C = TypeVar("C", bound=Claimable)


class Release(Protocol):
    """The end of a claim, which the database has yet to be told."""

    @property
    def fence(self) -> int: ...
    def write(self, database: Database) -> None: ...


class RunRelease(NamedTuple):
    """The `Release` of a run."""

    tenant: str
    run_id: str
    fence: int
    tidy: bool

    def write(self, database: Database) -> None:
        database.change(
            """UPDATE praval_runs SET owner = ?, fence = ?, ticket = NULL
            WHERE tenant = ? AND id = ? AND fence = ? AND status != 'finished'""",
            None if self.tidy else NOBODY,
            new_token(),
            self.tenant,
            self.run_id,
            self.fence,
            retry=False,
        )


class Owner:
    """This process, as the holder of claims in one database."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.relay = Relay(database)
        self.lookout = Lookout(database)
        self.writers = Writers()
        """It is closed with the last claim."""
        self.id = new_token()
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._in_use: set[int] = set()
        """The fences of the claims that a caller still has."""
        self._unreleased = 0
        """How many claims the database may still show as ours."""
        self._late: SimpleQueue[Release | None] = SimpleQueue()
        """What the releasing thread is to do. Each thread has a queue of its own, and `None` ends it."""

    @property
    def is_this_process(self) -> bool:
        """A forked child inherits its parent's claims, and must neither use nor end them."""
        return self._pid == os.getpid()

    def abandoned_among(self, runs: Sequence[C]) -> list[C]:
        """The runs whose owner is dead, or has no use for its claim any more."""
        owners = {run.owner for run in runs if run.owner is not None and not self._is_given_up(run)}
        dead = self.database.locks.dead(owners) if owners else set()
        return [run for run in runs if run.owner in dead or self._is_given_up(run)]

    def busy_among(self, runs: Sequence[C]) -> set[C]:
        """The runs that a live process is advancing."""
        return {run for run in runs if run.owner is not None}.difference(self.abandoned_among(runs))

    def _is_given_up(self, run: Claimable) -> bool:
        return run.owner == NOBODY or (run.owner == self.id and run.fence not in self._in_use)

    def take(self, run: RunRow, claimer: Claimer = ANY_CLAIMER) -> "SqlClaim | None":
        """Claim the run, unless it has been claimed or released since it was read."""
        changes = "unjoined = CASE WHEN conversation IS NULL THEN 0 ELSE 1 END"
        condition = "TRUE"
        if claimer.wakes is not None:
            changes += f", due = 0, wakes = {claimer.wakes + 1:d}"
            condition = f"wakes = {claimer.wakes:d}"
        fence = self.begin_claim()
        try:
            # The new fence matches as well, in case the statement runs twice.
            is_ours = self.database.change(
                f"""UPDATE praval_runs SET owner = ?, fence = ?, ticket = ?, {changes}
                WHERE number = ? AND (fence = ? OR (fence = ? AND {condition}))
                AND status != 'finished' AND {IS_KEPT}""",
                self.id,
                fence,
                claimer.ticket,
                run.number,
                fence,
                run.fence,
            )
        except BaseException:
            # It may have been written all the same.
            self.release_later(RunRelease(run.tenant, run.id, fence, tidy=run.owner is None))
            raise
        if not is_ours:
            self._end(fence)
            return None
        claim = SqlClaim(self, run, fence)
        if run.owner is not None:
            with suppress(StoreError):  # No reader sees them, so at worst they stay until the run ends.
                delete_pieces_of(self.database, run.number, run.fence)
        return claim

    def add(self, new: NewRun, write: Write) -> "SqlClaim":
        """Store a run that is ours from its first moment. Raises `RunExists`."""
        fence = self.begin_claim()
        try:
            add_run(self.database, new._replace(owner=self.id, fence=fence), write)
            run = find_run(self.database, new.tenant, new.id)
            if run is None:
                raise RunBusyError(f"Another caller has taken over {new.id}, so this one has stopped.")
        except RunExists:
            self._end(fence)
            raise
        except BaseException:
            # It may have been written all the same.
            self.release_later(RunRelease(new.tenant, new.id, fence, tidy=False))
            raise
        return SqlClaim(self, run, fence)

    def release(self, release: Release) -> None:
        is_released = False
        try:
            is_released = self._try_release(release)
        finally:
            if not is_released:
                self.release_later(release)

    def release_later(self, release: Release) -> None:
        """Leave it to the thread. The garbage collector calls this at any point, so it takes no lock."""
        self._in_use.discard(release.fence)
        self._late.put(release)

    def _try_release(self, release: Release) -> bool:
        self.relay.remove(release.fence)
        try:
            release.write(self.database)
        except StoreError:
            return False
        self._end(release.fence)
        return True

    def begin_claim(self) -> int:
        """Get ready for a claim, and give its fence."""
        # The lock comes first, or others would find a claim whose owner looks dead.
        self.database.locks.take(self.id)
        fence = new_token()
        with self._lock:
            if self._unreleased == 0:
                self._late = SimpleQueue()
                start_upkeep(partial(self._release_late_ones, self._late), "praval-claims")
            self._unreleased += 1
            self._in_use.add(fence)
        self.database.add_user()
        return fence

    def _end(self, fence: int) -> None:
        with self._lock:
            self._in_use.discard(fence)
            self._unreleased -= 1
            if self._unreleased == 0:
                self._late.put(None)
                self.writers.close()
                self.writers = Writers()
        self.database.remove_user()

    def _release_late_ones(self, late: SimpleQueue[Release | None]) -> None:
        """Without this, other processes would find such runs busy for as long as this one lives."""
        while (release := late.get()) is not None:
            while not self._try_release(release):
                time.sleep(_RELEASE_RETRY_SECONDS)


class SqlClaim:
    """The claim of an unfinished run."""

    def __init__(self, owner: Owner, run: RunRow, fence: int) -> None:
        self._owner = owner
        self._run = run
        self._fence = fence
        self._appender = Appender(owner.database, run.number, fence)
        self._writing = threading.Lock()
        # A caller that is cancelled just as its claim is granted never sees it, and so cannot release it.
        dropped = RunRelease(run.tenant, run.id, fence, tidy=False)
        self._on_drop = weakref.finalize(self, owner.release_later, dropped)
        self._on_drop.atexit = False

    def read(self) -> list[str]:
        self._check_process()
        with self._owner.database:
            return read_records(self._owner.database, self._run.number)

    def append(self, write: Write) -> bool:
        self._check_process()
        with self._writing:
            if not self._on_drop.alive:
                raise RunBusyError(f"The claim of {self._run.id} has been released.")
            return self._appender.append(write)

    async def in_a_thread(self, writing: Callable[[], None]) -> None:
        self._check_process()
        await self._owner.writers.run(writing)

    def posts_after(self, count: int) -> list[str]:
        self._check_process()
        with self._owner.database:
            return read_posts(self._owner.database, self._run.number, count)

    def correspond(self, correspondent: Correspondent) -> None:
        self._owner.relay.add(self._run.number, self._fence, correspondent)

    def release(self, *, tidy: bool) -> None:
        if not self._owner.is_this_process:
            return
        with self._writing:
            if self._on_drop.detach():
                self._owner.release(RunRelease(self._run.tenant, self._run.id, self._fence, tidy))

    def _check_process(self) -> None:
        if not self._owner.is_this_process:
            raise RunBusyError(f"{self._run.id} is claimed by the process that this one was forked from.")


class FinishedClaim:
    """The claim of a finished run. Its log never changes again, so it excludes nobody."""

    def __init__(self, database: Database, run: RunRow) -> None:
        self._run_id = run.id
        self._records = read_records(database, run.number)
        if not self._records:
            raise NotFoundError(f"The run {run.id} has just been pruned.")

    def read(self) -> list[str]:
        return list(self._records)

    def append(self, write: Write) -> bool:
        raise RunBusyError(f"{self._run_id} has finished, so nothing can be added to it.")

    async def in_a_thread(self, writing: Callable[[], None]) -> None:
        writing()  # It cannot block, since every write is refused.

    def posts_after(self, count: int) -> list[str]:
        return []

    def correspond(self, correspondent: Correspondent) -> None:
        pass

    def release(self, *, tidy: bool) -> None:
        pass
