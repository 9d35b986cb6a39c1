"""What goes into a store and comes out. Requests and records are JSON text."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

from praval.errors import StoreError

Status = Literal["open", "failed", "finished"]


class ListingChanged(StoreError):
    """Somebody else has moved a listed call since it was read, so nothing of the write was kept."""


class RunExists(StoreError):
    """The tenant has a run with that id, or had one that has been pruned."""


class UnreadPost(StoreError):
    """A message or a cancel has come in just before the run's end, so nothing of the write was kept."""


class Ties(NamedTuple):
    """What a run belongs to, besides its tenant and any outer run."""

    worker: str | None = None
    conversation: int | None = None


NO_TIES = Ties()


class Claimer(NamedTuple):
    """How somebody asks for a run's claim."""

    waits: bool = True
    """It gives a live owner a moment to let go."""
    ticket: float | None = None
    """From a scheduler that runs one attempt at a time, and gives each a later ticket than the last."""
    wakes: int | None = None
    """From a worker that has found the run due with so many wakes. `schedule.py` says what follows."""

    def displaces(self, ticket: float | None) -> bool:
        """Whether the scheduler has given up on the owner that has this `ticket`, alive or not."""
        return ticket is not None and self.ticket is not None and ticket < self.ticket


ANY_CLAIMER = Claimer()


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
    outcome: str | None = None
    """It goes with `status`: the class of the run's error, or `cancelled`."""
    is_post: bool = False
    """It has one record, which somebody without the claim sends to the run: a message or a cancel."""
    posts_taken: int | None = None
    """If it is set, the write is refused with `UnreadPost` unless the log has just so many posts."""


class Correspondent(Protocol):
    """A run's side of its claim. A thread of the store calls these every 50 ms or so."""

    def take_pieces(self) -> tuple[list[str], int]:
        """What readers should see ahead of the log, and how many of the last pieces are still of use."""

    def on_posts(self) -> None:
        """The log has posts that may be new. It may block."""

    def on_displaced(self) -> None:
        """The claim is no longer this process's."""


class Claim(Protocol):
    """The right to advance one run. It ends with `release` or with its process, and never by a timer."""

    def read(self) -> list[str]:
        """The run's records, oldest first."""

    def append(self, write: Write) -> bool:
        """Gives `True` if others may have appended since the last write.

        Raises `RunBusyError` if another caller has taken the run over, `ListingChanged` and `UnreadPost`.
        """

    async def in_a_thread(self, writing: Callable[[], None]) -> None:
        """Call a function that appends, in one of the few threads that all claims share."""

    def posts_after(self, count: int) -> list[str]:
        """The posts in the log, without the first `count`."""

    def correspond(self, correspondent: Correspondent) -> None:
        """Serve it until the claim is released. This does not block."""

    def release(self, *, tidy: bool) -> None:
        """Never raises. Unless it is left `tidy`, with no call running, the run counts as abandoned."""
