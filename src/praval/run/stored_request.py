"""A run's request as it is stored, and how a resume makes it whole again, since code cannot be stored."""

import dataclasses
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from praval._json import dumps
from praval.errors import InvalidRequestError
from praval.models import Compaction, ModelRequest
from praval.run.agent_link import Origin
from praval.run.assignment import Assignment, assignment_for
from praval.run.stored_form import as_text, object_in
from praval.run.stored_tools import change_in, shape_of, spec_in, stored_tool
from praval.run.writable import sendable_output
from praval.schemas.nodes import Schema
from praval.tools import Tool, ToolPolicy
from praval.tools.hook_set import HookSet

_GIVEN_AGAIN = {"tools", "deps", "response_schema", "hooks", "compaction"}
_CREDENTIAL = rb'(?i)"(authorization|headers|[\w-]*(api[_-]?key|_token|secret|password))":["{]'
_WHY_WITHHELD = {
    "deps": "are never stored. Pass them again",
    "provider_options": "held a credential and were not stored. Pass them again",
    "compaction": "names a model, and was not stored. Pass it again",
}


def request_text(assignment: Assignment, origin: Origin, hooks: HookSet) -> str:
    request = assignment.request
    fields = request.model_dump(exclude=_GIVEN_AGAIN, exclude_defaults=True)
    withheld = []
    if re.search(_CREDENTIAL, dumps(fields.get("provider_options"))):
        del fields["provider_options"]
        withheld.append("provider_options")
    if request.deps is not None:
        withheld.append("deps")
    compaction = request.compaction
    if compaction is not None and compaction.model is not None:
        withheld.append("compaction")
    elif compaction is not None:
        fields["compaction"] = dataclasses.asdict(compaction)
    stored = {
        "agent": origin.agent,
        "history_span": origin.history_span,
        "own_fields": list(origin.own_fields),
        "fields": fields,
        "withheld": withheld,
        "hooks": hooks.names,
        "tools": [stored_tool(spec, assignment.tools.get(spec.name)) for spec in request.tools],
        "response_schema": assignment.output.original if assignment.output else None,
    }
    return as_text(stored)


class StoredRequest:
    """What `request_text` wrote."""

    def __init__(self, run_id: str, text: str) -> None:
        self._stored = object_in(run_id, text)

    @property
    def origin(self) -> Origin:
        start, end = self._stored["history_span"]
        return Origin(self._stored["agent"], (start, end), self._stored["own_fields"])

    @property
    def metadata(self) -> Mapping[str, Any] | None:
        metadata: Mapping[str, Any] | None = self._stored["fields"].get("metadata")
        return metadata

    def parameters_of(self, tool_name: str) -> Schema:
        for tool in self._stored["tools"]:
            if tool["name"] == tool_name:
                return dict(tool["parameters"])
        return {}

    def require_hooks(self, given: HookSet) -> None:
        """A resume may bring more hooks than the run had, and never fewer."""
        missing = Counter(self._stored.get("hooks", ())) - Counter(given.names)  # Format 1 had none.
        if missing:
            raise InvalidRequestError(
                f"The run had the hooks {', '.join(missing)}, which this resume lacks. Resume with the run's "
                "own hooks, or with accept_changed_hooks=True. The run is unharmed."
            )

    def assignment(
        self,
        given: Mapping[str, Any],
        defaults: Mapping[str, Any],
        policy: ToolPolicy,
        *,
        accept_changed_tools: bool,
        has_finished: bool,
    ) -> tuple[Assignment, Mapping[str, Tool[Any]]]:
        """The request with the fields `given` to the resume, and all the tools that came with those.

        A run that `has_finished` needs no code.
        """
        fields = {name: value for name, value in defaults.items() if name not in self._stored["own_fields"]}
        fields |= self._stored["fields"]
        if isinstance(fields.get("compaction"), dict):
            fields["compaction"] = Compaction(**fields["compaction"])
        fields["tools"] = defaults.get("tools", ())
        fields |= given
        if not has_finished:
            self._require_withheld(fields)
        fields["response_schema"] = self._response_schema(fields.get("response_schema"))
        if not accept_changed_tools:
            fields["tools"] = self._with_external_tools(list(fields["tools"]))
        assignment = assignment_for(ModelRequest(**fields), policy)
        given_tools = assignment.tools
        if not (has_finished or accept_changed_tools):
            assignment = self._with_own_tools(assignment)
        # Even with no tool left, it needs rounds to tell the model so.
        return dataclasses.replace(assignment, runs_calls=True), given_tools

    def _require_withheld(self, fields: Mapping[str, Any]) -> None:
        for name in self._stored["withheld"]:
            if name not in fields:
                raise InvalidRequestError(f"The run's {name} {_WHY_WITHHELD[name]}.")

    def _response_schema(self, given: Any) -> Any:
        stored = self._stored["response_schema"]
        if given is None:
            return stored
        if shape_of(sendable_output(given).original) != shape_of(stored):
            raise InvalidRequestError("response_schema differs from the run's. Pass the same one, or none.")
        return given

    def _with_external_tools(self, given: list[Any]) -> list[Any]:
        """A `ToolSpec` has no code, so it need not be passed again."""
        names = {getattr(tool, "name", None) for tool in given}
        external = [tool for tool in self._stored["tools"] if tool["external"] and tool["name"] not in names]
        return given + [spec_in(tool) for tool in external]

    def _with_own_tools(self, assignment: Assignment) -> Assignment:
        """With just the tools that the run had. Raises if one of them is missing or has changed."""
        own = [tool for tool in self._stored["tools"] if not tool["external"]]
        problems = []
        for stored in own:
            change = change_in(assignment.tools.get(stored["name"]), stored)
            if change is not None:
                problems.append(
                    f"The tool {stored['name']!r} {change}. Resume with the run's own tools, or with "
                    "accept_changed_tools=True. The run is unharmed."
                )
        if problems:
            raise InvalidRequestError(problems)
        # The model sees its tools as it did before, since some providers sign everything before a turn.
        specs = [spec_in(tool) for tool in self._stored["tools"]]
        return dataclasses.replace(
            assignment,
            request=assignment.request.model_copy(update={"tools": specs}),
            tools={stored["name"]: assignment.tools[stored["name"]] for stored in own},
        )
