"""A run's request as it is stored, and how a resume makes it whole again, since code cannot be stored."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from praval.errors import InvalidRequestError
from praval.models import Compaction, ModelMessage, ModelRequest
from praval.models.messages import as_messages
from praval.providers.option_secrets import holds_a_credential
from praval.run.agent_link import ConversationPoint, Origin
from praval.run.assignment import Assignment, assignment_for
from praval.run.stored_form import as_text, object_in
from praval.run.stored_tools import change_in, shape_of, spec_in, stored_tool
from praval.run.writable import sendable_output
from praval.schemas.nodes import Schema
from praval.store.location import StoreLocation
from praval.tools import Tool, ToolPolicy
from praval.tools.hook_set import HookSet

_GIVEN_AGAIN = {"tools", "deps", "response_schema", "hooks", "compaction"}
_WHY_WITHHELD = {
    "deps": "are never stored. Pass them again",
    "provider_options": "held a credential and were not stored. Pass them again",
    "compaction": "names a model, and was not stored. Pass it again",
}


def request_text(
    assignment: Assignment, origin: Origin, hooks: HookSet, prompt_digest: str | None = None
) -> str:
    """Only a durable run has a `prompt_digest`."""
    request = assignment.request
    fields = _without_shared_history(request, origin).model_dump(exclude=_GIVEN_AGAIN, exclude_defaults=True)
    withheld = []
    if holds_a_credential(fields.get("provider_options")):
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
    if prompt_digest is not None:
        stored["prompt_digest"] = prompt_digest
    if origin.conversation is not None:
        stored["conversation"] = origin.conversation._asdict()
    return as_text(stored)


def _without_shared_history(request: ModelRequest, origin: Origin) -> ModelRequest:
    """A stored conversation has those messages, and each of its turns would otherwise repeat them all."""
    if origin.conversation is None:
        return request
    start = origin.history_span[0]
    own = request.messages[:start] + request.messages[start + origin.conversation.shared :]
    return request.model_copy(update={"messages": own})


class StoredRequest:
    """What `request_text` wrote."""

    def __init__(self, run_id: str, text: str) -> None:
        self._stored = object_in(run_id, text)

    @property
    def origin(self) -> Origin:
        start, end = self._stored["history_span"]
        stored_point = self._stored.get("conversation")
        conversation = ConversationPoint(**stored_point) if stored_point else None
        return Origin(self._stored["agent"], (start, end), self._stored["own_fields"], conversation)

    @property
    def prompt_digest(self) -> str | None:
        """Only a durable run has one."""
        digest: str | None = self._stored.get("prompt_digest")
        return digest

    @property
    def has_tools(self) -> bool:
        return bool(self._stored["tools"])

    @property
    def withheld(self) -> list[str]:
        """The fields that the run had, and that were not stored."""
        return list(self._stored["withheld"])

    @property
    def response_schema(self) -> Schema | None:
        schema: Schema | None = self._stored["response_schema"]
        return schema

    def messages(self, shared_history: Sequence[ModelMessage]) -> list[ModelMessage]:
        """All that the run was asked on, given those that it shares with its conversation."""
        start = self.origin.history_span[0]
        own = as_messages(self._stored["fields"]["messages"])
        return [*own[:start], *shared_history, *own[start:]]

    def prompt(self) -> list[ModelMessage]:
        """Without an agent's system message and history."""
        origin = self.origin
        shared = origin.conversation.shared if origin.conversation else 0
        return as_messages(self._stored["fields"]["messages"][origin.history_span[1] - shared :])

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
        """A `ToolSpec` or a hosted tool has no code, so it need not be passed again."""
        names = {getattr(tool, "name", None) for tool in given}
        external = [tool for tool in self._stored["tools"] if tool["external"] and tool["name"] not in names]
        return given + [spec_in(tool) for tool in external]

    def _with_own_tools(self, assignment: Assignment) -> Assignment:
        """With just the tools that the run had. Raises if one of them is missing or has changed."""
        own = [tool for tool in self._stored["tools"] if not tool["external"]]
        changes = {stored["name"]: change_in(assignment.tools.get(stored["name"]), stored) for stored in own}
        for stored in self._stored["tools"]:
            if "hosted" in stored and spec_in(stored) not in assignment.request.tools:
                changes[stored["name"]] = "is denied, or has other options than it had"
        problems = [
            f"The tool {name!r} {change}. Resume with the run's own tools, or with "
            "accept_changed_tools=True. The run is unharmed."
            for name, change in changes.items()
            if change is not None
        ]
        if problems:
            raise InvalidRequestError(problems)
        # The model sees its tools as it did before, since some providers sign everything before a turn.
        specs = [spec_in(tool) for tool in self._stored["tools"]]
        return dataclasses.replace(
            assignment,
            request=assignment.request.model_copy(update={"tools": specs}),
            tools={stored["name"]: assignment.tools[stored["name"]] for stored in own},
        )


def read_request(store: StoreLocation, run_id: str) -> StoredRequest:
    """It blocks. Raises `NotFoundError`."""
    return StoredRequest(run_id, store.open().request_of(run_id))
