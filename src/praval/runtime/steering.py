"""`send`, which both kinds of stream and a prepared run have."""

from praval.run.driver import Driver
from praval.run.inbox import Sendable


class Steerable:
    """A caller's hold on a run that may be under way."""

    __slots__ = ()

    driver: Driver

    def send(self, message: Sendable) -> None:
        """Add a user's message to the run. It never waits, and is safe from any thread.

        The message joins the history before the next step, after the results of any open round. It keeps a
        run going that was about to end. If the run ends otherwise first, it is in `response.undelivered`.

        Args:
            message: Text, parts, or a whole `user` message.

        Raises:
            RunEndedError: The run has finished, paused, failed or been closed.
            InvalidRequestError: The message is empty, or is not a user's.

        Example:
            ```python
            events.send("Use the staging database.")
            ```
        """
        self.driver.inbox.put(message)
