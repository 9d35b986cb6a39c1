"""What a tool's or an answer's schema becomes on the wire."""

import json

import jsonschema
import pytest
from pydantic import BaseModel, create_model

from praval import ToolSpec, errors
from praval.models import ToolCall
from praval.testing import Reply
from tests.support.obliging import find
from tests.support.speakers import say
from tests.support.strict.service import StrictService

TEXT = {"type": "string"}
ANSWER = {"type": "object", "properties": {"metres": {"type": "integer"}}, "required": ["metres"]}
MODELS = [
    *("openai:gpt-6.2-sol", "openai-chat:gpt-4.1", "anthropic:claude-sonnet-5-6"),
    *("gemini:gemini-4-hydrogen", "cohere:command-a-03-2025", "groq:openai/gpt-oss-120b", "ollama:qwen3"),
]


def holding(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def depth() -> int:
    """The depth in metres."""
    return 41


@pytest.fixture
def sent_for(server, connect):
    def send(model, schema):
        server.default = StrictService(model.partition(":")[0])
        connect(model).invoke("Hi", tools=[ToolSpec("look", "Look.", schema)])
        return next(find(server.sent_json["tools"], "parameters", "input_schema", "parametersJsonSchema"))[1]

    return send


def test_an_optional_property_may_have_an_alternative_that_takes_nothing(server, connect):
    schema = {"type": "object", "properties": {"note": {"anyOf": [False, TEXT]}}}
    server.default = say('{"note": "deep"}')
    assert connect("openai-chat:gpt-4.1").invoke("Hi", response_schema=schema).parsed == {"note": "deep"}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({}, [{}], []),
        ({"type": "object"}, [{}, {"any": 1}], []),
        (
            {"oneOf": [holding(kind={"const": "a"}, x=TEXT), holding(kind={"const": "b"}, y=TEXT)]},
            [{"kind": "a", "x": ""}, {"kind": "b", "y": ""}],
            [{"x": ""}, {"kind": "c"}, {"kind": "a", "x": 1}],
        ),
        (
            {"allOf": [{"$ref": "#/definitions/A"}, holding(y=TEXT)], "definitions": {"A": holding(x=TEXT)}},
            [{"x": "", "y": ""}],
            [{"x": ""}, {"y": ""}, {"x": 1, "y": ""}],
        ),
        (
            {"anyOf": [holding(x=TEXT), holding(y={"$ref": "#/anyOf/0/properties/x"})]},
            [{"x": ""}, {"y": ""}],
            [{"y": 1}],
        ),
        (
            {"allOf": [holding(x=TEXT), holding(x={"enum": ["a", 1]})]},
            [{"x": "a"}],
            [{"x": "b"}, {"x": 1}],
        ),
        (
            {"allOf": [{"$ref": "#/$defs/A"}], "$defs": {"A": {"additionalProperties": TEXT}}},
            [{"x": ""}],
            [{"x": 1}],
        ),
        (
            holding(p={"$ref": "#/$defs/A", **holding(y=TEXT)}) | {"$defs": {"A": holding(x=TEXT)}},
            [{"p": {"x": "", "y": ""}}],
            [{"p": {"y": ""}}, {"p": {"x": 1, "y": ""}}],
        ),
        (holding(p={"type": "object", "properties": []}), [{"p": {}}], [{"p": 1}]),
        (
            holding(pair={"type": "array", "items": [TEXT], "additionalItems": False}),
            [{"pair": [""]}],
            [{"pair": [1]}, {"pair": ["", ""]}],
        ),
        (holding(n={"type": "number", "minimum": 0, "exclusiveMinimum": True}), [{"n": 1}], [{"n": 0}]),
        (
            holding(kids={"type": "array", "items": {"$ref": "#"}}),
            [{"kids": [{"kids": []}]}],
            [{"kids": [{}]}],
        ),
        (
            holding(x=True, y={"type": "array"}, z={"$ref": "#/$defs/Lost"}),
            [{"x": 1, "y": [1], "z": 1}],
            [{}],
        ),
    ],
    ids=[
        *("empty", "bare", "oneOf", "allOf", "pointer", "narrowed", "map", "extended", "php"),
        *("tuple", "draft-4", "recursive", "untyped"),
    ],
)
def test_a_tools_schema_keeps_its_meaning(sent_for, model, schema, valid, invalid):
    validator = jsonschema.Draft202012Validator(sent_for(model, schema))
    assert [value for value in [*valid, *invalid] if validator.is_valid(value)] == valid


def test_what_cannot_stay_a_keyword_is_described(sent_for):
    schema = {"properties": {"x": TEXT, "y": TEXT}, "anyOf": [{"required": ["x"]}, {"required": ["y"]}]}
    assert sent_for("anthropic:claude-sonnet-5-6", schema) == {
        "type": "object",
        "properties": {"x": TEXT, "y": TEXT},
        "description": '(anyOf: [{"required": ["x"]}, {"required": ["y"]}])',
    }


def test_what_the_members_of_a_root_say_is_described(sent_for):
    first = holding(n={"type": "integer", "maximum": 9}) | {"description": "In metres."}
    second = holding(n={"maximum": 5}) | {"maxProperties": 1}
    assert sent_for("anthropic:claude-sonnet-5-6", {"allOf": [first, second]}) == holding(
        n={"type": "integer", "maximum": 9, "description": '(also: {"maximum": 5})'}
    ) | {"description": 'In metres. (also: {"maxProperties": 1})'}


@pytest.mark.parametrize(("least", "strict"), [(0, True), (1, False)])
def test_an_optional_list_is_required_only_if_it_may_be_empty(server, connect, least, strict):
    server.default = StrictService("openai-chat", '{"allergies": ["nuts"]}')
    allergies = {"type": "array", "items": TEXT, "minItems": least}
    form = {"type": "object", "properties": {"allergies": allergies}}
    connect("openai-chat:gpt-4.1").invoke("Hi", response_schema=form)
    sent = server.sent_json["response_format"]["json_schema"]
    assert (bool(sent.get("strict")), "required" in sent["schema"]) == (strict, strict)


@pytest.mark.parametrize("pattern", ["^(?=a)a+$", r"^(a)\1$", r"\baa\b"])
def test_a_pattern_that_no_grammar_can_hold_is_described(server, connect, pattern):
    server.default = StrictService("anthropic", '{"code": "aa"}')
    schema = holding(code=TEXT | {"pattern": pattern})
    connect("anthropic:claude-sonnet-5-6").invoke("Hi", response_schema=schema)
    code = server.sent_json["output_config"]["format"]["schema"]["properties"]["code"]
    assert code == TEXT | {"description": f"(pattern: {json.dumps(pattern)})"}


def test_open_models_are_shown_definitions_in_place(sent_for):
    class Place(BaseModel):
        name: str

    schema = create_model("Trip", to=Place).model_json_schema()
    assert sent_for("ollama:qwen3", schema)["properties"]["to"] == Place.model_json_schema()
    assert sent_for("openai:gpt-6.2-sol", schema) == schema


def test_definitions_that_would_grow_huge_stay_references(sent_for):
    levels = {f"L{n}": holding(**{key: {"$ref": f"#/$defs/L{n + 1}"} for key in "abcdef"}) for n in range(12)}
    schema = holding(top={"$ref": "#/$defs/L0"}) | {"$defs": levels | {"L12": TEXT}}
    assert sent_for("groq:openai/gpt-oss-120b", schema) == schema


@pytest.mark.parametrize(
    ("model", "schema", "cure"),
    [
        ("anthropic:claude-sonnet-5-6", holding(**{"$filter": TEXT}), r"'\$filter' of 'look'.*rename it"),
        ("openai:gpt-6.2-sol", {"anyOf": 5}, "'look' are not a usable JSON Schema.*correct them"),
    ],
)
def test_a_tool_that_cannot_be_sent_is_refused(server, connect, model, schema, cure):
    with pytest.raises(errors.InvalidRequestError, match=cure):
        connect(model).invoke("Hi", tools=[ToolSpec("look", "", schema)])
    assert server.requests == []


def test_a_reference_to_a_property_is_still_enforced_by_openai(server, connect):
    server.default = StrictService("openai-chat", '{"start": "a", "end": "b"}')
    trip = holding(start=TEXT, end={"$ref": "#/properties/start"})
    assert connect("openai-chat:gpt-4.1").invoke("Hi", response_schema=trip).parsed["end"] == "b"
    sent = server.sent_json["response_format"]["json_schema"]
    assert (sent["strict"], sent["schema"]["$defs"]) == (True, {"start": TEXT})


@pytest.mark.parametrize(
    ("field", "count", "limit"), [((str | None, ...), 17, "17 union"), ((str, ""), 25, "25 optional")]
)
def test_claudes_limits_on_a_schema(server, connect, field, count, limit):
    form = create_model("Form", **{f"f{n}": field for n in range(count)})
    answer = form(**dict.fromkeys(form.model_fields, "x")).model_dump_json()
    server.default = StrictService("anthropic", answer, answer)

    with pytest.raises(errors.CapabilityError, match=f"{limit}.*emulate"):
        connect("anthropic:claude-haiku-4-5").invoke("Hi", response_schema=form)
    emulated = connect("anthropic:claude-haiku-4-5", downgrade="emulate").invoke("Hi", response_schema=form)
    enforced = connect("anthropic:claude-sonnet-5-6").invoke("Hi", response_schema=form)
    assert (emulated.parsed, len(emulated.downgrades), enforced.downgrades) == (enforced.parsed, 1, [])


@pytest.mark.parametrize(
    ("pattern", "compiled"),
    [
        (r"^[A-Z]{2}-(a|b)\.[0-9]+$", True),
        (r"^\d+$", False),
        ("abc", False),
        ("^(?=a)a$", False),
        ("^a$|^b$", False),
    ],
)
def test_a_local_server_compiles_only_the_patterns_that_it_can(server, connect, pattern, compiled):
    server.default = say('{"code": 1}')
    schema = holding(code={"type": ["string", "integer"], "pattern": pattern})
    connect("ollama:qwen3").invoke("Hi", response_schema=schema)
    assert ("pattern" in server.sent_json["format"]["properties"]["code"]) is compiled
    assert '"pattern"' in server.sent_json["messages"][0]["content"]


@pytest.mark.parametrize("model", ["vllm:m", "llama-cpp:m", "lmstudio:m", "ollama:m"])
def test_tools_run_before_a_local_servers_grammar_binds(via, server, connect, model):
    call = Reply(tool_calls=[ToolCall(id="c1", name="depth", arguments={})])
    mock = server.default = StrictService(model.partition(":")[0], call, "It is 41.", '{"metres": 41}')
    runtime = connect(model, capabilities={"tools": True, "structured_output": True})
    response = via.invoke(runtime, tools=[depth], response_schema=ANSWER)

    assert (response.parsed, [change.action for change in response.downgrades]) == (
        {"metres": 41},
        ["emulate"],
    )
    offered = [sent.body.keys() & {"tools", "format", "response_format"} for sent in mock.accepted]
    assert offered == [{"tools"}, {"tools"}, {"format" if "ollama" in model else "response_format"}]
    assert all("metres" in sent.body["messages"][0]["content"] for sent in mock.accepted)


def test_a_model_that_only_announces_a_call_is_asked_again_with_its_tools(server, connect):
    call = Reply(tool_calls=[ToolCall(id="c1", name="depth", arguments={})])
    mock = server.default = StrictService("vllm", "Let me look that up.", call, '{"metres": 41}')
    runtime = connect("vllm:m", capabilities={"tools": True, "structured_output": True})
    assert runtime.invoke("Hi", tools=[depth], response_schema=ANSWER).parsed == {"metres": 41}
    assert [sent.body.keys() & {"tools", "response_format"} for sent in mock.accepted] == [{"tools"}] * 3


@pytest.mark.parametrize("model", ["groq:openai/gpt-oss-120b", "cerebras:gpt-oss-120b"])
def test_hosts_that_refuse_tools_beside_a_schema(server, connect, model):
    server.default = StrictService(model.partition(":")[0], '{"metres": 41}')
    with pytest.raises(errors.CapabilityError, match="together with `tools`"):
        connect(model).invoke("Hi", tools=[depth], response_schema=ANSWER)
    response = connect(model, downgrade="emulate").invoke("Hi", tools=[depth], response_schema=ANSWER)
    assert response.parsed == {"metres": 41}
