"""One model as a runtime reaches it: its provider, its profile and its patience."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from praval.errors import InvalidRequestError
from praval.models import Downgrade, ModelMessage, ModelRequest, Retry, Timeouts
from praval.profiles import Explanation
from praval.profiles.capabilities import checked_override
from praval.profiles.validation import Review
from praval.providers.base import Attempt, Call, Provider
from praval.providers.turn import Turn


@dataclass(slots=True)
class Route:
    provider: Provider
    profile: Explanation
    retry: Retry
    timeouts: Timeouts
    _last_override: tuple[dict[str, Any], Explanation] | None = None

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
        return Plan(self, self.provider.prepare(call), call, review.downgrades)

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
    downgrades: Sequence[Downgrade] = field(default=())

    def new_turn(self) -> Turn:
        provider, call = self.route.provider, self.call
        history: Sequence[ModelMessage] = call.request.messages if call else ()
        # A turn that goes on has already had its opening tag, if any.
        tags = call.capabilities.think_tags if call and not call.earlier else "off"
        turn = Turn(provider.target.provider, provider.target.model, provider.state_tag, history, tags)
        if call and call.earlier:
            turn.go_on_from(call.earlier)
        return turn
