"""What every adapter of our own has in common, whether it calls a model or is a policy around another.

Users call `ainvoke` and `astream`. Both are written here, once, in terms of the two steps that each adapter
supplies, much as httpx has `build_request` and `send`:

- `prepare` validates and encodes a request, with no I/O, once for all its attempts.
- `send` yields the answer in batches, so that a burst of tokens passes each policy once.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import anyio

from praval._secrets import Secrets
from praval.errors import InvalidRequestError, PravalError
from praval.models import (
    FinalEvent,
    HostedTool,
    ModelEvent,
    ModelRequest,
    ModelResponse,
    Timeouts,
    ToolCallEvent,
    ToolSpec,
)
from praval.profiles import Capabilities, Explanation
from praval.profiles.resolution import Row
from praval.profiles.validation import Review
from praval.providers.attempt import Batch, Items, Progress, Tally, downgrade_events, usage_events
from praval.providers.continuations import whole_turn
from praval.providers.endpoint import Endpoint
from praval.providers.open_streams import closed_with_its_reader
from praval.providers.prepared import JobRequest, Prepared, TurnOptions
from praval.providers.timing import Deadline
from praval.providers.user_answer import note_streamed
from praval.transport.clients import Clients
from praval.wire.turn import usage_of


@dataclass(frozen=True, slots=True)
class AdapterSettings:
    """What `connect` or a runtime says about a model, over what is known of it already."""

    profiles: tuple[Row, ...] = ()
    override: Mapping[str, Any] = field(default_factory=dict)
    """The validated values of `capabilities=`, `downgrade=` and `price=`."""
    timeouts: Timeouts | None = None
    is_fallback: bool = False
    clients: Clients | None = None
    """The connections of whoever gives these settings, and who will close them."""
    registered_as: str | None = None
    """The name of the registered provider whose factory gave this adapter."""
    captures_wire: bool = False
    never_sends: bool = False
    """A cache with `only=True` answers for this model, so it needs no key."""

    def then(self, later: "AdapterSettings") -> "AdapterSettings":
        """These with `later` laid on top. What a fallback inherits goes under its own settings instead."""
        under = later if later.is_fallback else self
        over = self if later.is_fallback else later
        clients = later.clients or self.clients
        if self.clients is not None and self.clients.callers_own:
            clients = self.clients  # An `http_client` that was given for this model is never replaced.
        return AdapterSettings(
            profiles=(*under.profiles, *over.profiles),
            override={**under.override, **over.override},
            timeouts=over.timeouts or under.timeouts,
            is_fallback=self.is_fallback or later.is_fallback,
            clients=clients,
            registered_as=later.registered_as or self.registered_as,
            captures_wire=self.captures_wire or later.captures_wire,
            never_sends=self.never_sends or later.never_sends,
        )


@dataclass(frozen=True, slots=True)
class ModelInfo:
    """The model at the bottom of a stack of adapters."""

    profile: Explanation
    timeouts: Timeouts
    secrets: Secrets
    destination: str = field(repr=False)
    """Who gets the requests, without credentials. It may still hold a secret, so it is never shown."""
    endpoint: Endpoint | None = field(repr=False)
    """Unset for a model that is not reached over our own HTTP."""
    registered_as: str | None = None
    users_adapters: tuple[object, ...] = field(default=(), repr=False)
    """The user's own adapter and wrappers, from the inside out. A cache tells them from others."""
    users_keys: tuple[object, ...] = field(default=(), repr=False)
    """The keys that those are known to hold."""
    users_client: object = field(default=None, repr=False)
    """The `http_client` that the requests go through, which may add a login."""

    @property
    def has_key_function(self) -> bool:
        """Whether a refused key may be replaced, which calls for a retry whatever `Retry` says."""
        return self.endpoint is not None and self.endpoint.key_function is not None

    def options_in(self, provider_options: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """Those for this model, under its provider's name or the one that it was registered under."""
        options = dict(provider_options.get(self.profile.target.provider, {}))
        if self.registered_as is not None:
            options.update(provider_options.get(self.registered_as, {}))
        return options


class Ready(NamedTuple):
    """A request that a user has made of an adapter. Its time does not run until `send` is called."""

    prepared: Prepared
    send: Callable[[], Items]


class Enclosure(Protocol):
    """The attempt of a runtime within which a user's wrapper is running. See wrapper_attempt.py."""

    def ready(self, adapter: "BaseAdapter", request: ModelRequest, *, stream: bool) -> Ready:
        """Stands in for `adapter.ready`."""

    def observed(
        self, adapter: object, request: ModelRequest, events: AsyncGenerator[ModelEvent, None]
    ) -> AsyncGenerator[ModelEvent, None]:
        """The `events` with which `adapter` answers, counted on their way if it is the user's own."""


ENCLOSURE: ContextVar[Enclosure | None] = ContextVar("praval_enclosure", default=None)


class BaseAdapter(ABC):
    """An adapter with native `ainvoke` and `astream`. `praval.providers.connect` gives one.

    Any number of tasks, threads and event loops may share it. It opens nothing until it is used.
    """

    info: ModelInfo

    @property
    def name(self) -> str:
        """The provider, which is the part of `"provider:model"` before the colon."""
        return self.info.profile.target.provider

    @property
    def model(self) -> str:
        """The part of `"provider:model"` after the colon."""
        return self.info.profile.target.model

    @property
    def capabilities(self) -> Capabilities:
        """What the model can do, with every profile and override applied."""
        return self.info.profile.capabilities

    def explain(self) -> Explanation:
        """Each capability, with the layer that set it."""
        return self.info.profile

    async def ainvoke(self, request: ModelRequest) -> ModelResponse:
        """Get one turn of the model. No tool is run, and a structured answer is not parsed.

        Args:
            request: Its `tools` must be `ToolSpec`s or hosted, and its `response_schema` a JSON Schema.

        Returns:
            The turn, with its `usage`, `cost` and `downgrades`.

        Raises:
            InvalidRequestError: The model cannot serve the request. Nothing was sent.
            ProviderError: The provider failed. The error holds no key, and `partial` has what arrived.

        Example:
            ```python
            response = await adapter.ainvoke(ModelRequest(messages="Hello"))
            ```
        """
        batches = [batch async for batch in _answer(self._ready_for_user(request, stream=False))]
        final = batches[-1][-1]
        assert final.type == "final"
        return final.response

    def astream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        """Stream one turn of the model. It takes and raises the same as `ainvoke`.

        Returns:
            The events, one at a time. The last is a `final` event with the response. There is no `start`
            event, since that belongs to a run. If you may stop early, use `contextlib.aclosing`.

        Example:
            ```python
            async for event in adapter.astream(ModelRequest(messages="Hello")):
                if event.type == "delta":
                    print(event.delta, end="")
            ```
        """
        return closed_with_its_reader(_one_by_one(self._ready_for_user(request, stream=True)))

    @abstractmethod
    async def aclose(self) -> None:
        """Close the connections. The adapter opens new ones if it is used again."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.info.profile.target}>"

    # The rest is for the runtime and its policies.

    @abstractmethod
    def prepare(self, request: ModelRequest | JobRequest, options: TurnOptions) -> Prepared:
        """Validate and encode, or raise. There is no I/O."""

    @abstractmethod
    def send(self, prepared: Prepared, deadline: Deadline) -> Items:
        """Get the answer to what `prepare` gave."""

    @abstractmethod
    def review(self, request: ModelRequest, options: TurnOptions) -> Review:
        """What `prepare` would find wrong with the request, and what it would change."""

    @abstractmethod
    def configured(self, settings: AdapterSettings) -> "BaseAdapter":
        """A copy with more settings. This adapter stays as it is, since others may be using it."""

    def at(self, endpoint: Endpoint) -> "BaseAdapter":
        """A copy with another address or other credentials, for an adapter that has an `info.endpoint`."""
        raise NotImplementedError

    def for_jobs(self, model: str | None) -> "BaseAdapter":
        """The adapter for embeddings and audio. `model` names another model at the same endpoint."""
        return self

    async def wait_to_retry(self, seconds: float) -> None:
        """Sleep between two attempts."""
        await anyio.sleep(seconds)

    def ready(self, request: ModelRequest, *, stream: bool) -> Ready:
        """Prepare a request that is no part of a run."""
        prepared = self.prepare(request, TurnOptions(stream))
        timeouts = self.info.timeouts

        def go_on(options: TurnOptions) -> Items:
            return self.send(self.prepare(request, options), Deadline(timeouts))

        return Ready(prepared, lambda: whole_turn(self.send(prepared, Deadline(timeouts)), prepared, go_on))

    def _ready_for_user(self, request: ModelRequest, *, stream: bool) -> Ready:
        _require_plain(request)
        enclosure = ENCLOSURE.get()
        if enclosure is None:
            return self.ready(request, stream=stream)
        return enclosure.ready(self, request, stream=stream)


def _require_plain(request: object) -> None:
    """Running functions and parsing answers is a runtime's work, so it would silently be left undone."""
    if not isinstance(request, ModelRequest):
        raise InvalidRequestError(
            f"An adapter takes a ModelRequest, not {type(request).__name__}. Pass ModelRequest(messages=...)."
        )
    if not all(isinstance(tool, ToolSpec | HostedTool) for tool in request.tools):
        raise InvalidRequestError(
            "An adapter runs no tools. Describe each as a ToolSpec, or give the functions to a ModelRuntime."
        )
    if not isinstance(request.response_schema, dict | None):
        raise InvalidRequestError(
            "An adapter parses no answer. Give response_schema as a JSON Schema, or use a ModelRuntime."
        )


async def _answer(ready: Ready) -> AsyncGenerator[Batch, None]:
    """Only public events, ending in a response that accounts for every attempt."""
    tally = Tally()
    downgrades = list(dict.fromkeys(ready.prepared.downgrades))
    if downgrades:
        yield downgrade_events(downgrades)
    try:
        async with aclosing(ready.send()) as items:
            async for item in items:
                if isinstance(item, Progress):
                    tally.append(item)
                elif item[-1].type == "final":
                    output = item[:-1]
                    response = item[-1].response
                else:
                    yield item
    except PravalError as error:
        error.partial = tally.unfinished().model_copy(update={"downgrades": downgrades})
        raise

    late = []
    attempt = tally.leading()  # There is none if a policy has answered by itself.
    if attempt is not None:
        downgrades = list(dict.fromkeys(attempt.downgrades()))
        late = [change for change in downgrades if change not in attempt.prepared.downgrades]
    ending = [*output, *map(ToolCallEvent, response.tool_calls), *usage_events(response)]
    records = tally.records()
    totals = {"usage": usage_of(records), "attempts": records, "downgrades": downgrades}
    yield [*ending, *downgrade_events(late), FinalEvent(response.model_copy(update=totals))]


async def _one_by_one(ready: Ready) -> AsyncGenerator[ModelEvent, None]:
    async with aclosing(_answer(ready)) as batches:
        async for batch in batches:
            for event in batch:
                if event.type == "final":
                    note_streamed(event.response.content, event.response.reasoning)
                yield event
