"""Resolve the annotations of a tool's parameters, also where they name what its module has not bound."""

import ast
import collections.abc
import inspect
import operator
import sys
import types
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, reduce
from importlib import import_module
from typing import Annotated, Any

from pydantic import Field
from pydantic.fields import FieldInfo
from typing_extensions import Doc

from praval.models.tool_context import ToolContext
from praval.tools.callables import local_names_of


def resolved(annotation: Any, function: Any) -> Any:
    """One annotation at a time, so that a return type which only a type checker can see does no harm."""
    if annotation is inspect.Parameter.empty:
        return Any
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    hints = _in_scope_of(function, partial(typing.get_type_hints, holder, include_extras=True))
    return hints["value"]


def is_context(annotation: Any, function: Any) -> bool:
    """Whether a parameter asks for the `ToolContext`, be it in a string, a union, an alias or `Annotated`.

    The `Deps` of `ToolContext[Deps]` is never evaluated, since it may exist only for a type checker.
    """
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        return _spells_context(ast.parse(annotation.strip(), mode="eval").body, function)
    origin = typing.get_origin(annotation) or annotation
    if type(origin).__name__ == "TypeAliasType":  # Of typing or of typing_extensions, which differ.
        return _is_alias_of_context(origin, function)
    arguments = typing.get_args(annotation)
    if origin is Annotated:
        return bool(arguments) and is_context(arguments[0], function)
    if origin in (typing.Union, types.UnionType):
        return any(is_context(argument, function) for argument in arguments)
    return origin is ToolContext


def _is_alias_of_context(alias: Any, function: Any) -> bool:
    try:
        return is_context(alias.__value__, function)
    except NameError:  # It names something of its own module, which is for pydantic to look up.
        return False


def _spells_context(node: ast.expr, function: Any) -> bool:
    """`is_context` for an annotation that is still source code."""
    match node:
        case ast.Constant(value):
            return is_context(value, function)
        case ast.BinOp(left, ast.BitOr(), right):
            return _spells_context(left, function) or _spells_context(right, function)
        case ast.Subscript(head, inside):
            generic = _evaluated(head, function)
            arguments = inside.elts if isinstance(inside, ast.Tuple) else [inside]
            if generic is Annotated:
                return _spells_context(arguments[0], function)
            if generic in (typing.Optional, typing.Union):
                return any(_spells_context(argument, function) for argument in arguments)
            return is_context(generic, function)
        case ast.Name() | ast.Attribute():
            return is_context(_evaluated(node, function), function)
    return False


def _evaluated(node: ast.expr, function: Any) -> Any:
    """What a name in an annotation stands for. Unlike `resolved`, it leaves strings inside an alias alone."""
    return _in_scope_of(function, partial(eval, ast.unparse(node)))


def _in_scope_of(function: Any, evaluate: Callable[[dict[str, Any], dict[str, Any]], Any]) -> Any:
    """Call `evaluate` with the function's global and local names, adding each name that it misses."""
    function = getattr(function, "__func__", function)
    module_names = getattr(function, "__globals__", {})
    names = local_names_of(function)
    while True:
        try:
            return evaluate(module_names, names)
        except NameError as error:
            if not error.name or error.name in names:
                raise
            names[error.name] = _unbound(error.name, function, module_names)


def _unbound(name: str, function: Any, module_names: dict[str, Any]) -> Any:
    """What a type checker takes the name for."""
    owner = module_names.get(getattr(function, "__qualname__", "").partition(".")[0])
    nested = getattr(owner, name, None)
    if inspect.isclass(owner) and inspect.isclass(nested):
        return nested
    for statement in _imports_for_type_checkers(function):
        for alias in statement.names:
            bound_name = alias.asname or alias.name.partition(".")[0]
            if bound_name == name:
                with suppress(ImportError, AttributeError):
                    return _imported(statement, alias, module_names.get("__package__"))
    # Code that was typed in or generated has no source to read.
    if name == "ToolContext":
        return ToolContext
    if name == "praval":
        return sys.modules["praval"]
    if name in typing.__all__:
        return getattr(typing, name)
    raise NameError(f"its annotations name {name}, which is not defined when it runs; import or define it")


def _imports_for_type_checkers(function: Any) -> Iterator[ast.Import | ast.ImportFrom]:
    """The imports under `if TYPE_CHECKING:` in the function's file."""
    try:
        lines, _ = inspect.findsource(function)
        module = ast.parse("".join(lines))
    except (OSError, TypeError, SyntaxError):
        return
    for node in ast.walk(module):
        if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            yield from (inner for inner in ast.walk(node) if isinstance(inner, ast.Import | ast.ImportFrom))


def _imported(statement: ast.Import | ast.ImportFrom, alias: ast.alias, package: str | None) -> Any:
    """Run one name of an import statement, and give what it would bind."""
    if isinstance(statement, ast.Import):
        module = import_module(alias.name)
        return module if alias.asname else import_module(alias.name.partition(".")[0])
    module = import_module("." * statement.level + (statement.module or ""), package)
    if hasattr(module, alias.name):
        return getattr(module, alias.name)
    return import_module(f"{module.__name__}.{alias.name}")


def for_pydantic(hint: Any) -> Any:
    """The same type, in terms that pydantic knows and describes."""
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if origin is Annotated:
        description = description_in(hint)
        described = [Field(description=description)] if description else []
        return Annotated[for_pydantic(arguments[0]), *arguments[1:], *described]
    if (origin or hint) is collections.abc.Iterable:
        origin = list  # So that the tool may go through it more than once.
    elif (origin or hint) is collections.abc.Iterator:
        origin = collections.abc.Iterable  # Pydantic gives an iterator for this, and knows no `Iterator`.
    elif origin is typing.Literal:
        return hint
    converted = tuple(map(for_pydantic, arguments))
    is_unchanged = origin is typing.get_origin(hint) and all(map(operator.is_, converted, arguments))
    if is_unchanged:
        return hint
    if origin is types.UnionType:
        return reduce(operator.or_, converted)
    generic: Any = origin
    return generic[converted] if converted else generic


def description_in(hint: Any) -> str:
    """All that `Annotated` says in words: plain strings, `Doc` and the descriptions of fields."""
    texts = []
    for extra in getattr(hint, "__metadata__", ()):
        if isinstance(extra, str):
            texts.append(extra)
        elif isinstance(extra, Doc):
            texts.append(extra.documentation)
        elif isinstance(extra, FieldInfo) and extra.description:
            texts.append(extra.description)
    return "\n".join(dict.fromkeys(texts))
