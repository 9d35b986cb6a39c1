"""Call an adapter as the contract suite calls a runtime, with nothing in between."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from typing import Any, Self

from praval.models import ModelEvent, ModelRequest, ModelResponse
from praval.providers.registry import bridged


class DirectCaller:
    """It only builds each request and unpacks lists of events, so whatever holds is the adapter's doing."""

    def __init__(self, adapter: Any) -> None:
        self._adapter = adapter
        self._to_close = AsyncExitStack()
        self.capabilities = bridged(adapter).capabilities
        if hasattr(adapter, "aclose"):
            self._to_close.push_async_callback(adapter.aclose)

    async def ainvoke(self, prompt: Any, **fields: Any) -> ModelResponse:
        response = await self._adapter.ainvoke(ModelRequest(messages=prompt, **fields))
        assert isinstance(response, ModelResponse)
        return response

    def astream(self, prompt: Any, **fields: Any) -> AsyncGenerator[ModelEvent, None]:
        events = self._events(ModelRequest(messages=prompt, **fields))
        self._to_close.push_async_callback(events.aclose)
        return events

    async def _events(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        async with aclosing(self._adapter.astream(request)) as items:
            async for item in items:
                together = item if isinstance(item, list) else [item]
                for event in together:
                    assert isinstance(event, ModelEvent), f"{type(event).__name__} is not a public event"
                    assert event.type != "start", "only a runtime sends `start`"
                    yield event

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._to_close.aclose()
