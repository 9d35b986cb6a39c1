"""The methods of `ModelRuntime` that answer many requests."""

from __future__ import annotations

from collections.abc import AsyncIterable, Generator, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Unpack, overload

from praval.bulk.options import JobOptions, OnProgress, job_options
from praval.errors import InvalidRequestError
from praval.models import MapResult, ModelRequest, RequestOptions
from praval.models.options import TypedOptions
from praval.models.response import Parsed
from praval.runtime.chat_methods import ChatMethods
from praval.runtime.local_tools import remember_types_of
from praval.runtime.map_job_methods import MapJobMethods
from praval.runtime.mapping import Invoke, MapResults, Shape, map_blocking, map_results
from praval.runtime.runs import Prompt

if TYPE_CHECKING:
    from praval.runtime.map_jobs import JobMap

Prompts = Iterable[Prompt] | AsyncIterable[Prompt]


class MapMethods(MapJobMethods, ChatMethods):
    """Each request goes through `ainvoke`."""

    @overload
    def amap(
        self,
        requests: Prompts,
        *,
        concurrency: int = 16,
        ordered: bool = True,
        job: str | None = None,
        batch: bool = False,
        retry_errors: bool = False,
        poll_interval: float | None = None,
        on_progress: OnProgress | None = None,
        **options: Unpack[TypedOptions[Parsed]],
    ) -> MapResults[Parsed]: ...
    @overload
    def amap(
        self,
        requests: Prompts,
        *,
        concurrency: int = 16,
        ordered: bool = True,
        job: str | None = None,
        batch: bool = False,
        retry_errors: bool = False,
        poll_interval: float | None = None,
        on_progress: OnProgress | None = None,
        **options: Unpack[RequestOptions],
    ) -> MapResults: ...
    def amap(
        self,
        requests: Prompts,
        *,
        concurrency: int = 16,
        ordered: bool = True,
        job: str | None = None,
        batch: bool = False,
        retry_errors: bool = False,
        poll_interval: float | None = None,
        on_progress: OnProgress | None = None,
        **options: Unpack[RequestOptions],
    ) -> MapResults:
        """Invoke many requests, several at a time. One that fails stops no other.

        Args:
            requests: A sync or async iterable of what `invoke` takes. It is read only a little ahead, so it
                may be endless.
            concurrency: How many requests may be in flight.
            ordered: Whether results come in the order of the requests, or as they finish.
            job: A name under which each result is kept in the store. The same call again gives the stored
                results, and sends only the other rows. All of `requests` is read before anything is sent.
            batch: Use the provider's batch API, which costs less and may take a day. It needs `job`.
            retry_errors: Send the job's failed rows again, and go on with a job that was cancelled.
            poll_interval: The seconds between two looks at a batch. By default they grow from 2 to 60.
            on_progress: A function that is given a `MapJob` after each submission and each look.
            **options: Fields for every request. `RequestOptions` describes each.

        Returns:
            A `MapResult` for each request, with its response or its error, for `async for` or `async with`.
            Leaving the loop cancels the requests in flight.

        Raises:
            InvalidRequestError: `requests` is one request, or is not iterable. The job was begun with other
                input, or a batch cannot do what is asked.
            RunBusyError: Another call is working on the job.
            UnsettledBatchError: The reply to a submission was lost, and its batch was not found.
            BudgetExceededError: A batch does not fit in the budget.
            ProviderError: A batch could not be submitted or read. The same call again goes on.
            ConfigurationError: `concurrency` is not a whole number above zero.

        Example:
            ```python
            async for result in runtime.amap(questions, concurrency=32):
                print(result.response.content if result.response else result.error)
            ```
        """
        _require_many(requests)
        shape = Shape(concurrency, ordered)
        named = job_options(job, batch, retry_errors, poll_interval, on_progress)
        if named is not None:
            return self._job_map(named, shape, options).results(requests)
        return map_results(self._invoke_with(options), requests, shape)

    @overload
    def map(
        self,
        requests: Iterable[Prompt],
        *,
        concurrency: int = 16,
        ordered: bool = True,
        job: str | None = None,
        batch: bool = False,
        retry_errors: bool = False,
        poll_interval: float | None = None,
        on_progress: OnProgress | None = None,
        **options: Unpack[TypedOptions[Parsed]],
    ) -> Generator[MapResult[Parsed], None, None]: ...
    @overload
    def map(
        self,
        requests: Iterable[Prompt],
        *,
        concurrency: int = 16,
        ordered: bool = True,
        job: str | None = None,
        batch: bool = False,
        retry_errors: bool = False,
        poll_interval: float | None = None,
        on_progress: OnProgress | None = None,
        **options: Unpack[RequestOptions],
    ) -> Generator[MapResult, None, None]: ...
    def map(
        self,
        requests: Iterable[Prompt],
        *,
        concurrency: int = 16,
        ordered: bool = True,
        job: str | None = None,
        batch: bool = False,
        retry_errors: bool = False,
        poll_interval: float | None = None,
        on_progress: OnProgress | None = None,
        **options: Unpack[RequestOptions],
    ) -> Generator[MapResult, None, None]:
        """Invoke many requests from sync code, several at a time. One that fails stops no other.

        Args:
            requests: An iterable of what `invoke` takes. It is read in your thread, only a little ahead.
            concurrency: How many requests may be in flight.
            ordered: Whether results come in the order of the requests, or as they finish.
            job: A name under which each result is kept in the store. The same call again gives the stored
                results, and sends only the other rows. All of `requests` is read before anything is sent.
            batch: Use the provider's batch API, which costs less and may take a day. It needs `job`.
            retry_errors: Send the job's failed rows again, and go on with a job that was cancelled.
            poll_interval: The seconds between two looks at a batch. By default they grow from 2 to 60.
            on_progress: A function that is given a `MapJob` after each submission and each look.
            **options: Fields for every request. `RequestOptions` describes each.

        Returns:
            A generator of a `MapResult` for each request, with its response or its error. Leaving the loop
            cancels the requests in flight.

        Raises:
            InvalidRequestError: `requests` is one request, or is not iterable. The job was begun with other
                input, or a batch cannot do what is asked.
            RunBusyError: Another call is working on the job.
            UnsettledBatchError: The reply to a submission was lost, and its batch was not found.
            BudgetExceededError: A batch does not fit in the budget.
            ProviderError: A batch could not be submitted or read. The same call again goes on.
            ConfigurationError: `concurrency` is not a whole number above zero.

        Example:
            ```python
            for result in runtime.map(questions, concurrency=32):
                print(result.response.content if result.response else result.error)
            ```
        """
        _require_many(requests)
        shape = Shape(concurrency, ordered)
        named = job_options(job, batch, retry_errors, poll_interval, on_progress)
        if named is not None:
            return self._job_map(named, shape, options).blocking(requests)
        return map_blocking(self._invoke_with(options), _remembering(requests), shape)

    def _invoke_with(self, options: RequestOptions) -> Invoke:
        return partial(self.ainvoke, **_for_every_request(options))

    def _job_map(self, job: JobOptions, shape: Shape, options: RequestOptions) -> JobMap:
        from praval.runtime.map_jobs import JobMap

        request_for = partial(self.runs.request, fields=_for_every_request(options))
        return JobMap(self._job_settings(), request_for, self.ainvoke, job, shape)


def _for_every_request(options: RequestOptions) -> RequestOptions:
    if options.get("run_id") is not None:
        raise InvalidRequestError("A run_id names one run. Give each request its own, in a ModelRequest.")
    # Only the first request would have the items of an iterator.
    if "tools" in options and isinstance(options["tools"], Iterator):
        options["tools"] = list(options["tools"])
    if "hooks" in options and isinstance(options["hooks"], Iterator):
        options["hooks"] = list(options["hooks"])
    remember_types_of(options.get("tools"))
    return options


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
