"""Structured output, and each provider's schema dialect."""

import dataclasses
import json
from typing import Annotated, Literal, NotRequired, TypedDict

import pytest
from pydantic import BaseModel, Field

from praval import ToolSpec, errors
from praval.testing import Reply
from tests.support.interfaces import SYNC, Interface
from tests.support.server import Response
from tests.support.speakers import chat_chunk, chat_end, say


class City(BaseModel):
    name: str
    people: int = Field(ge=0)


@dataclasses.dataclass
class Point:
    x: int


class Tag(TypedDict):
    word: str
    weight: NotRequired[int]


class Tags(TypedDict):
    tags: list[Tag]
    best: Tag | None


class Tree(BaseModel):
    children: list["Tree"]


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Home(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    city: City = Field(description="Where it is")
    title: str = "none"
    type: str | None = None
    default: int


class Counts(BaseModel):
    counts: dict[str, int]


class Keeper(BaseModel):
    inner: Counts


PARIS = '{"name": "Paris", "people": 2}'


def test_typed_answer_on_every_provider(via, server, connect, streamed, any_model):
    server.queue(say(PARIS))
    assert via.answer(connect(any_model), streamed, response_schema=City).parsed == City(
        name="Paris", people=2
    )
    assert b'"people"' in server.requests[0].body


@pytest.mark.parametrize(
    ("schema", "written", "parsed"),
    [
        (Point, '{"x": 1}', Point(1)),
        (Tags, '{"tags": [{"word": "a"}], "best": null}', {"tags": [{"word": "a"}], "best": None}),
        (City.model_json_schema(), PARIS, json.loads(PARIS)),
        (City, f"```json\n{PARIS}\n```\n", City(name="Paris", people=2)),
        (list[Point], '{"value": [{"x": 1}]}', [Point(1)]),
        (Literal["a", "b"], '{"value": "b"}', "b"),
        ({"type": "array", "items": {"$ref": "#"}}, '{"value": [[], [[]]]}', [[], [[]]]),
        (Tree, '{"children": [{"children": []}]}', Tree(children=[Tree(children=[])])),
    ],
)
def test_kinds_of_schema(server, connect, schema, written, parsed):
    server.queue(say(written))
    assert connect().invoke("Hi", response_schema=schema).parsed == parsed
    assert server.sent_json["response_format"]["json_schema"]["schema"]["type"] == "object"


@pytest.mark.parametrize("schema", [City, City.model_json_schema()])
def test_invalid_answer_is_asked_for_again_once(via, server, connect, schema):
    negative = say('{"name": "Paris", "people": -1}')  # Anthropic's dialect cannot hold the bound.
    server.queue(negative, say(PARIS), negative, say("Not JSON"))
    streamed = via.stream(runtime := connect("anthropic:test"), response_schema=schema)
    assert [event.kind for event in streamed.of("retry")] == ["reask"]
    assert streamed.response.content == PARIS and streamed.response.usage.total_tokens == 30
    assert "people" in server.sent_json["messages"][-1]["content"]
    with pytest.raises(errors.StructuredOutputError) as raised:
        via.invoke(runtime, response_schema=schema)
    assert raised.value.partial.content == "Not JSON" and len(server.requests) == 4


def test_cut_answer_is_not_parsed_even_if_it_is_valid(server, connect, streamed):
    server.queue(say(Reply(PARIS, finish_reason="length")))
    with pytest.raises(errors.StructuredOutputError, match="max_output_tokens"):
        SYNC.answer(connect(), streamed, response_schema=City)


def test_partials_grow_to_the_answer(server, connect):
    start, rest = PARIS[: PARIS.index("is")], PARIS[PARIS.index("is") :]
    server.queue(Response([chat_chunk("{"), 0.3, chat_chunk(start[1:]), 0.3, chat_chunk(rest), chat_end()]))
    partials = [event.partial for event in SYNC.stream(connect(), response_schema=City).of("partial")]
    assert {"name": "Par"} in partials and partials[0] == {} and partials[-1] == json.loads(PARIS)


def test_partials_cost_stays_linear(server, connect):
    text = json.dumps({"value": [{"x": n} for n in range(10_000)]})
    server.queue(Response([*(chat_chunk(text[at : at + 20]) for at in range(0, len(text), 20)), chat_end()]))
    partials = Interface("trio").stream(connect(), response_schema=list[Point]).of("partial")
    assert len(partials[-1].partial) == 10_000 and sum(len(event.partial) for event in partials) < 20 * 10_000


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "thing"}, "thing"),
        ({"properties": {"a": {"$ref": "#/$defs/missing"}}}, "#/properties/a"),
        ("City", "string"),
        (object(), "response_schema"),
        (json.loads('{"items":' * 100 + "{}" + "}" * 100), "64 levels"),
    ],
)
def test_unusable_schema(connect, schema, cause):
    with pytest.raises(errors.InvalidRequestError) as raised:
        connect().astream("Hi", response_schema=schema)
    assert cause in str(raised.value)


def test_references_are_never_fetched(server, new_server, connect):
    host = new_server()
    with pytest.raises(errors.InvalidRequestError, match="never fetched"):
        connect().invoke("Hi", response_schema={"properties": {"a": {"$ref": f"{host.url}/a.json"}}})
    assert not host.connections and not server.connections


def sent_format(server, runtime, schema):
    server.queue(say("Not JSON"))
    with pytest.raises(errors.StructuredOutputError):
        runtime.invoke("Hi", response_schema=schema, max_reasks=0)
    return server.sent_json


def test_openai_strict_rewrite(server, connect):
    sent = sent_format(server, connect(), Home)["response_format"]["json_schema"]
    schema = sent["schema"]
    assert sent["strict"] and schema["required"] == list(schema["properties"]) == list(Home.model_fields)
    assert schema["properties"]["city"] == {"description": "Where it is", "anyOf": [{"$ref": "#/$defs/City"}]}
    assert len(schema["properties"]["pet"]["anyOf"]) == 2 and "oneOf" not in json.dumps(schema)
    assert (
        "default" not in schema["properties"]["title"]
        and "none" in schema["properties"]["title"]["description"]
    )
    assert all(node["additionalProperties"] is False for node in (schema, *schema["$defs"].values()))
    tree = sent_format(server, connect(), Tree)["response_format"]["json_schema"]
    assert tree["strict"] and "Tree" in tree["schema"]["$defs"] and "$ref" not in tree["schema"]


@pytest.mark.parametrize("kind", [Counts, Keeper, Tag, tuple[int, str]])
def test_openai_leaves_strict_mode_rather_than_change_the_meaning(server, connect, kind):
    sent = sent_format(server, connect(), kind)["response_format"]["json_schema"]
    assert sent["strict"] is False and '"additionalProperties": false' not in json.dumps(sent)


@pytest.mark.parametrize(
    ("kind", "path"), [(Keeper, "#/$defs/Counts/properties/counts"), (Tree, "#/$defs/Tree")]
)
def test_what_anthropic_cannot_enforce_is_refused_or_emulated(server, connect, kind, path):
    with pytest.raises(errors.CapabilityError) as raised:
        connect("anthropic:test").invoke("Hi", response_schema=kind)
    assert path in str(raised.value) and not server.requests
    sent = sent_format(server, connect("anthropic:test", downgrade="emulate"), kind)
    assert "output_config" not in sent and kind.__name__ in sent["system"]


def test_gemini_tool_schema_loses_nothing(server, connect):
    class Arguments(Home):
        counts: dict[str, int]

    server.queue(say("Fine"))
    connect("gemini:test").invoke("Hi", tools=[ToolSpec("f", parameters=Arguments.model_json_schema())])
    schema = server.sent_json["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"]
    assert list(schema["properties"]) == list(Arguments.model_fields)
    assert schema["properties"]["counts"]["additionalProperties"] == {"type": "integer"}
    assert schema["required"] == ["pet", "city", "default", "counts"]
    assert schema["$defs"]["Cat"]["properties"]["kind"]["enum"] == ["cat"]
    assert schema["$defs"]["City"]["properties"]["people"]["minimum"] == 0


def test_local_server_is_also_shown_the_schema(server, connect):
    sent = sent_format(server, connect("vllm:test", capabilities={"structured_output": True}), City)
    assert "people" in sent["messages"][0]["content"] and sent["response_format"]["type"] == "json_schema"


def test_a_union_prefers_its_own_first_member_after_an_equal_one_was_used(server, connect):
    @dataclasses.dataclass
    class Step:
        x: int

    server.default = say('{"value": [{"x": 1}]}')
    runtime = connect()
    assert runtime.invoke("Hi", response_schema=list[Point | Step]).parsed == [Point(1)]
    assert runtime.invoke("Hi", response_schema=list[Step | Point]).parsed == [Step(1)]
