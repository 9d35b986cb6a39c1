"""What a run store must do.

Every method blocks, so async callers use a thread. All are safe from any thread.
"""

from typing import Protocol

from praval.store.catalogue import ListedRun, RunFilter
from praval.store.conversations import Conversations
from praval.store.database import Database
from praval.store.log import Claim, Claimer, Listing, Relisting, RunName, Status, Ties, Write
from praval.store.map_jobs import MapJobs
from praval.store.schedule import Schedule
from praval.store.tails import Tail


class Store(Protocol):
    """The runs of one tenant, or those that have none. To it, another tenant's run does not exist.

    A run that began inside a tool is an inner run, and its `outer` is the id of the outermost run, which
    need not be stored yet. Only `prepare`, `add` and `add_claimed` create the store. Anything else finds
    nothing in one that is not there.
    """

    conversations: Conversations
    schedule: Schedule
    map_jobs: MapJobs

    def seen_by(self, tenant: str | None, *, all_tenants: bool = False) -> "Store":
        """The same store, with the same connections and lock, for another tenant.

        `all_tenants` widens `abandoned`, `listing`, `waiting`, `runs`, `page_of_runs`, `tenants` and
        `prune`. The other methods are about one run, which only its tenant can name.
        """

    @property
    def database(self) -> Database:
        """For tables that are not about runs. Call `prepare` first, and use it in a `with` block."""

    def prepare(self) -> None:
        """Raise now if the store cannot be written."""

    def add(
        self, run_id: str, request: str, write: Write, outer: str | None = None, ties: Ties = ...
    ) -> None:
        """Save a run that nobody claims yet. Raises `RunExists`."""

    def add_claimed(
        self, run_id: str, request: str, outer: str | None = None, write: Write = ..., ties: Ties = ...
    ) -> Claim:
        """Save a run that is claimed from its first moment. Raises `RunExists`."""

    def set_free(self, run_id: str) -> None:
        """Make an inner run a run like any other, which no longer depends on its outer run."""

    def adopt(self, run_id: str, outer: str | None) -> None:
        """Give a run another outer run, or none, unless the one that it has is still open."""

    def has(self, run_id: str) -> bool:
        """Whether the run can be read. One that was pruned cannot, though its id stays taken."""

    def claim(self, run_id: str, claimer: Claimer = ...) -> Claim:
        """Raises `NotFoundError` or `RunBusyError`. A finished run may be claimed by any number at once."""

    def claim_abandoned(self, run_id: str) -> Claim | None:
        """Claim the run only if it is still abandoned. It never waits."""

    def abandoned(self, run_id: str | None = None) -> list[RunName]:
        """The unfinished runs whose last claimer died, or left them untidy.

        `run_id` asks about one run and its inner runs.
        """

    def request_of(self, run_id: str) -> str:
        """Raises `NotFoundError`."""

    def tail(self, run_id: str) -> Tail:
        """For reading the run without its claim. Raises `NotFoundError`."""

    def post(self, run_id: str, record: str) -> None:
        """Append a message or a cancel, which needs no claim.

        Raises `NotFoundError`, and `ListingChanged` if the run is no longer open.
        """

    def listing(self, call_id: str) -> Listing:
        """Raises `NotFoundError`."""

    def waiting(self, run_id: str | None = None, *, with_metadata: bool = False) -> list[Listing]:
        """The `pending` and `unknown` calls of open runs, oldest first, and in call order within a round.

        `run_id` asks about one run and its inner runs. No call waits whose outer run has finished or failed.
        """

    def decide(self, record: str, relisting: Relisting) -> None:
        """Append a reviewer's record, which needs no claim.

        Raises `ListingChanged` if the call has moved, or its run is no longer open.
        """

    def runs(self, status: Status) -> list[RunName]:
        """The runs that have this status, oldest first, without inner runs."""

    def page_of_runs(self, wanted: RunFilter, before: int | None, size: int | None) -> list[ListedRun]:
        """Newest first, some of the runs whose number is below `before`. It is empty after the last."""

    def listed_run(self, run_id: str) -> ListedRun | None:
        """One run as a page has it, or `None` if the store lacks it."""

    def tenants(self) -> list[str | None]:
        """Those that have an open or a failed run, in order of name, with `None` first."""

    def delete(self, run_id: str) -> None:
        """Prune one run now, with its inner runs. Raises `NotFoundError` or `RunBusyError`."""

    def prune(self, before: float) -> int:
        """Delete the unclaimed runs that finished or failed before that Unix time, and count them.

        An inner run goes with its outer run, whatever its own status. If the outer run was never stored, it
        goes by its own status, but not within a day of its end. Old map jobs go too, and are not counted.
        """

    def close(self) -> None:
        """Close the idle connections. The store opens new ones if it is used again."""
