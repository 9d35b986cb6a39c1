"""Pydantic's validator for a user's type, on every version of Python."""

import dataclasses
import sys
import types
import typing
from contextlib import suppress
from functools import lru_cache
from typing import Any

import typing_extensions
from pydantic import TypeAdapter

_PYDANTIC_HOOK = "__get_pydantic_core_schema__"
# What a TypedDict has that its twin must share.
_SHARED = ("__required_keys__", "__optional_keys__", "__doc__", "__qualname__", "__pydantic_config__")


def adapter_for(kind: Any) -> TypeAdapter[Any]:
    """Raises whatever pydantic does for a type that it cannot validate."""
    return _shared_adapter(kind, repr(kind))


@lru_cache(maxsize=256)  # Making one costs as much as a request.
def _shared_adapter(kind: Any, spelling: str) -> TypeAdapter[Any]:
    """`Cat | Dog` equals `Dog | Cat`, and yet each prefers its first member. The `spelling` parts them."""
    adapter: TypeAdapter[Any] = TypeAdapter(portable(kind))
    adapter.rebuild()  # If an annotation names something undefined, this says what.
    return adapter


def portable(kind: Any) -> Any:
    """Make `kind` a type that pydantic takes. Before Python 3.12 it refuses a `typing.TypedDict`.

    Each one that `kind` leads to is given pydantic's hook, which points at a twin from typing_extensions.
    Swapping the types instead would mean copying each dataclass that holds one, and the caller would get
    an instance of the copy.
    """
    if sys.version_info >= (3, 12):
        return kind
    classes: list[type] = []
    waiting = [kind]
    seen: dict[int, Any] = {}  # By id, since a hint need not be hashable.
    while waiting:
        hint = waiting.pop()
        if id(hint) in seen:
            continue
        seen[id(hint)] = hint
        waiting += _made_of(hint)
        if not _has_fields(hint):
            continue
        classes.append(hint)
        if typing.is_typeddict(hint):
            fields = _field_types(hint, classes)
            _point_at_twin(hint, fields)
            waiting += fields.values()
        else:
            with suppress(NameError):  # Pydantic looks in more places, and reports what it cannot find.
                waiting += _field_types(hint, classes).values()
    return kind


def _made_of(hint: Any) -> list[Any]:
    """The types that a generic, an alias or a wrapper is built from."""
    if origin := typing.get_origin(hint):
        return [origin, *getattr(hint, "__args__", ())]
    if isinstance(hint, typing_extensions.TypeAliasType):
        return [hint.__value__]
    if isinstance(hint, dataclasses.InitVar):
        return [hint.type]
    if isinstance(hint, typing.NewType):
        return [hint.__supertype__]
    return []


def _has_fields(hint: Any) -> bool:
    if not isinstance(hint, type):
        return False
    is_unbuilt_model = not getattr(hint, "__pydantic_complete__", True)
    return dataclasses.is_dataclass(hint) or issubclass(hint, dict | tuple) or is_unbuilt_model


def _field_types(kind: type, met: list[type]) -> dict[str, Any]:
    """A class that was defined in a function is in no module, so names are also looked up among `met`."""
    module = sys.modules.get(kind.__module__)
    names = {other.__name__: other for other in met if not hasattr(module, other.__name__)}
    names[kind.__name__] = kind
    return typing.get_type_hints(kind, localns=names, include_extras=True)


def _point_at_twin(kind: Any, fields: dict[str, Any]) -> None:
    """Have pydantic validate a `typing.TypedDict` by an equal one from typing_extensions."""
    if hasattr(kind, _PYDANTIC_HOOK):
        return
    generic: Any = typing.Generic
    parameters = getattr(kind, "__parameters__", ())
    bases: tuple[Any, ...] = (typing_extensions.TypedDict,)
    if parameters:
        bases += (generic[parameters],)
    body = {"__annotations__": fields, "__module__": kind.__module__}
    twin: Any = types.new_class(kind.__name__, bases, exec_body=lambda namespace: namespace.update(body))
    for name in _SHARED:
        if hasattr(kind, name):
            setattr(twin, name, getattr(kind, name))

    def schema_of_twin(source: Any, handler: Any) -> Any:
        arguments = typing.get_args(source)
        return handler.generate_schema(twin[arguments] if arguments else twin)

    setattr(kind, _PYDANTIC_HOOK, staticmethod(schema_of_twin))
