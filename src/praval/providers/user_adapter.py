"""Call a user's adapter in one way, whether it is native, sync or text only."""

import inspect
import threading
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from praval._background import close_in_thread
from praval._concurrency import in_thread
from praval.errors import CapabilityError, ConfigurationError
from praval.models import ModelMessage, ModelRequest
from praval.providers.open_streams import OpenStreams

END = object()
"""What `anext` and `next` give here when a stream is over."""

_NOT_FOR_THE_MODEL = {
    "messages",
    "max_tool_rounds",
    "max_reasks",
    "capabilities",
    "provider_options",
    "metadata",
    "deps",
    "hooks",
    "compaction",
    "cache",
}


class UserAdapter:
    """Those of an adapter's methods that an object has. What they give is not yet checked."""

    def __init__(self, adapter: object) -> None:
        self._invoke = _method(adapter, "ainvoke") or _method(adapter, "invoke")
        self._stream = _method(adapter, "astream") or _method(adapter, "stream")
        self._generate = None if self._invoke or self._stream else _method(adapter, "generate")
        self.can_invoke = bool(self._invoke or self._generate)
        self.can_stream = bool(self._stream)
        if isinstance(adapter, type) or not (self.can_invoke or self.can_stream):
            given = "a class" if isinstance(adapter, type) else type(adapter).__name__
            raise ConfigurationError(
                "model must be a 'provider:model' string, or an adapter object with `ainvoke`, `invoke` or "
                f"`generate`, not {given}."
            )
        self._is_async_stream = _method(adapter, "astream") or inspect.isasyncgenfunction(self._stream)
        self.name = _text(adapter, "name") or type(adapter).__name__
        self.model = _text(adapter, "model") or "default"

    def require_fit(self, request: ModelRequest, who: str) -> None:
        """Refuse whatever a text-only adapter would lose."""
        if self._generate is None:
            return
        lost = list(request.model_dump(exclude_defaults=True, exclude=_NOT_FOR_THE_MODEL))
        if any(message.media or message.tool_calls for message in request.messages):
            lost.append("media or tool calls")
        if lost:
            raise CapabilityError(
                f"{who} has only `generate`, which cannot be given {name}; remove that, or give "
                "the adapter an `invoke(request)`."
                for name in lost
            )

    async def invoke(self, request: ModelRequest) -> Any:
        function = self._invoke or self._generate
        assert function is not None
        argument = request if self._invoke else [_as_plain_dict(message) for message in request.messages]
        async with aclosing(OpenStreams()) as opened:
            with opened.noting():
                if inspect.iscoroutinefunction(function):
                    return await function(argument)
                answer = await in_thread(function, argument)
                # A decorator may hide that a method is async.
                return await answer if inspect.isawaitable(answer) else answer

    def stream(self, request: ModelRequest) -> AsyncGenerator[Any, None]:
        assert self._stream is not None
        start = partial(self._stream, request)
        return _native_stream(start) if self._is_async_stream else _stream_in_threads(start)


def _method(adapter: object, name: str) -> Callable[..., Any] | None:
    found = getattr(adapter, name, None)
    return found if callable(found) else None


def _text(adapter: object, name: str) -> str | None:
    found = getattr(adapter, name, None)
    return found if isinstance(found, str) else None


def _as_plain_dict(message: ModelMessage) -> dict[str, str]:
    """A text-only adapter has no field for the speaker's name, so that goes before the text."""
    content = f"{message.name}: {message.text}" if message.name else message.text
    return {"role": message.role, "content": content}


async def _native_stream(start: Callable[[], Any]) -> AsyncGenerator[Any, None]:
    async with aclosing(OpenStreams()) as opened:
        with opened.noting():
            source = start()
            if inspect.isawaitable(source):
                source = await source
        try:
            iterator = aiter(source)
            while True:
                with opened.noting():
                    item = await anext(iterator, END)
                if item is END:
                    return
                yield item
        finally:
            if hasattr(source, "aclose"):
                await source.aclose()


async def _stream_in_threads(start: Callable[[], Iterable[Any]]) -> AsyncGenerator[Any, None]:
    steps = _ThreadSteps(start)
    try:
        while (item := await in_thread(steps.next)) is not END:
            yield item
    finally:
        steps.close()


class _ThreadSteps:
    """A sync iterator, stepped from worker threads, that can be abandoned in the middle of a step."""

    def __init__(self, start: Callable[[], Iterable[Any]]) -> None:
        self._start = start
        self._source: Any = None
        self._iterator: Iterator[Any] | None = None
        self._stepping = threading.Lock()
        self._closed = False

    def next(self) -> Any:
        with self._stepping:
            if self._closed:
                return END
            if self._iterator is None:
                self._source = self._start()
                self._iterator = iter(self._source)
            item = next(self._iterator, END)
            if item is END:
                self._closed = True
            return item

    def close(self) -> None:
        """Closing may block, and must wait for a step in progress, so it gets a thread of its own."""
        if self._closed:
            return
        self._closed = True
        close_in_thread(self._close_source)

    def _close_source(self) -> None:
        # Nobody is left to tell of a failure.
        with self._stepping, suppress(Exception):
            source = self._source
            self._source = None
            self._iterator = None
            if hasattr(source, "close"):
                source.close()
