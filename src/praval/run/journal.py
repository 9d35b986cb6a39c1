"""A run's link to the store: what is saved at a pause, and how a later process picks it up."""

import dataclasses
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

from praval._concurrency import in_thread
from praval._json import dumps, dumps_whole, loads_whole
from praval.errors import InvalidRequestError, StoreError
from praval.models import ModelRequest, ModelResponse, ToolSpec
from praval.models.interventions import CallRecord
from praval.run import destinations, first_release
from praval.run.model_turns import met_limit
from praval.run.writable import sendable_history, sendable_output, sendable_spec
from praval.schemas.finite import finite_schema
from praval.schemas.nodes import Schema, rewrite
from praval.store.store import FORMAT, Claim
from praval.tools.executor import Executor
from praval.tools.keys import RunKeys
from praval.tools.mcp import RemoteTool
from praval.tools.round import Round
from praval.tools.tool import Tool

if TYPE_CHECKING:
    from praval.run.driver import Run

T = TypeVar("T")

_FINGERPRINTS = 2
"""Their kind. The first release stored no such number."""
_GIVEN_AGAIN = {"tools", "deps", "response_schema"}
_CREDENTIAL = re.compile(
    rb'"(authorization|headers|[\w-]*(api[_-]?key|_token|secret|password))":["{]', re.IGNORECASE
)


async def _shielded(function: Callable[..., T], *args: Any) -> T:
    with anyio.CancelScope(shield=True):
        result = await in_thread(function, *args)
    return result  # noqa: RET504 (mypy takes a cancel scope to swallow errors)


async def prepare_store(run: "Run") -> None:
    await in_thread(lambda: run.setup.approvals._store.prepare())


async def save_first_pause(run: "Run") -> None:
    assert run.executor is not None and run.round is not None
    fields = run.request.model_dump(exclude=_GIVEN_AGAIN, exclude_defaults=True)
    withheld = bool(_CREDENTIAL.search(dumps(fields.get("provider_options"))))
    if withheld:
        del fields["provider_options"]
    request = {
        "format": FORMAT,
        "agent": run.agent,
        "history_span": run.history_span,
        "fields": fields,
        "withheld": ["provider_options"] * withheld + ["deps"] * (run.request.deps is not None),
        "own_fields": list(run.own_fields),
        "tools": [_stored_tool(spec, run.executor.tools.get(spec.name)) for spec in run.request.tools],
        "response_schema": run.output and run.output.original,
    }
    await _shielded(run.setup.approvals._store.add, run.id, request, _progress(run), run.round.records)


def _stored_tool(spec: ToolSpec, tool: Tool[Any] | None) -> dict[str, Any]:
    stored = {**dataclasses.asdict(spec), "external": tool is None}
    if isinstance(tool, RemoteTool):
        stored["remote_name"] = tool.remote_name
    return stored


def _progress(run: "Run") -> dict[str, Any]:
    assert run.answer is not None and run.executor is not None
    return {
        "format": FORMAT,
        "response": run.without_stand_ins().model_dump(exclude={"parsed"}, exclude_defaults=True),
        **destinations.noted(run.id, run.turns.route, run.setup.routes),
        "span": run.trace.reference() if run.trace else None,
        "rounds": run.rounds,
        "reasks": run.reasks,
        **run.executor.keys.as_progress(),
        "fingerprints": _FINGERPRINTS,
    }


class Journal:
    """Holds the claim of a resumed run, and writes each of its steps down before taking the next."""

    was_finished = False

    def __init__(self, fields: dict[str, Any], defaults: dict[str, Any]) -> None:
        if "messages" in fields:
            raise InvalidRequestError("A resumed run keeps its own messages. Remove `messages`.")
        self._fields, self._defaults = {"tools": defaults.get("tools", ()), **fields}, defaults
        self._accept_changes = self._fields.pop("accept_changed_tools", False)
        self._accept_other_model = self._fields.pop("accept_changed_model", False)
        self._claim: Claim | None = None
        self._writing = anyio.Lock()
        self._resumed_round: Round | None = None
        self._checkpoint: dict[str, Any] | None = None

    async def open(self, run: "Run") -> bool:
        """Claim the run and restore it. Gives whether it had already finished."""
        claim = self._claim = await _shielded(lambda: run.setup.approvals._store.claim(run.id))
        saved = claim.saved
        self.was_finished = saved.finished
        answer = ModelResponse.model_validate(saved.progress["response"])
        if run.agent not in (None, owner := saved.request["agent"]):
            raise InvalidRequestError(
                f"{run.id} belongs to {owner or 'no agent'}, not {run.agent}. Resume it there."
            )
        if not saved.finished:  # A finished run sends nothing, so any runtime may read its answer.
            await self._choose_routes(run, saved.progress)
        run.history_span = tuple(saved.request["history_span"])
        run.adopt(self._request(saved.request, finished=saved.finished))
        if not saved.finished:
            self._restore_tools(run, saved.request["tools"], saved.progress)
        run.answer, run.messages, run.turns.downgrades = answer, answer.messages, answer.downgrades
        run.rounds, run.reasks = saved.progress["rounds"], saved.progress["reasks"]
        run.turns.attempts.start_from(answer.attempts)
        if run.trace and saved.progress["span"]:
            run.trace.link_to(saved.progress["span"])
        run.turns.limited = met_limit(run.request, answer)
        if saved.finished:
            if run.output and not answer.tool_calls:
                answer.parsed = run.output.parse(answer.content)
            return True

        assert run.executor is not None
        if "fingerprints" not in saved.progress:
            first_release.upgrade(run.executor, run.messages, saved.records)
        run.round = self._resumed_round = Round(run.executor, saved.records)
        history = sendable_history(run.request.messages + run.partial.messages)
        run.turns.route.plan(run.request.replace(messages=history, tool_choice=None), stream=run.turns.stream)
        for record in saved.records:
            tool = run.executor.tools.get(record.tool_call.name)
            if record.state == "unknown" and record.idempotent:
                await _shielded(
                    partial(claim.resolve_unknown, record, idempotent=bool(tool and tool.idempotent))
                )
        self._checkpoint = saved.progress
        return False

    async def _choose_routes(self, run: "Run", progress: dict[str, Any]) -> None:
        routes = run.setup.routes
        current = destinations.paused_on(run.id, progress, routes)
        if not self._accept_other_model:
            current = current or await in_thread(destinations.restarted_as, run.id, progress, routes)
            if current is None:
                raise destinations.refusal(run.id, progress, routes)
            run.keep_to(destinations.known_to_run(run.id, progress, routes, current))
        run.turns.route = current or routes[0]

    def _request(self, saved: dict[str, Any], *, finished: bool) -> ModelRequest:
        defaults = {name: value for name, value in self._defaults.items() if name not in saved["own_fields"]}
        fields = defaults | saved["fields"] | self._fields
        for name in () if finished else saved["withheld"]:
            if name not in fields:
                why = "are never" if name == "deps" else "held a credential and were not"
                raise InvalidRequestError(f"The run's {name} {why} stored. Pass them again.")
        given, stored = fields.get("response_schema"), saved["response_schema"]
        if given is None:
            fields["response_schema"] = stored
        elif _shape(sendable_output(given).original) != _shape(stored):
            raise InvalidRequestError("response_schema differs from the run's. Pass the same one, or none.")
        if not self._accept_changes:
            names = {getattr(tool, "name", None) for tool in fields["tools"]}
            external = [
                _spec(tool) for tool in saved["tools"] if tool["external"] and tool["name"] not in names
            ]
            fields["tools"] = [*fields["tools"], *external]
        return ModelRequest(**fields)

    def _restore_tools(self, run: "Run", stored: list[dict[str, Any]], progress: dict[str, Any]) -> None:
        executor = run.executor = run.executor or Executor(run.request, run.setup.policy, run.id)
        executor.keys = RunKeys.from_progress(progress)
        if self._accept_changes:
            return
        problems = []
        for tool in stored:
            name = tool["name"]
            if not tool["external"] and (change := _change_in(executor.tools.get(name), tool)):
                problems.append(
                    f"The tool {name!r} {change}. Resume with the run's own tools, or with "
                    "accept_changed_tools=True. The run is unharmed."
                )
        if problems:
            raise InvalidRequestError(problems)
        # The model sees its tools as it did before, since some providers sign everything before a turn.
        executor.specs = [_spec(tool) for tool in stored]
        executor.tools = {
            tool["name"]: executor.tools[tool["name"]] for tool in stored if not tool["external"]
        }
        run.request = run.request.model_copy(update={"tools": executor.specs})

    def undecided(self, round: Round) -> bool:
        """A round's approvals are one unit: nothing more runs until all of them are decided."""
        return round is self._resumed_round and bool(round.waiting)

    async def record(self, record: CallRecord) -> None:
        assert self._claim is not None
        # One write at a time, or a large round would hold a thread for each call that waits for the store.
        # A cancel may keep a call from starting, but may not lose a result.
        with anyio.CancelScope(shield=record.state != "started"):
            async with self._writing:
                await _shielded(self._claim.record, record)

    async def add_round(self, run: "Run") -> None:
        assert self._claim is not None and run.round is not None
        progress, self._checkpoint = _progress(run), None
        await _shielded(self._claim.save, progress, run.round.records)
        self._checkpoint = progress

    async def finish(self, run: "Run") -> None:
        assert self._claim is not None
        if not self._claim.saved.finished:
            self._checkpoint = None
            await _shielded(partial(self._claim.save, _progress(run), finished=True))

    async def close(self, run: "Run") -> None:
        """Give the claim up. What failed attempts have used is kept, and the run stays resumable."""
        claim, self._claim, checkpoint = self._claim, None, self._checkpoint
        if claim is None:
            return
        spent = run.without_stand_ins().model_dump(include={"usage", "attempts"}, exclude_defaults=True)

        def leave() -> None:
            try:
                if checkpoint is not None and len(checkpoint["response"]["attempts"]) < len(
                    spent["attempts"]
                ):
                    with suppress(StoreError):
                        claim.save(checkpoint | {"response": checkpoint["response"] | spent})
            finally:
                claim.release()

        await _shielded(leave)


def _change_in(given: Tool[Any] | None, stored: dict[str, Any]) -> str | None:
    if given is None:
        return "is missing or denied"
    if isinstance(given, RemoteTool):
        earlier = stored.get("remote_name")  # The first release stored none.
        if earlier is None and given.has_namesake:
            return f"now means the MCP server's {given.remote_name!r}, and may have meant another"
        if earlier not in (None, given.remote_name):
            return f"now means the MCP server's {given.remote_name!r}, where it meant {earlier!r}"
    if _shape(given.spec.parameters) != _shape(stored["parameters"]):
        return "has other parameters than it had"
    return None


def _spec(stored: dict[str, Any]) -> ToolSpec:
    return sendable_spec(ToolSpec(stored["name"], stored["description"], stored["parameters"]))


def _shape(schema: Schema | None) -> Any:
    """A schema without its wording, so that a reworded docstring is not a changed tool."""

    def unworded(node: Schema, path: str) -> Schema:
        return {key: value for key, value in node.items() if key not in ("description", "title")}

    plain = loads_whole(dumps_whole(schema))
    with suppress(ValueError):  # The first release stored a schema's infinite bounds and defaults.
        plain = finite_schema(plain)
    return rewrite(plain, unworded)
