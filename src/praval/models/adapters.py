"""The shapes of object that `ModelRuntime` accepts in place of a model string.

An adapter makes one attempt. It may also have `name`, `model`, `capabilities` (a dict) and `api_key`
attributes, and a native or sync one may add `astream(request)` or `stream(request)`.
"""

from typing import Any, Protocol

from praval.models.request import ModelRequest
from praval.models.response import ModelResponse


class AsyncAdapter(Protocol):
    async def ainvoke(self, request: ModelRequest, /) -> ModelResponse | str: ...


class SyncAdapter(Protocol):
    def invoke(self, request: ModelRequest, /) -> ModelResponse | str: ...


class TextAdapter(Protocol):
    def generate(self, messages: list[dict[str, Any]], /) -> str: ...


Adapter = AsyncAdapter | SyncAdapter | TextAdapter
