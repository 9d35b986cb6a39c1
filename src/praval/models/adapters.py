"""The shapes of object that `ModelRuntime` accepts in place of a model string.

An adapter makes one attempt. It may also have `name`, `model`, `capabilities` (a dict) and `api_key`
attributes, and a native or sync one may add `astream(request)` or `stream(request)`. A stream
yields events or strings, singly or in lists that arrived together.
"""

from typing import Any, Protocol

from praval.models.request import ModelRequest
from praval.models.response import ModelResponse


class AsyncAdapter(Protocol):
    """An adapter with async methods, which run on the caller's loop."""

    async def ainvoke(self, request: ModelRequest, /) -> ModelResponse | str:
        """Make one attempt at `request`, and give the model's turn or only its text."""
        ...


class SyncAdapter(Protocol):
    """An adapter with sync methods, which run in a worker thread."""

    def invoke(self, request: ModelRequest, /) -> ModelResponse | str:
        """Make one attempt at `request`, and give the model's turn or only its text."""
        ...


class TextAdapter(Protocol):
    """An adapter for text alone, which runs in a worker thread."""

    def generate(self, messages: list[dict[str, Any]], /) -> str:
        """Give the answer to `messages`, each of which is a dict with `role` and `content`."""
        ...


Adapter = AsyncAdapter | SyncAdapter | TextAdapter
"""Any object that `ModelRuntime` takes in place of a model's name."""
