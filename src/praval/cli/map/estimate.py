"""`--dry-run`: the first request, and what all of them would cost. Nothing is sent."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

import click

from praval import ModelRuntime
from praval._json import dumps
from praval.cache.keys import reason_to_bypass
from praval.cli.cures import in_shell_terms
from praval.cli.map.rows import RowQuestion
from praval.cli.map.settings import MapSettings
from praval.cli.terminal import shown, write
from praval.errors import PravalError
from praval.models import Usage
from praval.models.bill import Terms
from praval.models.costs import Tariff, billed_tokens, total
from praval.policies.budget.amounts import dollars
from praval.policies.budget.batches import most_for_an_entry
from praval.policies.budget.sizes import size_of
from praval.providers.adapter import AdapterSettings
from praval.providers.http import Encoded
from praval.providers.prepared import Prepared, TurnOptions

_SAMPLE_OUTPUT_TOKENS = 100
_SMALLEST_SHOWN = Decimal("0.0001")
_TIER_STEP = 1000
"""Prices step up at round numbers of tokens, so prompts within one such step have the same rates."""


@dataclass(slots=True)
class _PricedAlike:
    """Requests with the same rates. They are priced together, since a look at the price list is slow."""

    tariff: Tariff
    terms: Terms
    rows: int = 0
    input_tokens: int = 0
    output_limit: int = 0

    def cost(self, output_tokens: int) -> Decimal | None:
        counts = billed_tokens(Usage(input_tokens=self.input_tokens, output_tokens=output_tokens))
        return self.tariff.cost(counts, self.terms, time.time(), self.rows)


class DryRun:
    """Validates and encodes each request as a real run would."""

    def __init__(
        self, runtime: ModelRuntime, settings: MapSettings, money_left: Decimal | None, *, batch: bool
    ) -> None:
        """`money_left` is of `--max-cost`, if that is given."""
        self._runtime = runtime
        self._settings = settings
        self._batch = batch
        self._money_left = money_left
        self._reserved_nanodollars = 0
        # One that never sends asks for no key.
        self._adapter = runtime.assembly.route.adapter.configured(AdapterSettings(never_sends=True))
        self._groups: dict[object, _PricedAlike] = {}
        self._has_cache = runtime.assembly.cache is not None
        self._seen: set[int] = set()
        """A hash of each request that a cache would keep."""
        self._repeats = 0
        self._first: str | None = None
        self._refused = 0
        self._first_refusal = ""
        self._all_have_limits = True
        self._has_hosted_tools = False

    def report(self, questions: Iterable[RowQuestion], of_rows: int) -> None:
        """`questions` are those that would be sent, and the input has `of_rows` in all."""
        for question in questions:
            try:
                self._count(question, self._prepare(question))
            except PravalError as error:
                self._refused += 1
                self._first_refusal = self._first_refusal or f"{question.place}: {in_shell_terms(str(error))}"
        rows = sum(group.rows for group in self._groups.values())
        lines = [] if self._first is None else [self._first, ""]
        lines.append(f"Rows:    {rows:,} to send")
        spared = self._repeats if self._has_cache else 0
        if self._has_cache:
            lines.append(
                f"Cache:   {spared:,} more repeat one of those. What it already holds is not counted."
            )
        elif self._repeats:
            lines.append(f"Repeats: {self._repeats:,} of those repeat another, which --cache would spare")
        if done := of_rows - rows - spared - self._refused:
            lines.append(f"Done:    {done:,} more are in the output, or in its batch job")
        if self._refused:
            lines.append(f"Refused: {self._refused:,} more would fail. The first is {self._first_refusal}")
        if rows:
            tokens = sum(group.input_tokens for group in self._groups.values())
            lines.append(f"Input:   about {tokens:,} tokens, judged by length")
            lines.extend(self._costs())
        write("\n".join([*lines, "Nothing was sent.\n"]))
        if self._refused and not rows:
            raise click.ClickException("Every row that is left would fail.")

    def _prepare(self, question: RowQuestion) -> Prepared:
        request = self._settings.request_for(question)
        if isinstance(request, PravalError):
            raise request
        first_turn = self._runtime.runs.first_request(request, {})
        return self._adapter.prepare(first_turn, TurnOptions(for_batch_api=self._batch))

    def _count(self, question: RowQuestion, prepared: Prepared) -> None:
        if self._first is None:
            self._first = (
                f"The request for {question.place.lower()}, to {prepared.target}:\n{self._body(prepared)}"
            )
        if self._is_a_repeat(question, prepared):
            self._repeats += 1
            if self._has_cache:
                return
        if self._batch and self._money_left is not None:
            self._reserved_nanodollars += most_for_an_entry(prepared).cost
        size = size_of(prepared)
        tariff = prepared.tariff()
        terms = prepared.asked_bill().terms
        key = (tariff, tuple(terms.items()), size // _TIER_STEP)
        group = self._groups.setdefault(key, _PricedAlike(tariff, terms))
        group.rows += 1
        group.input_tokens += size
        limit = prepared.output_limit()
        group.output_limit += limit or 0
        if limit is None:
            self._all_have_limits = False
        if prepared.checked is not None and prepared.checked.hosted_tools:
            self._has_hosted_tools = True

    def _is_a_repeat(self, question: RowQuestion, prepared: Prepared) -> bool:
        if reason_to_bypass(self._adapter.info, prepared, trusts_urls=False):
            return False
        mark = hash(dumps(question.fields))
        was_seen = mark in self._seen
        self._seen.add(mark)
        return was_seen

    def _body(self, prepared: Prepared) -> str:
        if isinstance(prepared.encoded, Encoded):
            body = prepared.encoded.outgoing.payload
        else:
            assert prepared.checked is not None
            body = prepared.checked.request.model_dump(mode="json", exclude_defaults=True)
        return shown(body, indent=2)

    def _costs(self) -> list[str]:
        groups = self._groups.values()
        for_input = total(group.cost(0) for group in groups)
        with_sample = total(group.cost(group.rows * _SAMPLE_OUTPUT_TOKENS) for group in groups)
        at_the_limit = total(group.cost(group.output_limit) for group in groups)
        price = "batch price" if self._batch else "full price"
        if for_input is None or with_sample is None or at_the_limit is None:
            return [
                f"Cost:    unknown, as {self._settings.model} has no listed price for these requests. Give "
                "it a `price` in a profile of the --config file."
            ]
        for_sample = with_sample - for_input
        lines = [
            "Output:  unknown until the model answers, and its reasoning counts too",
            f"Cost:    {_roughly(for_input)} for the input, at the {price}",
        ]
        if not self._all_have_limits or with_sample < at_the_limit:
            lines.append(
                f"         and {_roughly(for_sample)} if each answer has {_SAMPLE_OUTPUT_TOKENS} tokens"
            )
        if self._all_have_limits:
            lines.append(f"At most: {_roughly(at_the_limit)} in all, if each answer reaches its limit")
        elif self._money_left is None:
            lines.append("At most: no limit is set. See --max-output-tokens and --max-cost.")
        if self._has_hosted_tools:
            lines.append("Extra:   searches, and what they read, are billed on top")
        if self._money_left is not None:
            lines.append(self._room_in(self._money_left))
        return lines

    def _room_in(self, money_left: Decimal) -> str:
        line = f"Budget:  ${money_left:,.4f} of --max-cost is left"
        if not self._batch:
            return line
        reserved = dollars(self._reserved_nanodollars)
        line += f", and these rows reserve {_roughly(reserved)}"
        if reserved > money_left:
            line += ". A batch that does not fit is refused, so raise it, or set a low --max-output-tokens."
        return line


def _roughly(cost: Decimal) -> str:
    if 0 < cost < _SMALLEST_SHOWN:
        return f"under ${_SMALLEST_SHOWN}"
    return f"about ${cost:,.4f}"
