"""What a run store must do. To a store, requests and records are JSON text that it never looks into.

Every method blocks, so async callers use a thread. All are safe from any thread.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from praval.errors import StoreError

Status = Literal["open", "failed", "finished"]


class ListingChanged(StoreError):
    """Somebody else has moved a listed call since it was read, so nothing of the write was kept."""


class Version(NamedTuple):
    """Tells one state of a listed call from any later one."""

    state: str
    decisions: int


class Listing(NamedTuple):
    """A call that waits or has waited for a person, as the log has it now.

    It repeats what the log says, so that a reviewer's list never needs a run's whole log.
    """

    id: str
    run_id: str
    version: Version
    text: str


class Relisting(NamedTuple):
    """A listing to store, on condition that nobody has changed the call meanwhile."""

    listing: Listing
    replaces: Version | None
    """The version that the store must still hold, or `None` for a call that is new to the list."""


class Write(NamedTuple):
    """Records to append, with what follows from them. All of it is kept, or none."""

    records: Sequence[str]
    relistings: Sequence[Relisting] = ()
    status: Status | None = None
    """The run's new status, if the records change it."""


class Claim(Protocol):
    """The right to advance one run. It ends with `release` or with its process, and never by a timer."""

    def read(self) -> list[str]:
        """The run's records, oldest first."""

    def append(self, write: Write) -> None:
        """Raises `RunBusyError` if another caller has taken the run over, and `ListingChanged`."""

    def release(self, *, tidy: bool) -> None:
        """Never raises. Unless it is left `tidy`, with no call running, the run counts as abandoned."""


class Store(Protocol):
    """Only `prepare` and `add` create the store. Anything else finds nothing in one that is not there."""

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
