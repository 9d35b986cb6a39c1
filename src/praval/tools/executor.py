"""Decide what may happen to each call of a run, and run one call."""

import inspect
import logging
import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import anyio

from praval._concurrency import in_thread, is_own_failure
from praval._json import dumps, mend
from praval.errors import ToolError
from praval.models import ContentPart, ModelRequest, ToolCall, ToolSpec
from praval.models._validation import suggest
from praval.models.interventions import CallRecord
from praval.tools.context import KeySource, ToolContext, fingerprint, key_source
from praval.tools.policy import ToolPolicy, listed
from praval.tools.tool import Tool

log = logging.getLogger("praval")


class OutcomeUnknown(ToolError):
    """The work was not seen to end, and may still be going on."""


@dataclass(slots=True)
class Outcome:
    value: Any = None
    error: BaseException | None = None


class Executor:
    """The tools of one run. `specs` is what the model is offered."""

    observe: Callable[[CallRecord, list[Outcome]], AbstractContextManager[None]] | None = None

    def __init__(self, request: ModelRequest, policy: ToolPolicy, run_id: str) -> None:
        self.policy, self.run_id = policy, run_id
        self.tools: dict[str, Tool[Any]] = {}
        self.specs: list[ToolSpec] = []
        for given in request.tools:
            made = given if isinstance(given, ToolSpec | Tool) else Tool(given)
            if policy.permits(made.name):
                self.specs.append(made if isinstance(made, ToolSpec) else made.spec)
                if isinstance(made, Tool):
                    self.tools[made.name] = made
        self.keys = key_source.get() or KeySource(run_id)
        self.unresolved: dict[str, str] = {}
        """The idempotency key of each call, by fingerprint, whose outcome is unknown."""
        self._metadata, self._deps = request.metadata or {}, request.deps
        self._values: dict[str, dict[str, Any]] = {}
        self._slots: anyio.Semaphore | None = None
        self._overdue: list[tuple[Tool[Any], list[Outcome]]] = []
        """Threads that timed out. Each adds a second outcome when it ends."""

    @property
    def may_pause(self) -> bool:
        return bool(self.policy.requires_approval) or any(t.requires_approval for t in self.tools.values())

    def triage(self, call: ToolCall) -> CallRecord:
        record = CallRecord(
            id=f"int_{os.urandom(8).hex()}", run_id=self.run_id, tool_call=call, state="ready"
        )
        tool = self.tools.get(call.name)
        if tool is None and call.malformed_arguments is None and any(s.name == call.name for s in self.specs):
            record.state = "external"
        elif self.admit(record) and tool is not None:
            mark = record.fingerprint = fingerprint(call.name, self._values[call.id])
            record.idempotent = tool.idempotent
            record.idempotency_key = self.unresolved.get(mark) or self.keys.next_key(mark)
            if mark in self.unresolved and not tool.idempotent:
                self._refuse(record, "An identical call has an unknown outcome, so it will not be run again.")
            elif self._needs_approval(tool, call):
                record.state = "pending"
        return record

    def admit(self, record: CallRecord) -> bool:
        """Validate a call, or finish it with an error that the model can act on."""
        call, edited = record.tool_call, record.edited_arguments
        if call.malformed_arguments is not None and edited is None:
            return self._refuse(
                record, f"The arguments are not a JSON object: {call.malformed_arguments[:500]}"
            )
        if call.name not in self.tools:
            known = [spec.name for spec in self.specs]
            return self._refuse(
                record, f"There is no tool named {call.name!r} here. {suggest(call.name, known)}"
            )
        try:
            if call.id not in self._values or edited is not None:
                self._values[call.id] = self.tools[call.name].validate(
                    call.arguments if edited is None else edited
                )
            if edited is not None:
                record.fingerprint = fingerprint(call.name, self._values[call.id])
        except ValueError as error:
            return self._refuse(record, f"Invalid arguments. {error}")
        except Exception as error:  # From a validator of the user's own.
            self.finish(record, Outcome(error=error))
            return False
        return True

    def _refuse(self, record: CallRecord, reason: str) -> bool:
        self.finish(record, Outcome(error=ToolError(reason)))
        return False

    def _needs_approval(self, tool: Tool[Any], call: ToolCall) -> bool:
        own, ruled, values = tool.requires_approval, self.policy.requires_approval, self._values[call.id]
        try:
            if own(values) if callable(own) else own:
                return True
            return bool(
                ruled(call.model_copy(update={"arguments": values}))
                if callable(ruled)
                else listed(call.name, ruled)
            )
        except Exception:
            log.warning(
                "The approval predicate for %s failed, so approval is required.", call.name, exc_info=True
            )
            return True

    def slot(self) -> Any:
        if self.policy.concurrency is None:
            return nullcontext()
        self._slots = self._slots or anyio.Semaphore(self.policy.concurrency)
        return self._slots

    async def run(self, record: CallRecord, outcomes: list[Outcome]) -> None:
        """The outcome is appended the moment there is one, so that a cancel just then cannot lose it."""
        call = record.tool_call
        tool = self.tools[call.name]
        for other, seen in self._overdue:
            if (tool.alone or other.alone) and len(seen) < 2:
                reason = (
                    f"It did not run: {other.name} timed out and is still running, and they may not overlap."
                )
                outcomes.append(Outcome(error=ToolError(reason)))
                return
        context = ToolContext(self.run_id, call.id, record.idempotency_key, self._metadata, self._deps)
        with self.observe(record, outcomes) if self.observe else nullcontext():
            await self._call(tool, tool.bind(self._values[call.id], context), outcomes)

    async def _call(self, tool: Tool[Any], function: Callable[[], Any], outcomes: list[Outcome]) -> None:
        timeout = tool.timeout or self.policy.timeout
        with anyio.move_on_after(timeout):
            try:
                value = function() if tool.is_async else await in_thread(_call_into, function, outcomes)
                if inspect.isawaitable(value):
                    outcomes.append(Outcome(await value))
            except BaseException as error:
                if not is_own_failure(error):
                    raise
                outcomes.append(Outcome(error=error))
        if not outcomes:
            if not tool.is_async:
                self._overdue.append((tool, outcomes))
            late = f"The tool timed out after {timeout:g} s"
            outcomes.append(
                Outcome(error=ToolError(f"{late} and was cancelled. It may have done part of its work."))
                if tool.stoppable
                else Outcome(error=OutcomeUnknown(f"{late} and may still be running: outcome unknown."))
            )

    def finish(self, record: CallRecord, outcome: Outcome) -> None:
        name, error = record.tool_call.name, outcome.error
        content: str | list[ContentPart]
        if error is None:
            try:
                content = _as_content(outcome.value)
            except (ValueError, TypeError, RecursionError) as unwritable:
                error = outcome.error = unwritable
                content = f"The tool ran, but JSON cannot hold its {type(outcome.value).__name__} result."
        else:
            # The text of any other exception may hold secrets.
            content = (
                mend(str(error))
                if isinstance(error, ToolError)
                else f"The tool raised {type(error).__name__}."
            )
        if error is not None and not isinstance(error, ToolError):
            log.warning("The tool %s failed.", name, exc_info=error)
        content = _capped(content, self.policy.max_result_chars)
        if (edited := record.edited_arguments) is not None:
            note = f"A reviewer changed the arguments to {dumps(edited).decode()}."
            content = (
                f"{note}\n{content}" if isinstance(content, str) else [ContentPart.from_text(note), *content]
            )
        record.result, record.state = record.answer(content, is_error=error is not None), "done"
        record.may_have_run = isinstance(error, OutcomeUnknown)
        self._values.pop(record.tool_call.id, None)

    def note_unresolved(self, records: Iterable[CallRecord]) -> None:
        for record in records:
            if record.may_have_run:
                self.unresolved[record.fingerprint] = record.idempotency_key


def _call_into(function: Callable[[], Any], outcomes: list[Outcome]) -> Any:
    try:
        value = function()
    except BaseException as error:  # No signal or cancel reaches this thread, so it is the tool's own.
        outcomes.append(Outcome(error=error))
        return None
    if not inspect.isawaitable(value):
        outcomes.append(Outcome(value))
    return value


def _as_content(value: Any) -> str | list[ContentPart]:
    if isinstance(value, str):
        return mend(str.__str__(value))
    items = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(item, ContentPart) for item in items):
        return [
            item if isinstance(item, ContentPart) else ContentPart.from_text(str(_as_content(item)))
            for item in items
        ]
    return dumps(value).decode()


def _capped(content: str | list[ContentPart], limit: int | None) -> str | list[ContentPart]:
    if isinstance(content, str):
        if limit is None or len(content) <= limit:
            return content
        return f"{content[:limit]}\n[Truncated: this is the first {limit:,} of {len(content):,} characters.]"
    parts = []
    for part in content:
        if part.text is None or limit is None:
            parts.append(part)
        else:
            parts.append(ContentPart.from_text(str(_capped(part.text, limit))))
            limit = max(limit - len(part.text), 0)
    return parts
