"""The pydantic model of a tool's parameters.

Making one costs as much as two requests. A tool that is defined inside a request handler is a new function
each time, with the same parameters, so models are shared by those.
"""

from functools import lru_cache
from types import EllipsisType, NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.json_schema import GenerateJsonSchema

from praval._json import Json
from praval.schemas.finite import finite_schema

FIELD_PREFIX = "p_"
"""A parameter may be named like an attribute of `BaseModel`. So its own name is only its field's alias."""

_PLAIN_VALUES = (EllipsisType, NoneType, bool, int, float, str)
_CONTAINERS = (list, tuple, set, frozenset, dict, Union, UnionType)


class TypedParameter(NamedTuple):
    name: str
    kind: Any
    default: Any
    """It is `...` if there is none."""


class ArgumentsModel(NamedTuple):
    model: type[BaseModel]
    schema: Json
    """It is shared, so copy it before a change."""
    has_iterators: bool
    """Whether some value is validated only as it is read."""


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, and every request would pay for their tokens."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def arguments_model(parameters: tuple[TypedParameter, ...], *, takes_others: bool) -> ArgumentsModel:
    """`takes_others` lets arguments through that no parameter names."""
    if all(map(_can_be_shared, parameters)):
        return _shared_model(parameters, takes_others, repr(parameters))
    return _new_model(parameters, takes_others)


def _can_be_shared(parameter: TypedParameter) -> bool:
    """A caller's own class, default or function must be neither kept alive nor given to another.

    Nor may the schema that it gave once, since it may give each tenant another.
    """
    return type(parameter.default) in _PLAIN_VALUES and _is_built_in(parameter.kind)


def _is_built_in(kind: Any) -> bool:
    origin = get_origin(kind)
    if origin is Literal:
        return all(type(value) in _PLAIN_VALUES for value in get_args(kind))
    if origin is not None:
        return origin in _CONTAINERS and all(map(_is_built_in, get_args(kind)))
    return kind in (*_PLAIN_VALUES, *_CONTAINERS, Any, ...)


@lru_cache(maxsize=512)
def _shared_model(
    parameters: tuple[TypedParameter, ...], takes_others: bool, spelling: str
) -> ArgumentsModel:
    """The `spelling` tells apart what is equal and yet has another schema, such as 1 and `True`."""
    return _new_model(parameters, takes_others)


def _new_model(parameters: tuple[TypedParameter, ...], takes_others: bool) -> ArgumentsModel:
    fields: dict[str, Any] = {}
    for name, kind, default in parameters:
        fields[FIELD_PREFIX + name] = (Annotated[kind, Field(alias=name)], default)
    config = ConfigDict(extra="allow" if takes_others else "forbid")
    model = create_model("Arguments", __config__=config, **fields)
    schema = finite_schema(model.model_json_schema(schema_generator=_Untitled))
    del schema["title"]
    return ArgumentsModel(model, schema, "'type': 'generator'" in repr(model.__pydantic_core_schema__))
