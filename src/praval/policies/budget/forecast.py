"""What the next request to a model will use, learned from what those before it did."""

import math
import time
from typing import NamedTuple

from praval.models import AttemptRecord
from praval.policies.budget.amounts import Amount, nanodollars
from praval.policies.budget.prices import Rates, is_by_the_token, rates_for
from praval.policies.budget.sizes import size_of
from praval.providers.prepared import Prepared
from praval.wire.turn import BYTES_PER_TOKEN

_LARGEST_WINDOW = 2**21
_DEAREST_TIER = 6
"""How many times the standard price a request may choose to pay."""
_MARGIN = 2
_KEPT_OF_A_PEAK = 0.99
_WEIGHT_OF_THE_LATEST = 0.15
_UNLISTED_RATE = 50_000
"""Nanodollars for a token of a model that has no listed price, until it has stated a cost."""


class Estimate(NamedTuple):
    """Others wait as if the request used `most`. If its end is never reported, it is charged `likely`."""

    most: Amount
    likely: Amount
    size: int
    """The prompt's tokens by our own count."""


def ceiling_of(prepared: Prepared, *, is_priced: bool) -> Amount:
    """More than any request to this model can use. It is known without a look at the request."""
    window = prepared.capabilities.context_window or _LARGEST_WINDOW
    output = prepared.capabilities.output_limit or window
    if not is_priced:
        return Amount(window + output)
    rates = rates_for(prepared.tariff(), {}, window, time.time()) or Rates(_UNLISTED_RATE, _UNLISTED_RATE, 0)
    return Amount(window + output, rates.cost(window, output) * _DEAREST_TIER)


class _Figure:
    """A quantity that differs between requests. A race between threads loses one sample at worst."""

    __slots__ = ("_doubt", "_peak", "usual")

    def __init__(self, usual: float, most: float) -> None:
        """Both are guesses, which give way to the samples."""
        self.usual = usual
        self._doubt = most
        self._peak = 0.0

    @property
    def most(self) -> float:
        return max(self._doubt, self._peak * _MARGIN)

    def learn(self, sample: float) -> None:
        self.usual += (sample - self.usual) * _WEIGHT_OF_THE_LATEST
        # Not at once, since the first requests of a burst to end are its smallest.
        self._doubt *= 1 - _WEIGHT_OF_THE_LATEST
        self._peak = max(sample, self._peak * _KEPT_OF_A_PEAK)


class Forecast:
    """For one model under one budget. It starts cautious, since a whole burst may go before any reply."""

    __slots__ = ("_added", "_is_priced", "_output", "_rate", "_ratio")

    def __init__(self, *, is_priced: bool) -> None:
        self._is_priced = is_priced
        self._ratio = _Figure(1, 0)
        """The provider's count of a prompt over ours."""
        self._added = _Figure(0, 1000)
        """Input that the ratio cannot explain, such as a provider's own system text."""
        self._output = _Figure(256, 4096)
        self._rate: _Figure | None = None
        """Nanodollars for a token, on bills that the listed rates do not explain."""

    def estimate(self, prepared: Prepared) -> Estimate:
        size = size_of(prepared)
        window = prepared.capabilities.context_window or math.inf
        # A token has at least one byte. Earlier prompts are no guide, since the next may be all digits.
        most_input = int(min(size * BYTES_PER_TOKEN + self._added.most, window)) + 1
        likely_input = int(min(size * self._ratio.usual + self._added.usual, most_input))
        is_audio = prepared.operation in ("transcription", "speech")
        limit = None if is_audio else prepared.output_limit()
        most_output = limit or int(self._output.most)
        likely_output = int(min(self._output.usual, most_output))
        most = most_input + most_output
        likely = likely_input + likely_output
        if not self._is_priced:
            return Estimate(Amount(most), Amount(likely), size)

        rates = rates_for(prepared.tariff(), prepared.asked_bill().terms, likely_input, time.time())
        if rates is not None:
            most_cost = rates.cost(most_input, most_output)
            likely_cost = rates.cost(likely_input, likely_output)
        elif self._rate is None:
            most_cost = most * _UNLISTED_RATE
            likely_cost = 0
        else:
            most_cost = 0
            likely_cost = 0
        if self._rate is not None:
            most_cost = max(most_cost, math.ceil(most * self._rate.most))
            likely_cost = max(likely_cost, math.ceil(likely * self._rate.usual))
        return Estimate(Amount(most, most_cost), Amount(likely, likely_cost), size)

    def learn(self, estimate: Estimate, record: AttemptRecord) -> None:
        """`record` is of the request for which `estimate` was made."""
        if record.outcome != "ok":
            return
        size = estimate.size
        used = record.charged
        ratio = min(used.input_tokens / (size or 1), BYTES_PER_TOKEN)
        self._ratio.learn(ratio)
        self._added.learn(used.input_tokens - size * ratio)
        self._output.learn(used.output_tokens)
        if self._is_priced and not is_by_the_token(record.bill) and (cost := record.cost) is not None:
            # Audio may be billed with no tokens at all.
            rate = nanodollars(cost) / (used.total_tokens or estimate.most.tokens)
            self._rate = self._rate or _Figure(rate, 0)
            self._rate.learn(rate)
