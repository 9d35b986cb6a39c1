"""Results that hold more than the model should see, or more than JSON's shapes can say."""

import itertools
import sqlite3
from contextlib import closing
from typing import Any

import attrs
import numpy
import pytest
from pydantic import BaseModel, Field, field_serializer

from praval import errors, tool
from praval.models import ContentPart
from tests.tools.test_tool_iterators import told
from tests.tools.test_tools import call, scripted


class Folder(BaseModel):
    name: str
    inside: list["Folder"] = []
    links: list["Folder"] = []
    hidden: Any = Field(None, exclude=True)

    @field_serializer("links")
    def by_name(self, links):
        return [link.name for link in links]


def test_a_models_exclusions_and_serializers_hold():
    cursor = itertools.count()
    root = Folder(name="a", hidden=cursor)
    root.inside.append(Folder(name="b", links=[root], hidden=root))
    assert told(lambda: root) == '{"name":"a","inside":[{"name":"b","inside":[],"links":["a"]}],"links":[]}'
    assert next(cursor) == 0


def test_a_model_that_breaks_its_own_types_is_still_written():
    assert told(lambda: Folder.model_construct(name=5)) == '{"name":5,"inside":[],"links":[]}'


def test_an_attrs_object_keeps_its_secrets():
    @attrs.define
    class Login:
        user: str
        password: str = attrs.field(repr=False)
        _token: str = "token"

    assert told(lambda: Login("ann", "hunter2")) == '{"user":"ann"}'


def test_columns_keep_their_names_and_values():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        joined = database.execute("SELECT 1 AS id, 77 AS id").fetchall()
    assert told(lambda: joined) == '[{"id":1,"id (2)":77}]'
    records = numpy.array([(3, 4)], dtype=[("price", "i4"), ("count", "i4")])
    assert told(lambda: records) == '[{"price":3,"count":4}]'


def test_media_inside_a_result_is_attached():
    image = ContentPart.image(b"\x89PNG\r\n\x1a\n" + b"0" * 300_000)

    def chart():
        return {"caption": "Sales", "charts": [image]}

    result = scripted(call("chart"), "Done").invoke("Hi", tools=[chart]).messages[1]
    assert result.text == '{"caption":"Sales","charts":["[attachment 1]"]}' and result.media == [image]


def test_a_tool_that_yields_is_refused_with_the_cure():
    def rows():
        yield 1

    with pytest.raises(errors.ConfigurationError, match="return a list or an iterator"):
        scripted().invoke("Hi", tools=[tool(rows)])
