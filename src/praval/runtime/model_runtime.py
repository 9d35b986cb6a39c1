"""`ModelRuntime`: the one way to call a model."""

import os
from collections.abc import AsyncIterable, Generator, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from praval._forms import sync_form
from praval.approvals import Approvals
from praval.approvals.forwarding import HasApprovals
from praval.errors import ConfigurationError, InvalidRequestError
from praval.models import (
    Adapter,
    Breaker,
    Budget,
    ContentPart,
    Embeddings,
    Limits,
    MapResult,
    MediaSource,
    ModelRequest,
    ModelResponse,
    Price,
    Retry,
    Speech,
    Telemetry,
    Timeouts,
    Transcript,
    Usage,
)
from praval.profiles import Capabilities, Explanation, Profile
from praval.profiles.capabilities import Policy
from praval.runtime.assembly import Assembly
from praval.runtime.run import Run
from praval.runtime.runs import Prompt, Runs
from praval.runtime.stream import EventStream
from praval.runtime.sync_stream import SyncEventStream
from praval.tools import ToolPolicy

if TYPE_CHECKING:
    import httpx

    from praval.runtime.jobs import Options
    from praval.runtime.mapping import MapResults

T = TypeVar("T")


class ModelRuntime(HasApprovals):
    """Calls one model, given as `"provider:model"` or as an adapter object.

    Any number of tasks, threads and event loops may share it. It opens nothing until it is used.
    """

    def __init__(
        self,
        model: str | Adapter,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        capabilities: Mapping[str, Any] | Capabilities | None = None,
        downgrade: Policy | Sequence[Policy] | None = None,
        profiles: Sequence[Profile] = (),
        config: str | os.PathLike[str] | None = None,
        retry: Retry | None = None,
        timeouts: Timeouts | None = None,
        limits: Limits | None = None,
        fallbacks: Sequence["str | Adapter | ModelRuntime"] = (),
        breaker: Breaker | None = None,
        hedge_after: float | None = None,
        budget: Budget | None = None,
        price: Price | None = None,
        telemetry: Telemetry | None = None,
        tool_policy: ToolPolicy | None = None,
        store: str | os.PathLike[str] | None = None,
        http_client: "httpx.AsyncClient | None" = None,
    ) -> None:
        if tool_policy is not None and not isinstance(tool_policy, ToolPolicy):
            raise ConfigurationError(
                f"tool_policy must be a ToolPolicy(...), not {type(tool_policy).__name__}."
            )
        others = [fallbacks] if isinstance(fallbacks, str | ModelRuntime) else fallbacks
        self.approvals = Approvals(store)
        self.assembly: Assembly = Assembly(
            model,
            base_url=base_url,
            api_key=api_key,
            headers=headers,
            capabilities=capabilities,
            downgrade=downgrade,
            profiles=profiles,
            config=config,
            retry=retry,
            timeouts=timeouts,
            limits=limits,
            breaker=breaker,
            hedge_after=hedge_after,
            budget=budget,
            price=price,
            telemetry=telemetry,
            http_client=http_client,
            fallbacks=[other.assembly if isinstance(other, ModelRuntime) else other for other in others],
        )
        self.runs = Runs(self.assembly, tool_policy or ToolPolicy(), self.approvals.location)

    def __repr__(self) -> str:
        return f"ModelRuntime({str(self.assembly.route.provider.target)!r})"

    @property
    def capabilities(self) -> Capabilities:
        return self.assembly.route.profile.capabilities

    @property
    def usage(self) -> Usage:
        """Of every attempt that this runtime has made, with those on its fallbacks."""
        return self.assembly.setup.ledger.usage

    @property
    def cost(self) -> Decimal | None:
        """US dollars for the same, or `None` if a price is unknown."""
        return self.assembly.setup.ledger.cost

    def explain(self, request: Prompt | None = None, *, stream: bool = False, **fields: Any) -> Explanation:
        """Each capability with the layer that set it, and the problems that would refuse `request`."""
        if request is None:
            return self.assembly.route.profile
        return self.runs.explain(request, fields, stream=stream)

    def astream(self, request: Prompt, **fields: Any) -> EventStream:
        """Stream events, with `async for` or `async with`. An invalid request raises here, before any I/O."""
        return EventStream(self.runs.new(request, fields, stream=True))

    async def ainvoke(self, request: Prompt, **fields: Any) -> ModelResponse:
        return await self.runs.new(request, fields, stream=False).result()

    async def agenerate_text(self, request: Prompt, **fields: Any) -> str:
        """The answer as a string. One that is refused, filtered or cut by a limit you did not set raises."""
        run = self.runs.new(request, fields, stream=False)
        await run.result()
        return run.whole_text()

    def stream(self, request: Prompt, **fields: Any) -> SyncEventStream:
        return SyncEventStream(self.runs.new(request, fields, stream=True))

    def prepare(self, request: Prompt, **fields: Any) -> Run:
        """What `ainvoke` does, in two steps, so that `partial` can be read after a cancel."""
        return Run(self.runs.new(request, fields, stream=False))

    async def aresume(self, run_id: str, **fields: Any) -> ModelResponse:
        """Go on with a paused run, or get the answer of one that has finished.

        Code cannot be stored, so pass `tools` again, and `response_schema` and `deps` if the run had them.
        `accept_changed_tools=True` goes on even if those tools are not the run's own. A runtime that
        lacks the run's model and address is refused, unless `accept_changed_model=True`.
        """
        return await self.runs.resumed(run_id, fields, stream=False).result()

    def aresume_stream(self, run_id: str, **fields: Any) -> EventStream:
        return EventStream(self.runs.resumed(run_id, fields, stream=True))

    def resume_stream(self, run_id: str, **fields: Any) -> SyncEventStream:
        return SyncEventStream(self.runs.resumed(run_id, fields, stream=True))

    resume = sync_form(aresume)
    invoke = sync_form(ainvoke)
    generate_text = sync_form(agenerate_text)

    def amap(
        self,
        requests: Iterable[Prompt] | AsyncIterable[Prompt],
        *,
        concurrency: int = 16,
        ordered: bool = True,
        **fields: Any,
    ) -> "MapResults":
        """Invoke each request, reading the iterable only a little ahead. A failure stops no other."""
        from praval.runtime.mapping import MapResults, Shape

        return MapResults(partial(self.ainvoke, **fields), _many(requests), Shape(concurrency, ordered))

    def map(
        self, requests: Iterable[Prompt], *, concurrency: int = 16, ordered: bool = True, **fields: Any
    ) -> Generator[MapResult, None, None]:
        from praval.runtime.mapping import Shape, map_blocking

        return map_blocking(partial(self.ainvoke, **fields), _many(requests), Shape(concurrency, ordered))

    async def aembed(
        self,
        texts: str | Sequence[str],
        *,
        model: str | None = None,
        dimensions: int | None = None,
        purpose: Literal["document", "query"] = "document",
        provider_options: "Options" = None,
    ) -> Embeddings:
        """`model` names another model of the same provider."""
        return await self.assembly.jobs("embeddings", model, provider_options).embed(
            texts, dimensions, purpose
        )

    async def atranscribe(
        self,
        audio: ContentPart | MediaSource,
        *,
        model: str | None = None,
        language: str | None = None,
        prompt: str | None = None,
        translate: bool = False,
        provider_options: "Options" = None,
    ) -> Transcript:
        """A chat runtime uses its profile's `transcription_model`. `translate` gives English."""
        jobs = self.assembly.jobs("transcription", model, provider_options)
        return await jobs.transcribe(audio, language, prompt, translate)

    async def aspeak(
        self,
        text: str,
        *,
        model: str | None = None,
        voice: str | None = None,
        format: Literal["wav", "mp3", "opus", "aac", "flac"] = "wav",
        instructions: str | None = None,
        provider_options: "Options" = None,
    ) -> Speech:
        """A chat runtime uses its profile's `speech_model`."""
        return await self.assembly.jobs("speech", model, provider_options).speak(
            text, voice, format, instructions
        )

    embed = sync_form(aembed)
    transcribe = sync_form(atranscribe)
    speak = sync_form(aspeak)

    async def aclose(self) -> None:
        """Close the connections. The runtime opens new ones if it is used again."""
        await self.assembly.aclose()

    def close(self) -> None:
        from praval._background import SYNC_CALLS

        if SYNC_CALLS.reachable:
            SYNC_CALLS.call(self.aclose)
        else:
            self.assembly.close_soon()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *outcome: object) -> None:
        await self.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *outcome: object) -> None:
        self.close()


def _many(requests: T) -> T:
    if isinstance(requests, str | ModelRequest) or not isinstance(requests, Iterable | AsyncIterable):
        raise InvalidRequestError("Give an iterable of requests. For one request, use invoke.")
    return requests
