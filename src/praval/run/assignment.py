"""What a run is asked to do, in the form that it is sent in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from praval.models import ModelMessage, ModelRequest, ToolSpec
from praval.run import writable
from praval.run.structured import Output
from praval.tools import Tool, ToolPolicy


@dataclass(slots=True)
class Assignment:
    """It never changes during a run."""

    request: ModelRequest
    """With its tools as `ToolSpec`s, and its response schema as a JSON Schema."""
    tools: dict[str, Tool[Any]]
    """Those that we run ourselves, by name."""
    runs_calls: bool
    """False if every call goes back to the caller unchecked."""
    output: Output | None

    def request_after(self, added: Sequence[ModelMessage], *, has_called: bool) -> ModelRequest:
        """The request for the turn that follows the messages which the run has `added`."""
        request = self.request
        if not added:
            return request
        changes: dict[str, object] = {"messages": [*request.messages, *added]}
        if has_called and request.tool_choice != "none":
            changes["tool_choice"] = None  # A choice that stayed forced would never let the model answer.
        return request.model_copy(update=changes)


def assignment_for(request: ModelRequest, policy: ToolPolicy) -> Assignment:
    """Raises `InvalidRequestError` for a tool, a schema or an option that cannot be sent."""
    if request.provider_options:
        writable.require_sendable_options(request.provider_options)
    output = None
    if request.response_schema is not None:
        output = writable.sendable_output(request.response_schema)
        request = request.model_copy(update={"response_schema": output.schema})
    if not request.tools:
        return Assignment(request, {}, False, output)

    tools, specs = _permitted(request.tools, policy)
    # A call to a denied ToolSpec must not reach the caller, so that too needs a round, which refuses it.
    runs_calls = bool(tools) or len(specs) < len(request.tools)
    return Assignment(request.model_copy(update={"tools": specs}), tools, runs_calls, output)


def _permitted(offered: Iterable[Any], policy: ToolPolicy) -> tuple[dict[str, Tool[Any]], list[ToolSpec]]:
    tools: dict[str, Tool[Any]] = {}
    specs: list[ToolSpec] = []
    for given in offered:
        tool = given if isinstance(given, ToolSpec | Tool) else Tool(given)
        if not policy.permits(tool.name):
            continue
        if isinstance(tool, Tool):
            tools[tool.name] = tool
        specs.append(writable.sendable_spec(tool.spec if isinstance(tool, Tool) else tool))
    return tools, specs
