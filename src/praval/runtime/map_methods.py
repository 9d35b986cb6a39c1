"""The methods of `ModelRuntime` that answer many requests."""

from __future__ import annotations

from collections.abc import AsyncIterable, Generator, Iterable, Iterator
from functools import partial
from typing import Unpack, overload

from praval.errors import InvalidRequestError
from praval.models import MapResult, ModelRequest, RequestOptions
from praval.models.options import TypedOptions
from praval.models.response import Parsed
from praval.runtime.chat_methods import ChatMethods
from praval.runtime.local_tools import remember_types_of
from praval.runtime.mapping import Invoke, MapResults, Shape, map_blocking
from praval.runtime.runs import Prompt

Prompts = Iterable[Prompt] | AsyncIterable[Prompt]


class MapMethods(ChatMethods):
    """Each request goes through `ainvoke`."""

    @overload
    def amap(
        self,
        requests: Prompts,
        *,
        concurrency: int = 16,
        ordered: bool = True,
        **options: Unpack[TypedOptions[Parsed]],
    ) -> MapResults[Parsed]: ...
    @overload
    def amap(
        self,
        requests: Prompts,
        *,
        concurrency: int = 16,
        ordered: bool = True,
        **options: Unpack[RequestOptions],
    ) -> MapResults: ...
    def amap(
        self,
        requests: Prompts,
        *,
        concurrency: int = 16,
        ordered: bool = True,
        **options: Unpack[RequestOptions],
    ) -> MapResults:
        """Invoke many requests, several at a time. One that fails stops no other.

        Args:
            requests: A sync or async iterable of what `invoke` takes. It is read only a little ahead, so it
                may be endless.
            concurrency: How many requests may be in flight.
            ordered: Whether results come in the order of the requests, or as they finish.
            **options: Fields for every request. `RequestOptions` describes each.

        Returns:
            A `MapResult` for each request, with its response or its error, for `async for` or `async with`.
            Leaving the loop cancels the requests in flight.

        Raises:
            InvalidRequestError: `requests` is one request, or is not iterable.
            ConfigurationError: `concurrency` is not a whole number above zero.

        Example:
            ```python
            async for result in runtime.amap(questions, concurrency=32):
                print(result.response.content if result.response else result.error)
            ```
        """
        _require_many(requests)
        return MapResults(self._invoke_with(options), requests, Shape(concurrency, ordered))

    @overload
    def map(
        self,
        requests: Iterable[Prompt],
        *,
        concurrency: int = 16,
        ordered: bool = True,
        **options: Unpack[TypedOptions[Parsed]],
    ) -> Generator[MapResult[Parsed], None, None]: ...
    @overload
    def map(
        self,
        requests: Iterable[Prompt],
        *,
        concurrency: int = 16,
        ordered: bool = True,
        **options: Unpack[RequestOptions],
    ) -> Generator[MapResult, None, None]: ...
    def map(
        self,
        requests: Iterable[Prompt],
        *,
        concurrency: int = 16,
        ordered: bool = True,
        **options: Unpack[RequestOptions],
    ) -> Generator[MapResult, None, None]:
        """Invoke many requests from sync code, several at a time. One that fails stops no other.

        Args:
            requests: An iterable of what `invoke` takes. It is read in your thread, only a little ahead.
            concurrency: How many requests may be in flight.
            ordered: Whether results come in the order of the requests, or as they finish.
            **options: Fields for every request. `RequestOptions` describes each.

        Returns:
            A generator of a `MapResult` for each request, with its response or its error. Leaving the loop
            cancels the requests in flight.

        Raises:
            InvalidRequestError: `requests` is one request, or is not iterable.
            ConfigurationError: `concurrency` is not a whole number above zero.

        Example:
            ```python
            for result in runtime.map(questions, concurrency=32):
                print(result.response.content if result.response else result.error)
            ```
        """
        _require_many(requests)
        return map_blocking(self._invoke_with(options), _remembering(requests), Shape(concurrency, ordered))

    def _invoke_with(self, options: RequestOptions) -> Invoke:
        if options.get("run_id") is not None:
            raise InvalidRequestError("A run_id names one run. Give each request its own, in a ModelRequest.")
        if "tools" in options and isinstance(options["tools"], Iterator):
            options["tools"] = list(options["tools"])  # Or only the first request would have them.
        remember_types_of(options.get("tools"))
        return partial(self.ainvoke, **options)


def _require_many(requests: object) -> None:
    is_one_request = isinstance(requests, str | ModelRequest)
    if is_one_request or not isinstance(requests, Iterable | AsyncIterable):
        raise InvalidRequestError("Give an iterable of requests. For one request, use invoke.")


def _remembering(requests: Iterable[Prompt]) -> Iterator[Prompt]:
    """The same requests. The local types of their tools are looked up while in the caller's thread."""
    for request in requests:
        if isinstance(request, ModelRequest):
            remember_types_of(request.tools)
        yield request
