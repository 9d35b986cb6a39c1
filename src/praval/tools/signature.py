"""From a function's signature and docstring to a JSON Schema, and from a model's arguments to a call."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any
from weakref import WeakKeyDictionary

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from praval._json import dumps_whole
from praval._type_adapters import portable
from praval.errors import ConfigurationError
from praval.models._validation import describe
from praval.models.tool_context import ToolContext
from praval.schemas.finite import finite_schema
from praval.tools import hints
from praval.tools.callables import annotated, docstring_of, name_of, underlying
from praval.tools.docstrings import read_docstring
from praval.tools.members import Member

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
# A parameter may be named like one of BaseModel's own attributes. So its field has this prefix, and its own
# name is the field's alias.
_FIELD_PREFIX = "p_"
_MOST_FINDINGS = 20

_known: WeakKeyDictionary[Any, dict[bool, "Signature"]] = WeakKeyDictionary()
"""By function, and then by whether it is bound to an object."""


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, and every request would pay for their tokens."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def signature_of(function: Callable[..., Any]) -> "Signature":
    """Worked out once for each function, and once for all the objects that share a method."""
    is_bound = inspect.ismethod(function)
    shared = function.__func__ if inspect.ismethod(function) else function
    try:
        forms = _known.setdefault(shared, {})
    except TypeError:  # It cannot be hashed, or takes no weak reference.
        forms = {}
    if is_bound not in forms:
        forms[is_bound] = _new_signature(function)
    return forms[is_bound]


def _new_signature(function: Callable[..., Any]) -> "Signature":
    source = underlying(function)
    if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
        raise ConfigurationError(
            f"{name_of(function)} cannot be a tool: it yields. Make it return a list or an iterator."
        )
    try:
        return Signature(function)
    except (PydanticUserError, NameError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        # The rest of pydantic's message is advice on writing models, which does not apply to a tool.
        first_sentence = str(error).split(". ")[0]
        cause = first_sentence.splitlines()[0]
        raise ConfigurationError(
            f"{name_of(function)} cannot be a tool: {cause}. Give each parameter a type that JSON "
            "can hold, and pass other objects through ToolContext.deps."
        ) from None


class Signature:
    """A function's parameters as a pydantic model, which gives their schema and validates their values."""

    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = inspect.signature(function).parameters
        named = [name for name, parameter in parameters.items() if parameter.kind not in _VARIADIC]
        docstring = read_docstring(docstring_of(function), named)
        self.description = docstring.description
        self._context_names: list[str] = []
        self._positional: list[str] = []
        self._own_defaults: dict[str, Any] = {}

        fixed = function.keywords if isinstance(function, partial) else {}
        fields: dict[str, Any] = {}
        for name in named:
            parameter = parameters[name]
            if name in fixed:
                continue
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self._positional.append(name)
            if hints.is_context(parameter.annotation, annotated(function)):
                self._context_names.append(name)
            else:
                fields[_FIELD_PREFIX + name] = self._field_for(parameter, function)

        # Through `**keywords` the model could replace what a partial has fixed, so a partial takes none.
        has_keywords = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        config = ConfigDict(extra="allow" if has_keywords and not fixed else "forbid")
        self._model = create_model("Arguments", __config__=config, **fields)

        names = [field.removeprefix(_FIELD_PREFIX) for field in fields]
        self.members = {name: self._member(name) for name in names}
        self.parameters = finite_schema(self._model.model_json_schema(schema_generator=_Untitled))
        """The JSON Schema that the model is shown."""
        del self.parameters["title"]
        self._add_notes(docstring.notes)
        self.has_iterators = "'type': 'generator'" in repr(self._model.__pydantic_core_schema__)
        """Whether some value is validated only as it is read."""

    def _field_for(self, parameter: inspect.Parameter, function: Callable[..., Any]) -> tuple[Any, Any]:
        """The type and the default, as `create_model` takes them. There, `...` means that there is none."""
        hint = hints.resolved(parameter.annotation, annotated(function))
        kind = portable(hints.for_pydantic(hint))
        default = ... if parameter.default is parameter.empty else parameter.default
        if default is not ... and not isinstance(default, FieldInfo):
            self._own_defaults[parameter.name] = default
        return Annotated[kind, Field(alias=parameter.name)], default

    def _member(self, name: str) -> Member:
        member = Member.of(name, self._model.model_fields[_FIELD_PREFIX + name])
        return member._replace(default=self._own_defaults.get(name, member.default))

    def _add_notes(self, notes: dict[str, str]) -> None:
        """A note in the docstring joins any description that the annotation gives."""
        properties = self.parameters["properties"]
        for name, member in self.members.items():
            key = member.key_in(properties)
            if key is not None and notes.get(name):
                texts = (properties[key].get("description"), notes[name])
                properties[key]["description"] = "\n".join(dict.fromkeys(text for text in texts if text))

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Every parameter's value. Raises `ValueError` with what the model should correct."""
        try:
            given = self._model.model_validate_json(dumps_whole(arguments))
        except ValidationError as error:
            raise ValueError(" ".join(describe(error, self.members)[:_MOST_FINDINGS])) from None
        values = dict(given.model_extra or {})
        for name in self.members:
            field = _FIELD_PREFIX + name
            if name in self._own_defaults and field not in given.model_fields_set:
                values[name] = self._own_defaults[name]  # Not the copy that pydantic makes of it.
            else:
                values[name] = getattr(given, field)
        return values

    def bind(
        self, function: Callable[..., Any], values: dict[str, Any], context: ToolContext
    ) -> Callable[[], Any]:
        """The call, ready to be made with no further arguments."""
        keywords = values | dict.fromkeys(self._context_names, context)
        positional = [keywords.pop(name) for name in self._positional]
        return partial(function, *positional, **keywords)
