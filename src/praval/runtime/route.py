"""One model as a runtime reaches it, and what a runtime gives to each of its runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from praval._json import dumps
from praval.approvals import Approvals
from praval.errors import ConfigurationError, InvalidRequestError
from praval.limits.quota import Quota
from praval.models import Budget, Downgrade, ModelMessage, ModelRequest, Retry, Telemetry, Timeouts, Usage
from praval.models.costs import Tariff
from praval.profiles import Explanation
from praval.profiles.capabilities import checked_override
from praval.profiles.validation import Review
from praval.providers.base import Attempt, Call, Provider
from praval.providers.turn import Turn
from praval.runtime.breaker import Circuit
from praval.runtime.ledger import Ledger
from praval.tools import ToolPolicy

BYTES_PER_TOKEN = 4
_TOKENS_PER_MEDIA_PART = 1000


@dataclass(slots=True, eq=False)
class Route:
    provider: Provider
    profile: Explanation
    retry: Retry
    timeouts: Timeouts
    quota: Quota
    circuit: Circuit
    _last_override: tuple[dict[str, Any], Explanation] | None = field(default=None, init=False)

    def review(self, request: ModelRequest, *, stream: bool) -> Review:
        profile = self._overridden(request.capabilities) if request.capabilities else self.profile
        return Review(request, profile, stream).run(has_stream_path=self.provider.has_stream_path)

    def plan(
        self, request: ModelRequest, *, stream: bool, prefer_stream: bool = False, earlier: Turn | None = None
    ) -> "Plan":
        """Validate and encode, or raise. There is no I/O."""
        review = self.review(request, stream=stream)
        review.raise_problems()
        capabilities = review.profile.capabilities
        on_the_wire = review.stream or (prefer_stream and capabilities.native_streaming)
        call = Call(review.request, capabilities, on_the_wire, review.schema, earlier, review.stream)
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
    call: Call | None = None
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
        # Audio is priced by time or by character, and a local model of the same name is not the vendor's.
        listed = target.table not in (None, "local") and self.operation in ("chat", "embeddings")
        models = (target.model,) if answered_by in (None, target.model) else (answered_by or "", target.model)
        return Tariff((target.like or target.provider) if listed else None, models, price)


@dataclass(frozen=True, slots=True)
class Setup:
    routes: tuple[Route, ...]
    """The model, then its fallbacks."""
    policy: ToolPolicy
    approvals: Approvals
    ledger: Ledger
    budget: Budget | None
    hedge_after: float | None
    telemetry: Telemetry

    def require_price(self, plan: Plan) -> None:
        if self.budget is not None and self.budget.cost is not None and plan.tariff().cost(Usage()) is None:
            raise ConfigurationError(
                f"{plan.route.provider.target} has no known price, so a budget in money cannot hold. "
                "Pass price=Price(...), or budget in tokens."
            )
