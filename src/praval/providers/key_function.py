"""An `api_key` that is a function, which is asked before each attempt."""

import inspect
import traceback
from collections.abc import Callable, Hashable
from typing import Any, Protocol
from weakref import WeakValueDictionary

import anyio

from praval._concurrency import Expired, in_thread, is_own_failure
from praval._secrets import Secrets
from praval.errors import AuthenticationError, ConfigurationError, PravalError
from praval.providers.credentials import StaticCredentials
from praval.providers.pasted import key_from
from praval.providers.timing import Timer

MAX_THREADS = 32
"""For each loop and sync function, so that one that hangs holds up no other."""

_NOT_ABOUT_THE_KEY = (403, 407)
"""A missing permission, and a proxy's login. A bad key is mostly 401, but 400 on Gemini and xAI."""

_slots: "WeakValueDictionary[Hashable, anyio.Semaphore]" = WeakValueDictionary()


class KeyIssuer(Protocol):
    """What gives each attempt its credentials: the user's function, or a cloud's SDK."""

    name: str
    """As it begins a sentence."""
    identity: Hashable
    """The same for issuers that name the same caller."""

    async def ask(self, timer: Timer) -> StaticCredentials:
        """The credentials of this moment. The wait counts against the timeouts of `timer`."""

    async def ask_again(self, refused: StaticCredentials, timer: Timer) -> StaticCredentials:
        """Others than those that a server has refused, if there are any."""

    def is_refused_by(self, error: AuthenticationError) -> bool:
        """Whether other credentials of the same caller might have been taken."""


class KeyFunction:
    """Each attempt makes its own call, since the function may read its caller's context variables.

    `credentials_with` gives all that is sent with a key, and `secrets` is told of every key.
    """

    name = "The api_key function"

    def __init__(
        self,
        function: Callable[[], object],
        credentials_with: Callable[[str], StaticCredentials],
        secrets: Secrets,
    ) -> None:
        _require_no_arguments(function)
        self._function = function
        self._credentials_with = credentials_with
        self._secrets = secrets
        self._is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self.identity = _identity_of(function)
        """The same wherever the same function is given."""

    async def ask(self, timer: Timer) -> StaticCredentials:
        try:
            with timer.waiting():
                given = await self._call(timer)
        except Expired:
            failure: PravalError = timer.timed_out(self.name)
        except BaseException as error:
            if not is_own_failure(error):
                raise
            failure = _failure_for(error)
        else:
            key = _checked(given)
            self._secrets.remember(key)
            return self._credentials_with(key)
        raise failure  # Out here, so that the function's error, which may hold a secret, is not its context.

    async def ask_again(self, refused: StaticCredentials, timer: Timer) -> StaticCredentials:
        return await self.ask(timer)

    def is_refused_by(self, error: AuthenticationError) -> bool:
        return error.status not in _NOT_ABOUT_THE_KEY

    async def _call(self, timer: Timer) -> object:
        if self._is_async:
            given: Any = self._function()
        else:
            new_slots = anyio.Semaphore(MAX_THREADS, fast_acquire=True)
            async with _slots.setdefault((timer.loop.key, self.identity), new_slots):
                given = await in_thread(self._function)
        # A lambda or a decorator may hide that a function is async.
        return await given if inspect.isawaitable(given) else given


def _require_no_arguments(function: Callable[[], object]) -> None:
    try:
        # A decorator may supply the arguments of the function that it wraps.
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return  # Some built-in functions have none.
    try:
        signature.bind()
    except TypeError as error:
        raise ConfigurationError(
            f"The api_key function is called with no arguments, and is {error}. Bind them first, as in "
            "with_options(tenant=name, api_key=functools.partial(key_for, name))."
        ) from None


def _identity_of(function: Callable[[], object]) -> Hashable:
    """A bound method is a new object each time that it is named, but an equal one."""
    try:
        hash(function)
    except TypeError:
        return id(function)
    return function


def _checked(given: object) -> str:
    key = key_from(given, "What the api_key function gave")
    if not key:
        raise ConfigurationError("The api_key function gave an empty key, so nothing was sent.")
    return key


def _failure_for(error: BaseException) -> AuthenticationError:
    """It says where the function failed, and not why: a login's error often quotes its secret."""
    frames = traceback.extract_tb(error.__traceback__)
    place = f"{frames[-1].filename}, line {frames[-1].lineno}"
    return AuthenticationError(
        f"The api_key function, called with no arguments, raised {type(error).__name__} ({place}). Nothing "
        "was sent. The exception's text may hold a secret, so catch it in the function to read it.",
        code="api_key_function",
    )
