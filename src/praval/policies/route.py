"""One model as a runtime reaches it, and what a runtime gives to each of its runs."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from praval._json import dumps
from praval.errors import ConfigurationError, InvalidRequestError
from praval.models import (
    AttemptRecord,
    Budget,
    Downgrade,
    ModelMessage,
    ModelRequest,
    Retry,
    Telemetry,
    Timeouts,
    Usage,
)
from praval.models.bill import PLAIN, Bill
from praval.models.costs import Tariff
from praval.policies.breaker import Circuit
from praval.policies.budget import BudgetGuard
from praval.policies.ledger import Ledger
from praval.policies.quota.quota import Quota
from praval.profiles import Explanation
from praval.profiles.capabilities import checked_override
from praval.profiles.validation import Review
from praval.providers.base import Attempt, Provider
from praval.wire.checked import CheckedRequest
from praval.wire.pricing import request_bill, states_its_costs
from praval.wire.turn import BYTES_PER_TOKEN, Turn

_TOKENS_PER_MEDIA_PART = 1000


@dataclass(slots=True, eq=False)
class Route:
    provider: Provider
    profile: Explanation
    retry: Retry
    timeouts: Timeouts
    quota: Quota
    circuit: Circuit
    is_fallback: bool = False
    priced_for: tuple[Tariff, Bill] | None = field(default=None, init=False)
    """The latest kind of request that was found to have a price, so that each round need not look again."""
    _last_override: tuple[dict[str, Any], Explanation] | None = field(default=None, init=False)

    def review(self, request: ModelRequest, *, stream: bool) -> Review:
        override = request.capabilities
        if override and self.is_fallback:
            # A call's override describes the first model. Only what the call permits holds for the others.
            override = {name: value for name, value in override.items() if name == "downgrade"}
        profile = self._overridden(override) if override else self.profile
        return Review(request, profile, stream).run(has_stream_path=self.provider.has_stream_path)

    def plan(
        self, request: ModelRequest, *, stream: bool, prefer_stream: bool = False, earlier: Turn | None = None
    ) -> "Plan":
        """Validate and encode, or raise. There is no I/O."""
        review = self.review(request, stream=stream)
        review.raise_problems()
        capabilities = review.profile.capabilities
        on_the_wire = review.stream or (prefer_stream and capabilities.native_streaming)
        call = CheckedRequest(
            review.request,
            review.transcript,
            capabilities,
            on_the_wire,
            review.schema,
            earlier,
            review.stream,
        )
        plan = Plan(self, self.provider.prepare(call), call, review.downgrades)
        if self.quota.limits is not None and self.quota.limits.tokens_per_minute:
            self.quota.require_fit(*plan.count_tokens())
        return plan

    def _overridden(self, values: dict[str, Any]) -> Explanation:
        last = self._last_override
        if last is None or last[0] != values:
            try:
                checked = checked_override(values)
            except ValueError as error:
                raise InvalidRequestError(str(error)) from None
            last = self._last_override = (checked, self.profile.overridden(checked, "call override"))
        return last[1]


@dataclass(slots=True)
class Plan:
    """A request that is ready to be tried on one route. `call` is unset for a job that is not chat."""

    route: Route
    attempt: Attempt
    call: CheckedRequest | None = None
    downgrades: Sequence[Downgrade] = ()
    operation: str = "chat"
    input_tokens: int | None = None
    """An estimate, made when something first needs it."""

    def new_turn(self) -> Turn:
        provider, call = self.route.provider, self.call
        history: Sequence[ModelMessage] = call.request.messages if call else ()
        # A turn that goes on has already had its opening tag, if any.
        tags = call.capabilities.think_tags if call and not call.earlier else "off"
        turn = Turn(provider.target.provider, provider.target.model, provider.state_tag, history, tags)
        if call and call.earlier:
            turn.go_on_from(call.earlier)
        return turn

    def count_tokens(self) -> tuple[int, int | None]:
        """An estimate of the input, and the output limit."""
        if self.call is None:
            return self.input_tokens or 0, 1
        request = self.call.request
        if self.input_tokens is None:
            messages = request.messages
            written = [[m.text, m.tool_calls] if m.tool_calls else m.text for m in messages]
            size = len(dumps([written, request.tools, request.response_schema], repr))
            media = sum(len(message.media) for message in messages)
            self.input_tokens = size // BYTES_PER_TOKEN + 3 * len(messages) + media * _TOKENS_PER_MEDIA_PART
        return self.input_tokens, request.max_output_tokens

    def tariff(self, answered_by: str | None = None) -> Tariff:
        target = self.route.provider.target
        price = (self.call.capabilities if self.call else self.route.profile.capabilities).price
        listed = target.table not in (None, "local")  # A local model of the same name is not the vendor's.
        models = (target.model,) if answered_by in (None, target.model) else (answered_by or "", target.model)
        return Tariff((target.like or target.provider) if listed else None, models, price)

    def asked_bill(self) -> Bill:
        """What the request alone says about its price."""
        target = self.route.provider.target
        options = self.call.request.provider_options if self.call else None
        return request_bill(target, options.get(target.provider) if options else None)

    def record(
        self,
        turn: Turn,
        outcome: Literal["ok", "error", "cancelled"],
        error: str | None,
        seconds: float,
        charged: Usage,
    ) -> AttemptRecord:
        """`charged` is the turn's own usage, unless that is missing and an estimate stands in for it."""
        bill = turn.bill
        is_estimate = charged is not turn.usage
        if (asked := self.asked_bill()) is not PLAIN and (charged.total_tokens or outcome == "ok"):
            bill = replace(bill, terms=asked.terms | bill.terms, unpriced=bill.unpriced or asked.unpriced)
        if is_estimate and self.operation not in ("chat", "embeddings") and not bill.units:
            bill = replace(bill, unpriced="audio")  # Only text can be estimated.
        if outcome != "ok" and bill.stated is None and states_its_costs(self.route.provider.target):
            bill = replace(bill, figure_is_lost=True)
        if bill.passes:
            charged = Usage.sum(one.usage for one in bill.passes)
        return AttemptRecord(
            turn.provider,
            turn.model,
            outcome,
            error,
            seconds,
            turn.usage,
            charged,
            self.tariff(turn.model),
            time.time() - seconds,
            bill,
        )


@dataclass(frozen=True, slots=True)
class Setup:
    routes: tuple[Route, ...]
    """The model, then its fallbacks."""
    ledger: Ledger
    budget: Budget | None
    hedge_after: float | None
    telemetry: Telemetry

    def new_guard(self) -> BudgetGuard | None:
        """What holds one run to the budget, if there is one."""
        return None if self.budget is None else BudgetGuard(self.budget, self.ledger)

    def require_price(self, plan: Plan) -> None:
        """Refuse a budget in money if it is already clear that the cost of this request will be unknown."""
        target = plan.route.provider.target
        if self.budget is None or self.budget.cost is None or states_its_costs(target):
            return
        tariff = plan.tariff()
        asked = plan.asked_bill()
        if plan.route.priced_for == (tariff, asked):
            return
        if asked.unpriced:
            raise ConfigurationError(
                f"{asked.unpriced} on {target} has no known price, so a budget in money cannot hold. "
                "Budget in tokens."
            )
        if tariff.price is None and tariff.listed_price(asked.terms, time.time()) is None:
            terms = "".join(f" with {name}={value!r}" for name, value in asked.terms.items())
            raise ConfigurationError(
                f"{target}{terms} has no known price, so a budget in money cannot hold. "
                "Pass price=Price(...), or budget in tokens."
            )
        plan.route.priced_for = (tariff, asked)
