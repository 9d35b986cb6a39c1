"""Run a user's `Wrapper` around an adapter of ours, and lose nothing on the way down or up.

The wrapper is given the request as the caller wrote it, and passes on a plain `ModelRequest`, so the request
is fitted to the model once, below it. But a `ModelRequest` has no room for the runtime's timeouts or a paused
turn, and a response that the wrapper rewrites has none for what was billed. So while the wrapper's code
runs, a context variable names the attempt that encloses it, and our adapters send through that.
"""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import aclosing, contextmanager, nullcontext
from dataclasses import replace
from typing import Literal

import anyio

from praval._concurrency import Expired, HangUp
from praval.errors import PravalError
from praval.models import AttemptRecord, Downgrade, ModelRequest, ModelResponse, Usage
from praval.models.bill import Bill
from praval.profiles.signatures import with_state
from praval.profiles.validation import Review
from praval.providers.adapter import ENCLOSURE, AdapterSettings, BaseAdapter, Enclosure, Ready
from praval.providers.attempt import Attempt, Items, Progress, Tally
from praval.providers.bridge import declared_by_wrappers, keys_held_by, read_answer
from praval.providers.model_adapter import run_attempt
from praval.providers.open_streams import bound
from praval.providers.prepared import Continuation, JobRequest, Prepared, TurnOptions
from praval.providers.timing import Deadline, Timer
from praval.providers.user_adapter import UserAdapter
from praval.providers.user_answer import AnswerReader
from praval.providers.wrapper import Wrapper, unwrapped
from praval.wire.turn import Turn

_FREE = Bill(stated="0")


class WrapperBridge(BaseAdapter):
    """`inner` is the wrapped adapter with the runtime's settings. The user's own object is never changed."""

    def __init__(self, wrapper: Wrapper, inner: BaseAdapter) -> None:
        wrappers, self._wrapped = unwrapped(wrapper)
        self._wrapper = wrapper
        self._methods = UserAdapter(wrapper)
        self._inner = inner
        self.info = replace(inner.info, secrets=inner.info.secrets.joined(keys_held_by(wrappers)))

    @classmethod
    def around(cls, wrapper: Wrapper, settings: AdapterSettings) -> "WrapperBridge":
        wrappers, wrapped = unwrapped(wrapper)
        declared = AdapterSettings(override=declared_by_wrappers(wrappers))
        return cls(wrapper, wrapped.configured(declared.then(settings)))

    def configured(self, settings: AdapterSettings) -> "WrapperBridge":
        return WrapperBridge(self._wrapper, self._inner.configured(settings))

    def for_jobs(self, model: str | None) -> BaseAdapter:
        return self._inner.for_jobs(model)

    def review(self, request: ModelRequest, options: TurnOptions) -> Review:
        return self._inner.review(request, options)

    async def aclose(self) -> None:
        await self._wrapper.aclose()

    def prepare(self, request: ModelRequest | JobRequest, options: TurnOptions) -> Prepared:
        """The request is validated now, as any is. If the wrapper passes it on unchanged, that is enough."""
        earlier = options.earlier.wrapped if options.earlier else None
        # A stream in place of `ainvoke` would go around the wrapper's override of that.
        inner = self._inner.prepare(request, replace(options, prefer_stream=False, earlier=earlier))
        return replace(inner, options=options, encoded=inner)

    def send(self, prepared: Prepared, deadline: Deadline) -> Items:
        assert isinstance(prepared.given, ModelRequest)
        attempt = _WrapperAttempt(prepared, deadline, self._wrapped, self._inner)
        stream = prepared.options.stream
        steps = read_answer(
            self._methods, prepared.given, attempt.reader, attempt.timer, stream=stream, is_wrapper=True
        )
        return run_attempt(attempt, steps, attempt.timer, self.info.secrets)


class _WrapperAttempt(Attempt):
    """Its turn is what the wrapper gave. Its records are those of the requests that the wrapper made."""

    def __init__(self, prepared: Prepared, deadline: Deadline, wrapped: object, inner: BaseAdapter) -> None:
        super().__init__(prepared, _outer_turn(prepared), deadline)
        self.reader = AnswerReader(self.turn)
        self.timer = _WrapperTimer(deadline, self)
        self._deadline = deadline
        self._wrapped = wrapped
        self._inner = inner
        self._on_any_adapter = Tally()
        self._on_the_wrapped = Tally()
        self._has_ended = False
        self._began_at = time.time()

    def ready(self, adapter: BaseAdapter, request: ModelRequest, *, stream: bool) -> Ready:
        if self._has_ended:  # A task that the wrapper left behind is no part of the run.
            return adapter.ready(request, stream=stream)
        if adapter is not self._wrapped:
            # A second model that the wrapper asks keeps its own settings, but what it bills is the run's.
            other = adapter.ready(request, stream=stream)
            return Ready(other.prepared, lambda: self._watched(other.send(), is_the_wrapped=False))
        prepared = self._prepare_inner(request, stream=stream)

        def send() -> Items:
            return self._watched(self._inner.send(prepared, self._deadline), is_the_wrapped=True)

        return Ready(prepared, send)

    def _prepare_inner(self, request: ModelRequest, *, stream: bool) -> Prepared:
        foreseen: Prepared = self.prepared.encoded
        if request is foreseen.given and stream == foreseen.options.stream:
            return foreseen
        earlier = foreseen.options.earlier
        if earlier and earlier.request.messages[-1] != request.messages[-1]:
            earlier = None  # The wrapper is asking something else, which the paused turn does not answer.
        return self._inner.prepare(request, replace(foreseen.options, stream=stream, earlier=earlier))

    async def _watched(self, items: Items, *, is_the_wrapped: bool) -> Items:
        timing = self.timer.handed_over if is_the_wrapped else nullcontext
        async with aclosing(items):
            while True:
                # What runs further down is in that adapter's own records, and must not be counted again.
                with timing(), bound(ENCLOSURE, None):
                    item = await anext(items, None)
                if item is None:
                    return
                if isinstance(item, Progress):
                    self._on_any_adapter.append(item)
                    if is_the_wrapped:
                        self._on_the_wrapped.append(item)
                yield item

    def records(self) -> list[AttemptRecord]:
        records = self._on_any_adapter.records()
        response = self.reader.response
        stated = response.attempts if response else []
        # A wrapper that asks a runtime gets records that we have not seen. Older ones come from a cache.
        unseen = [
            record for record in stated if record.started_at >= self._began_at and record not in records
        ]
        if records or unseen:
            return records + unseen
        [own] = super().records()
        if own.usage.total_tokens and not stated:
            return [own]  # The wrapper got its answer by means of its own, and says what that used.
        return [replace(own, usage=Usage(), charged=Usage(), bill=_FREE)]

    def sent(self) -> Prepared:
        inner = self._on_the_wrapped.leading()
        return inner.sent() if inner else self.prepared

    def headers(self) -> Mapping[str, str]:
        inner = self._on_the_wrapped.leading()
        return inner.headers() if inner else {}

    def downgrades(self) -> list[Downgrade]:
        inner = self._on_the_wrapped.leading()
        return super().downgrades() + (inner.downgrades() if inner else [])

    def continuation(self) -> Continuation | None:
        inner = self._on_the_wrapped.leading()
        paused = inner.continuation() if inner else None
        if paused is None:
            return None
        return Continuation(self.turn, paused.request, paused)

    def end(self, outcome: Literal["ok", "error", "cancelled"], error: PravalError | None = None) -> None:
        self._has_ended = True
        super().end(outcome, error)

    def response(self) -> ModelResponse:
        """Its state keeps the inner stamps and checksum, so the wrapper's edits are never overruled."""
        response = self.turn.response(self.records())
        [message] = response.messages
        if message.provider_state is not None and self.reader.response is not None:
            state = self.reader.response.messages[-1].provider_state
            response.messages = [with_state(message, state)]
        return response


def _outer_turn(prepared: Prepared) -> Turn:
    """It looks for no think tags, since the wrapped adapter has already taken them out."""
    assert prepared.checked is not None
    target = prepared.target
    options = prepared.options
    turn = Turn(
        target.provider, target.model, target.provider, "off", prepared.checked.dialogue, options.reserve_id
    )
    # A stream brings only the new part of a turn that goes on, while a response repeats the earlier one.
    if options.earlier and options.stream:
        turn.go_on_from(options.earlier.turn)
    return turn


class _WrapperTimer(Timer):
    """Times the wrapper's own work. The wrapped adapter times its waits itself, since only it hears pings."""

    def __init__(self, deadline: Deadline, enclosure: Enclosure) -> None:
        super().__init__(deadline)
        self._enclosure = enclosure
        self._scope = anyio.CancelScope()
        self._inner_waits = 0

    @contextmanager
    def waiting(self, hang_up: HangUp | None = None) -> Iterator[None]:
        self._scope = anyio.CancelScope()
        self._move_deadline()
        with self._scope, bound(ENCLOSURE, self._enclosure):
            yield
        if self._scope.cancelled_caught:
            raise Expired

    @contextmanager
    def handed_over(self) -> Iterator[None]:
        """Put this around each wait for the wrapped adapter."""
        self._inner_waits += 1
        self._move_deadline()
        try:
            yield
        finally:
            self._inner_waits -= 1
            if not self._heard:
                self.restart()
            self._move_deadline()

    def _move_deadline(self) -> None:
        self._scope.deadline = math.inf if self._inner_waits else self.limit()
