"""Which runs a worker has to look at.

A worker's run is due from the moment that it is stored. A decision or a post makes it due again, in the same
write, and counts as a wake. A worker that has seen to a run says so, unless there has been a wake since.

Without a scheduler, two workers may both find a run due. So each claims it only at the wakes it has seen,
and the claim is itself a wake. One worker's late word then cannot hide a run that another has died with.
"""

import time
from typing import NamedTuple

from praval._json import dumps, loads
from praval.errors import ConfigurationError
from praval.store.claims import RUN_ROWS, RunRow
from praval.store.log import RunName
from praval.store.tables import WAKE
from praval.store.view import View

MAX_WORKER_NAME_LENGTH = 200


def checked_worker_name(name: object) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_WORKER_NAME_LENGTH and name.isprintable()):
        raise ConfigurationError(
            f"A worker's name must have 1 to {MAX_WORKER_NAME_LENGTH} printable characters."
        )
    return name


def queue_of(name: str, tenant: str | None) -> str:
    """A worker is named within its runtime's tenant, so that no other takes its runs up with another key."""
    return dumps([name, tenant]).decode()


def name_of_worker(queue: str) -> str:
    name: str = loads(queue)[0]
    return name


class DueRun(NamedTuple):
    name: RunName
    number: int
    wakes: int


class Schedule:
    """That of all tenants, since one worker may serve them all."""

    def __init__(self, view: View) -> None:
        self._view = view

    def store_id(self) -> str:
        """It is drawn when the store is created."""
        with self._view.created() as owner:
            store_id: str = owner.database.rows("SELECT id FROM praval_identity")[0][0]
        return store_id

    def due(self, queue: str, only_free: bool) -> list[DueRun]:
        """Oldest first, whatever their status. With `only_free`, none that a live process is advancing."""
        query = f"{RUN_ROWS} WHERE worker = ? AND due <= ? ORDER BY number"
        with self._view.opened() as owner:
            if owner is None:
                return []
            runs = [RunRow(*row) for row in owner.database.rows(query, queue, time.time())]
            busy = owner.busy_among(runs) if only_free else set()
        return [DueRun(run.name, run.number, run.wakes) for run in runs if run not in busy]

    def mark_seen(self, run: DueRun, due_again: float | None) -> None:
        with self._view.created() as owner:
            owner.database.change(
                "UPDATE praval_runs SET due = ? WHERE number = ? AND (wakes = ? OR status != 'open')",
                due_again,
                run.number,
                run.wakes,
            )

    def wake(self, number: int) -> None:
        with self._view.created() as owner:
            owner.database.change(f"{WAKE} AND number = ?", number)
