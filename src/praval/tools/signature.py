"""From a function's signature and docstring to a JSON Schema, and from a model's arguments to a call."""

import inspect
import typing
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any
from weakref import WeakKeyDictionary

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from praval._json import dumps
from praval.errors import ConfigurationError
from praval.models._validation import describe
from praval.profiles.typed import portable
from praval.tools.context import ToolContext

_known: WeakKeyDictionary[Any, dict[bool, "Signature"]] = WeakKeyDictionary()


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, and every request would pay for their tokens."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def signature_of(function: Callable[..., Any]) -> "Signature":
    """Worked out once for each function, and once for all the objects that share a method."""
    bound = inspect.ismethod(function)
    try:
        forms = _known.setdefault(getattr(function, "__func__", function) if bound else function, {})
    except TypeError:
        forms = {}
    if bound not in forms:
        try:
            forms[bound] = Signature(function)
        except (PydanticUserError, NameError, TypeError, ValueError) as error:
            cause = str(error).split(". ")[0].splitlines()[0]
            raise ConfigurationError(
                f"{name_of(function)} cannot be a tool: {cause}. Give each parameter a type that JSON "
                "can hold, and pass other objects through ToolContext.deps."
            ) from None
    return forms[bound]


def underlying(function: Callable[..., Any]) -> Any:
    while isinstance(function, partial):
        function = function.func
    return function if inspect.isroutine(function) or inspect.isclass(function) else type(function).__call__


def name_of(function: Callable[..., Any]) -> str:
    return (
        name_of(function.func)
        if isinstance(function, partial)
        else getattr(function, "__name__", type(function).__name__)
    )


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        source = underlying(function)
        if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
            raise TypeError("it yields, and a tool must return its result")
        self.description, notes = _read_docstring(inspect.getdoc(source) or "")
        fixed = function.keywords if isinstance(function, partial) else {}
        namespace = getattr(inspect.unwrap(source), "__globals__", {})
        self.context_name: str | None = None
        self._positional: list[str] = []
        self._own_defaults: dict[str, Any] = {}
        fields: dict[str, Any] = {}
        open_ended = False
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                open_ended = not fixed  # Or the model could replace what the partial has fixed.
            if name in fixed or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self._positional.append(name)
            hint = _resolved(parameter.annotation, namespace)
            if ToolContext in (hint, *typing.get_args(hint)):
                self.context_name = name
                continue
            default = ... if parameter.default is parameter.empty else parameter.default
            if default is not ... and not isinstance(default, FieldInfo):
                self._own_defaults[name] = default
            described: dict[str, Any] = {"description": notes[name]} if notes.get(name) else {}
            # Under an alias, since a parameter may be named like one of BaseModel's own attributes.
            fields[f"p_{name}"] = (Annotated[portable(hint), Field(alias=name, **described)], default)
        config = ConfigDict(extra="allow" if open_ended else "forbid")
        self._model = create_model("Arguments", __config__=config, **fields)
        self._names = [field.removeprefix("p_") for field in fields]
        self.parameters = self._model.model_json_schema(schema_generator=_Untitled)
        del self.parameters["title"]

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Every parameter's value. Raises `ValueError` with what the model should correct."""
        try:
            given = self._model.model_validate_json(dumps(arguments))
        except ValidationError as error:
            raise ValueError(" ".join(describe(error, self._names)[:20])) from None
        # The function's own default objects, not the copies that pydantic makes of them.
        values = {name: getattr(given, f"p_{name}") for name in self._names}
        values |= {
            name: v for name, v in self._own_defaults.items() if f"p_{name}" not in given.model_fields_set
        }
        return (given.model_extra or {}) | values

    def bind(
        self, function: Callable[..., Any], values: dict[str, Any], context: ToolContext
    ) -> Callable[[], Any]:
        keywords = {**values, self.context_name: context} if self.context_name else dict(values)
        return partial(function, *[keywords.pop(name) for name in self._positional], **keywords)


def _resolved(annotation: Any, namespace: dict[str, Any]) -> Any:
    """One annotation at a time, so that a return type which only a type checker can see does no harm."""
    if annotation is inspect.Parameter.empty:
        return Any
    holder = type("Holder", (), {"__annotations__": {"value": annotation}})
    return typing.get_type_hints(holder, namespace, include_extras=True)["value"]


def _read_docstring(text: str) -> tuple[str, dict[str, str | None]]:
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    return (parsed.description or "").strip(), {note.arg_name: note.description for note in parsed.params}
