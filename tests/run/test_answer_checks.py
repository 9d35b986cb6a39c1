"""How an answer is found in a model's text, and judged against a JSON Schema."""

import json
from datetime import datetime, timedelta

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, field_validator

from praval import ModelRuntime, errors, tool
from praval.testing import ScriptedProvider
from tests.support.interfaces import SYNC
from tests.support.server import Response
from tests.support.speakers import chat_chunk, chat_end, say
from tests.tools.test_tools import call

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
SENTENCE = "A short history of the international telecommunications union."


class Note(BaseModel):
    text: str


def parsed(schema, answer):
    runtime = ModelRuntime(ScriptedProvider(answer))
    return runtime.invoke("Hi", response_schema=schema, max_reasks=0).parsed


def complaint(schema, value):
    """`None` for a valid value."""
    is_object = schema.get("type") == "object"
    try:
        assert parsed(schema, json.dumps(value if is_object else {"value": value})) == value
    except errors.StructuredOutputError as error:
        return str(error)
    return None


@pytest.mark.parametrize(
    "answer",
    [
        'Here it is:\n```json\n{"text": "a"}\n```',
        '```json\n{"text": "a"}\n```\nTell me if you need "more.',
        'Sure.\r\n\r\n```JSON\r\n{"text": "a"}\r\n```\r\nDone.',
        'Here: ```json{"text": "a"}``` as asked.',
        'Here:\n```\n{"text": "a"}\n```',
        'Here:\n  ```` json\n  {"text": "a"}\n  ````',
        'Here:\n```json title="a.json"\n{"text": "a"}\n```',
        'Here:\n~~~json\n{"text": "a"}\n~~~',
        'Here:\n```json\n{"text": "a"}',
        'I put {text} in a ```json block:\n```json\n{"text": "a"}\n```',
        'Run\n```sh\ncat "a\n```\n1\n```json\n{"text": "a"}\n```',
        '```json\n{"text": "a"}\n```\nAgain:\n```json\n{ "text":"a" }\n```',
    ],
)
def test_one_fenced_block_is_the_answer(answer):
    assert parsed(Note, answer) == Note(text="a")


@pytest.mark.parametrize(
    "answer",
    [
        '```json\n{"text": "a"}\n```\nor\n```json\n{"text": "b"}\n```',
        'Like\n```\n{"text": "example"}\n```\nso:\n```json\n{"text": "b",}\n```',
        '{"text": "a"}\n```json\n{"text": "b"}\n```',
    ],
)
def test_blocks_that_differ_are_ambiguous(answer):
    with pytest.raises(errors.StructuredOutputError, match="2 pieces of JSON that differ"):
        parsed(Note, answer)


@pytest.mark.parametrize(
    ("schema", "block", "value"),
    [(list[int], '{"value": [1]}', [1]), (list[int], "[1]", [1]), (bool, "true", True), (int, "-5", -5)],
)
def test_fenced_root_that_is_no_object(schema, block, value):
    assert parsed(schema, f"So:\n```json\n{block}\n```\nDone.") == value


@SEEDED
@given(
    text=st.lists(st.sampled_from(["```", "```json", "~~~", '"', "\\", "\n", "{}", "a"])).map("".join),
    words=st.text(' \nab"{}:.1'),
    indent=st.sampled_from([None, 2]),
)
def test_strings_may_hold_fences(text, words, indent):
    written = json.dumps({"text": text}, indent=indent)
    assert parsed(Note, written).text == text
    assert parsed(Note, f"So {words}\n```json\n{written}\n```\nSo {words}").text == text


def test_partials_of_a_fenced_block_among_words(via, server, connect):
    pieces = ["1. Here:\n``", '`json\n{"value": ["a', '```b"]}\n`', "``\nDone."]
    server.queue(Response([step for piece in pieces for step in (chat_chunk(piece), 0.03)] + [chat_end()]))
    streamed = via.stream(connect(), response_schema=list[str])
    partials = [event.partial for event in streamed.of("partial")]
    assert partials in ([["a"], ["a```b"]], [["a```b"]])
    assert streamed.response.parsed == ["a```b"] and len(server.requests) == 1


@pytest.mark.parametrize("draft", [{}, DRAFT_7])
@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date-time", "2026-02-28T10:00:00+01:00", "2026-02-30T10:00:00Z"),
        ("date-time", "2026-02-28T10:00:00.5Z", "2026-02-28T10:00:00"),
        ("date", "2024-02-29", "2026-02-29"),
        ("time", "10:00:00Z", "25:00:00Z"),
        ("duration", "P1DT2H", "2 hours"),
        ("uri", "https://example.com/a?b#c", "example dot com"),
        ("uri-reference", "/a", "\\a b"),
        ("email", "a@example.com", "a@"),
        ("hostname", "example.com", "-a b"),
        ("ipv4", "192.0.2.1", "192.0.2.256"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", "123"),
        ("json-pointer", "/a", "a"),
    ],
)
def test_formats(draft, name, good, bad):
    schema = {**draft, "type": "string", "format": name}
    assert complaint(schema, good) is None
    assert name in complaint(schema, bad)


@pytest.mark.parametrize("draft", [{}, DRAFT_7])
@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^(\w+\s?)*$", "José García", SENTENCE),
        (r"^((?!x)\w+\s?)*$", "a b", SENTENCE),
        (r"^(?=.*\d)(?=.*[a-z]).{3,}$", "a1b", "abc"),
        (r"\A(?P<twice>a{,2})-(?P=twice)\Z", "a-a", "a-aa"),
        (r"(?i)^[\w-.]{1,5000}$", "É-.", "a b"),
        (r"^\p{Lu}", "É", "é"),
        (r"^/a{e}/{id}/\{b{2}}$", "/a{e}/{id}/{bb}", "/z/{id}/{bb}"),
    ],
)
def test_patterns(draft, pattern, good, bad):
    schema = {**draft, "type": "string", "pattern": pattern}
    assert complaint(schema, good) is None
    assert "does not match" in complaint(schema, bad)


EXPLOSIVE = "^(a|aa)+$"
ALMOST = "a" * 80 + "!"


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": EXPLOSIVE}, ALMOST),
        ({"not": {"pattern": EXPLOSIVE}}, ALMOST),
        ({"items": {"not": {"pattern": EXPLOSIVE}}}, ["a" * 22 + "!"] * 20_000),
        ({"propertyNames": {"pattern": EXPLOSIVE}}, {ALMOST: 1}),
        ({"patternProperties": {EXPLOSIVE: {}}, "additionalProperties": False}, {ALMOST: 1}),
        ({"patternProperties": {r"^((?!x)\w+\s?)*$": {}}, "unevaluatedProperties": False}, {SENTENCE: 1}),
    ],
    ids=range(6),
)
def test_pattern_that_backtracks_ends_in_a_refusal(schema, value):
    assert complaint(schema, value)


@pytest.mark.slow
def test_unique_items_among_many_objects():
    schema = {"type": "array", "uniqueItems": True}
    rows = [{"id": [number]} for number in range(30_000)]
    assert complaint(schema, rows) is None
    assert "non-unique" in complaint(schema, [*rows, {"id": [7.0]}])


def test_unique_items_among_integers_that_a_float_cannot_tell_apart():
    schema = {"type": "array", "uniqueItems": True}
    numbers = [2**70 + step for step in range(50_000)]
    assert complaint(schema, numbers) is None
    assert "at 7 and 50000" in complaint(schema, [*numbers, 2**70 + 7])


def test_which_items_are_equal():
    schema = {"type": "array", "uniqueItems": True}
    assert complaint(schema, [1, True, "1", [1], [True], 0, False, None, "None", {}, [], 1.5]) is None
    assert complaint(schema, [{"a": 0, "b": 1}, {"b": 1.0, "a": -0.0}])
    assert complaint({**schema, "uniqueItems": False}, [1, 1]) is None


def test_counts_that_follow_each_other_do_not_multiply():
    schema = {"type": "string", "pattern": r"^(?:[0-9a-f]{64}-){16}\d{1,100000}x{1000}$"}
    assert complaint(schema, ("a" * 64 + "-") * 16 + "1" + "x" * 1000) is None


@pytest.mark.anyio
async def test_stream_that_is_open_during_a_hopeless_match_goes_on(server, connect):
    schema = {"type": "object", "properties": {"a": {"pattern": EXPLOSIVE}}}
    server.queue(say("One two three"), say(json.dumps({"a": ALMOST})))
    order = []
    async with connect() as runtime:
        async for event in runtime.astream("Count"):
            order.append(event.type)
            if order.count("delta") == 1 and "refusal" not in order:
                with pytest.raises(errors.StructuredOutputError, match="took too long"):
                    await runtime.ainvoke("Hi", response_schema=schema, max_reasks=0)
                order.append("refusal")
    assert order[:4] == ["start", "delta", "refusal", "delta"] and order[-1] == "final"


class Slot(BaseModel):
    start: datetime
    length: timedelta


def test_a_python_type_judges_its_own_formats():
    slot = parsed(Slot, '{"start": "2027-01-05T10:00", "length": "PT1.5S"}')
    assert slot == Slot(start=datetime(2027, 1, 5, 10), length=timedelta(seconds=1.5))
    with pytest.raises(errors.StructuredOutputError, match="start"):
        parsed(Slot, '{"start": "tomorrow", "length": "PT1S"}')


def test_a_reviewers_edit_may_keep_a_value_that_the_tool_takes(tmp_path):
    booked = []

    @tool(requires_approval=True)
    def book(start: datetime, seats: int):
        booked.append((start, seats))

    asked = {"start": "2027-01-05T10:00", "seats": 1}
    runtime = ModelRuntime(ScriptedProvider(call("book", **asked), "Done"), store=tmp_path / "db")
    with pytest.raises(errors.InterventionRequired) as pause:
        runtime.invoke("Hi", tools=[book])
    runtime.approve(pause.value.interventions[0].id, arguments=asked | {"seats": 2})
    runtime.resume(pause.value.run_id, tools=[book])
    assert booked == [(datetime(2027, 1, 5, 10), 2)]


@pytest.mark.parametrize("keyword", ["anyOf", "allOf"])
def test_references_that_double_at_each_level(keyword):
    levels = {f"n{n}": {keyword: [{"$ref": f"#/$defs/n{n + 1}"}] * 2} for n in range(60)}
    schema = {
        "$defs": {**levels, "n60": {"type": "string"}},
        "type": "array",
        "items": {"$ref": "#/$defs/n0"},
    }
    assert complaint(schema, ["a"]) is None
    assert "$[1]" in complaint(schema, ["a", 1])


def test_deep_value_in_a_recursive_union():
    def step(name):
        return {"type": "object", "properties": {"of": {"$ref": "#"}, "op": {"const": name}}}

    def nested(value):
        for _ in range(60):
            value = {"of": value, "op": "abs"}
        return value

    schema = {"anyOf": [step("neg"), step("abs"), {"type": "number"}]}
    assert complaint(schema, nested(1)) is None
    assert "anyOf" in complaint(schema, nested("one"))


@pytest.mark.parametrize("name", ["Page[User]", "a b", "é", "a~1b"])
def test_findings_name_their_place_behind_references(name):
    row = {"type": "object", "properties": {"n": {"minimum": 0}}, "required": ["n"]}
    schema = {"type": "array", "items": {"$ref": f"#/$defs/{name}"}, "$defs": {name.replace("~1", "/"): row}}
    found = complaint(schema, [{"n": 1}, {"n": -1}, {}])
    assert "$[1].n: -1 is less than" in found and '$[2]: "n" is a required' in found


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"multipleOf": 0.1}, 0.3, 0.35),
        ({"type": "integer", "maximum": 2**64}, 2**64, 2**64 + 1),
        ({"enum": [1]}, 1.0, True),
        ({"type": "string", "format": "our-own"}, "a", 1),
        ({"$schema": "https://example.com/our-draft", "type": "string"}, "a", 1),
        ({"items": {"$ref": "#word"}, "$defs": {"a": {"$anchor": "word", "type": "string"}}}, ["a"], [1]),
        (
            {
                "$id": "https://example.com/list",
                "items": {"$ref": "word"},
                "$defs": {"a": {"$id": "word", "type": "string"}},
            },
            ["a"],
            [1],
        ),
    ],
)
def test_verdicts(schema, good, bad):
    assert complaint(schema, good) is None
    assert complaint(schema, bad)


def test_number_too_large_for_a_float_is_invalid():
    with pytest.raises(errors.StructuredOutputError):
        parsed({"description": "Anything"}, '{"value": 1e999}')


_KEYS = st.sampled_from(["a", "b", "pattern", "$ref"])
_VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, 1.5, "", "a", "ab"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=6,
)
_LEAVES = [{"type": "string"}, {"pattern": "^a$"}, {"minimum": 1}, {"required": ["a"]}, {"uniqueItems": True}]
_SCHEMAS = st.recursive(
    st.sampled_from([*_LEAVES, {"items": {"$ref": "#"}}, {"const": {"pattern": "a"}}]),
    lambda inner: (
        st.dictionaries(st.sampled_from(["anyOf", "oneOf", "allOf"]), st.lists(inner, min_size=1, max_size=2))
        | st.dictionaries(st.sampled_from(["not", "items", "additionalProperties"]), inner)
        | st.fixed_dictionaries({"properties": st.dictionaries(_KEYS, inner)})
    ),
    max_leaves=5,
)


@SEEDED
@given(_SCHEMAS, _VALUES)
def test_verdict_agrees_with_another_implementation(inner, value):
    schema = {"allOf": [inner]}
    assert (complaint(schema, value) is None) == jsonschema.Draft202012Validator(schema).is_valid(value)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"title": "t", "properties": {"a": {"$ref": "#/title"}}}, "#/properties/a points at #/title"),
        ({"required": ["a"], "properties": {"a": {"$ref": "#/required"}}}, "not a schema"),
        ({"anyOf": [{}], "items": {"$ref": "#/anyOf/first"}}, "#/items points at nothing"),
        ({"$defs": {"unused": {"$ref": "#/$defs/missing"}}}, "#/$defs/unused"),
        ({"items": {"$ref": 5}}, "$ref"),
        ({"$ref": "#"}, "back to itself"),
        ({"$defs": {"a": {"anyOf": [{"$ref": "#/$defs/b"}]}, "b": {"$ref": "#/$defs/a"}}}, "back to itself"),
        ({"items": {"pattern": "("}}, "pattern at #/items"),
        ({"pattern": "a{999999999}"}, "repetitions"),
        ({"pattern": "^(?:[a-z]{3000}){2000}$"}, "repetitions"),
        ({"pattern": r"(?:[)]\){3000}(?#())" + "{2000}"}, "repetitions"),
        ({"pattern": "(" * 30 + "ab" + ")+" * 30}, "repetitions"),
        ({"anyOf": [{"pattern": f"{n}a{{90000}}"} for n in range(100)]}, "repetitions"),
        ({"patternProperties": {"(": {}}}, "regex"),
        ({"properties": {"a": {"required": True}}}, "$.properties.a.required"),
        ({"properties": {"a": "string"}}, "$.properties.a"),
        ({"properties": {"a": str}}, "response_schema"),
        ({"maximum": float("nan")}, "response_schema"),
        ({"type": "json_schema", "json_schema": {"name": "a", "schema": {}}}, "envelope"),
        ({"type": "json_schema", "name": "a", "schema": {}}, "envelope"),
        ({"title": "string", "stars": "integer"}, "no keyword that constrains"),
    ],
)
def test_broken_schema_is_refused_before_sending(server, connect, schema, cause):
    with pytest.raises(errors.InvalidRequestError) as raised:
        connect().invoke("Hi", response_schema=schema)
    assert cause in str(raised.value) and not server.connections


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef"])
def test_no_file_or_url_is_read(new_server, tmp_path, keyword):
    host = new_server()
    file = tmp_path / "schema.json"
    file.write_text('{"type": "string"}')
    for uri in (file.as_uri(), f"{host.url}/schema.json"):
        for schema in ({"items": {keyword: uri}}, {**DRAFT_7, "dependencies": {"a": {"$ref": uri}}}):
            with pytest.raises(errors.InvalidRequestError):
                parsed(schema, '{"value": []}')
        assert complaint({"$schema": uri, "$id": uri, "items": {"$ref": "#"}, "type": "array"}, [1])
    assert not host.connections


def test_validator_that_breaks_keeps_the_answer_and_its_usage(via, server, connect, streamed):
    class Row(BaseModel):
        country: str

        @field_validator("country")
        @classmethod
        def code(cls, name):
            return {"France": "FR"}[name]

    server.queue(say('{"country": "Frnace"}'))
    with pytest.raises(errors.StructuredOutputError, match="raised KeyError") as raised:
        via.answer(connect(), streamed, response_schema=Row)
    assert isinstance(raised.value.__cause__, KeyError) and len(server.requests) == 1
    assert raised.value.partial.usage.total_tokens == 15 and "Frnace" in raised.value.partial.content


def test_model_is_told_which_format_it_broke(server, connect):
    schema = {"type": "object", "properties": {"at": {"type": "string", "format": "date-time"}}}
    server.queue(say('{"at": "tomorrow"}'), say('{"at": "2026-01-01T00:00:00Z"}'))
    assert SYNC.invoke(connect(), response_schema=schema).parsed == {"at": "2026-01-01T00:00:00Z"}
    assert '$.at: "tomorrow" is not a "date-time"' in server.sent_json["messages"][-1]["content"]
