"""A tool keeps its function's signature, and finds its context however that is annotated."""

import importlib
import inspect
import sys
import typing

import pytest
from pydantic import Field

from praval import ToolContext, tool
from tests.tools.test_tools import call, results, scripted

MODULE = """
{future}
import typing
from typing import TYPE_CHECKING, Annotated, Optional, TypeVar, Union
from typing_extensions import TypeAliasType
import praval
from praval import ToolContext

if TYPE_CHECKING:
    from not_installed import Missing
    from praval import ToolContext as Renamed

    class OnlyForCheckers: ...

class Shop: ...

T = TypeVar("T")
Alias = ToolContext["Missing"]
GenericAlias = ToolContext[T]
Statement = TypeAliasType("Statement", ToolContext[T], type_params=(T,))

def add(n: int, context: {annotation}):
    return context.deps + n
"""
EVALUATED = [
    "ToolContext[Shop]",
    "praval.ToolContext[dict[str, int]]",
    "ToolContext[Shop] | None",
    "None | ToolContext[Shop]",
    "Optional[ToolContext[Shop]]",
    "typing.Union[None, ToolContext[Shop]]",
    "Annotated[ToolContext[Shop], 'The shop.']",
    "Annotated[Optional['ToolContext[Missing]'], 'The shop.']",
    "ToolContext['Missing']",
    "'ToolContext[Missing]'",
    "Alias",
    "GenericAlias[Shop]",
    "Statement[Shop]",
]
ONLY_POSTPONED = [
    "ToolContext[Missing]",
    "ToolContext[OnlyForCheckers]",
    "ToolContext[Shop[int]]",
    "Renamed[Missing] | None",
    "Optional[Annotated[ToolContext[Missing], 'The shop.']]",
]
POSTPONED = "from __future__ import annotations"


@pytest.fixture
def written(tmp_path, monkeypatch):
    def load(future, annotation):
        (tmp_path / "shop_tools.py").write_text(MODULE.format(future=future, annotation=annotation))
        monkeypatch.syspath_prepend(tmp_path)
        return importlib.import_module("shop_tools").add

    yield load
    del sys.modules["shop_tools"]


@pytest.mark.parametrize(
    ("future", "annotation"),
    [("", one) for one in EVALUATED] + [(POSTPONED, one) for one in EVALUATED + ONLY_POSTPONED],
)
def test_every_spelling_of_the_context(written, future, annotation):
    add = written(future, annotation)
    assert list(tool(add).spec.parameters["properties"]) == ["n"]
    assert results(scripted(call("add", n=2), "Done").invoke("Hi", tools=[add], deps=1)) == ["3"]


@pytest.mark.parametrize("annotation", ["Annotated[str, 'ToolContext']", "typing.Literal['ToolContext']"])
@pytest.mark.parametrize("future", ["", POSTPONED])
def test_text_that_only_mentions_the_context(written, future, annotation):
    assert list(tool(written(future, annotation)).spec.parameters["properties"]) == ["n", "context"]


def test_a_test_can_make_a_typed_context():
    context = ToolContext[int](run_id="r", call_id="c", idempotency_key="k", metadata={}, deps=3)
    assert isinstance(context, ToolContext)
    assert context.deps == 3


def stock(sku: str, /, warehouse: str = "main", *, exact: bool = False) -> int:
    """Units of a product."""
    return 3


@pytest.mark.parametrize("decorate", [tool, tool(name="units", timeout=1)])
def test_the_signature_is_the_functions(decorate):
    made = decorate(stock)
    assert inspect.signature(made) == inspect.signature(stock)
    assert typing.get_type_hints(made) == typing.get_type_hints(stock)
    assert inspect.getdoc(made) == "Units of a product."
    assert made("B7", exact=True) == 3


def test_a_bound_method_loses_only_self():
    class Shop:
        @tool
        async def stock(self, sku: str) -> int: ...

    assert str(inspect.signature(Shop().stock)) == "(sku: str) -> int"
    assert str(inspect.signature(Shop.stock)) == "(self, sku: str) -> int"


def test_a_parameter_may_be_named_self():
    assert tool(lambda self: self, name="echo")(self=1) == 1


def test_tools_with_like_parameters_keep_their_own_defaults_and_notes():
    def made_with(default, note, kind):
        def find(level=default):
            return level

        find.__annotations__["level"] = kind
        find.__doc__ = f"Find.\n\nArgs:\n    level: {note}"
        return tool(find).spec.parameters["properties"]["level"]

    for default, note in [(1, "One."), (True, "Two."), (1.0, "Three."), (1, "Four.")]:
        level = made_with(default, note, float | bool)
        assert (repr(level["default"]), level["description"]) == (repr(default), note)
    assert made_with(1, "Five.", bool | float)["anyOf"] == [{"type": "boolean"}, {"type": "number"}]


_PROJECTS: list[str] = []
_Project = typing.Annotated[str, Field(json_schema_extra=lambda schema: schema.update(enum=list(_PROJECTS)))]


def test_a_tool_that_is_defined_anew_has_the_schema_that_its_types_give_then():
    for tenants_projects in (["apollo"], ["gemini"]):
        _PROJECTS[:] = tenants_projects

        def close(project: _Project):
            return project

        assert tool(close).spec.parameters["properties"]["project"]["enum"] == tenants_projects
