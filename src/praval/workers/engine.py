"""What decides when and where a worker's runs are advanced."""

from typing import Literal, NamedTuple, Protocol

import anyio


class Advanced(NamedTuple):
    """What came of one attempt to advance a run."""

    outcome: Literal["ended", "paused", "left", "busy", "refused"]
    """A run that has `ended` has finished, failed or been deleted. One that has `left` was halted or taken
    over, or its store failed. A `busy` one is another process's. A `refused` one does not fit this worker."""
    deadline: float | None = None
    """For a paused run, the Unix time at which the first of its approvals runs out."""


class Engine(Protocol):
    """It has the worker's `Desk` advance each run that is due."""

    async def serve(self, ready: anyio.Event) -> None:
        """Set `ready` on starting. Return once `stop` has been called and no run is being advanced."""

    def nudge(self) -> None:
        """This process has just made a run due. Safe from any thread."""

    def stop(self) -> None:
        """Take no more work. The worker itself asks the runs to leave."""
