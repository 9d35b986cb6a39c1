"""Rewrite a schema into what each provider accepts, for an answer or for a tool's arguments.

A rewrite may leave a constraint to the description, since what a model writes is validated against the
original. It never forbids a value that the caller needs: where it would have to, it raises `Unfit`.

Results are cached by the schema's JSON and shared between requests, so nobody may change one.
"""

import re
from functools import lru_cache
from typing import Literal

from praval._json import dumps, loads
from praval.schemas import strict
from praval.schemas.nodes import (
    Schema,
    Unfit,
    WireSchema,
    has_type,
    move_to_description,
    nodes,
    rewrite,
    with_root_inlined,
)
from praval.schemas.object_root import with_object_root
from praval.schemas.portable import modernized, with_references_inlined, with_root_defined

ToolDialect = Literal["openai", "anthropic", "gemini", "open", "grammar"]
"""`open` is for models whose chat template writes the schema out, on whichever host.
`grammar` is the same for a local server, which also compiles the schema."""

_TOOL_DIALECT_OF_TABLE: dict[str | None, ToolDialect] = {
    "openai": "openai",
    "anthropic": "anthropic",
    "gemini": "gemini",
    "local": "grammar",
}

# Anchored at both ends, with no `(?` group and no escape but `\.`.
_COMPILABLE_PATTERN = r"\^(\[\^|\\\.|\((?!\?)|[\w @:/#,.|*+?)\[\]{}-])*\$"
_KEYWORDS_THAT_GIVE_A_TYPE = ("type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref", "properties")


def for_answer(schema: Schema, dialect: str) -> WireSchema:
    """The `response_schema` in a model's `schema_dialect`."""
    if dialect == "plain":
        return WireSchema(schema)
    return _for_answer(dumps(schema), dialect)


def tool_dialect_of(table: str | None) -> ToolDialect:
    """The dialect of the providers that a table of profiles describes."""
    return _TOOL_DIALECT_OF_TABLE.get(table, "open")


def for_tool(schema: Schema, dialect: ToolDialect) -> Schema:
    """A tool's parameters in a dialect. Tools are never strict, so that optional arguments stay optional."""
    return _for_tool(dumps(schema), dialect)


def count_parameters(schema: Schema) -> dict[str, int]:
    """What Anthropic counts to bound the size of the grammar that it compiles."""
    counts = {"optional": 0, "union": 0}
    for node, _ in nodes(schema):
        optional = node.get("properties", {}).keys() - node.get("required", ())
        counts["optional"] += len(optional)
        if "anyOf" in node or isinstance(node.get("type"), list):
            counts["union"] += 1
    return counts


@lru_cache(maxsize=512)
def _for_answer(written: bytes, dialect: str) -> WireSchema:
    schema = with_root_inlined(modernized(loads(written)))
    match dialect:
        case "gemini":
            return WireSchema(rewrite(schema, _for_gemini))
        case "grammar":
            return WireSchema(rewrite(with_root_defined(schema), _for_a_grammar_of_answers))
        case "openai":
            try:
                return WireSchema(strict.for_openai(schema), strict=True)
            except Unfit:
                # OpenAI alone also takes a schema that it does not enforce.
                return WireSchema(_for_tool(written, "openai"))
        case "anthropic":
            return WireSchema(strict.for_anthropic(schema), strict=True)
        case _:
            return WireSchema(strict.for_cohere(schema), strict=True)


@lru_cache(maxsize=1024)
def _for_tool(written: bytes, dialect: ToolDialect) -> Schema:
    schema = with_object_root(modernized(loads(written)))
    match dialect:
        case "openai":
            schema = rewrite(schema, _with_items)
            schema = rewrite(schema, _with_properties)
        case "gemini":
            schema = rewrite(schema, _with_items)
            schema = rewrite(schema, _for_gemini)
        case "open":
            schema = rewrite(schema, _with_items)
            schema = with_references_inlined(schema)
        case "grammar":
            schema = rewrite(with_root_defined(schema), _with_a_compilable_pattern)
            schema = with_references_inlined(schema)
        case "anthropic":
            pass  # It takes any schema whose root is an object.
    return schema


def _with_items(node: Schema, path: str) -> Schema:
    """OpenAI and Gemini refuse an array with no `items`, even one that has `prefixItems`."""
    if not has_type(node, "array") or isinstance(node.get("items"), dict):
        return node
    places = node.get("prefixItems", [])
    if node.get("items") is False:  # Nothing may follow the places, which `maxItems` can say as well.
        node["maxItems"] = min(node.get("maxItems", len(places)), len(places))
    is_tuple = bool(places) and node.get("maxItems") == len(places)
    # A provider that ignores `prefixItems` then still knows what the items may be.
    node["items"] = {"anyOf": places} if is_tuple else {}
    return node


def _with_properties(node: Schema, path: str) -> Schema:
    """OpenAI does not show the model an object that has no `properties`."""
    if has_type(node, "object"):
        node.setdefault("properties", {})
    return node


def _with_a_compilable_pattern(node: Schema, path: str) -> Schema:
    """llama.cpp compiles only anchored patterns with no classes such as `\\d`. Others can crash Ollama."""
    if "pattern" in node and not re.fullmatch(_COMPILABLE_PATTERN, node["pattern"], re.ASCII):
        move_to_description(node, "pattern")
    return node


def _for_a_grammar_of_answers(node: Schema, path: str) -> Schema:
    """A value of any type names them all. Ollama refuses one with no type, or takes it for an object."""
    if node.keys().isdisjoint(_KEYWORDS_THAT_GIVE_A_TYPE):
        node["type"] = ["string", "number", "boolean", "null", "array", "object"]
    return _with_a_compilable_pattern(node, path)


def _for_gemini(node: Schema, path: str) -> Schema:
    """Gemini enforces `enum` and not `const`. Other keywords that it ignores stay, for the model to read."""
    if "const" in node and type(node["const"]) in (str, int, float):
        node["enum"] = [node.pop("const")]
    node = _with_items(node, path)
    if "anyOf" in node:
        return node
    return strict.with_lone_reference(node, path)
