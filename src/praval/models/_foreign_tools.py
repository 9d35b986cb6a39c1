"""Read tools and tool choices that are given as dicts, in any vendor's shape."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic.alias_generators import to_camel

from praval.models._foreign_parts import CACHE_CURE, Fields, fields_of

_SCHEMA_KEYS = (
    *("parameters", "input_schema", "inputSchema"),
    *("parameters_json_schema", "parametersJsonSchema"),
)
# An MCP server lists these for its client, and not for a model.
_ABOUT_AN_MCP_TOOL = ("title", "annotations", "outputSchema", "icons", "execution", "_meta")
_CHOICES = {"auto": "auto", "none": "none", "required": "required", "any": "required"}


def functions_in(tool: Any) -> list[Fields]:
    """A `ToolSpec`'s fields for each function that `tool` declares. Raises `ValueError` with the cure."""
    fields = fields_of(tool)
    if fields is None:
        raise ValueError(f"a tool is a function, a @tool or a ToolSpec, not {type(tool).__name__}")
    kind = fields.pop("type", None)
    is_anthropics_function = kind == "custom" and "input_schema" in fields
    if kind not in (None, "function") and not is_anthropics_function:
        raise _providers_own(f"a tool of type {kind!r}")
    match fields:
        case {"function": function, **rest} | {"toolSpec": function, **rest}:
            _require_empty(rest)
            return [_function(function)]
        case {"function_declarations": [*declared], **rest} | {"functionDeclarations": [*declared], **rest}:
            if rest:
                raise _providers_own(f"the tool {next(iter(rest))!r}")
            return [_function(function) for function in declared]
    # Gemini names a tool of its own by a key alone, as in `{"googleSearch": {}}`.
    has_no_field_of_a_function = fields.keys().isdisjoint(("name", "description", *_SCHEMA_KEYS))
    if kind is None and fields and has_no_field_of_a_function:
        raise _providers_own(f"the tool {next(iter(fields))!r}")
    return [_function(fields)]


def choice_in(choice: Mapping[str, Any]) -> str:
    """The `tool_choice` that a dict stands for. Raises `ValueError` with the cure."""
    fields = {key: value for key, value in choice.items() if value is not None and value is not False}
    kind = fields.pop("type", None)
    if isinstance(kind, str) and kind in _CHOICES and not fields:
        return _CHOICES[kind]
    if kind in (None, "function", "tool") and len(fields) == 1:
        match fields:
            case {"name": str(name)} | {"function": {"name": str(name)}} | {"tool": {"name": str(name)}}:
                return _named(name)
            case {"auto": _}:  # Bedrock has this form and the next.
                return "auto"
            case {"any": _}:
                return "required"
            case {"function_calling_config": {**config}} | {"functionCallingConfig": {**config}}:
                if meant := _gemini_choice(config):
                    return meant
    raise ValueError(
        "give 'auto', 'none', 'required' or the name of a function. A choice that only one provider has "
        "goes in provider_options, as in {'openai': {'tool_choice': {...}}}"
    )


def _gemini_choice(config: Mapping[Any, Any]) -> str | None:
    """`None` if it allows some of the functions and not others, which no choice of ours can say."""
    mode = _CHOICES.get(str(config.get("mode")).lower())
    names = config.get("allowed_function_names") or config.get("allowedFunctionNames")
    if not names:
        return mode
    if mode == "required" and isinstance(names, list) and len(names) == 1:
        return _named(names[0])
    return None


def _named(name: str) -> str:
    if name in ("auto", "none", "required"):
        raise ValueError(f"a tool named {name!r} cannot be chosen, since that word is a choice; rename it")
    return name


def _function(given: Any) -> Fields:
    """A `ToolSpec`'s fields from the declaration of one function."""
    fields = fields_of(given) or {}
    name = fields.pop("name", None)
    if not isinstance(name, str):
        raise ValueError("a tool that is given as a dict needs a `name`")
    description = fields.pop("description", "")
    if not isinstance(description, str):
        raise ValueError(f"the description of {name} must be a string")
    function: Fields = {"name": name, "description": description}
    schema_key = next((key for key in _SCHEMA_KEYS if key in fields), None)
    if schema_key is not None:
        function["parameters"] = _parameters(name, fields.pop(schema_key))
    if schema_key == "inputSchema":
        fields = {key: value for key, value in fields.items() if key not in _ABOUT_AN_MCP_TOOL}
    if fields.get("type") == "function":
        del fields["type"]
    _require_empty(fields)
    return function


def _parameters(name: str, given: Any) -> Any:
    match given:
        case {"json": {**schema}}:  # Bedrock
            return schema
        case {"type": "OBJECT"}:
            with suppress(AttributeError, TypeError):  # It is not a schema after all.
                return _from_gemini_schema(given)
        case {**schema}:
            return schema
    raise ValueError(f"the parameters of {name} must be a JSON Schema in a dict")


def _from_gemini_schema(given: Mapping[str, Any]) -> Fields:
    """Gemini's older form has types in capitals, and `nullable`."""
    schema = {to_camel(key): value for key, value in given.items() if value is not None}
    if "type" in schema:
        schema["type"] = schema["type"].lower()
    if "items" in schema:
        schema["items"] = _from_gemini_schema(schema["items"])
    if "anyOf" in schema:
        schema["anyOf"] = [_from_gemini_schema(option) for option in schema["anyOf"]]
    if "properties" in schema:
        properties = schema["properties"].items()
        schema["properties"] = {name: _from_gemini_schema(inner) for name, inner in properties}
    if schema.pop("nullable", False):
        return {"anyOf": [schema, {"type": "null"}]}
    return schema


def _require_empty(rest: Mapping[Any, Any]) -> None:
    """Refuse the keys that nothing has read, since they would be dropped without a word."""
    if rest.get("cache_control"):
        raise ValueError(CACHE_CURE)
    if unknown := sorted(str(key) for key, value in rest.items() if value):
        raise ValueError(f"a tool has the keys {unknown}, which would not be sent; remove them")


def _providers_own(what: str) -> ValueError:
    return ValueError(
        f"{what} is a provider's own, and not a function. Use a hosted tool such as WebSearch(), or "
        "pass it under its provider's name, as in provider_options={'anthropic': {'tools': [{...}]}}"
    )
