"""What a run is asked to do, in the form that it is sent in."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from praval.errors import InvalidRequestError
from praval.models import HostedTool, ModelMessage, ModelRequest, ToolSpec
from praval.run import writable
from praval.run.structured import Output
from praval.tools import Tool, ToolPolicy
from praval.tools.policy import listed
from praval.tools.toolbox import Offer


@dataclass(slots=True)
class Assignment:
    """A run has one that never changes, and hooks may make another for a step."""

    request: ModelRequest
    """With its functions as `ToolSpec`s, and its response schema as a JSON Schema."""
    tools: dict[str, Tool[Any]]
    """Those that we run ourselves, by name."""
    runs_calls: bool
    """False if every call goes back to the caller unchecked."""
    output: Output | None

    @property
    def specs(self) -> list[ToolSpec]:
        """Of the tools that the model may ask us to call, which no hosted tool is."""
        return [tool for tool in self.request.tools if isinstance(tool, ToolSpec)]

    def offer(self) -> Offer:
        request = self.request
        return Offer(self.tools, self.specs, request.metadata or {}, request.deps)

    def for_step(self, request: ModelRequest, policy: ToolPolicy) -> "Assignment":
        """`request` is one of this assignment's, as hooks have left it. Raises `InvalidRequestError`."""
        own = self.request
        if request.provider_options != own.provider_options:
            writable.require_sendable_options(request.provider_options)
        step = Assignment(request, self.tools, self.runs_calls, self.output)
        if request.response_schema is not own.response_schema:
            step.set_output(request.response_schema)
        if request.tools != own.tools:
            step.tools, specs = _permitted(request.tools, policy, self.tools)
            step.request = step.request.model_copy(update={"tools": specs})
            # A call to a tool that the step lacks must be refused, and that too needs a round.
            step.runs_calls = True
        return step

    def set_output(self, response_schema: Any) -> None:
        self.output = None if response_schema is None else writable.sendable_output(response_schema)
        schema = self.output.schema if self.output else None
        self.request = self.request.model_copy(update={"response_schema": schema})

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
    assignment = Assignment(request, {}, False, None)
    if request.response_schema is not None:
        assignment.set_output(request.response_schema)
    if request.tools:
        assignment.tools, specs = _permitted(request.tools, policy, {})
        assignment.request = assignment.request.model_copy(update={"tools": specs})
        # A call to a denied ToolSpec must not reach the caller, so that too needs a round, which refuses it.
        assignment.runs_calls = bool(assignment.tools) or len(specs) < len(request.tools)
    if request.hooks or request.run_id:
        # A hook or an adapter that sends the request on would otherwise bring these into that run too.
        assignment.request = assignment.request.model_copy(update={"hooks": (), "run_id": None})
    return assignment


def _permitted(
    offered: Iterable[Any], policy: ToolPolicy, known: Mapping[str, Tool[Any]]
) -> tuple[dict[str, Tool[Any]], list[ToolSpec | HostedTool]]:
    """A `ToolSpec` that has the name of a `known` tool stands for that tool."""
    tools: dict[str, Tool[Any]] = {}
    specs: list[ToolSpec | HostedTool] = []
    for given in offered:
        tool = given if isinstance(given, ToolSpec | Tool | HostedTool) else Tool(given)
        if not policy.permits(tool.name):
            continue
        if isinstance(tool, HostedTool):
            _require_no_approval(tool, policy)
            specs.append(tool)
            continue
        if isinstance(tool, Tool):
            tools[tool.name] = tool
        elif tool.name in known:
            tools[tool.name] = known[tool.name]
        specs.append(writable.sendable_spec(tool.spec if isinstance(tool, Tool) else tool))
    return tools, specs


def _require_no_approval(tool: HostedTool, policy: ToolPolicy) -> None:
    names = policy.requires_approval
    if not callable(names) and listed(tool.name, names):
        raise InvalidRequestError(
            f"The tool policy requires approval for {tool.name!r}, but the provider runs "
            f"{type(tool).__name__} without asking. Remove the tool, or narrow requires_approval."
        )
