"""Every public name has a docstring of its own, and the calls that users make most have full ones."""

import ast
import functools
import importlib
import inspect
import re
import textwrap
from typing import Protocol

import pytest

import praval
from praval import errors
from praval.models import event_from_json

MODULES = ["praval", "praval.models", "praval.tools", "praval.agent", "praval.approvals", "praval.reef"]
MODULES += ["praval.durable", "praval.ui", "praval.workers"]
WITH_FULL_DOCSTRINGS = [praval.ModelRuntime, praval.Run, praval.Agent, praval.Tool, praval.ModelRequest]
WITH_FULL_DOCSTRINGS += [praval.Worker]


def public_objects():
    found = [kind for kind in vars(errors).values() if inspect.isclass(kind)]
    for module in map(importlib.import_module, MODULES):
        found += [getattr(module, name) for name in module.__all__]
    return [item for item in found if is_ours(item) and (inspect.isclass(item) or inspect.isfunction(item))]


def is_ours(item):
    return getattr(item, "__module__", "").startswith("praval.")


def members_of(kind):
    """The public methods and properties that a class has from our own code, by their full names."""
    for owner in filter(is_ours, getattr(kind, "__mro__", ())):
        if Protocol in owner.__bases__:  # Its methods are the user's to write.
            continue
        for name, member in vars(owner).items():
            is_code = inspect.isroutine(member) or isinstance(member, property | functools.cached_property)
            if is_code and not name.startswith("_") and name != "model_post_init":
                yield f"{owner.__name__}.{name}", getattr(owner, name)


def own_docstring(item):
    text = item.__doc__ or ""
    made_up_by_dataclass = text.startswith(f"{getattr(item, '__name__', '')}(")
    return "" if made_up_by_dataclass else inspect.cleandoc(text)


def everything_public():
    named = {item.__name__: item for item in public_objects()}
    for kind in list(named.values()):
        named.update(members_of(kind))
    return named


def test_every_public_name_has_a_docstring():
    assert [name for name, item in everything_public().items() if not own_docstring(item)] == []


def test_the_main_calls_describe_their_arguments_and_result_and_give_an_example():
    calls = {item.__name__: item for item in (*WITH_FULL_DOCSTRINGS, praval.tool, event_from_json)}
    for kind in WITH_FULL_DOCSTRINGS:
        calls.update((name, member) for name, member in members_of(kind) if callable(member))
    del calls["Run"]  # Only `prepare` makes one.
    missing = []
    for name, call in calls.items():
        signature = inspect.signature(call.__init__ if inspect.isclass(call) else call)
        wanted = ["Example:"]
        for parameter in signature.parameters.values():
            if parameter.name not in ("self", "fields"):
                wanted.append(f"{parameter.name}:")
        if signature.return_annotation not in (None, "None", signature.empty):
            wanted.append("Returns:")
        missing += [f"{name} lacks {part}" for part in wanted if part not in own_docstring(call)]
    assert missing == []


@pytest.mark.parametrize("name", ["invoke", "resume", "embed"])
def test_a_sync_form_shows_its_own_example(name):
    assert f"= runtime.{name}(" in inspect.getdoc(getattr(praval.ModelRuntime, name))


def test_the_examples_are_python():
    examples = []
    for item in everything_public().values():
        examples += re.findall(r"```python\n(.*?)```", own_docstring(item), re.DOTALL)
    assert examples
    for example in examples:
        ast.parse(textwrap.dedent(example))
