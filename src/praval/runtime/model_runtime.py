"""`ModelRuntime`: the one way to call a model."""

import os
from collections.abc import AsyncIterable, Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from praval._forms import sync_form
from praval.approvals import Approvals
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
    ModelMessage,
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
from praval.models._validation import suggest
from praval.models.settings import require_positive
from praval.policies.breaker import Circuit
from praval.policies.ledger import Ledger
from praval.policies.quota.quota import quota_for
from praval.policies.route import Route, Setup
from praval.profiles import Capabilities, Explanation, Profile
from praval.profiles.capabilities import Policy, Task, checked_override
from praval.profiles.config import load_config
from praval.profiles.resolution import resolve
from praval.providers.http import HttpProvider
from praval.providers.registry import is_provider, provider_for, provider_names
from praval.run.driver import Run
from praval.runtime.stream import EventStream
from praval.tools import ToolPolicy
from praval.transport.clients import Clients

if TYPE_CHECKING:
    import httpx

    from praval.runtime.jobs import Jobs, Options
    from praval.runtime.mapping import MapResults
    from praval.runtime.sync_stream import SyncEventStream

T = TypeVar("T")

Prompt = str | ModelRequest | Sequence[ModelMessage | Mapping[str, Any]]
"""A user's message, a whole request, or a list of messages. Keywords beside it set request fields."""


class ModelRuntime(Approvals):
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
        super().__init__(store)
        for name, value, kind in (
            ("retry", retry, Retry),
            ("timeouts", timeouts, Timeouts),
            ("limits", limits, Limits),
            ("breaker", breaker, Breaker),
            ("budget", budget, Budget),
            ("telemetry", telemetry, Telemetry),
            ("tool_policy", tool_policy, ToolPolicy),
            *(("Each of profiles", given, Profile) for given in profiles),
        ):
            if value is not None and not isinstance(value, kind):
                raise ConfigurationError(
                    f"{name} must be a {kind.__name__}(...), not {type(value).__name__}."
                )
        self._config = load_config(config)
        self._clients = Clients(http_client)
        self._profiles = [*self._config.profiles, *(profile.as_row() for profile in profiles)]
        for name in {name for row in self._profiles for name in row.get("provider", ()) if "*" not in name}:
            if isinstance(model, str):
                self._require_provider(name.lower(), "A profile", ConfigurationError)
        provider = provider_for(model, self._config, self._clients, base_url, api_key, headers)
        profile = resolve(provider.target, self._profiles, provider.declared)
        profile = profile.overridden(
            _override(capabilities, downgrade=downgrade, price=price), "runtime override"
        )
        circuit = Circuit(breaker or Breaker())
        self._route = Route(
            provider, profile, retry or Retry(), timeouts or Timeouts(), quota_for(limits), circuit
        )

        inherited: dict[str, Any] = {"profiles": profiles, "config": config, "downgrade": downgrade}
        inherited |= {"retry": retry, "timeouts": timeouts, "breaker": breaker, "http_client": http_client}
        fallbacks = [fallbacks] if isinstance(fallbacks, str | ModelRuntime) else list(fallbacks)
        self._fallbacks = [
            other if isinstance(other, ModelRuntime) else _fallback(other, inherited) for other in fallbacks
        ]
        if any(other._setup.budget for other in self._fallbacks):
            raise ConfigurationError("A fallback's own budget would not hold. Set it on the first runtime.")
        # A runtime may be named twice, directly and as the fallback of another, and is tried once.
        spares = {id(route.provider): route for other in self._fallbacks for route in other._setup.routes}
        routes = [self._route, *(replace(route, is_fallback=True) for route in spares.values())]
        # Another Approvals than `self`, since that cycle would keep a dropped runtime's connections open.
        approvals, policy = Approvals(self._location), tool_policy or ToolPolicy()
        self._setup: Setup = Setup(
            tuple(routes), policy, approvals, Ledger(), budget, hedge_after, telemetry or Telemetry()
        )
        require_positive(self._setup, "hedge_after", allow_zero=True)
        self._owned = [
            made for made, given in zip(self._fallbacks, fallbacks, strict=True) if made is not given
        ]

    def __repr__(self) -> str:
        return f"ModelRuntime({str(self._route.provider.target)!r})"

    @property
    def capabilities(self) -> Capabilities:
        return self._route.profile.capabilities

    @property
    def usage(self) -> Usage:
        """Of every attempt that this runtime has made, with those on its fallbacks."""
        return self._setup.ledger.usage

    @property
    def cost(self) -> Decimal | None:
        """US dollars for the same, or `None` if a price is unknown."""
        return self._setup.ledger.cost

    def explain(self, request: Prompt | None = None, *, stream: bool = False, **fields: Any) -> Explanation:
        """Each capability with the layer that set it, and the problems that would refuse `request`."""
        if request is None:
            return self._route.profile
        run = Run(self._setup, None, stream=stream)
        run.adopt(self._request(request, fields))
        review = self._route.review(run.request, stream=stream)
        problems = (*review.invalid, *review.unsupported)
        return replace(review.profile, problems=problems, downgrades=tuple(review.downgrades))

    def astream(self, request: Prompt, **fields: Any) -> EventStream:
        """Stream events, with `async for` or `async with`. An invalid request raises here, before any I/O."""
        return EventStream(self._run(request, fields, stream=True))

    async def ainvoke(self, request: Prompt, **fields: Any) -> ModelResponse:
        return await self._run(request, fields, stream=False).aresult()

    async def agenerate_text(self, request: Prompt, **fields: Any) -> str:
        """The answer as a string. One that is refused, filtered or cut by a limit you did not set raises."""
        run = self._run(request, fields, stream=False)
        await run.aresult()
        return run.whole_text()

    def stream(self, request: Prompt, **fields: Any) -> "SyncEventStream":
        return self._run(request, fields, stream=True).sync_events()

    def prepare(self, request: Prompt, **fields: Any) -> Run:
        """What `ainvoke` does, in two steps, so that `partial` can be read after a cancel."""
        return self._run(request, fields, stream=False)

    async def aresume(self, run_id: str, **fields: Any) -> ModelResponse:
        """Go on with a paused run, or get the answer of one that has finished.

        Code cannot be stored, so pass `tools` again, and `response_schema` and `deps` if the run had them.
        `accept_changed_tools=True` goes on even if those tools are not the run's own. A runtime that
        lacks the run's model and address is refused, unless `accept_changed_model=True`.
        """
        return await self._resumed(run_id, fields, stream=False).aresult()

    def aresume_stream(self, run_id: str, **fields: Any) -> EventStream:
        return EventStream(self._resumed(run_id, fields, stream=True))

    def resume_stream(self, run_id: str, **fields: Any) -> "SyncEventStream":
        return self._resumed(run_id, fields, stream=True).sync_events()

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
        return await self._jobs("embeddings", model, provider_options).embed(texts, dimensions, purpose)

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
        jobs = self._jobs("transcription", model, provider_options)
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
        return await self._jobs("speech", model, provider_options).speak(text, voice, format, instructions)

    embed = sync_form(aembed)
    transcribe = sync_form(atranscribe)
    speak = sync_form(aspeak)

    async def aclose(self) -> None:
        """Close the connections. The runtime opens new ones if it is used again."""
        for runtime in (self, *self._owned):
            await runtime._clients.aclose()

    def close(self) -> None:
        from praval._background import SYNC_CALLS

        if SYNC_CALLS.reachable:
            SYNC_CALLS.call(self.aclose)
        else:
            for runtime in (self, *self._owned):
                runtime._clients.close_soon()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *outcome: object) -> None:
        await self.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *outcome: object) -> None:
        self.close()

    def _run(self, request: Prompt, fields: dict[str, Any], *, stream: bool) -> Run:
        return Run(self._setup, self._request(request, fields), stream=stream)

    def _resumed(
        self, run_id: str, fields: dict[str, Any], *, stream: bool, defaults: dict[str, Any] | None = None
    ) -> Run:
        from praval.run.journal import Journal

        run = Run(self._setup, None, stream=stream, id=run_id)
        run.journal = Journal(fields, defaults or {})
        return run

    def _request(self, request: Prompt, fields: dict[str, Any]) -> ModelRequest:
        if not isinstance(request, ModelRequest):
            request = ModelRequest(messages=request, **fields)
        elif fields:
            request = request.replace(**fields)
        if request.provider_options:
            self._check_options(request.provider_options)
        return request

    def _check_options(self, options: Iterable[str]) -> None:
        for name in options:
            if all(name != route.provider.target.provider for route in self._setup.routes):
                self._require_provider(name, "provider_options", InvalidRequestError)

    def _require_provider(self, name: str, user: str, error: Callable[[str], Exception]) -> None:
        if not is_provider(name, self._config):
            raise error(
                f"{user} names the unknown provider {name!r}. {suggest(name, provider_names(self._config))}"
            )

    def _jobs(self, task: Task, model: str | None, options: "Options") -> "Jobs":
        from praval.runtime.jobs import Jobs

        self._check_options(options or ())
        route, provider = self._route, self._route.provider
        if model is None and task not in self.capabilities.tasks:
            model = getattr(self.capabilities, f"{task}_model", None)
        if model and isinstance(provider, HttpProvider):
            sibling = provider.for_model(model.removeprefix(f"{provider.target.provider}:"))
            route = replace(route, provider=sibling, profile=resolve(sibling.target, self._profiles))
        return Jobs(self._setup, route, task, options)


def _override(capabilities: Mapping[str, Any] | Capabilities | None, **shorthands: object) -> dict[str, Any]:
    try:
        given = {name: value for name, value in shorthands.items() if value}
        return checked_override(capabilities or {}) | checked_override(given)
    except ValueError as error:
        raise ConfigurationError(str(error)) from None


def _fallback(model: str | Adapter, inherited: dict[str, Any]) -> ModelRuntime:
    """It inherits how to behave, and nothing about where to go or whom to be."""
    client = inherited["http_client"]
    plain = {"accept", "accept-encoding", "connection", "user-agent"}
    if (
        client is not None
        and isinstance(model, str)
        and (client.auth or client.params or set(client.headers) - plain)
    ):
        raise ConfigurationError(
            f"http_client has headers or a login that are not meant for {model}. Pass that fallback as a "
            "ModelRuntime of its own."
        )
    return ModelRuntime(model, **inherited)


def _many(requests: T) -> T:
    if isinstance(requests, str | ModelRequest) or not isinstance(requests, Iterable | AsyncIterable):
        raise InvalidRequestError("Give an iterable of requests. For one request, use invoke.")
    return requests
