"""Decide what may happen to each call of a run, and run one call."""

import logging
import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext, suppress
from typing import Any

import anyio

from praval._json import dumps, dumps_whole, loads_whole
from praval.errors import ToolError
from praval.models import ContentPart, ModelRequest, ToolCall, ToolSpec
from praval.models._validation import suggest
from praval.models.interventions import CallRecord
from praval.schemas.reading import read_arguments
from praval.tools.checking import checked, rewind_iterators
from praval.tools.context import KeySource, ToolContext, key_source
from praval.tools.keys import RunKeys
from praval.tools.policy import ToolPolicy, listed
from praval.tools.results import Outcome, OutcomeUnknown, TimedOut, capped
from praval.tools.running import Execution, Threads
from praval.tools.snapshots import ValuesChanged, restored, snapshot, with_earlier_defaults
from praval.tools.structure import Arguments
from praval.tools.tool import Tool
from praval.wire.pieces import parse_arguments

log = logging.getLogger("praval")

_NOT_AGAIN = "An identical call has an unknown outcome, so it will not be run again."
_CHANGED = "It did not run, since its arguments no longer give the values that were checked. Call it again."


class Executor:
    """The tools of one run. `specs` is what the model is offered."""

    observe: Callable[[CallRecord, list[Outcome]], AbstractContextManager[None]] | None = None

    def __init__(self, request: ModelRequest, policy: ToolPolicy, run_id: str) -> None:
        self.policy = policy
        self.run_id = run_id
        self.tools: dict[str, Tool[Any]] = {}
        self.specs: list[ToolSpec] = []
        for given in request.tools:
            made = given if isinstance(given, ToolSpec | Tool) else Tool(given)
            if policy.permits(made.name):
                self.specs.append(made if isinstance(made, ToolSpec) else made.spec)
                if isinstance(made, Tool):
                    self.tools[made.name] = made
        self.keys = RunKeys(key_source.get() or KeySource(run_id))
        self._metadata = request.metadata or {}
        self._deps = request.deps
        self._values: dict[str, Arguments] = {}
        """By the id of the record, which is ours. A model may give one id to different calls."""
        self._slots: anyio.Semaphore | None = None
        self._threads = Threads()

    @property
    def may_pause(self) -> bool:
        return bool(self.policy.requires_approval) or any(t.requires_approval for t in self.tools.values())

    def triage(self, call: ToolCall) -> CallRecord:
        """The record of a new call: ready, pending, the caller's to run, or done with an error."""
        record = CallRecord(
            id=f"int_{os.urandom(8).hex()}", run_id=self.run_id, tool_call=call, state="ready"
        )
        if call.malformed_arguments is not None:
            self._refuse(record, _fault_of(call.malformed_arguments))
        elif call.name not in self.tools and any(spec.name == call.name for spec in self.specs):
            record.state = "external"
        elif self._passes(self._check_new, record) and self._needs_approval(record):
            record.state = "pending"
            self.write_values_down(record)
        return record

    def write_values_down(self, record: CallRecord) -> None:
        """For a call that may be validated again: after a pause, a crash or a timeout."""
        values = self._values.get(record.id)
        if values is not None and record.validated_arguments is None:
            record.validated_arguments = snapshot(values, values.written)

    def admit(self, record: CallRecord) -> bool:
        """Give a ready call the values that were judged, or finish it with an error for the model."""
        return self._passes(self._check_again, record)

    def _passes(self, check: Callable[[Tool[Any], CallRecord], None], record: CallRecord) -> bool:
        name = record.tool_call.name
        if name not in self.tools:
            known = [spec.name for spec in self.specs]
            self._refuse(record, f"There is no tool named {name!r} here. {suggest(name, known)}")
            return False
        try:
            check(self.tools[name], record)
        except ValuesChanged:
            self._refuse(record, _CHANGED)
        except ValueError as error:
            self._refuse(record, f"Invalid arguments. {error}")
        except Exception as error:  # A ToolError of ours, or anything from a validator of the user's own.
            self.finish(record, Outcome.failed(error))
        return record.state != "done"

    def _check_new(self, tool: Tool[Any], record: CallRecord) -> None:
        call = record.tool_call
        written = loads_whole(dumps_whole(call.arguments))  # A copy, since events have the original.
        record.tool_call = call.model_copy(update={"arguments": written})
        try:
            values = self._validate(tool, record)
        except Exception:
            read = read_arguments(written, tool.spec.parameters)
            if read == written:
                raise
            record.tool_call = call.model_copy(update={"arguments": read})
            values = self._validate(tool, record)
        record.idempotent = tool.idempotent
        record.idempotency_key = self.keys.take_key(record)
        self._require_no_unknown_twin(tool, record)
        self._values[record.id] = self._as_first_tried(record, values)

    def _check_again(self, tool: Tool[Any], record: CallRecord) -> None:
        if record.id in self._values:
            return
        unedited_fingerprint = record.fingerprint
        values = self._validate(tool, record)
        edited = record.edited_arguments
        taken = record.validated_arguments if edited is None else record.validated_edit
        if taken is not None:  # The first release stored none.
            values = restored(values, values.written, taken)
        elif edited is not None:
            self._require_no_unknown_twin(tool, record)
            values = self._after_edit(record, values, is_same_call=record.fingerprint == unedited_fingerprint)
            record.validated_edit = snapshot(values, edited)
        self._values[record.id] = values
        if edited is None:
            self.write_values_down(record)

    def _after_edit(self, record: CallRecord, values: Arguments, *, is_same_call: bool) -> Arguments:
        """Also gives the record the key of the call that it now is."""
        was_another_try = record.idempotency_key in self.keys.snapshots
        if not is_same_call:
            if earlier_key := self.keys.take_over_key(record):
                record.idempotency_key = earlier_key
                return self._as_first_tried(record, values)
            if was_another_try:  # Its key and its ids belong to the first try.
                record.idempotency_key = self.keys.source.next_key(record.id)
                return values
        kept: Arguments = with_earlier_defaults(
            values, values.written, record.tool_call.arguments, record.validated_arguments
        )
        return kept

    def _as_first_tried(self, record: CallRecord, values: Arguments) -> Arguments:
        if first_try := self.keys.snapshots.get(record.idempotency_key):
            with suppress(ValuesChanged):
                values = restored(values, values.written, first_try)
        return values

    def _validate(self, tool: Tool[Any], record: CallRecord) -> Arguments:
        """Also sets the record's fingerprint."""
        values, record.fingerprint = checked(tool, record.final_arguments)
        return values

    def _require_no_unknown_twin(self, tool: Tool[Any], record: CallRecord) -> None:
        if not tool.idempotent and self.keys.key_of_unknown_twin(record):
            raise ToolError(_NOT_AGAIN)

    def _refuse(self, record: CallRecord, reason: str) -> None:
        self.finish(record, Outcome.failed(ToolError(reason)))

    def _needs_approval(self, record: CallRecord) -> bool:
        call = record.tool_call
        values = self._values[record.id]
        tool = self.tools[call.name]
        own_rule = tool.requires_approval
        policy_rule = self.policy.requires_approval

        def ask(predicate: Callable[[Any], bool], subject: Any) -> bool:
            try:
                return bool(predicate(subject))
            finally:
                if tool.signature.has_iterators:
                    rewind_iterators(values, values.written)

        try:
            if ask(own_rule, dict(values)) if callable(own_rule) else own_rule:
                return True
            if callable(policy_rule):
                return ask(policy_rule, call.model_copy(update={"arguments": dict(values)}))
            return listed(call.name, policy_rule)
        except Exception:
            log.warning(
                "The approval predicate for %s failed, so approval is required.", call.name, exc_info=True
            )
            return True

    async def run(
        self,
        record: CallRecord,
        outcomes: list[Outcome],
        on_start: Callable[[CallRecord], Awaitable[None]] | None = None,
    ) -> None:
        """Wait for the call's turn, and run it unless it is refused then. Its outcome joins `outcomes`."""
        call = record.tool_call
        if call.name not in self.tools:  # The run was resumed without it.
            self.admit(record)
            return
        tool = self.tools[call.name]
        timeout = tool.timeout or self.policy.timeout
        execution = Execution(tool, timeout, outcomes)
        async with self._slot(), self._threads.place_for(execution):
            await anyio.lowlevel.checkpoint_if_cancelled()
            if not self.admit(record):
                return
            if obstacle := self._threads.obstacle_to(tool):
                outcomes.append(Outcome.failed(ToolError(f"It did not run: {obstacle}")))
                return
            if timeout is not None and record.edited_arguments is None:
                self.write_values_down(record)  # Now, since the tool may change them.
            context = ToolContext(self.run_id, call.id, record.idempotency_key, self._metadata, self._deps)
            function = tool.bind(self._values[record.id], context)
            if on_start is not None:
                await on_start(record)
            with self.observe(record, outcomes) if self.observe else nullcontext():
                await execution.run(function)

    def _slot(self) -> AbstractAsyncContextManager[Any]:
        if self.policy.concurrency is None:
            return nullcontext()
        self._slots = self._slots or anyio.Semaphore(self.policy.concurrency)
        return self._slots

    def finish(self, record: CallRecord, outcome: Outcome) -> None:
        error = outcome.error
        if error is not None and not isinstance(error, ToolError):
            log.warning("The tool %s failed.", record.tool_call.name, exc_info=error)
        content = capped(outcome.content, self.policy.max_result_chars)
        if (edited := record.edited_arguments) is not None:
            note = f"A reviewer changed the arguments to {dumps(edited).decode()}."
            content = (
                f"{note}\n{content}" if isinstance(content, str) else [ContentPart.from_text(note), *content]
            )
        record.result = record.answer(content, is_error=error is not None)
        record.state = "done"
        record.may_have_run = isinstance(error, OutcomeUnknown)
        record.was_stopped = isinstance(error, TimedOut)
        self._values.pop(record.id, None)

    def discard(self, record: CallRecord) -> None:
        """Forget a call whose turn has failed. If the next turn makes it again, it has the same key."""
        if self._values.pop(record.id, None) is not None:
            self.keys.note_stopped(record)

    def note_timeouts(self, records: Iterable[CallRecord]) -> None:
        for record in records:
            if record.may_have_run:
                self.keys.note_unknown(record)
            elif record.was_stopped:
                self.keys.note_stopped(record)


def _fault_of(malformed_arguments: str) -> str:
    try:
        parse_arguments(malformed_arguments)
    except ValueError as error:
        return str(error)
    return "The arguments are not a JSON object."
