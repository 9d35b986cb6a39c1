"""Tools as people write them, and arguments as models write them."""

import collections
import datetime
import functools
import importlib
import json
import math
import sqlite3
import subprocess
import sys
import types
from contextlib import closing
from typing import Annotated, Any, Literal

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field
from typing_extensions import Doc

from praval import ToolContext, errors, tool
from praval.models import ToolCall
from praval.testing import Reply
from praval.tools.mcp import MCPServer
from tests.approvals.test_approvals import paused
from tests.support.speakers import say
from tests.tools.test_mcp import STDIO
from tests.tools.test_tool_iterators import told
from tests.tools.test_tools import call, results, scripted

POSTPONED = """
from __future__ import annotations
import typing
from typing import TYPE_CHECKING
import pydantic
if TYPE_CHECKING:
    import datetime as dt
    import praval.tools
    from collections.abc import Sequence
    from typing import Optional
    from praval import ToolContext, ToolContext as Context
    from not_installed import Missing

def plain(n: int, context: ToolContext) -> Missing:
    return context.deps + n

def optional(n: int, a: Optional[ToolContext] = None, b: ToolContext | None = None):
    return a.deps + b.deps + n - 1

def dotted(n: int, context: praval.ToolContext):
    return context.deps + n

def renamed(n: int, context: typing.Annotated[Context, "hidden"], days: Sequence[dt.date] = ()):
    return context.deps + n

def missing(value: Missing):
    pass

def with_local_type(use):
    class Point(pydantic.BaseModel):
        x: int

    def move(points: list[Point]):
        return points[0].x

    return use(move)
"""


@pytest.fixture
def postponed(tmp_path, monkeypatch):
    (tmp_path / "postponed_tools.py").write_text(POSTPONED)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("postponed_tools")
    del sys.modules["postponed_tools"]


@pytest.mark.parametrize("name", ["plain", "optional", "dotted", "renamed"])
def test_names_imported_for_type_checkers(postponed, name):
    function = getattr(postponed, name)
    assert set(tool(function).spec.parameters["properties"]) <= {"n", "days"}
    assert results(scripted(call(name, n=2), "Done").invoke("Hi", tools=[function], deps=1)) == ["3"]


def test_a_name_that_cannot_be_found_is_named(postponed):
    with pytest.raises(errors.ConfigurationError, match="Missing, which is not defined"):
        scripted().invoke("Hi", tools=[postponed.missing])


def test_the_context_is_found_without_source_code():
    names = {}
    exec("def f(a: 'Optional[ToolContext]', b: 'praval.ToolContext'): return a is b", names)
    assert told(names["f"]) == "true"


def test_types_defined_in_a_function(via, postponed):
    def use_now(move):
        return results(via.invoke(scripted(call("move", points=[{"x": 4}]), "Done"), tools=[move]))

    assert postponed.with_local_type(use_now) == ["4"]
    assert use_now(postponed.with_local_type(tool)) == ["4"]


DOCSTRINGS = {
    "google": """Delete a file.

        Args:
            path (str): Where it is.
                It may be relative: to the root.
            force: Skip checks.
            context: Hidden.

        Returns:
            The bytes freed.

        Warning:
            It cannot be undone.

        Call it last.
        """,
    "google without blank lines": """Delete a file.
        Arguments:
          path: Where it is.
            It may be relative: to the root.
          force (bool, optional): Skip checks.
        Returns: The bytes freed.
        Warning: It cannot be undone.
        Call it last.""",
    "numpy": """Delete a file.

        Parameters
        ----------
        path : str
            Where it is.
            It may be relative: to the root.
        force : bool, optional
            Skip checks.

        Returns
        -------
        int
            The bytes freed.

        Warning
        -------
        It cannot be undone. Call it last.
        """,
    "sphinx": """Delete a file.

        :param path: Where it is.
            It may be relative: to the root.
        :type path: str
        :param bool force: Skip checks.
        :returns: The bytes freed.

        .. warning:: It cannot be undone.

        Call it last.
        """,
    "epydoc": """Delete a file.

        @param path: Where it is.
            It may be relative: to the root.
        @param force: Skip checks.
        @return: The bytes freed.
        @warning: It cannot be undone. Call it last.
        """,
}


def delete(path: str, force: bool, context: ToolContext, **other):
    pass


def spec_with(docstring):
    function = types.FunctionType(delete.__code__, globals())
    function.__annotations__, function.__doc__ = delete.__annotations__, docstring
    return tool(function).spec


@pytest.mark.parametrize("docstring", DOCSTRINGS.values(), ids=DOCSTRINGS)
def test_all_of_a_docstring_reaches_the_model_once(docstring):
    spec = spec_with(docstring)
    notes = [schema["description"] for schema in spec.parameters["properties"].values()]
    assert notes == ["Where it is.\nIt may be relative: to the root.", "Skip checks."]
    for sentence in ("Delete a file.", "The bytes freed.", "It cannot be undone.", "Call it last."):
        assert sentence in spec.description
    assert not any(word in spec.description for word in ("Where", "Skip", "Hidden", "Arg", "Parameters"))


LINES = [
    *(
        "",
        "Args:",
        "Parameters",
        "----------",
        "Returns:",
        "WORD",
        "Note: WORD",
        "other: WORD",
        "**more: WORD",
    ),
    *(
        "path: WORD",
        "path (one of 'WORD'): text",
        "force : {'WORD'}",
        ":param path: WORD",
        ":param gone: WORD",
    ),
]


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(st.tuples(st.sampled_from([0, 2, 4, 8]), st.sampled_from(LINES)), max_size=10))
def test_no_word_of_a_docstring_is_lost(lines):
    numbered = [" " * indent + line.replace("WORD", f"<{n}>") for n, (indent, line) in enumerate(lines)]
    shown = repr(spec_with("\n".join(["Start.", *numbered])))
    assert all(f"<{n}>" in shown for n, (_, line) in enumerate(lines) if "WORD" in line)


def test_descriptions_in_annotations_join_those_in_the_docstring():
    def find(
        city: Annotated[str, "Its English name."],
        days: Annotated[int, Field(description="At most 7.", le=7)],
        unit: Annotated[str, Doc("C or F.")] | None = None,
        limit: int = Field(5, description="Rows."),
    ):
        """Args:
        days: How far ahead.
        limit: Per page.
        """

    shown = json.dumps(tool(find).spec.parameters)
    for text in ("Its English name.", "At most 7.\\nHow far ahead.", "C or F.", "Rows.\\nPer page."):
        assert text in shown


def test_callable_objects_and_partials_are_described():
    class Search:
        """Search the manual."""

        def __call__(self, query: str, index: str):
            """It is slow."""

    assert tool(Search()).spec.description == "Search the manual.\n\nIt is slow."
    assert (
        tool(functools.partial(Search(), index="a")).spec.description == "Search the manual.\n\nIt is slow."
    )


def database_row():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute("SELECT 1 AS n").fetchall()


class Holder(BaseModel):
    value: Any


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ({"total": numpy.int64(7), "each": numpy.array([3, 4])}, '{"total":7,"each":[3,4]}'),
        ({numpy.int64(1): numpy.bool_(True), numpy.str_("a"): numpy.float32(0.5)}, '{"1":true,"a":0.5}'),
        (numpy.array([[1.0, numpy.nan]]), '[[1.0,"nan"]]'),
        (numpy.array(["2027-01-02T03:04"], "datetime64[ns]"), '["2027-01-02T03:04:00.000000000"]'),
        (Holder(value=numpy.arange(2)), '{"value":[0,1]}'),
        ([math.inf, -math.inf, "Infinity"], '["inf","-inf","Infinity"]'),
        ([range(2), {"a": 1}.keys(), {"a": 1}.items()], '[[0,1],["a"],[["a",1]]]'),
        (
            types.MappingProxyType(collections.ChainMap({"a": datetime.date(2027, 1, 2)})),
            '{"a":"2027-01-02"}',
        ),
        (types.SimpleNamespace(a=1), '{"a":1}'),
        (database_row(), '[{"n":1}]'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_results_that_people_return(result, text):
    assert told(lambda: result) == text


def test_running_a_tool_does_not_import_numpy():
    program = """
import sys
from praval import ModelRuntime
from praval.models import ToolCall
from praval.testing import ScriptedProvider
def rows(): return range(2)
response = ModelRuntime(ScriptedProvider(ToolCall(id="a", name="rows"), "Done")).invoke("Hi", tools=[rows])
print(response.messages[1].text, "numpy" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"[0,1]", b"False"]


class Text(BaseModel):
    kind: Literal["text"]
    body: str


class Table(BaseModel):
    kind: Literal["table"]
    body: list[int]


class Tree(BaseModel):
    children: list["Tree"] = []


@pytest.mark.parametrize(
    ("kind", "written", "read"),
    [
        (list[str], '["red"]', ["red"]),
        (list[str], '["[1]"]', ["[1]"]),
        (str, "[1]", "[1]"),
        (Any, "[1]", "[1]"),
        (str | list[int], "[1]", "[1]"),
        (str | None, "null", "null"),
        (list[int] | None, "null", None),
        (dict[str, list[int]], {"a": "[1]"}, {"a": [1]}),
        (dict[str, Any], '{"a": "[1]"}', {"a": "[1]"}),
        (tuple[str, list[int]], ["[1]", "[1]"], ["[1]", [1]]),
        (Tree, json.dumps({"children": json.dumps(["{}"])}), {"children": [{"children": []}]}),
        (
            list[Text | Table],
            [{"kind": "text", "body": "[1]"}, {"kind": "table", "body": "[1]"}],
            [{"kind": "text", "body": "[1]"}, {"kind": "table", "body": [1]}],
        ),
    ],
)
def test_arguments_with_one_sensible_reading(kind, written, read):
    def echo(value: kind):
        return [value]

    assert json.loads(told(echo, value=written)) == [read]


@pytest.mark.parametrize("written", ["red", '{"a": 1}', "[1e999]", "[" * 150 + "]" * 150])
def test_a_string_with_no_such_reading_is_refused(written):
    def echo(value: list[Any]):
        return value

    assert told(echo, value=written).startswith("Invalid arguments. value:")


def test_the_approver_sees_the_arguments_as_read(store):
    @tool(requires_approval=True)
    def label(labels: list[str], note: str):
        pass

    [waiting] = paused(store, [label], call("label", labels='["red"]', note="[1]")).interventions
    assert waiting.tool_call.arguments == {"labels": ["red"], "note": "[1]"}


def test_an_object_that_is_encoded_twice(server, connect, streamed, via):
    def label(labels: list[str]):
        return labels

    twice = ToolCall(id="a", name="label", malformed_arguments=json.dumps(json.dumps({"labels": ["red"]})))
    server.queue(say(Reply(tool_calls=[twice])), say("Done"))
    assert results(via.answer(connect(), streamed, tools=[label])) == ['["red"]']


@pytest.mark.slow
def test_a_tool_with_only_a_json_schema_gets_the_same_reading():
    with MCPServer(STDIO) as server:
        response = scripted(call("shop_count", by="2"), "Done").invoke("Hi", tools=server.tools)
    assert "Total 2" in results(response)[0]


@pytest.mark.parametrize("remark", ["cents", "asc or desc", "int, milliseconds"])
def test_a_remark_in_place_of_a_type_reaches_the_model(remark):
    spec = spec_with(f"Delete.\n\nArgs:\n    path ({remark}): Where.")
    assert spec.parameters["properties"]["path"]["description"] == f"Where. ({remark})"
