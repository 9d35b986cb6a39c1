"""The standard library's TypedDict, which pydantic alone refuses on Python 3.11, in each place."""

import dataclasses
import json
from typing import Annotated, Generic, NamedTuple, NotRequired, Required, TypedDict, TypeVar

import pytest
import typing_extensions
from pydantic import BaseModel, ConfigDict, Field, with_config

from praval import errors
from tests.support.speakers import say
from tests.tools.test_tools import call, results, scripted

T = TypeVar("T")


class Node(TypedDict):
    """A tree."""

    name: str
    kids: list["Node"]


class Team(TypedDict):
    members: "list[Member]"


class Member(TypedDict):
    leads: "NotRequired[Team | None]"
    age: Annotated[int, Field(ge=0)]


class Sized(Node, total=False):
    size: int
    unit: "Required[str]"


class Chain(TypedDict, Generic[T]):
    item: T
    rest: "Chain[T] | None"


class Leaf(TypedDict):
    label: str
    branch: "Branch | None"


@dataclasses.dataclass(frozen=True)
class Branch:
    leaves: list[Leaf]


class Spot(TypedDict):
    x: int


class Pair(NamedTuple):
    first: Spot


class Part(TypedDict):
    x: int


class Newer(typing_extensions.TypedDict):
    part: Part


class Deferred(BaseModel):
    later: "Later"


class Later(TypedDict):
    x: int


@with_config(ConfigDict(extra="forbid"))
class Closed(TypedDict):
    x: int


def local_tree():
    class Twig(TypedDict):
        twigs: dict[str, "Twig"]

    return Twig


TREE = {"name": "a", "kids": [{"name": "b", "kids": []}]}
LEAF = {"label": "a", "branch": None}
CASES = {
    "recursive": (Node, TREE, TREE, {"name": "a", "kids": [{"name": "b"}]}),
    "in a list": (list[Node], [TREE], [TREE], [{}]),
    "mutual": (
        Team,
        *[{"members": [{"age": 1, "leads": {"members": [{"age": 2}]}}]}] * 2,
        {"members": [{"age": 1, "leads": {"members": [{"age": -1}]}}]},
    ),
    "inherited": (Sized, TREE | {"unit": "m"}, TREE | {"unit": "m"}, TREE),
    "generic": (
        Chain[int],
        *[{"item": 1, "rest": {"item": 2, "rest": None}}] * 2,
        {"item": 1, "rest": {"item": "x", "rest": None}},
    ),
    "in a dataclass": (
        Branch,
        {"leaves": [{"label": "b", "branch": {"leaves": [LEAF]}}]},
        Branch([{"label": "b", "branch": Branch([LEAF])}]),
        {"leaves": [{}]},
    ),
    "in a named tuple": (Pair, [{"x": 1}], Pair({"x": 1}), [{}]),
    "in the newer kind": (Newer, {"part": {"x": 1}}, {"part": {"x": 1}}, {"part": {}}),
    "configured": (Closed, {"x": 1}, {"x": 1}, {"x": 1, "y": 2}),
    "local": (local_tree(), *[{"twigs": {"a": {"twigs": {}}}}] * 2, {"twigs": {"a": {}}}),
}


@pytest.mark.parametrize(("kind", "good", "value", "bad"), CASES.values(), ids=CASES)
def test_as_a_schema(kind, good, value, bad):
    runtime = scripted(json.dumps(bad), json.dumps(good))
    response = runtime.invoke("Hi", response_schema=kind)
    assert response.parsed == value and len(response.attempts) == 2


@pytest.mark.parametrize(("kind", "good", "value", "bad"), CASES.values(), ids=CASES)
def test_as_a_parameter(kind, good, value, bad):
    received = []

    def take(thing: kind):
        received.append(thing)

    runtime = scripted([call("take", thing=bad), call("take", thing=good)], "Done")
    assert "Invalid arguments" in results(runtime.invoke("Hi", tools=[take]))[0]
    assert received == [value]


def test_in_a_model_that_is_built_on_first_use():
    assert scripted('{"later": {"x": 1}}').invoke("Hi", response_schema=Deferred).parsed.later == {"x": 1}


def test_name_and_docstring_reach_the_model(server, connect):
    server.queue(say(json.dumps(TREE)))
    connect().invoke("Hi", response_schema=Node)
    definitions = server.sent_json["response_format"]["json_schema"]["schema"]["$defs"]
    assert list(definitions) == ["Node"] and definitions["Node"]["description"] == "A tree."


def test_name_that_cannot_be_found_is_an_invalid_request():
    class Lost(TypedDict):
        thing: "Nowhere"  # noqa: F821

    with pytest.raises(errors.InvalidRequestError, match="Nowhere"):
        scripted("{}").invoke("Hi", response_schema=Lost)
