"""From a function's signature and docstring to a JSON Schema, and from a model's arguments to a call."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import PydanticUserError, ValidationError
from pydantic.fields import FieldInfo

from praval._json import dumps_whole
from praval._type_adapters import portable
from praval.errors import ConfigurationError
from praval.models._validation import describe
from praval.models.tool_context import ToolContext
from praval.tools import hints
from praval.tools.argument_models import FIELD_PREFIX, TypedParameter, arguments_model
from praval.tools.callables import annotated, docstring_of, name_of, underlying
from praval.tools.docstrings import read_docstring
from praval.tools.members import Member

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_MOST_FINDINGS = 20

_known: WeakKeyDictionary[Any, dict[bool, "Signature"]] = WeakKeyDictionary()
"""By function, and then by whether it is bound to an object."""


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
        typed: list[TypedParameter] = []
        for name in named:
            parameter = parameters[name]
            if name in fixed:
                continue
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self._positional.append(name)
            if hints.is_context(parameter.annotation, annotated(function)):
                self._context_names.append(name)
            else:
                typed.append(self._typed(parameter, function))

        # Through `**keywords` the model could replace what a partial has fixed, so a partial takes none.
        has_keywords = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        built = arguments_model(tuple(typed), takes_others=has_keywords and not fixed)
        self._model = built.model
        self.has_iterators = built.has_iterators
        self.members = {parameter.name: self._member(parameter.name) for parameter in typed}
        self.parameters = deepcopy(built.schema)
        """The JSON Schema that the model is shown."""
        self._add_notes(docstring.notes)

    def _typed(self, parameter: inspect.Parameter, function: Callable[..., Any]) -> TypedParameter:
        hint = hints.resolved(parameter.annotation, annotated(function))
        kind = portable(hints.for_pydantic(hint))
        default = ... if parameter.default is parameter.empty else parameter.default
        if default is not ... and not isinstance(default, FieldInfo):
            self._own_defaults[parameter.name] = default
        return TypedParameter(parameter.name, kind, default)

    def _member(self, name: str) -> Member:
        member = Member.of(name, self._model.model_fields[FIELD_PREFIX + name])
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
            field = FIELD_PREFIX + name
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
