"""The bottom of every stack: an adapter that makes one attempt on one model."""

from abc import abstractmethod
from collections.abc import AsyncGenerator
from typing import Any

from praval._secrets import Secrets
from praval.errors import CapabilityError, InvalidRequestError, PravalError, ProviderError
from praval.models import FinalEvent, ModelRequest, Timeouts
from praval.profiles import Explanation, Target
from praval.profiles.capabilities import checked_override
from praval.profiles.resolution import Row, resolve
from praval.profiles.validation import Review
from praval.providers.adapter import AdapterSettings, BaseAdapter, ModelInfo
from praval.providers.attempt import Attempt, Items
from praval.providers.endpoint import Endpoint
from praval.providers.prepared import JobRequest, Prepared, TurnOptions
from praval.providers.timing import Deadline, Timer
from praval.wire.checked import CheckedRequest
from praval.wire.turn import Turn

_USUAL_TIMEOUTS = Timeouts()

Steps = AsyncGenerator[None, None]
"""Yields whenever the turn may have new events, and never inside a scope."""


async def run_attempt(attempt: Attempt, steps: Steps, timer: Timer, secrets: Secrets) -> Items:
    """Drive the `steps` that fill the attempt's turn. However they end, the attempt gets its record."""
    turn = attempt.turn
    has_output = False
    failure = None
    try:
        yield attempt
        try:
            async for _ in steps:
                if not turn.events:
                    continue
                if not has_output:
                    has_output = True
                    timer.saw_output()
                yield turn.take_events()
        finally:
            await steps.aclose()
    except PravalError as error:
        failure = attempt.secrets(secrets).clean(error)
    except BaseException:
        attempt.end("cancelled")
        raise
    finally:
        timer.close()

    if failure is None:
        turn.flush()
        attempt.end("ok")
        yield [*turn.take_events(), FinalEvent(attempt.response())]
        return

    # Text that was only being held back must not count as output, or it would rule out a retry.
    has_output = has_output or bool(turn.events)
    turn.flush()
    attempt.end("error", failure)
    if has_output and turn.events and attempt.prepared.options.stream:
        yield turn.take_events()
    if isinstance(failure, ProviderError):
        failure.provider = turn.provider
    raise failure


def new_turn(prepared: Prepared, state_tag: str) -> Turn:
    target = prepared.target
    checked = prepared.checked
    if checked is None:
        return Turn(target.provider, target.model, state_tag)
    # A turn that goes on has already had its opening tag, if any.
    think_tags = "off" if checked.earlier else checked.capabilities.think_tags
    reserve_id = prepared.options.reserve_id
    turn = Turn(target.provider, target.model, state_tag, think_tags, checked.dialogue, reserve_id)
    if checked.earlier:
        turn.go_on_from(checked.earlier)
    return turn


def _also_for(provider: str, row: Row, registered_as: str) -> Row:
    """A profile for a registered name, as one that selects the provider behind that name."""
    named = [name.lower() for name in row.get("provider", ())]
    return {**row, "provider": [*named, provider]} if registered_as in named else row


class ModelAdapter(BaseAdapter):
    """It holds each request to the model's profile. A subclass says how to encode it and fill a turn."""

    has_stream_path = True

    def __init__(
        self,
        target: Target,
        settings: AdapterSettings,
        secrets: Secrets,
        *,
        declared: Row | None = None,
        destination: str = "",
        endpoint: Endpoint | None = None,
        resolved: Explanation | None = None,
    ) -> None:
        """`declared` is what a user's adapter says of its own capabilities.

        `resolved` is the profile before any override, if another adapter has worked that out already.
        """
        self._declared = declared
        self._state_tag = target.provider  # Signatures are replayed only to an adapter with the same tag.
        self._settings = settings
        self._last_override: tuple[dict[str, Any], Explanation] | None = None
        if resolved is None:
            rows = settings.profiles
            if settings.registered_as is not None:
                rows = tuple(_also_for(target.provider, row, settings.registered_as) for row in rows)
            resolved = resolve(target, rows, declared)
        self._resolved = resolved
        profile = (
            resolved.overridden(settings.override, "runtime override") if settings.override else resolved
        )
        timeouts = settings.timeouts or _USUAL_TIMEOUTS
        self.info = ModelInfo(profile, timeouts, secrets, destination, endpoint, settings.registered_as)

    def configured(self, settings: AdapterSettings) -> "ModelAdapter":
        has_new_rows = bool(settings.profiles or settings.registered_as)
        return self._with_settings(self._settings.then(settings), None if has_new_rows else self._resolved)

    @abstractmethod
    def _with_settings(self, settings: AdapterSettings, resolved: Explanation | None) -> "ModelAdapter":
        """Another adapter for the same model, with these settings in place of its own."""

    async def aclose(self) -> None:
        """There is nothing to close, unless a subclass has connections."""

    def review(self, request: ModelRequest, options: TurnOptions) -> Review:
        profile = self._profile_for(request.capabilities) if request.capabilities else self.info.profile
        if options.must_answer and self.capabilities.schema_blocks_tools:
            # The schema's grammar has no room for calls.
            request = request.model_copy(update={"tools": [], "tool_choice": None})
        if request.provider_options and self.info.registered_as in request.provider_options:
            own_options = {self.name: self.info.options_in(request.provider_options)}
            request = request.model_copy(update={"provider_options": own_options})
        return Review(request, profile, options.stream).run(has_stream_path=self.has_stream_path)

    def prepare(self, request: ModelRequest | JobRequest, options: TurnOptions) -> Prepared:
        target = self.info.profile.target
        if isinstance(request, JobRequest):
            return Prepared(request, options, target, self.capabilities, encoded=self._encode_job(request))
        review = self.review(request, options)
        review.raise_problems()
        capabilities = review.profile.capabilities
        checked = CheckedRequest(
            review.request,
            review.dialogue,
            capabilities,
            stream=review.stream or (options.prefer_stream and capabilities.native_streaming),
            schema=review.schema,
            earlier=options.earlier,
            promised_stream=review.stream,
            hosted_tools=review.hosted_tools,
        )
        encoded = self._encode(checked)
        return Prepared(request, options, target, capabilities, checked, review.downgrades, encoded)

    def send(self, prepared: Prepared, deadline: Deadline) -> Items:
        attempt = Attempt(prepared, new_turn(prepared, self._state_tag), deadline)
        timer = Timer(deadline)
        return run_attempt(attempt, self._fill(attempt, timer), timer, self.info.secrets)

    @abstractmethod
    def _encode(self, checked: CheckedRequest) -> Any:
        """Do, or refuse, all that can be done before any I/O. The result is the request's `encoded`."""

    def _encode_job(self, request: JobRequest) -> Any:
        raise CapabilityError(f"{self.info.profile.target} does chat only, not {request.operation}.")

    @abstractmethod
    def _fill(self, attempt: Attempt, timer: Timer) -> Steps:
        """Send the request, and write its answer into the attempt's turn. Raise unless that is whole."""

    def _profile_for(self, override: dict[str, Any]) -> Explanation:
        """The profile with a request's own `capabilities`. A run asks for the same one every round."""
        if self._settings.is_fallback:
            # The override describes the first model. Only what the request permits holds for the others.
            override = {name: value for name, value in override.items() if name == "downgrade"}
        last = self._last_override
        if last is not None and last[0] == override:
            return last[1]
        try:
            values = checked_override(override)
        except ValueError as error:
            raise InvalidRequestError(str(error)) from None
        profile = self.info.profile.overridden(values, "call override")
        self._last_override = (values, profile)
        return profile
