"""What a runtime or a run has used, in memory that does not grow with the number of attempts."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from operator import itemgetter

from praval.models import AttemptRecord, Usage
from praval.models.bill import Units
from praval.models.costs import PRICE_PERIOD_SECONDS, billed_tokens, total, without_wire

_NO_USAGE = Usage()
_FOLD_AT = 64
_MOST_BANDS = 1024


@dataclass(slots=True, eq=False)
class _Band:
    """Attempts that are billed at the same rates, so that one look at the price list serves them all."""

    first: AttemptRecord
    tokens: Units = field(default_factory=dict)
    attempts: int = 0

    def add(self, counts: list[Units]) -> None:
        """`counts` has the billed tokens of each of some attempts."""
        self.attempts += len(counts)
        for name in counts[0]:
            self.tokens[name] = self.tokens.get(name, 0) + sum(map(itemgetter(name), counts))

    def cost(self) -> Decimal | None:
        first = self.first
        if self.attempts == 1:
            return first.cost
        return first.tariff.cost(self.tokens, first.bill.terms, first.started_at, self.attempts)


def _band_key(record: AttemptRecord, prompt_tokens: float) -> Hashable:
    """The same for attempts that are sure to be billed at the same rates."""
    bill = record.bill
    if bill.units or bill.fees or bill.passes or bill.unpriced:
        return object()  # It has a band to itself.
    # A tier for long prompts starts at a round thousand, or just above one.
    size = (prompt_tokens // 1000, prompt_tokens % 1000 == 0)
    period = record.started_at // PRICE_PERIOD_SECONDS
    return record.tariff, size, period, bill.figure_is_lost, *bill.terms.items()


class Ledger:
    """Attempts wait in bands until their cost is asked for, or until there are too many bands to keep."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recent: list[AttemptRecord] = []
        self._bands: dict[Hashable, _Band] = {}
        self._settled: Decimal | None = Decimal()
        self._lacks_a_figure = False
        self._usage = _NO_USAGE

    def add(self, records: Sequence[AttemptRecord]) -> None:
        # This needs no lock, which keeps the lock off most requests.
        self._recent.extend([without_wire(record) for record in records])
        if len(self._recent) >= _FOLD_AT:
            with self._lock:
                self._fold()

    @property
    def usage(self) -> Usage:
        with self._lock:
            self._fold()
            return self._usage

    @property
    def cost(self) -> Decimal | None:
        cost = self.budgeted_cost
        return None if self._lacks_a_figure else cost

    @property
    def budgeted_cost(self) -> Decimal | None:
        """The cost, without the attempts that lost the provider's own figure and have no listed price."""
        with self._lock:
            self._fold()
            self._settle(keep=0)
            return self._settled

    def _fold(self) -> None:
        """Turn the recent records into sums and bands. The caller holds the lock."""
        count = len(self._recent)  # Other threads may append meanwhile.
        records = self._recent[:count]
        del self._recent[:count]
        self._usage = Usage.sum([self._usage, *[record.usage for record in records]])
        counts: dict[_Band, list[Units]] = defaultdict(list)
        for record in records:
            if record.bill.stated is not None:
                self._settled = total([self._settled, record.cost])
            elif record.may_be_billed:
                tokens = billed_tokens(record.charged)
                counts[self._band_of(record, tokens)].append(tokens)
        for band, added in counts.items():
            band.add(added)
        self._settle(keep=_MOST_BANDS)

    def _band_of(self, record: AttemptRecord, tokens: Units) -> _Band:
        key = _band_key(record, tokens["input_tokens"])
        band = self._bands.get(key)
        if band is None:
            band = _Band(record)
            self._bands[key] = band
        return band

    def _settle(self, *, keep: int) -> None:
        """Price the oldest bands, and keep only their sum."""
        while len(self._bands) > keep:
            band = self._bands.pop(next(iter(self._bands)))
            if self._settled is None:
                continue
            cost = band.cost()
            if cost is None and band.first.bill.figure_is_lost:
                self._lacks_a_figure = True
            else:
                self._settled = total([self._settled, cost])


class RuntimeLedger(Ledger):
    """It also adds to those of the runtimes that its own was derived from, while anybody can read them."""

    def __init__(self, parent: "RuntimeLedger | None") -> None:
        super().__init__()
        self.link: _LedgerLink = _LedgerLink(weakref.ref(self), parent.link if parent else None)
        if parent is not None:
            parent.link.drop_dead_parents()

    def add(self, records: Sequence[AttemptRecord]) -> None:
        link: _LedgerLink | None = self.link
        while link is not None:  # A loop, since runtimes may be derived to any depth.
            if (ledger := link.ledger()) is not None:
                Ledger.add(ledger, records)
            link.drop_dead_parents()
            link = link.parent


@dataclass(slots=True, eq=False)
class _LedgerLink:
    """One runtime in the chain to the first, which `runtime = runtime.with_options()` must not lengthen."""

    ledger: weakref.ref[Ledger]
    parent: "_LedgerLink | None"

    def drop_dead_parents(self) -> None:
        link = self.parent
        while link is not None and link.ledger() is None:
            link = link.parent
        self.parent = link
