"""`Wrapper`: change what an adapter does, and keep all that it is."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from typing import Any, Self

from praval.errors import ConfigurationError
from praval.models import Adapter, FinalEvent, ModelEvent, ModelRequest, ModelResponse
from praval.providers.adapter import ENCLOSURE
from praval.providers.open_streams import closed_with_its_reader
from praval.providers.user_adapter import UserAdapter
from praval.providers.user_answer import AnswerReader, events_in, note_streamed, response_in
from praval.wire.extras import events_for
from praval.wire.turn import Turn

_ASYNC_FORMS = {"invoke": "ainvoke", "generate": "ainvoke", "stream": "astream"}

_Events = AsyncGenerator[ModelEvent, None]


class Wrapper:
    """Passes everything on to another adapter. Subclass it, and override `ainvoke`, `astream` or both.

    A runtime around a wrapper has the name, capabilities, price and destination of the wrapped adapter, and
    its own settings reach that adapter. It calls `ainvoke` for each attempt of a run that does not stream,
    and `astream` for each attempt of one that does, so a wrapper that must see every request overrides both.
    Embeddings and audio go straight to the wrapped adapter.

    Args:
        adapter: What `connect` gave, an adapter of your own (native, sync or text only), or another wrapper.

    Raises:
        ConfigurationError: `adapter` is no adapter, or the subclass has only a sync form of a method.

    Example:
        ```python
        class Cold(Wrapper):
            async def ainvoke(self, request):
                return await super().ainvoke(request.replace(temperature=0))

        runtime = ModelRuntime(Cold(connect("ollama:qwen3")))
        ```
    """

    def __init__(self, adapter: Adapter) -> None:
        if isinstance(adapter, str):
            raise ConfigurationError(
                "A Wrapper takes an adapter, not a string. Pass connect('provider:model')."
            )
        self.adapter: Any = adapter
        """The wrapped adapter, as it was given."""
        UserAdapter(adapter)  # It refuses an object that is no adapter.
        for sync_name, name in _ASYNC_FORMS.items():
            if callable(getattr(type(self), sync_name, None)) and not overrides(self, name):
                raise ConfigurationError(
                    f"{type(self).__name__}.{sync_name} would never be called. Override `{name}` instead."
                )

    async def ainvoke(self, request: ModelRequest) -> ModelResponse:
        """Ask the wrapped adapter for one turn. Override it to change a run that does not stream.

        Args:
            request: What to ask. A sync adapter gets it in a thread.

        Returns:
            The wrapped adapter's answer.
        """
        [final] = [event async for event in _ask(self.adapter, request, _final_event)]
        assert final.type == "final"
        return final.response

    def astream(self, request: ModelRequest) -> AsyncIterator[ModelEvent]:
        """Stream one turn of the wrapped adapter. Override it to change a run that streams.

        Args:
            request: What to ask.

        Returns:
            The wrapped adapter's events, always one at a time, and with a `final` event at the end.
        """
        stream = _native_events if UserAdapter(self.adapter).can_stream else _emulated_events
        return closed_with_its_reader(_ask(self.adapter, request, stream))

    async def aclose(self) -> None:
        """Close the wrapped adapter, if it has an `aclose`."""
        if hasattr(self.adapter, "aclose"):
            await self.adapter.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __getattr__(self, name: str) -> Any:
        if name == "adapter":
            raise AttributeError(f"{type(self).__name__}.__init__ must call super().__init__(adapter).")
        if name in _ASYNC_FORMS:
            raise AttributeError(f"`{name}` would go around the wrapper. Call `{_ASYNC_FORMS[name]}`.")
        return getattr(self.adapter, name)


def _ask(
    adapter: object, request: ModelRequest, how: Callable[[UserAdapter, ModelRequest], _Events]
) -> _Events:
    """Pass a request on, in the sight of the runtime if there is one."""
    if isinstance(request, ModelRequest):  # Anything else is for the adapter to refuse.
        request = as_edited(request)
    events = how(UserAdapter(adapter), request)
    enclosure = ENCLOSURE.get()
    return events if enclosure is None else enclosure.observed(adapter, request, events)


async def _final_event(adapter: UserAdapter, request: ModelRequest) -> _Events:
    yield FinalEvent(await _response(adapter, request))


async def _response(adapter: UserAdapter, request: ModelRequest) -> ModelResponse:
    adapter.require_fit(request, adapter.name)
    if adapter.can_invoke:
        return response_in(await adapter.invoke(request), adapter.name)
    reader = AnswerReader(Turn(adapter.name, adapter.model, adapter.name))
    async with aclosing(adapter.stream(request)) as items:
        async for item in items:
            reader.take(item)
    reader.finish()
    return reader.turn.response([])


async def _native_events(adapter: UserAdapter, request: ModelRequest) -> _Events:
    text = []
    reasoning = []
    has_final = False
    async with aclosing(adapter.stream(request)) as items:
        async for item in items:
            for event in events_in(item, adapter.name):
                if event.type == "delta":
                    text.append(event.delta)
                elif event.type == "reasoning_delta":
                    reasoning.append(event.delta)
                elif event.type == "final":
                    has_final = True
                    note_streamed("".join(text), "".join(reasoning))
                yield event
    if not has_final:
        note_streamed("".join(text))
        yield FinalEvent(ModelResponse(content="".join(text)))


async def _emulated_events(adapter: UserAdapter, request: ModelRequest) -> _Events:
    """A runtime comes here only if it may emulate a stream, and has then reported that."""
    response = await _response(adapter, request)
    note_streamed(response.content)
    for event in events_for(response):
        yield event
    yield FinalEvent(response)


def as_edited(request: ModelRequest) -> ModelRequest:
    """A validated copy of a request whose lists a wrapper may have edited in place, and may edit again."""
    return request.replace(tools=request.tools)  # `replace` would skip a list that was left at its default.


def overrides(wrapper: Wrapper, method: str) -> bool:
    return getattr(type(wrapper), method) is not getattr(Wrapper, method)


def unwrapped(adapter: object) -> tuple[list[Wrapper], Any]:
    """The wrappers around an adapter, from the inside out, and that adapter."""
    wrappers: list[Wrapper] = []
    while isinstance(adapter, Wrapper):
        if not hasattr(adapter, "adapter"):
            raise ConfigurationError(
                f"{type(adapter).__name__}.__init__ must call super().__init__(adapter)."
            )
        wrappers.insert(0, adapter)
        adapter = adapter.adapter
    return wrappers, adapter
