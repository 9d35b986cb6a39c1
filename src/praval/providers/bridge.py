"""Drive a user's adapter, native or sync, under the same timeouts and errors as our own providers."""

import inspect
import os
import threading
import traceback
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from praval._concurrency import Expired, in_thread
from praval._secrets import Secrets
from praval.errors import (
    CapabilityError,
    ConfigurationError,
    InvalidResponseError,
    PravalError,
    ProviderError,
    ProviderTimeoutError,
    ProviderUnavailableError,
)
from praval.models import ModelMessage, ModelRequest, ModelResponse, ToolCall
from praval.profiles import Target
from praval.profiles.capabilities import checked_override
from praval.profiles.resolution import Row
from praval.providers.base import FAULT_OF_THE_TEST, Attempt, Waits
from praval.providers.services import SERVICES
from praval.wire.checked import CheckedRequest
from praval.wire.failures import failure_from
from praval.wire.pieces import OpenCall
from praval.wire.turn import Turn

_END = object()
# By name, since the libraries that an adapter uses are not ours to import.
_KIND_BY_CLASS_NAME: dict[str, type[ProviderError]] = {
    "Timeout": ProviderTimeoutError,
    "ConnectionError": ProviderUnavailableError,
    "TransportError": ProviderUnavailableError,
    "ClientPayloadError": ProviderUnavailableError,
    "ChunkedEncodingError": ProviderUnavailableError,
}
_NOT_FOR_THE_MODEL = {
    "messages",
    "max_tool_rounds",
    "max_reasks",
    "capabilities",
    "provider_options",
    "metadata",
    "deps",
}


class AdapterProvider:
    def __init__(
        self, adapter: Any, target: Target | None = None, api_key: str | None = None, destination: str = ""
    ) -> None:
        def method(*names: str) -> Callable[..., Any] | None:
            return next((found for name in names if callable(found := getattr(adapter, name, None))), None)

        self._invoke, self._stream = method("ainvoke", "invoke"), method("astream", "stream")
        self._generate = None if self._invoke or self._stream else method("generate")
        if isinstance(adapter, type) or not (self._invoke or self._stream or self._generate):
            raise ConfigurationError(
                "model must be a 'provider:model' string, or an adapter object with `ainvoke`, `invoke` or "
                f"`generate`, not {'a class' if isinstance(adapter, type) else type(adapter).__name__}."
            )
        name, model = _text(adapter, "name") or type(adapter).__name__, _text(adapter, "model") or "default"
        self.target = target or Target(name, model, "adapter")
        self.destination = destination
        self.state_tag = self.target.provider
        self.has_stream_path = self._stream is not None
        try:
            declared = checked_override(getattr(adapter, "capabilities", None) or {})
        except ValueError as error:
            raise ConfigurationError(f"The adapter {name} has invalid {error}") from None
        self.declared: Row | None = {"native_streaming": self.has_stream_path, **declared}
        holders = (adapter, getattr(adapter, "client", None))
        in_environment = (os.environ.get(key) for service in SERVICES.values() for key in service.key_env)
        held = (getattr(holder, "api_key", None) for holder in holders)
        self.secrets = Secrets([api_key, *held, *in_environment])

    def prepare(self, call: CheckedRequest) -> Attempt:
        request = call.request
        if self._generate:
            given = request.model_dump(exclude_defaults=True, exclude=_NOT_FOR_THE_MODEL)
            if any(message.media or message.tool_calls for message in request.messages):
                given["media or tool calls"] = True
            if given:
                raise CapabilityError(
                    f"{self.target} has only `generate`, which cannot be given {name}; remove that, or give "
                    "the adapter an `invoke(request)`."
                    for name in given
                )
        return partial(self._converse, call)

    async def _converse(self, call: CheckedRequest, turn: Turn, waits: Waits) -> AsyncGenerator[None, None]:
        reader = _Reader(turn)
        try:
            if self._stream and (call.stream or not self._invoke):
                async with aclosing(_events_of(self._stream, call.request)) as events:
                    while True:
                        with waits.next():
                            event = await anext(events, _END)
                        if event is _END:
                            break
                        waits.saw_event()
                        reader.take(event)
                        yield
                        if waits.loop.now() >= waits.deadline:
                            raise Expired
            else:
                with waits.next():
                    reader.take_whole(await self._call(call.request))
        except Expired:
            raise waits.timed_out(str(self.target)) from None
        except PravalError:
            raise
        except Exception as error:
            if FAULT_OF_THE_TEST in getattr(error, "__notes__", ()):
                raise
            raise self._translated(error) from None
        turn.finish = turn.finish or "stop"
        turn.close()

    async def _call(self, request: ModelRequest) -> Any:
        function = self._invoke or self._generate
        assert function is not None
        given = request if self._invoke else [_as_plain_dict(m) for m in request.messages]
        answer = (
            function(given) if inspect.iscoroutinefunction(function) else await in_thread(function, given)
        )
        return await answer if inspect.isawaitable(answer) else answer

    def _translated(self, error: Exception) -> ProviderError:
        """The original may hold a key, so only its redacted text is passed on."""
        if known := known_failure(error, str(self.target)):
            return known
        failure = ProviderError(f"{self.target} raised {type(error).__name__}: {error}")
        failure.add_note("".join(traceback.format_exception(error, chain=False)))
        return failure


def known_failure(error: Exception, who: str) -> ProviderError | None:
    """Our error for an SDK's or an HTTP library's exception, if it tells its cause."""
    response = getattr(error, "response", None)
    # google-genai calls the status `code`, and the body `details`.
    statuses = [getattr(holder, "status_code", None) for holder in (error, response)]
    statuses.append(getattr(error, "code", None))
    status = next((value for value in statuses if isinstance(value, int) and 200 <= value < 600), None)
    body = getattr(error, "body", None) or (status and getattr(error, "details", None))
    if status or isinstance(body, dict):
        headers = getattr(response, "headers", None) or getattr(error, "headers", None) or {}
        readable = isinstance(body, dict | list | str | bytes)
        return failure_from(status or 200, body if readable else str(error), headers, who)
    class_names = [parent.__name__ for parent in type(error).__mro__]
    for mark, kind in _KIND_BY_CLASS_NAME.items():
        if any(mark in name for name in class_names):
            return kind(f"{who} raised {type(error).__name__}: {error}")
    return None


def _as_plain_dict(message: ModelMessage) -> dict[str, str]:
    """A text-only adapter has no field for the speaker's name, so that goes before the text."""
    return {
        "role": message.role,
        "content": f"{message.name}: {message.text}" if message.name else message.text,
    }


def _text(holder: Any, name: str) -> str | None:
    return value if isinstance(value := getattr(holder, name, None), str) else None


class _Reader:
    """Writes an adapter's events, or its whole response, into the turn."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._open: dict[str, OpenCall] = {}
        self._saw_text = False

    def take(self, event: Any) -> None:
        turn, kind = self._turn, "text" if isinstance(event, str) else getattr(event, "type", None)
        if kind in ("text", "delta"):
            self._saw_text = True
            turn.add_text(event if kind == "text" else event.delta)
        elif kind == "reasoning_delta":
            turn.add_reasoning(event.delta)
        elif kind == "tool_call_delta":
            if event.id not in self._open:
                self._open[event.id] = turn.open_call(event.id, event.name)
            turn.add_arguments(self._open[event.id], event.delta)
        elif kind == "tool_call":
            self._take_call(event.tool_call)
        elif kind == "usage":
            turn.usage = event.usage
        elif kind == "final" or isinstance(event, ModelResponse):
            self.take_whole(getattr(event, "response", event))
        elif kind is None:
            raise InvalidResponseError(
                f"{turn.provider} yielded {type(event).__name__}; yield events or strings."
            )

    def take_whole(self, response: Any) -> None:
        turn = self._turn
        if isinstance(response, str):
            turn.add_text(response)
            return
        if not isinstance(response, ModelResponse):
            raise InvalidResponseError(
                f"{turn.provider} returned {type(response).__name__}; return a ModelResponse or a string."
            )
        if not turn.reasoning.parts:
            turn.add_reasoning(response.reasoning)
        if not self._saw_text:
            turn.add_text(response.content)
        if not turn.calls:
            for call in response.tool_calls:
                self._take_call(call)
        turn.usage = response.usage if response.usage.total_tokens else turn.usage
        turn.id, turn.model, turn.refusal = response.id, response.model or turn.model, response.refusal or ""
        turn.finish, turn.raw_finish = response.finish_reason, response.raw_finish_reason
        if response.messages and (state := response.messages[-1].provider_state):
            turn.items, turn.tag = state.items, state.provider

    def _take_call(self, call: ToolCall) -> None:
        if self._open.pop(call.id, None) is None:
            self._turn.add_call(call.id, call.name, call.malformed_arguments or call.arguments)


async def _events_of(stream: Callable[..., Any], request: ModelRequest) -> AsyncGenerator[Any, None]:
    if inspect.isasyncgenfunction(stream) or getattr(stream, "__name__", "") == "astream":
        events = stream(request)
        events = await events if inspect.isawaitable(events) else events
        try:
            async for event in events:
                yield event
        finally:
            if hasattr(events, "aclose"):
                await events.aclose()
        return
    steps = _ThreadSteps(partial(stream, request))
    try:
        while (event := await in_thread(steps.next)) is not _END:
            yield event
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
                return _END
            if self._iterator is None:
                self._source = self._start()
                self._iterator = iter(self._source)
            event = next(self._iterator, _END)
            self._closed = self._closed or event is _END
            return event

    def close(self) -> None:
        """Closing may block, and must wait for a step in progress, so it gets a thread of its own."""
        if not self._closed:
            self._closed = True
            with suppress(RuntimeError):  # No thread starts while the interpreter exits.
                threading.Thread(target=self._close_source, name="praval-close", daemon=True).start()

    def _close_source(self) -> None:
        with self._stepping, suppress(Exception):
            source, self._source, self._iterator = self._source, None, None
            getattr(source, "close", bool)()
