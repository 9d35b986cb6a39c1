"""Let a sync caller pass tools whose annotations name types from the function that it is in.

Such a type is found by looking up the stack. But a sync call makes its tools on the background loop, whose
stack the caller is not on. So the look is taken here, before the call leaves the caller's thread.
"""

from collections.abc import Awaitable, Callable, Collection
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from praval._forms import sync_form
from praval.tools.callables import annotated, remember_local_names
from praval.tools.tool import Tool

P = ParamSpec("P")
T = TypeVar("T")


def remember_types_of(tools: object) -> None:
    """`tools` has not been validated, so whatever is wrong with it is passed over."""
    if isinstance(tools, Collection):
        for given in tools:
            if callable(given) and not isinstance(given, Tool):  # A tool has looked when it was made.
                remember_local_names(annotated(given))


def sync_form_with_tools(method: Callable[P, Awaitable[T]]) -> Callable[P, T]:
    """`sync_form` for a method that takes tools: as a keyword, in its request, or from its agent."""
    blocking = sync_form(method)

    @wraps(blocking)
    def with_tools(*args: P.args, **kwargs: P.kwargs) -> T:
        if "tools" in kwargs:
            remember_types_of(kwargs["tools"])
        holder: Any
        for holder in (*args, kwargs.get("request")):
            if hasattr(holder, "tools"):
                remember_types_of(holder.tools)
        return blocking(*args, **kwargs)

    return with_tools
