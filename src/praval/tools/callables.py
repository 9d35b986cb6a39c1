"""What is behind a callable: its name, its docstring, its function and the scope that defined it."""

import inspect
import re
import types
import typing
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

_local_names: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()


def underlying(function: Callable[..., Any]) -> Any:
    """What runs when the function is called."""
    function = _without_partials(function)
    if inspect.isroutine(function) or inspect.isclass(function):
        return function
    return type(function).__call__


def annotated(function: Callable[..., Any]) -> Any:
    """What its author annotated, under any decorators."""
    inner = underlying(inspect.unwrap(_without_partials(function)))
    return inspect.unwrap(inner.__init__ if inspect.isclass(inner) else inner)


def name_of(function: Callable[..., Any]) -> str:
    """A callable object has no name of its own, and goes by that of its class."""
    function = _without_partials(function)
    return getattr(function, "__name__", type(function).__name__)


def _without_partials(function: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(function, partial):
        function = function.func
    return function


def docstring_of(function: Callable[..., Any]) -> str:
    """An object or a class may be described on the class, on the method that is called, or on both."""
    if isinstance(function, partial) and "__doc__" not in vars(function):
        return docstring_of(function.func)
    if inspect.isclass(function):  # What it inherits, such as BaseModel's manual, is not about the tool.
        own = (function.__doc__, getattr(vars(function).get("__init__"), "__doc__", None))
        return "\n\n".join(inspect.cleandoc(text) for text in own if text)
    texts = [inspect.getdoc(function)]
    if not inspect.isroutine(function):
        method = annotated(function)
        if inspect.isfunction(method):
            texts.append(inspect.cleandoc(method.__doc__ or ""))
    return "\n\n".join(dict.fromkeys(text for text in texts if text))


def local_names_of(function: Any) -> dict[str, Any]:
    """A copy of what `remember_local_names` found for the function."""
    return dict(_local_names.get(function, {})) if inspect.isfunction(function) else {}


def remember_local_names(function: Any) -> None:
    """Keep the local types that a function's postponed annotations name, while their scope is alive."""
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function) or "<locals>" not in function.__qualname__:
        return
    if function in _local_names:
        return
    written = " ".join(text for hint in function.__annotations__.values() for text in _postponed_in(hint))
    wanted = set(re.findall(r"\w+", written))
    found: dict[str, Any] = {}
    if wanted:
        for frame in _enclosing_frames(function):
            scope = frame.f_locals
            for name in wanted.intersection(scope):
                found.setdefault(name, scope[name])  # An inner scope hides an outer one.
    _local_names[function] = found


def _postponed_in(hint: Any) -> Iterator[str]:
    """The parts of an annotation that are still text."""
    if isinstance(hint, str):
        yield hint
    elif isinstance(hint, typing.ForwardRef):
        yield repr(hint)
    else:
        for argument in typing.get_args(hint):
            yield from _postponed_in(argument)


def _enclosing_frames(function: types.FunctionType) -> Iterator[types.FrameType]:
    """The running calls of the functions that this one is defined in, innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        encloses = function.__qualname__.startswith(f"{frame.f_code.co_qualname}.<locals>.")
        if encloses and frame.f_globals is function.__globals__:
            yield frame
        frame = frame.f_back
