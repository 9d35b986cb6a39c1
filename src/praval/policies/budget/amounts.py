"""What a budget counts. Money is in whole nanodollars, which any database adds up exactly."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from praval.models import AttemptRecord

_NANODOLLARS = 10**9
_FIRST_PERIOD_STARTS = int(datetime(2001, 1, 1, tzinfo=UTC).timestamp())
"""A Monday at midnight, so that days and weeks begin where people expect."""
_NEVER = 2**62


def nanodollars(cost: Decimal | float) -> int:
    return math.ceil(Decimal(str(cost)) * _NANODOLLARS)


def dollars(cost: int) -> Decimal:
    return Decimal(cost) / _NANODOLLARS


class Amount(NamedTuple):
    """The two things that are known only once a request has ended."""

    tokens: int = 0
    cost: int = 0


class Charge(NamedTuple):
    """What some requests have used."""

    tokens: int = 0
    cost: int = 0
    requests: int = 0
    unpriced: int = 0
    """How many attempts have a cost that is unknown, and so is missing from `cost`."""

    def plus(self, other: "Charge") -> "Charge":
        return Charge(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


def charge_for(records: Sequence[AttemptRecord], requests: int) -> Charge:
    tokens = 0
    known = Decimal()
    unpriced = 0
    for record in records:
        tokens += record.charged.total_tokens
        cost = record.cost
        if cost is not None:
            known += cost
        elif not record.bill.figure_is_lost:
            unpriced += 1
    return Charge(tokens, nanodollars(known), requests, unpriced)


class Period(NamedTuple):
    """The time in which spending adds up, in seconds since the epoch."""

    starts: int
    ends: int

    @property
    def end(self) -> datetime | None:
        return None if self == FOR_EVER else datetime.fromtimestamp(self.ends, UTC)


FOR_EVER = Period(0, _NEVER)


def period_at(now: float, per: timedelta | None) -> Period:
    if per is None:
        return FOR_EVER
    length = int(per.total_seconds())
    starts = int(now) - (int(now) - _FIRST_PERIOD_STARTS) % length
    return Period(starts, starts + length)


class Standing(NamedTuple):
    """An account at one moment."""

    period: Period
    spent: Charge
    """Its `requests` include those in flight, which are sure to count."""
    held: Amount
    """The most that the requests in flight may use, with each stalled one at its `Estimate.if_stalled`."""
    moving: int
    """How many of them are not stalled, and so are worth waiting for."""
    largest_stalled: Amount
    slow: int = 0
    """How many of the stalled ones still make progress, and so will end."""
