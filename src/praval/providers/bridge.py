"""Make a user's adapter one of ours, with the same validation, timeouts, records and errors."""

import os
from collections.abc import Sequence
from contextlib import aclosing, nullcontext
from dataclasses import replace
from typing import Any

from praval._concurrency import Expired, YieldedInScope
from praval._secrets import Secrets
from praval.errors import ConfigurationError, PravalError
from praval.models import ModelRequest
from praval.profiles import Explanation, Target
from praval.profiles.capabilities import checked_override
from praval.providers.adapter import AdapterSettings
from praval.providers.attempt import Attempt
from praval.providers.faults import comes_from_a_script, translated
from praval.providers.model_adapter import ModelAdapter, Steps
from praval.providers.services import SERVICES
from praval.providers.timing import Timer
from praval.providers.user_adapter import END, UserAdapter
from praval.providers.user_answer import AnswerReader
from praval.providers.wrapper import Wrapper, overrides, unwrapped
from praval.wire.checked import CheckedRequest


class Bridge(ModelAdapter):
    """The adapter is given each request as it was fitted to its profile.

    Any wrappers around it add to what it declares. They are called by a `WrapperBridge` around this one.
    `target` and `destination` are given for a registered provider, and `api_key` is only for redaction.
    """

    def __init__(
        self,
        adapter: Any,
        settings: AdapterSettings,
        target: Target | None = None,
        api_key: object = None,
        destination: str = "",
        resolved: Explanation | None = None,
    ) -> None:
        wrappers, innermost = unwrapped(adapter)
        self._adapter = adapter
        self._api_key = api_key
        self._innermost = UserAdapter(innermost)
        self.has_stream_path = self._innermost.can_stream or any(overrides(w, "astream") for w in wrappers)

        declared = {"native_streaming": self._innermost.can_stream}
        declared |= _declared_by(innermost) | declared_by_wrappers(wrappers)
        target = target or Target(self._innermost.name, self._innermost.model, "adapter")
        in_environment = [os.environ.get(name) for service in SERVICES.values() for name in service.key_env]
        keys = (api_key, *keys_held_by([innermost]))
        secrets = Secrets([*keys, *in_environment])
        super().__init__(
            target, settings, secrets, declared=declared, destination=destination, resolved=resolved
        )
        self.info = replace(self.info, users_adapters=(innermost,), users_keys=keys)

    def _with_settings(self, settings: AdapterSettings, resolved: Explanation | None) -> "Bridge":
        info = self.info
        return Bridge(self._adapter, settings, info.profile.target, self._api_key, info.destination, resolved)

    async def aclose(self) -> None:
        if hasattr(self._adapter, "aclose"):
            await self._adapter.aclose()

    def _encode(self, checked: CheckedRequest) -> None:
        self._innermost.require_fit(checked.with_all_tools(), str(self.info.profile.target))

    def _fill(self, attempt: Attempt, timer: Timer) -> Steps:
        checked = attempt.prepared.checked
        assert checked is not None
        stream = checked.stream or not self._innermost.can_invoke
        reader = AnswerReader(attempt.turn)
        return read_answer(self._innermost, checked.with_all_tools(), reader, timer, stream=stream)


async def read_answer(
    adapter: UserAdapter,
    request: ModelRequest,
    reader: AnswerReader,
    timer: Timer,
    *,
    stream: bool,
    is_wrapper: bool = False,
) -> Steps:
    """Ask a user's adapter under our timeouts. Whatever it raises becomes one of our errors."""
    who = f"{reader.turn.provider}:{reader.turn.model}"
    try:
        if stream:
            watching = reader.watching_wrapper if is_wrapper else nullcontext
            async with aclosing(adapter.stream(request)) as items:
                while True:
                    with timer.waiting(), watching():
                        item = await anext(items, END)
                    if item is END:
                        break
                    timer.saw_event()
                    reader.take(item)
                    yield
                    if timer.is_overdue:  # An adapter that never waits would never meet the alarm.
                        raise Expired
        else:
            with timer.waiting():
                answer = await adapter.invoke(request)
            reader.take_whole(answer)
    except Expired:
        raise timer.timed_out(who) from None
    except (PravalError, YieldedInScope):
        raise
    except Exception as error:
        if comes_from_a_script(error):
            raise
        raise translated(error, who) from None
    reader.finish()


def declared_by_wrappers(wrappers: Sequence[Wrapper]) -> dict[str, Any]:
    """The capabilities that wrappers set themselves, and do not merely forward."""
    declared: dict[str, Any] = {}
    for wrapper in wrappers:
        if getattr(wrapper, "capabilities", None) is not getattr(wrapper.adapter, "capabilities", None):
            declared |= _declared_by(wrapper)
    return declared


def keys_held_by(adapters: Sequence[object]) -> list[object]:
    """Each one's `api_key`, and that of the SDK's client that it holds."""
    holders = [*adapters, *(getattr(adapter, "client", None) for adapter in adapters)]
    return [getattr(holder, "api_key", None) for holder in holders]


def _declared_by(adapter: object) -> dict[str, Any]:
    try:
        return checked_override(getattr(adapter, "capabilities", None) or {})
    except ValueError as error:
        raise ConfigurationError(f"The adapter {UserAdapter(adapter).name} has invalid {error}") from None
