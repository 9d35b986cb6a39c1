"""Griffe extensions that adjust the members of a class for the reference."""

import inspect
import re
from typing import Any

import griffe


class DescribedFields(griffe.Extension):
    """Leaves out a field that its class's docstring describes, or it would be shown again with no text."""

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        if cls.docstring is None:
            return
        for name in re.findall(r"^    (\w+): ", cls.docstring.value, re.MULTILINE):
            member = cls.members.get(name)
            if member is not None and member.is_attribute and member.docstring is None:
                cls.del_member(name)


class DerivedMethods(griffe.Extension):
    """Shows `invoke = sync_form(ainvoke)` as a method. In the source it looks like a bare attribute."""

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        for name, member in list(cls.members.items()):
            if member.is_alias or not member.is_attribute or not _is_made_from_a_name(member):
                continue
            method = getattr(griffe.dynamic_import(cls.path), name, None)
            if inspect.isfunction(method):
                cls.set_member(name, _described(method, member))


def _is_made_from_a_name(attribute: griffe.Attribute) -> bool:
    if "class-attribute" not in attribute.labels or not isinstance(attribute.value, griffe.ExprCall):
        return False
    return any(
        isinstance(given, griffe.ExprName | griffe.ExprAttribute) for given in attribute.value.arguments
    )


def _described(method: Any, attribute: griffe.Attribute) -> griffe.Function:
    """The signature is that of the function which was written out, and the docstring is the method's own."""
    code = inspect.unwrap(method).__code__
    module = inspect.getmodule(code)
    written = attribute.modules_collection[f"{module.__name__}.{code.co_qualname}"]
    function = griffe.Function(
        attribute.name,
        parameters=written.parameters,
        returns=written.returns,
        parent=attribute.parent,
        lineno=attribute.lineno,
    )
    function.docstring = griffe.Docstring(
        inspect.getdoc(method),
        parent=function,
        parser=written.docstring.parser,
        parser_options=written.docstring.parser_options,
    )
    if inspect.iscoroutinefunction(method):
        function.labels.add("async")
    return function
