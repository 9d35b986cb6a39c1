"""The shapes of object that `ModelRuntime` accepts in place of a model string.

An adapter makes one attempt. It may also have `name`, `model`, `capabilities` (a dict) and `api_key`
attributes, and a native or sync one may add `astream(request)` or `stream(request)`. A stream
yields events or strings, singly or in lists that arrived together.
"""

from typing import Any, Protocol

from praval.models.request import ModelRequest
from praval.models.response import ModelResponse


class AsyncAdapter(Protocol):
    """It runs on the caller's loop."""

    async def ainvoke(self, request: ModelRequest, /) -> ModelResponse | str: ...


class SyncAdapter(Protocol):
    """It runs in a worker thread."""

    def invoke(self, request: ModelRequest, /) -> ModelResponse | str: ...


class TextAdapter(Protocol):
    """It runs in a worker thread, and is given only the role and the text of each message."""

    def generate(self, messages: list[dict[str, Any]], /) -> str: ...


Adapter = AsyncAdapter | SyncAdapter | TextAdapter
