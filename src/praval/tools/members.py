"""What an author has declared about a parameter of a tool, or a field of a model or a dataclass."""

import dataclasses
import typing
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import AliasChoices, BaseModel
from pydantic.fields import FieldInfo
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import PydanticUndefined

_EMPTY: dict[Any, Any] = {list: [], dict: {}, set: set(), frozenset: frozenset(), tuple: ()}


class Member(NamedTuple):
    """One parameter or field, in the same terms whichever library declared it."""

    keys: tuple[str, ...] = ()
    """The names under which a model may give it."""
    default: Any = PydanticUndefined
    required: bool = True
    has_factory: bool = False
    """A function of the author's makes its default. We never call it."""
    factory_takes_data: bool = False
    hidden: bool = False
    """Its author keeps it out of reprs, dumps or schemas."""

    @classmethod
    def of(cls, name: str, field: FieldInfo) -> "Member":
        """From pydantic's description of a field."""
        alias = field.validation_alias or field.alias
        aliases = alias.choices if isinstance(alias, AliasChoices) else [alias]
        factory = field.default_factory
        # A factory such as `list` always makes the same value, which is then a plain default.
        makes_empty = isinstance(factory, type) and factory in _EMPTY
        return cls(
            keys=tuple(key for key in (*aliases, name) if isinstance(key, str)),
            default=_EMPTY[factory] if makes_empty else field.default,
            required=field.is_required(),
            has_factory=factory is not None and not makes_empty,
            factory_takes_data=bool(field.default_factory_takes_validated_data),
            hidden=not field.repr or bool(field.exclude) or _skips_schema(field.rebuild_annotation()),
        )

    def key_in(self, written: Mapping[str, Any]) -> str | None:
        """The first of its names that the object has."""
        for key in self.keys:
            if key in written:
                return key
        return None


def _skips_schema(hint: Any) -> bool:
    arguments = typing.get_args(hint)
    if typing.get_origin(hint) is typing.Annotated and arguments[0] is type(None):
        return False  # `str | SkipJsonSchema[None]` only keeps null out of the schema.
    return type(hint) is SkipJsonSchema or any(map(_skips_schema, arguments))


@lru_cache(maxsize=512)
def members_of_class(kind: Any) -> dict[str, Member] | None:
    """The fields of a model or a dataclass, by name. `None` for any other class."""
    if issubclass(kind, BaseModel):
        return {name: Member.of(name, field) for name, field in kind.model_fields.items()}
    if not dataclasses.is_dataclass(kind):
        return None
    try:
        hints = typing.get_type_hints(kind, include_extras=True)
    except (NameError, TypeError):  # It names a type that was defined in a function.
        hints = {}
    members = {}
    for field in dataclasses.fields(kind):
        hint = hints.get(field.name, field.type)
        declared = field.default if isinstance(field.default, FieldInfo) else field
        member = Member.of(field.name, FieldInfo.from_annotated_attribute(hint, declared))
        is_unread = isinstance(hint, str)  # For all we know, it says that the field is hidden.
        members[field.name] = member._replace(
            required=member.required and field.init,
            hidden=member.hidden or not field.repr or is_unread,
        )
    return members
