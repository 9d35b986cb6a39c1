"""What a library must do to take part in the durable long run."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple


class Way(NamedTuple):
    """An open store, and one way of making runs in it."""

    run: Callable[[str, str], Awaitable[dict | None]]
    """Makes the run of a name and a prompt. This is what is timed. It may give figures of its own."""
    stored_results: Callable[[str], Awaitable[list[str]]]
    """Reads a finished run's tool results back from the store."""
