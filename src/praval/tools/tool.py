"""`@tool`, and the object that it makes."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from functools import cached_property, partial, update_wrapper
from typing import Any, Concatenate, Generic, Self, TypedDict, Unpack, overload

from typing_extensions import ParamSpec, TypeVar

from praval.errors import ConfigurationError
from praval.models import ToolSpec
from praval.models.settings import require_positive
from praval.models.tool_context import ToolContext
from praval.tools.callables import annotated, name_of, remember_local_names, underlying
from praval.tools.policy import Predicate
from praval.tools.signature import Signature, signature_of

Result = TypeVar("Result", default=Any)
Parameters = ParamSpec("Parameters", default=...)
OtherParameters = ParamSpec("OtherParameters", default=...)

Approval = bool | Predicate[dict[str, Any]]


class ToolOptions(TypedDict, total=False):
    """The keywords of `tool`, which are those of `Tool`."""

    name: str
    description: str
    requires_approval: Approval
    timeout: float | None
    alone: bool
    idempotent: bool
    eager: bool


class Tool(Generic[Result, Parameters]):
    """A function with the rules for running it. Calling it calls the function, with the same signature.

    `@tool` makes one. In an annotation, `Tool` is any tool, and `Tool[int]` is one that returns an `int`.

    Args:
        function: A sync or async function, a method, a partial or a callable object.
        name: What the model calls it. The default is the function's name.
        description: What the model is told about it. The default is the function's docstring.
        requires_approval: Whether a person must approve each call, or a predicate on the dict of
            validated arguments that says so. It may be async, and may also take the `ToolContext`.
        timeout: The seconds that one call may take.
        alone: No other call of its round runs at the same time.
        idempotent: Running it twice with one idempotency key does no harm.
        eager: It has no side effects, so it may start while the model is still streaming.

    Raises:
        ConfigurationError: The function is a tool already, or the options contradict each other.

    Example:
        ```python
        remove = Tool(os.remove, description="Delete a file.", requires_approval=True)
        ```
    """

    def __init__(
        self,
        function: Callable[Parameters, Result],
        *,
        name: str | None = None,
        description: str | None = None,
        requires_approval: Approval = False,
        timeout: float | None = None,
        alone: bool = False,
        idempotent: bool = False,
        eager: bool = False,
    ) -> None:
        if (inner := _wrapped_tool(function)) is not None:
            raise ConfigurationError(
                f"{inner!r} is already a tool, and wrapping it would drop its rules. Wrap its `function` "
                "instead, and apply @tool last."
            )
        # `help` and `inspect.signature` then show the function. Its attributes could replace our rules.
        update_wrapper(self, function, updated=())
        self.function = function
        self.name = name or name_of(function)
        self.__name__ = self.name
        self.requires_approval = requires_approval
        self.timeout = timeout
        self.alone = alone
        self.idempotent = idempotent or eager
        self.eager = eager
        self.is_async = inspect.iscoroutinefunction(underlying(function))
        self.stoppable = self.is_async
        """Whether a cancel ends its work. A thread cannot be stopped."""
        self._description = description
        remember_local_names(annotated(function))
        require_positive(self, "timeout")
        if eager and (requires_approval or alone):
            raise ConfigurationError(f"{self.name} is eager, so it cannot also need approval or run alone.")

    def __call__(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        """Call the function itself. Nothing is validated, timed or approved."""
        return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Tool[Result, Concatenate[Any, OtherParameters]], instance: object, owner: type | None = None
    ) -> Tool[Result, OtherParameters]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Tool:
        """On a method, give a copy of the tool that is bound to the object."""
        if instance is None or not inspect.isfunction(self.function):
            return self
        bound = copy.copy(self)
        bound.function = self.function.__get__(instance, owner)
        vars(bound)["__wrapped__"] = bound.function
        for cached in ("spec", "signature"):  # They were worked out with `self` as a parameter.
            vars(bound).pop(cached, None)
        return bound

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    @cached_property
    def spec(self) -> ToolSpec:
        """What the model is shown: the name, the description and the JSON Schema of the arguments.

        Raises:
            ConfigurationError: The function yields, or a parameter has a type that JSON cannot hold.
        """
        description = self._description or self.signature.description
        return ToolSpec(self.name, description, self.signature.parameters)

    @cached_property
    def signature(self) -> Signature:
        """The function's parameters. They are read on first use, when the types they name exist."""
        return signature_of(self.function)

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Check what a model wrote, without calling the function.

        Args:
            arguments: JSON values, by the name of the parameter.

        Returns:
            The value of every parameter that the model may set, with the defaults filled in.

        Raises:
            ValueError: The arguments are invalid. Its text says what the model should correct.

        Example:
            ```python
            assert stock.validate({"sku": "B7"}) == {"sku": "B7", "warehouse": "main"}
            ```
        """
        return self.signature.validate(arguments)

    def bind(self, values: dict[str, Any], context: ToolContext) -> Callable[[], Any]:
        """Get one call ready to run.

        Args:
            values: What `validate` gave.
            context: The value for each `ToolContext` parameter.

        Returns:
            A function of no arguments that makes the call.

        Example:
            ```python
            units = stock.bind(stock.validate({"sku": "B7"}), context)()
            ```
        """
        return self.signature.bind(self.function, values, context)


def _wrapped_tool(function: Any) -> Tool | None:
    """The tool under any partials and decorators, if there is one."""
    while function is not None and not isinstance(function, Tool):
        function = function.func if isinstance(function, partial) else getattr(function, "__wrapped__", None)
    return function


@overload
def tool(
    function: Callable[Parameters, Result], /, **options: Unpack[ToolOptions]
) -> Tool[Result, Parameters]: ...
@overload
def tool(
    **options: Unpack[ToolOptions],
) -> Callable[[Callable[Parameters, Result]], Tool[Result, Parameters]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a `Tool` of a function. Write `@tool` or `@tool(...)`, or call it on the function.

    The model is shown the function's name, its docstring and the types of its parameters. The tool keeps
    the function's signature, so you can still call it yourself.

    Args:
        function: A sync or async function, a method, a partial or a callable object.
        **options: `name`, `description`, `requires_approval`, `timeout`, `alone`, `idempotent` and
            `eager`, which `Tool` describes.

    Returns:
        The tool or, when given only options, a decorator that makes it.

    Raises:
        ConfigurationError: The function is a tool already, or the options contradict each other.

    Example:
        ```python
        @tool(timeout=5)
        async def stock(sku: str, context: ToolContext[Warehouse]) -> int:
            "Units of a product in the warehouse."
            return await context.deps.count(sku)
        ```
    """
    if function is None:
        return lambda decorated: Tool(decorated, **options)
    if not callable(function):
        raise ConfigurationError(f"tool() takes a function. To name a tool, write @tool(name={function!r}).")
    return Tool(function, **options)
