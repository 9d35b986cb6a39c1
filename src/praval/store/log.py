"""What goes into a store and comes out. Requests and records are JSON text."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from praval.errors import StoreError

Status = Literal["open", "failed", "finished"]


class ListingChanged(StoreError):
    """Somebody else has moved a listed call since it was read, so nothing of the write was kept."""


class RunExists(StoreError):
    """The tenant has a run with that id, or had one that has been pruned."""


class RunName(NamedTuple):
    """Tells a run from all others. An id alone does that only within one tenant."""

    tenant: str | None
    id: str
    outer: str | None = None
    """If the run began inside a tool, the id of the outermost run."""

    @property
    def outermost(self) -> "RunName":
        return self if self.outer is None else RunName(self.tenant, self.outer)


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
    # The rest is about the call's run. A store fills it in when it reads, and ignores it when it writes.
    tenant: str | None = None
    outer: str | None = None
    run_status: Status = "open"
    metadata: str | None = None

    @property
    def run(self) -> RunName:
        return RunName(self.tenant, self.run_id, self.outer)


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
