"""What a run store must do.

Every method blocks, so async callers use a thread. All are safe from any thread.
"""

from typing import Protocol

from praval.store.database import Database
from praval.store.log import Claim, Listing, Relisting, Status, Write


class Store(Protocol):
    """Only `prepare` and `add` create the store. Anything else finds nothing in one that is not there."""

    @property
    def database(self) -> Database:
        """For tables that are not about runs. Call `prepare` first, and use it in a `with` block."""

    def prepare(self) -> None:
        """Raise now if the store cannot be written."""

    def add(self, run_id: str, request: str, write: Write) -> None:
        """Save a run that nobody claims yet."""

    def claim(self, run_id: str) -> Claim:
        """Raises `NotFoundError` or `RunBusyError`. A finished run may be claimed by any number at once."""

    def claim_abandoned(self, run_id: str) -> Claim | None:
        """Claim the run only if it is still abandoned. It never waits."""

    def abandoned(self, run_id: str | None = None) -> list[str]:
        """The unfinished runs whose last claimer died, or left them untidy. `run_id` asks about one."""

    def request_of(self, run_id: str) -> str:
        """Raises `NotFoundError`."""

    def listing(self, call_id: str) -> Listing:
        """Raises `NotFoundError`."""

    def waiting(self, run_id: str | None = None) -> list[Listing]:
        """The `pending` and `unknown` calls of open runs, oldest first, and in call order within a round."""

    def decide(self, record: str, relisting: Relisting) -> None:
        """Append a reviewer's record, which needs no claim. Raises `ListingChanged`."""

    def runs(self, status: Status) -> list[str]:
        """The ids of the runs that have this status, oldest first."""

    def prune(self, before: float) -> int:
        """Delete the unclaimed runs that finished or failed before that Unix time, and count them."""

    def close(self) -> None:
        """Close the idle connections. The store opens new ones if it is used again."""
