"""Every event is one line of strict JSON, and comes back from it whole."""

import copy
import dataclasses
import enum
import json
import math
import pickle
from datetime import UTC, date
from decimal import Decimal
from typing import Any, Literal, TypedDict, get_args, get_origin

import numpy
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, computed_field, field_validator

from praval import ContentPart, ModelMessage, ModelResponse, ModelRuntime, Price, ToolPolicy, models, tool
from praval.errors import InvalidRequestError, ProviderUnavailableError
from praval.models import (
    AttemptRecord,
    Decision,
    DeltaEvent,
    Downgrade,
    FinalEvent,
    Intervention,
    ModelEvent,
    PartialEvent,
    ProviderState,
    ToolCall,
    ToolResultEvent,
    Usage,
    event_from_json,
)
from praval.models.bill import Bill, ModelPass
from praval.models.costs import Tariff
from praval.testing import Reply, ScriptedProvider
from tests.support.speakers import say

PNG = b"\x89PNG\xff\x00"

# A low surrogate always follows a space here, since JSON would join it to a high one before it.
AWKWARD = ["NaN", "Infinity", "non_finite", "\ud83d", " \udc00", "\n", "\r", "\u2028", "\x85", "\0", "é😀"]
texts = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=3), max_size=3).map("".join)
leaves = st.none() | st.booleans() | st.integers() | st.floats() | texts
leaves |= st.sampled_from([math.inf, -math.inf, math.nan])
values = st.recursive(
    leaves,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
objects = st.dictionaries(texts, values, max_size=2)
amounts = st.floats(0, 1e6)
calls = st.builds(ToolCall, id=texts, name=texts, arguments=objects, malformed_arguments=st.none() | texts)
parts = st.one_of(
    texts.map(ContentPart.from_text),
    st.binary(max_size=8).map(lambda tail: ContentPart.image(PNG + tail)),
    st.just(ContentPart.file("https://example.com/a.pdf", filename="a.pdf")),
)
citations = st.builds(
    models.Citation, url=st.none() | texts, quote=texts, start=st.none() | st.integers(0, 9)
)
hosted_calls = st.builds(models.HostedCall, id=texts, name=texts, arguments=objects, result=values)
unknowns = st.builds(models.UnknownContent, kind=texts, data=values)
logprobs = st.builds(models.Logprob, texts, st.floats(max_value=0), st.none() | st.binary().map(tuple))
contents = texts | st.lists(parts, max_size=2)
usages = st.builds(Usage, input_tokens=st.integers(0, 10**6), complete=st.booleans())
states = st.builds(ProviderState, provider=texts, items=st.lists(objects, max_size=2))
messages = st.builds(
    ModelMessage,
    role=st.sampled_from(["assistant", "tool"]),
    content=contents,
    tool_calls=st.lists(calls, max_size=1),
    provider_state=st.none() | states,
)
rates = st.decimals(0, 100, places=20) | amounts | st.integers(0, 100)
bills = st.builds(
    Bill,
    stated=st.none() | st.decimals(0, 1, places=20).map(str),
    passes=st.lists(st.builds(ModelPass, usages), max_size=1).map(tuple),
)
attempts = st.builds(
    AttemptRecord,
    provider=texts,
    model=texts,
    outcome=st.sampled_from(["ok", "error", "cancelled"]),
    error=st.none() | texts,
    seconds=amounts,
    usage=usages,
    charged=usages,
    tariff=st.builds(Tariff, st.none(), st.tuples(texts), st.none() | st.builds(Price, rates, rates)),
    started_at=amounts,
    bill=bills,
)
times = st.datetimes(timezones=st.just(UTC))
decisions = st.builds(Decision, action=st.just("approve"), reviewer=texts, at=times, arguments=objects)
interventions = st.builds(
    Intervention,
    id=texts,
    run_id=texts,
    tool_call=calls,
    state=st.sampled_from(["pending", "unknown"]),
    created_at=times,
    validated_arguments=st.none() | objects,
    decisions=st.lists(decisions, max_size=1),
)
actions = st.sampled_from(["drop", "emulate"])
responses = st.builds(
    ModelResponse,
    content=texts,
    parsed=values,
    citations=st.lists(citations, max_size=1),
    hosted_calls=st.lists(hosted_calls, max_size=1),
    logprobs=st.lists(logprobs, max_size=1),
    usage=usages,
    messages=st.lists(messages, max_size=2),
    downgrades=st.lists(st.builds(Downgrade, setting=texts, action=actions, reason=texts), max_size=1),
    attempts=st.lists(attempts, max_size=2),
)
FIELDS = {
    models.StartEvent: (texts, texts, texts),
    models.DeltaEvent: (texts,),
    models.ReasoningDeltaEvent: (texts,),
    models.ToolCallDeltaEvent: (texts, texts, texts),
    models.ToolCallEvent: (calls,),
    models.ToolResultEvent: (calls, contents, st.booleans()),
    models.ApprovalRequiredEvent: (texts, st.lists(interventions, max_size=2)),
    models.CitationEvent: (citations,),
    models.MediaEvent: (parts,),
    models.HostedCallEvent: (hosted_calls,),
    models.UnknownContentEvent: (unknowns,),
    models.PartialEvent: (values,),
    models.UsageEvent: (usages, texts, texts),
    models.RetryEvent: (st.just("hedge"), st.integers(1, 9), st.floats(min_value=0), texts, texts, texts),
    models.DowngradeEvent: (texts, actions, texts),
    models.ToolProgressEvent: (calls, values),
    models.CompactionEvent: (
        st.just("overflow"),
        *[st.integers(0, 10**6)] * 5,
        st.lists(texts, max_size=2),
        st.none() | texts,
        usages,
        st.none() | texts,
    ),
    models.FinalEvent: (responses,),
}


def exactly(value):
    """A form that tells 1 from 1.0 and a class from its dump, and in which NaN equals itself."""
    if isinstance(value, BaseModel):
        return type(value), exactly(dict(value))
    if dataclasses.is_dataclass(value):
        return type(value), [exactly(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, dict):
        return {key: exactly(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [exactly(item) for item in value]
    return type(value), repr(value) if isinstance(value, float) else value


def parse_strictly(line):
    assert line.isascii()
    assert line.splitlines() == [line]
    return json.loads(line, parse_constant=pytest.fail)


@pytest.mark.parametrize("kind", [get_origin(member) or member for member in get_args(ModelEvent)])
@settings(max_examples=25, derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
@given(data=st.data())
def test_any_event_comes_back_whole(kind, data):
    event = data.draw(st.builds(kind, *FIELDS[kind]))
    line = event.to_json()
    parsed = parse_strictly(line)
    assert parsed["type"] == event.type
    for written in (line, line.encode(), parsed):
        assert exactly(event_from_json(written)) == exactly(event)
    assert parsed == parse_strictly(line)


def test_progress_that_json_cannot_hold_is_written_as_null():
    in_itself = []
    in_itself.append(in_itself)
    numbers = iter([1, 2])
    for value in (object(), {"file": object()}, in_itself, b"\xff", numbers):
        event = models.ToolProgressEvent(ToolCall(id="1", name="copy"), value)
        assert event_from_json(event.to_json()) == models.ToolProgressEvent(event.tool_call, None)
    assert list(numbers) == [1, 2]


def test_the_events_of_a_real_run(via, tmp_path):
    def chart():
        return ContentPart.image(PNG)

    def count():
        return {"B7": [3, 4.5]}

    refund = tool(lambda: None, name="refund", requires_approval=True)
    model = ScriptedProvider(
        ProviderUnavailableError("Busy.", retry_after=0),
        [ToolCall(id="1", name="chart"), ToolCall(id="2", name="count")],
        ToolCall(id="3", name="refund"),
    )
    runtime = ModelRuntime(model, price=Price(Decimal("0.1"), 3), store=tmp_path / "runs.db")
    streamed = via.stream(runtime, tools=[chart, count, refund])
    assert {"retry", "tool_result", "approval_required"} <= set(streamed.kinds)
    for event in streamed.events:
        back = event_from_json(event.to_json())
        if event.type == "tool_result" and event.tool_call.name == "chart":
            back.value = chart()
        assert back == event
    assert back.response.cost == streamed.response.cost > 0


def test_what_a_browser_sees():
    assert DeltaEvent("Hi\n").to_json() == '{"type":"delta","delta":"Hi\\n"}'
    written = PartialEvent({"low": -math.inf, "word": "NaN"}).to_json()
    assert json.loads(written) == {
        "type": "partial",
        "partial": {"low": "-Infinity", "word": "NaN"},
        "non_finite": [["partial", "low"]],
    }


class Account(BaseModel):
    name: str
    password: str = Field(exclude=True)


def fails():
    raise RuntimeError("CANARY")


@pytest.mark.parametrize(
    "function",
    [
        fails,
        lambda: Account(name="Ada", password="CANARY"),
        lambda: {"user": Account(name="Ada", password="CANARY")},
        lambda: "." * 100 + "CANARY",
        lambda: ["." * 100, "CANARY"],
        lambda: {"secret": "CANARY", "unwritable": object()},
        lambda: {"array": numpy.arange(3), "cut": "." * 100 + "CANARY"},
    ],
)
def test_only_what_the_model_was_shown_is_written(via, function):
    model = ScriptedProvider(ToolCall(id="1", name="look"), "Done")
    runtime = ModelRuntime(model, tool_policy=ToolPolicy(max_result_chars=100))
    streamed = via.stream(runtime, tools=[tool(function, name="look")])
    (result,) = streamed.of("tool_result")
    assert "CANARY" in repr([result.error, result.value]) or "Account" in repr(result.value)
    assert "CANARY" not in "".join(event.to_json() for event in streamed.events)
    assert event_from_json(result.to_json()) == dataclasses.replace(result, value=None, error=None)


def test_a_value_that_cannot_be_compared_is_left_out():
    event = ToolResultEvent(ToolCall(id="1", name="f"), "[0,1]", False, numpy.arange(2))
    assert event_from_json(event.to_json()).value is None


class Size(enum.Enum):
    LARGE = "large"


class City(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    name: str = Field(alias="cityName")
    founded: date
    size: Size
    debt: Decimal
    people: dict[int, float]
    note: Any = None

    @computed_field
    def title(self) -> str:
        return self.name.upper()


@dataclasses.dataclass
class Point:
    x: float
    tags: set[str]


class Visit(TypedDict):
    day: date


PARIS = """{"cityName": "Paris", "founded": "0508-01-02", "size": "large", "debt": "0.10",
"people": {"1": 1e999}, "note": [1]}"""


@pytest.mark.parametrize(
    ("schema", "answer"),
    [
        (City, PARIS),
        (list[City], f'{{"value": [{PARIS}]}}'),
        (Point | Visit, '{"value": {"x": 1.5, "tags": ["a"]}}'),
        (Visit, '{"day": "2027-01-02"}'),
        (Literal["yes", "no"], '{"value": "no"}'),
        ({"type": "object"}, '{"any": [1]}'),
    ],
)
def test_a_parsed_answer_comes_back_as_its_type(schema, answer):
    *_, final = ModelRuntime(ScriptedProvider(answer)).stream("Hi", response_schema=schema)
    line = final.to_json()
    parse_strictly(line)
    assert exactly(event_from_json(line, response_schema=schema)) == exactly(final)
    assert event_from_json(line).to_json() == line


def test_a_paused_run_has_no_answer_to_convert():
    paused = FinalEvent(ModelResponse(finish_reason="paused"))
    assert event_from_json(paused.to_json(), response_schema=City) == paused


def test_an_answer_of_another_type():
    written = FinalEvent(ModelResponse(parsed={"x": "far"})).to_json()
    with pytest.raises(InvalidRequestError, match=r"does not fit response_schema\. x: "):
        event_from_json(written, response_schema=Point)


def test_a_value_with_no_json_form():
    endless = []
    endless.append(endless)
    for parsed in (object(), endless):
        with pytest.raises(InvalidRequestError, match="FinalEvent holds a value that JSON cannot"):
            FinalEvent(ModelResponse(parsed=parsed)).to_json()


def test_the_deepest_answer_that_a_provider_may_send():
    event = PartialEvent(json.loads("[" * 200 + "Infinity" + "]" * 200))
    assert event_from_json(event.to_json()) == event


@pytest.mark.parametrize(
    ("written", "told"),
    [
        ("", "Expecting value"),
        ('data: {"type": "delta", "delta": "a"}', "Expecting value"),
        (b"\xff{}", "can't decode"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        ("[]", "it is list, and not a JSON object"),
        (None, "it is NoneType"),
        ({"delta": "a"}, "it has no `type`"),
        ({"type": ["delta"]}, "it has no `type`"),
        ({"type": "detla"}, "'detla' is unknown to this version. Did you mean 'delta'"),
        ({"type": "delta"}, "delta: Field required"),
        ({"type": "delta", "delta": 1}, "delta: Input should be a valid string"),
        ({"type": "delta", "delta": "a", "more": 1}, "more: unknown name"),
        ({"type": "final", "response": {"usage": {"input_tokens": "many"}}}, "response.usage.input_tokens"),
        ({"type": "partial", "partial": "1", "non_finite": [["partial"]]}, "non_finite"),
        ({"type": "partial", "partial": "NaN", "non_finite": [["elsewhere", 0]]}, "non_finite"),
        ({"type": "partial", "partial": "NaN", "non_finite": 1}, "non_finite"),
    ],
)
def test_a_broken_event(written, told):
    given = copy.deepcopy(written)
    with pytest.raises(InvalidRequestError, match=f"This event cannot be read: .*{told}"):
        event_from_json(given)
    assert given == written


def test_the_bare_names_work_at_run_time():
    class Holder(BaseModel):
        event: ModelEvent
        response: ModelResponse

    *_, final = ModelRuntime(ScriptedProvider('{"x": 1, "tags": []}')).stream("Hi", response_schema=Point)
    assert type(final.response) is ModelResponse
    assert isinstance(final, ModelEvent)
    assert not isinstance(final.response, ModelEvent)
    assert not issubclass(dict, ModelEvent)
    assert FinalEvent[Point] in get_args(ModelEvent[Point])
    assert pickle.loads(pickle.dumps(final)) == final
    assert Holder(event=final, response=final.response).response.parsed == Point(1, set())
    assert not hasattr(final, "__dict__")


def places_in(value):
    """Each container in a JSON value, with each of its keys or positions."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


@settings(max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
@given(data=st.data())
def test_any_damage_is_read_or_is_an_invalid_request(data):
    kind = data.draw(st.sampled_from([FinalEvent, ToolResultEvent, models.ApprovalRequiredEvent]))
    written = json.loads(data.draw(st.builds(kind, *FIELDS[kind])).to_json())
    holder, key = data.draw(st.sampled_from(list(places_in(written))))
    if isinstance(holder, dict) and data.draw(st.booleans()):
        key = data.draw(texts)
    holder[key] = data.draw(values)
    try:
        assert isinstance(event_from_json(written), ModelEvent)
    except InvalidRequestError as error:
        assert str(error).startswith("This event cannot be read: ")


def test_the_events_of_every_protocol(server, connect, any_model):
    reply = Reply(reasoning="Hm.", tool_calls=[ToolCall(id="c1", name="count", arguments={"sku": "B7"})])
    server.queue(say(reply), say("Three."))
    events = list(connect(any_model).stream("Hi", tools=[tool(lambda sku: 3, name="count")]))
    assert [event_from_json(event.to_json()) for event in events] == events
    assert events[-1].response.content == "Three."


class Cents(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def from_dollars(cls, amount):
        return amount * 100


@pytest.mark.parametrize(
    ("schema", "answer"),
    [
        (Cents, '{"amount": 1}'),
        (Cents, 'So:\n```json\n{"amount": 1}\n```'),
        (list[Cents], '{"value": [{"amount": 1}]}'),
    ],
)
def test_a_validator_that_converts_a_value_does_not_convert_it_twice(schema, answer):
    *_, final = ModelRuntime(ScriptedProvider(answer)).stream("Hi", response_schema=schema)
    assert event_from_json(final.to_json(), response_schema=schema) == final
