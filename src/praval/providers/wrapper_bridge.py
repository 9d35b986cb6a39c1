"""Make a user's `Wrapper` one of our adapters, whatever it wraps."""

from dataclasses import replace
from typing import Any

from praval.models import ModelRequest
from praval.profiles import Explanation
from praval.profiles.validation import Review
from praval.providers.adapter import AdapterSettings, BaseAdapter
from praval.providers.attempt import Items
from praval.providers.bridge import keys_held_by, read_answer
from praval.providers.endpoint import Endpoint
from praval.providers.model_adapter import run_attempt
from praval.providers.prepared import JobRequest, Prepared, TurnOptions
from praval.providers.timing import Deadline
from praval.providers.user_adapter import UserAdapter
from praval.providers.wrapper import Wrapper, unwrapped
from praval.providers.wrapper_attempt import ContinuationPolicies, Wrapped, WrapperAttempt
from praval.wire.turn import Turn

_NESTED_FIELDS = ("stop", "response_schema", "capabilities", "provider_options")


class WrapperBridge(BaseAdapter):
    """Each attempt is one call of the wrapper. All else is the wrapped adapter's."""

    def __init__(self, wrapper: Wrapper, wrapped: Wrapped) -> None:
        self._wrapper = wrapper
        self._methods = UserAdapter(wrapper)
        self._wrapped = wrapped
        self._inner = wrapped.configured
        wrappers, _ = unwrapped(wrapper)
        info = self._inner.info
        keys = keys_held_by(wrappers)
        self.info = replace(
            info,
            profile=_without_batches(info.profile),
            secrets=info.secrets.joined(keys),
            users_adapters=(*info.users_adapters, *wrappers),
            users_keys=(*info.users_keys, *keys),
        )

    def configured(self, settings: AdapterSettings) -> "WrapperBridge":
        inner = self._inner.configured(settings)
        return WrapperBridge(self._wrapper, replace(self._wrapped, configured=inner))

    def at(self, endpoint: Endpoint) -> "WrapperBridge":
        return WrapperBridge(self._wrapper, replace(self._wrapped, configured=self._inner.at(endpoint)))

    def going_on_through(self, policies: ContinuationPolicies) -> "WrapperBridge":
        """A copy for one stack. Continuations run below the wrapper, where that stack would not see them."""
        return WrapperBridge(self._wrapper, replace(self._wrapped, policies=policies))

    def for_jobs(self, model: str | None) -> BaseAdapter:
        return self._inner.for_jobs(model)

    def review(self, request: ModelRequest, options: TurnOptions) -> Review:
        review = self._inner.review(request, options)
        review.profile = _without_batches(review.profile)
        return review

    async def aclose(self) -> None:
        await self._wrapper.aclose()

    def prepare(self, request: ModelRequest | JobRequest, options: TurnOptions) -> Prepared:
        """The caller's request is validated now, as any is. What the wrapper passes on is prepared later."""
        # A stream in place of `ainvoke` would go around the wrapper's override of that.
        inner = self._inner.prepare(request, replace(options, prefer_stream=False))
        return replace(inner, options=options)  # A fallback is prepared with these.

    def send(self, prepared: Prepared, deadline: Deadline) -> Items:
        checked = prepared.checked
        assert checked is not None and isinstance(prepared.given, ModelRequest)
        if self._wrapped.is_ours:
            # Our adapter fits the request to the model, and takes out think tags, below the wrapper.
            request = prepared.given
            think_tags = "off"
        else:
            # The wrapper may call a user's adapter without us, so both must be done above it.
            request = checked.with_all_tools()
            think_tags = checked.capabilities.think_tags
        options = replace(prepared.options, prefer_stream=False)
        turn = Turn(self.name, self.model, self.name, think_tags, checked.dialogue, options.reserve_id)
        attempt = WrapperAttempt(replace(prepared, options=options), turn, deadline, self._wrapped)
        steps = read_answer(
            self._methods,
            _copy_to_edit(request),
            attempt.reader,
            attempt.timer,
            stream=options.stream,
            is_wrapper=True,
        )
        return run_attempt(attempt, steps, attempt.timer, self.info.secrets)


def _without_batches(profile: Explanation) -> Explanation:
    """A batch would pass by the wrapper."""
    return profile.overridden({"batch": False}, "runtime override") if profile.capabilities.batch else profile


def _copy_to_edit(request: ModelRequest) -> ModelRequest:
    """A copy with lists and dicts of its own, so that an edit in place reaches no later attempt.

    Its messages and tools are the same objects, since what has been made of them is found by their identity.
    """
    fields: dict[str, Any] = {"messages": list(request.messages), "tools": list(request.tools)}
    if request.metadata is not None:
        fields["metadata"] = dict(request.metadata)
    for name in _NESTED_FIELDS:
        value = getattr(request, name)
        if value is not None:
            fields[name] = _with_new_containers(value)
    return request.model_copy(update=fields)


def _with_new_containers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_new_containers(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_with_new_containers(member) for member in value]
    return value
