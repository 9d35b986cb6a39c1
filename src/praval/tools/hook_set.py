"""The hooks of one run, and the one way that they are called."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from praval._concurrency import is_own_failure
from praval.errors import ConfigurationError, HookError, InvalidRequestError, ToolError
from praval.models.any_hooks import AnyHooks
from praval.models.hooks import HOOK_METHODS, Hooks, Reask, Stop


class Hook(NamedTuple):
    """One method of one `Hooks`."""

    name: str
    """As in `Careful.before_call`."""
    method: Callable[..., Any]

    async def ask(self, *arguments: Any, may_raise: tuple[type[Exception], ...] = (Stop,)) -> Any:
        """What the method returns. Any exception but those that it `may_raise` becomes a `HookError`."""
        try:
            returned = self.method(*arguments)
            if returned is not None and inspect.isawaitable(returned):
                return await returned
            return returned
        except may_raise:
            raise
        except BaseException as error:
            if not is_own_failure(error):
                raise
            cause = f"{self.name} raised {type(error).__name__}, so the run ended."
            raise HookError(f"{cause} {self._advice(error, arguments)}".strip()) from error

    def _advice(self, error: BaseException, arguments: tuple[Any, ...]) -> str:
        if isinstance(error, InvalidRequestError | ConfigurationError):
            return str(error)  # Our own words about a misuse hold no secret. Another exception's may.
        if isinstance(error, Reask | ToolError):
            return (
                "Reask is for after_step, ToolError is for before_call and after_call, and Stop is for any."
            )
        try:
            inspect.signature(self.method).bind(*arguments)
        except TypeError:
            method = self.name.rpartition(".")[2]
            parameters = inspect.signature(getattr(Hooks, method)).parameters
            return f"Define it as {method}({', '.join(parameters)})."
        except ValueError:  # It has no signature to look at.
            pass
        return ""

    def misuse(self, returned: Any, allowed: str) -> HookError:
        return HookError(f"{self.name} returned {type(returned).__name__}. It may return {allowed}.")


class HookSet:
    """Holds only the methods that are defined, in order, so that the others cost nothing."""

    def __init__(self, hooks: Iterable[AnyHooks]) -> None:
        # One object may have been given to both the runtime and the request.
        distinct = list({id(one): one for one in hooks}.values())
        self.names = [type(one).__name__ for one in distinct]
        """A stored run knows its hooks by these."""
        self.before_step = _defined(distinct, "before_step")
        self.after_step = _defined(distinct, "after_step")
        self.before_call = _defined(distinct, "before_call")
        self.after_call = _defined(distinct, "after_call")
        for one in distinct:
            _require_a_method(one)
        self.holds_output = bool(self.after_step) and any(one.holds_output for one in distinct)


def _require_a_method(hooks: AnyHooks) -> None:
    """A guard whose methods all have another library's names would guard nothing, and nobody would know."""
    if any(_defined([hooks], name) for name in HOOK_METHODS):
        return
    others = [name for name, member in vars(type(hooks)).items() if callable(member) and name[0] != "_"]
    if others and type(hooks) is not Hooks:
        raise InvalidRequestError(
            f"{type(hooks).__name__} defines {', '.join(others)}, and none of {', '.join(HOOK_METHODS)}, so "
            "it would never be called. Rename its methods."
        )


def _defined(hooks: list[AnyHooks], name: str) -> list[Hook]:
    defined = []
    for one in hooks:
        method = getattr(one, name)
        if getattr(method, "__func__", None) is not getattr(Hooks, name):
            defined.append(Hook(f"{type(one).__name__}.{name}", method))
    return defined


NO_HOOKS = HookSet(())
