"""What comes up through the adapters: batches of events, and before them a view of each attempt.

A finished attempt gives its response in a `final` event, and a failed one raises. But a cancel can return
nothing, and `partial` is read while an attempt still runs. So each attempt begins by yielding a `Progress`,
which the layers above may read at any time, from any thread. Only the adapter that made it writes to it.
"""

import time
from collections.abc import AsyncGenerator, Iterable, Mapping
from typing import Literal

from praval._secrets import Secrets
from praval.errors import PravalError
from praval.models import (
    AttemptRecord,
    Downgrade,
    DowngradeEvent,
    ModelEvent,
    ModelResponse,
    Usage,
    UsageEvent,
)
from praval.profiles.signatures import stamped
from praval.providers.capture import WireCapture
from praval.providers.charges import bill_of, charged_usage, reported_usage
from praval.providers.credentials import StaticCredentials
from praval.providers.option_secrets import secrets_in_options
from praval.providers.prepared import Prepared
from praval.providers.timing import Deadline
from praval.wire.turn import Turn

_ONLY_READ = ("web_search", "web_fetch", "file_search")


class Progress:
    """How far one attempt, or several for the same turn, have got."""

    __slots__ = ()

    def records(self) -> list[AttemptRecord]:
        """One for each attempt. That of a running attempt is as it would stand after a cancel."""
        raise NotImplementedError

    def leading(self) -> "Attempt | None":
        """The attempt whose output counts."""
        raise NotImplementedError


Batch = list[ModelEvent]
Items = AsyncGenerator[Progress | Batch, None]
"""What `send` yields. No batch is empty, and the last one ends with the `final` event."""


def is_output(item: Progress | Batch) -> bool:
    """Whether it must not come twice. News of an attempt may, and so may a search."""
    if not isinstance(item, list) or item[0].type == "retry":
        return False
    return not all(map(_only_reads, item))


def _only_reads(event: ModelEvent) -> bool:
    return event.type == "hosted_call" and event.hosted_call.name in _ONLY_READ


def downgrade_events(downgrades: Iterable[Downgrade]) -> Batch:
    return [DowngradeEvent(change.setting, change.action, change.reason) for change in downgrades]


def usage_events(response: ModelResponse) -> Batch:
    """One event, or none if the provider has reported nothing."""
    if not response.usage.total_tokens:
        return []
    return [UsageEvent(response.usage, response.provider, response.model)]


def downgrade_in(event: DowngradeEvent) -> Downgrade:
    return Downgrade(setting=event.setting, action=event.action, reason=event.reason)


class Attempt(Progress):
    """One request on the wire."""

    __slots__ = ("_now", "_record", "_started_at", "awaits_key", "capture", "credentials", "prepared", "turn")

    def __init__(self, prepared: Prepared, turn: Turn, deadline: Deadline) -> None:
        self.prepared = prepared
        self.turn = turn
        self._now = deadline.loop.now
        self._started_at = self._now()
        self._record: AttemptRecord | None = None
        self.awaits_key = False
        """Its key function has not answered, so nothing has been sent."""
        self.credentials: StaticCredentials | None = None
        """What its key function gave."""
        self.capture: WireCapture | None = None

    def records(self) -> list[AttemptRecord]:
        return [self._record or self._new_record("cancelled", None)]

    def leading(self) -> "Attempt":
        return self

    def sent(self) -> Prepared | None:
        """The request that the provider got. A wrapper may have sent none that we know of."""
        return self.prepared

    def held_to(self) -> Prepared:
        """The request whose tool choice and output limit the turn is judged by."""
        return self.prepared

    def headers(self) -> Mapping[str, str]:
        """Those of the reply, once it has begun."""
        return self.turn.headers

    def key_sent(self) -> StaticCredentials | None:
        """What a key function gave for the request that the provider got."""
        return self.credentials

    def secrets(self, of_the_adapter: Secrets) -> Secrets:
        """With its own key, which the adapter may have forgotten by now, and any that its body carries."""
        own = list(secrets_in_options(self.prepared.given.provider_options))
        if self.credentials is not None:
            own += self.credentials.secret_values
        return of_the_adapter.joined(own) if own else of_the_adapter

    def downgrades(self) -> list[Downgrade]:
        """Those that were known beforehand, and those that only the reply brought about."""
        return [*self.prepared.downgrades, *self.turn.downgrades]

    def continuation(self) -> Turn | None:
        """The turn so far, if the provider has paused it and another request must finish it."""
        return self.turn if self.turn.continuation else None

    def end(self, outcome: Literal["ok", "error", "cancelled"], error: PravalError | None = None) -> None:
        """Fix its record. This and `response` are for the adapter that makes the attempt."""
        self._record = self._new_record(outcome, error)

    def response(self) -> ModelResponse:
        """The finished turn, with its signatures stamped so that only their issuer is sent them again."""
        response = self.turn.response(self.records())
        checked = self.prepared.checked
        [message] = response.messages
        if checked is not None and message.provider_state is not None:
            target = self.prepared.target
            message = stamped(message, checked.dialogue, checked.request, target, checked.capabilities)
            response.messages = [message]
        return response

    def _new_record(
        self, outcome: Literal["ok", "error", "cancelled"], error: PravalError | None
    ) -> AttemptRecord:
        prepared = self.prepared
        turn = self.turn
        reported = reported_usage(prepared, turn)
        charged = reported if self.awaits_key else charged_usage(prepared, turn, reported, error)
        bill = bill_of(
            prepared, turn, charged, is_estimate=charged is not reported, succeeded=outcome == "ok"
        )
        if bill.passes:
            charged = Usage.sum(one.usage for one in bill.passes)
        seconds = self._now() - self._started_at
        capture = self.capture
        return AttemptRecord(
            turn.provider,
            turn.model,
            outcome,
            type(error).__name__ if error else None,
            seconds,
            reported,
            charged,
            prepared.tariff(turn.model),
            time.time() - seconds,
            bill,
            capture.sent if capture else None,
            capture.received() if capture else None,
        )


class Tally(list[Progress]):
    """The attempts that one layer has seen begin, in order. The last one leads."""

    def records(self) -> list[AttemptRecord]:
        records = []
        for progress in self:
            records += progress.records()
        return records

    def leading(self) -> Attempt | None:
        return self[-1].leading() if self else None

    def unfinished(self) -> ModelResponse:
        """The leading attempt's output so far, with the records of them all."""
        attempt = self.leading()
        if attempt is None:
            return ModelResponse(finish_reason="incomplete")
        return attempt.turn.response(self.records(), failed=True)
