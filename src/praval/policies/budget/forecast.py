"""What the next request to a model will use, learned from what those before it did."""

import math
import time
from typing import NamedTuple

from praval.models import AttemptRecord
from praval.policies.budget.allowance import Allowance
from praval.policies.budget.amounts import Amount, nanodollars
from praval.policies.budget.hosted import hosted_use_of
from praval.policies.budget.prices import Rates, is_by_the_token, rates_for
from praval.policies.budget.sizes import size_of
from praval.providers.prepared import Prepared
from praval.wire.turn import BYTES_PER_TOKEN

_LARGEST_WINDOW = 2**21
_DEAREST_TIER = 6
"""How many times the standard price a request may choose to pay."""
_GUESSED_ADDED_INPUT = 1000
_LEAST_GUESSED_OUTPUT = 4096
_ASSUMED_OUTPUT_LIMIT = 32_768
_FIRST_AT_ONCE = 4
"""A guess leaves room for about this many requests, so that one slow answer does not hold up all others."""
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
    has_output_limit: bool

    @property
    def if_stalled(self) -> Amount:
        """Without a limit, `most` is a guess so large that a few streams would hold all of a budget."""
        return self.most if self.has_output_limit else self.likely


def longest_answer_to(prepared: Prepared) -> int:
    """The most tokens that the model can write, whatever the request asks for."""
    capabilities = prepared.capabilities
    return capabilities.output_limit or capabilities.context_window or _LARGEST_WINDOW


def ceiling_of(prepared: Prepared, *, is_priced: bool) -> Amount:
    """More than a request without hosted tools can use. It is known without a look at the request."""
    window = prepared.capabilities.context_window or _LARGEST_WINDOW
    output = longest_answer_to(prepared)
    if not is_priced:
        return Amount(window + output)
    rates = rates_for(prepared.tariff(), {}, window, time.time()) or Rates(_UNLISTED_RATE, _UNLISTED_RATE, 0)
    return Amount(window + output, rates.cost(window, output) * _DEAREST_TIER)


class _Figure:
    """A quantity that differs between requests. A race between threads loses one sample at worst."""

    __slots__ = ("_doubt", "_peak", "usual")

    def __init__(self, usual: float) -> None:
        """`usual` is a guess, which gives way to the samples."""
        self.usual = usual
        self._doubt = 1.0
        self._peak = 0.0

    def most(self, guess: float = 0) -> float:
        """The `guess` gives way to the samples too."""
        return max(guess * self._doubt, self._peak * _MARGIN)

    def learn(self, sample: float) -> None:
        self.usual += (sample - self.usual) * _WEIGHT_OF_THE_LATEST
        # Not at once, since the first requests of a burst to end are its smallest.
        self._doubt *= 1 - _WEIGHT_OF_THE_LATEST
        self._peak = max(sample, self._peak * _KEPT_OF_A_PEAK)


class Forecast:
    """For one model under one budget. It starts cautious, since a whole burst may go before any reply."""

    __slots__ = ("_added", "_allowance", "_is_priced", "_limited_output", "_output", "_rate", "_ratio")

    def __init__(self, allowance: Allowance, *, is_priced: bool) -> None:
        self._allowance = allowance
        self._is_priced = is_priced
        self._ratio = _Figure(1)
        """The provider's count of a prompt over ours."""
        self._added = _Figure(0)
        """Input that the ratio cannot explain, such as a provider's own system text."""
        self._output = _Figure(256)
        self._limited_output = _Figure(256)
        """Under `max_output_tokens`. It says nothing of how long the other answers are."""
        self._rate: _Figure | None = None
        """Nanodollars for a token, on bills that the listed rates do not explain."""

    def estimate(self, prepared: Prepared) -> Estimate:
        size = size_of(prepared)
        hosted = hosted_use_of(prepared)
        window = prepared.capabilities.context_window or math.inf
        if hosted.tokens:
            window = math.inf  # The model reads its context again after each use, and all of that is billed.
        # Requests that search least end first, so what they teach never lowers the guess for hosted tools.
        added = max(self._added.most(_GUESSED_ADDED_INPUT), hosted.tokens)
        # A token has at least one byte. Earlier prompts are no guide, since the next may be all digits.
        most_input = int(min(size * BYTES_PER_TOKEN + added, window)) + 1
        likely_input = int(min(size * self._ratio.usual + self._added.usual, most_input))
        rates = None
        if self._is_priced:
            rates = rates_for(prepared.tariff(), prepared.asked_bill().terms, likely_input, time.time())
        limit = output_limit_of(prepared)
        output = self._limited_output if limit else self._output
        most_output = limit or int(output.most(self._guessed_output(prepared, rates)))
        likely_output = int(min(output.usual, most_output))
        most = most_input + most_output
        likely = likely_input + likely_output
        if not self._is_priced:
            return Estimate(Amount(most), Amount(likely), size, bool(limit))

        if rates is not None:
            most_cost = rates.cost(most_input, most_output)
            likely_cost = rates.cost(likely_input, likely_output)
        elif self._rate is None:
            most_cost = most * _UNLISTED_RATE
            likely_cost = 0
        else:
            most_cost = 0
            likely_cost = 0
        most_cost += hosted.cost
        if self._rate is not None:
            most_cost = max(most_cost, math.ceil(most * self._rate.most()))
            likely_cost = max(likely_cost, math.ceil(likely * self._rate.usual))
        return Estimate(Amount(most, most_cost), Amount(likely, likely_cost), size, bool(limit))

    def _guessed_output(self, prepared: Prepared, rates: Rates | None) -> float:
        """The longest answer that the model can give, or a share of the budget if that is less."""
        if prepared.operation != "chat":
            return _LEAST_GUESSED_OUTPUT
        longest = prepared.capabilities.output_limit or _ASSUMED_OUTPUT_LIMIT
        rate = _UNLISTED_RATE if rates is None else rates.output
        paid_for = self._allowance.cost / rate if rate else math.inf
        affordable = min(self._allowance.tokens, paid_for, longest * _FIRST_AT_ONCE)
        return max(affordable / _FIRST_AT_ONCE, _LEAST_GUESSED_OUTPUT)

    def learn_length(self, record: AttemptRecord) -> None:
        """`record` is of an answer that had no output limit."""
        self._output.learn(record.charged.output_tokens)

    def learn(self, prepared: Prepared, estimate: Estimate, record: AttemptRecord) -> None:
        """`record` is of the answer to `prepared`."""
        used = record.charged
        output = self._limited_output if output_limit_of(prepared) else self._output
        output.learn(used.output_tokens)
        size = estimate.size
        ratio = min(used.input_tokens / (size or 1), BYTES_PER_TOKEN)
        self._ratio.learn(ratio)
        self._added.learn(used.input_tokens - size * ratio)
        if self._is_priced and not is_by_the_token(record.bill) and (cost := record.cost) is not None:
            # Audio may be billed with no tokens at all.
            rate = nanodollars(cost) / (used.total_tokens or estimate.most.tokens)
            self._rate = self._rate or _Figure(rate)
            self._rate.learn(rate)


def output_limit_of(prepared: Prepared) -> int | None:
    is_audio = prepared.operation in ("transcription", "speech")
    return None if is_audio else prepared.output_limit()
