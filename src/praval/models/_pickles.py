"""Open the pickles of an earlier release. Unpickling skips `__init__`, so a newer field would stay unset."""

import dataclasses
from typing import Any

from pydantic import BaseModel


def with_newer_fields(model: BaseModel, state: dict[Any, Any]) -> dict[Any, Any]:
    """The pickled state of a pydantic model, with the default of each field that it lacks."""
    values = dict(state["__dict__"])
    for name, field in type(model).model_fields.items():
        if name not in values:
            values[name] = field.get_default(call_default_factory=True)
    return state | {"__dict__": values}


def restore_fields(instance: Any, values: dict[str, Any]) -> None:
    """Set each field of a dataclass to its pickled value, or else to its default."""
    for field in dataclasses.fields(instance):
        if field.name in values:
            value = values[field.name]
        elif field.default_factory is not dataclasses.MISSING:
            value = field.default_factory()
        else:
            value = field.default
        object.__setattr__(instance, field.name, value)  # It may be frozen.
