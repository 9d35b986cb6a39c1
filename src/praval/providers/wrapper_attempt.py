"""One call of a user's wrapper, and the requests that it makes.

A `ModelRequest` has no room for the runtime's settings, and a response that the wrapper rewrites has none for
what was billed. So while the wrapper's code runs, a context variable names the attempt that encloses it, and
our adapters and `Wrapper`'s own methods send through that.
"""

import time
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing, nullcontext
from dataclasses import dataclass, replace
from typing import Literal

from praval.errors import PravalError
from praval.models import AttemptRecord, Downgrade, ModelEvent, ModelRequest, ModelResponse, Usage
from praval.models.bill import Bill
from praval.profiles.signatures import with_state
from praval.providers.adapter import ENCLOSURE, BaseAdapter, Ready
from praval.providers.attempt import Attempt, Items, Progress, Tally
from praval.providers.continuations import whole_turn
from praval.providers.credentials import StaticCredentials
from praval.providers.observed_attempt import ObservedAttempt
from praval.providers.open_streams import bound
from praval.providers.prepared import Prepared, TurnOptions
from praval.providers.timing import Deadline
from praval.providers.user_answer import AnswerReader
from praval.providers.wrapper import as_edited
from praval.providers.wrapper_timer import WrapperTimer
from praval.wire.turn import Turn

_FREE = Bill(stated="0")

ContinuationPolicies = Callable[[BaseAdapter, Tally], BaseAdapter]
"""Puts an adapter in the policies for a continuation, given the requests that no ledger has counted yet."""


@dataclass(frozen=True, slots=True)
class Wrapped:
    """The adapter at the bottom of a user's wrappers."""

    given: object
    """The user's object, which is never changed."""
    configured: BaseAdapter
    """The same model with the runtime's settings and connections."""
    policies: ContinuationPolicies = lambda adapter, uncounted: adapter

    @property
    def is_ours(self) -> bool:
        return isinstance(self.given, BaseAdapter)


class WrapperAttempt(Attempt):
    """Its turn is what the wrapper gave. Its records are those of the requests that the wrapper made."""

    def __init__(self, prepared: Prepared, turn: Turn, deadline: Deadline, wrapped: Wrapped) -> None:
        super().__init__(prepared, turn, deadline)
        self.reader = AnswerReader(turn)
        self.timer = WrapperTimer(deadline, self)
        self._deadline = deadline
        self._wrapped = wrapped
        self._on_any_adapter = Tally()
        self._on_the_wrapped = Tally()
        self._began_at = time.time()
        self._records_at_the_end: list[AttemptRecord] | None = None

    # What the wrapper's requests go through.

    def ready(self, adapter: BaseAdapter, request: ModelRequest, *, stream: bool) -> Ready:
        # A second model that the wrapper asks keeps its own settings, but what it bills is the run's.
        is_the_wrapped = adapter is self._wrapped.given
        if is_the_wrapped:
            adapter = self._wrapped.configured
        if self._records_at_the_end is not None:
            # A task that the wrapper left behind. A later attempt counts the response, if it is given that.
            return adapter.ready(request, stream=stream)
        options = replace(self.prepared.options, stream=stream) if is_the_wrapped else TurnOptions(stream)
        prepared = adapter.prepare(as_edited(request), options)
        return Ready(prepared, lambda: self._send(adapter, prepared, is_the_wrapped=is_the_wrapped))

    def observed(
        self, adapter: object, request: ModelRequest, events: AsyncGenerator[ModelEvent, None]
    ) -> AsyncGenerator[ModelEvent, None]:
        if self._wrapped.is_ours or adapter is not self._wrapped.given:
            return events
        attempt = ObservedAttempt(self.prepared, request, self._deadline)
        if self._records_at_the_end is None:
            self._note(attempt, is_the_wrapped=True)
        return attempt.pass_on(events)

    async def _send(self, adapter: BaseAdapter, prepared: Prepared, *, is_the_wrapped: bool) -> Items:
        def go_on(options: TurnOptions) -> Items:
            deadline = Deadline(adapter.info.timeouts)
            if is_the_wrapped:
                self._deadline = deadline
                self.timer.extend_to(deadline)
            stack = self._wrapped.policies(adapter, self._on_any_adapter)
            return stack.send(adapter.prepare(prepared.given, options), deadline)

        deadline = self._deadline if is_the_wrapped else Deadline(adapter.info.timeouts)
        timing = self.timer.handed_over if is_the_wrapped else nullcontext
        async with aclosing(whole_turn(adapter.send(prepared, deadline), prepared, go_on)) as items:
            while True:
                # What runs further down is in that adapter's own records, and must not be counted again.
                with timing(), bound(ENCLOSURE, None):
                    item = await anext(items, None)
                if item is None:
                    return
                if isinstance(item, Progress):
                    self._note(item, is_the_wrapped=is_the_wrapped)
                yield item

    def _note(self, progress: Progress, *, is_the_wrapped: bool) -> None:
        self._on_any_adapter.append(progress)
        if is_the_wrapped:
            self._on_the_wrapped.append(progress)

    # What the layers above read.

    def records(self) -> list[AttemptRecord]:
        if self._records_at_the_end is not None:
            return list(self._records_at_the_end)
        records = self._on_any_adapter.records()
        stated = self._stated_records()
        [own] = super().records()
        if stated:
            # A runtime or a worker task gives records that we have not seen. Older ones are a replay.
            records += [one for one in stated if one.started_at >= self._began_at and one not in records]
        elif self._may_have_asked_unseen(records):
            records.append(own)
        return records or [replace(own, usage=Usage(), charged=Usage(), bill=_FREE)]

    def _stated_records(self) -> list[AttemptRecord]:
        response = self.reader.response
        return response.attempts if response else []

    def _may_have_asked_unseen(self, records: list[AttemptRecord]) -> bool:
        """For an answer without records. A call of a user's own `self.adapter` leaves no trace here."""
        usage = self.turn.usage
        if not usage.total_tokens:
            return not (self._wrapped.is_ours or self._on_the_wrapped)
        if self._wrapped.is_ours and self._on_the_wrapped:
            return False
        return all(usage is not record.usage for record in records)

    def held_to(self) -> Prepared:
        """Any other request may be a side question, whose tool choice and limit are not the turn's."""
        answering = self._answering()
        return answering.held_to() if answering else self.prepared

    def sent(self) -> Prepared | None:
        main = self._main()
        return main.sent() if main else None

    def downgrades(self) -> list[Downgrade]:
        main = self._main()
        return super().downgrades() + (main.downgrades() if main else [])

    def headers(self) -> Mapping[str, str]:
        latest = self._on_the_wrapped.leading()
        return latest.headers() if latest else {}

    def key_sent(self) -> StaticCredentials | None:
        latest = self._on_the_wrapped.leading()
        return latest.key_sent() if latest else None

    def _answering(self) -> Attempt | None:
        """The attempt whose response the wrapper gave, or a copy of it."""
        stated = self._stated_records()
        for progress in self._on_any_adapter:
            if stated and stated[-1] in progress.records():
                return progress.leading()
        return None

    def _main(self) -> Attempt | None:
        """If the wrapper has made an answer of its own, its first request is the best guess."""
        requests = self._on_the_wrapped or self._on_any_adapter
        if not requests:
            return None
        return self._answering() or requests[0].leading()

    # What `run_attempt` calls.

    def end(self, outcome: Literal["ok", "error", "cancelled"], error: PravalError | None = None) -> None:
        super().end(outcome, error)
        latest = self._on_the_wrapped.leading()
        if error and isinstance(latest, ObservedAttempt) and latest.records()[0].outcome == "cancelled":
            latest.end(outcome, error)  # Our timeouts reach a user's adapter only as a cancel.
        self._records_at_the_end = self.records()

    def response(self) -> ModelResponse:
        response = self._keeping_inner_state() if self._wrapped.is_ours else super().response()
        if stated := self._stated_records():
            response.provider = stated[-1].provider  # The wrapper may have asked another.
        return response

    def _keeping_inner_state(self) -> ModelResponse:
        """The state keeps the inner stamps and checksum, so the wrapper's edits are never overruled."""
        response = self.turn.response(self.records())
        [message] = response.messages
        if message.provider_state is not None and self.reader.response is not None:
            state = self.reader.response.messages[-1].provider_state
            response.messages = [with_state(message, state)]
        return response
