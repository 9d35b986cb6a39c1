"""The tools of one run, and the checks that decide what may happen to each call."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from praval._json import dumps, dumps_whole, loads_whole
from praval.errors import ToolError
from praval.models import ContentPart, ModelMessage, ToolCall, ToolSpec
from praval.models._validation import suggest
from praval.models.interventions import CallRecord
from praval.schemas.reading import read_arguments
from praval.tools.checking import checked, rewind_iterators
from praval.tools.keys import RunKeys
from praval.tools.policy import ToolPolicy, listed
from praval.tools.results import Outcome, capped
from praval.tools.snapshots import ValuesChanged, restored, snapshot, with_earlier_defaults
from praval.tools.structure import Arguments
from praval.tools.tool import Tool
from praval.wire.pieces import parse_arguments

log = logging.getLogger("praval")

_NOT_AGAIN = "An identical call has an unknown outcome, so it will not be run again."
_CHANGED = "It did not run, since its arguments no longer give the values that were checked. Call it again."


class Toolbox:
    """`specs` is what the model is offered, and `tools` are those of them that we run ourselves.

    It never changes a call that it is given. The private checks fill in a draft, which is their own copy.
    """

    def __init__(
        self,
        run_id: str,
        tools: Mapping[str, Tool[Any]],
        specs: Sequence[ToolSpec],
        policy: ToolPolicy,
        keys: RunKeys,
    ) -> None:
        self.run_id = run_id
        self.tools = tools
        self.specs = specs
        self.policy = policy
        self.keys = keys
        self._values: dict[str, Arguments] = {}
        """What each unfinished call was checked with, by our id. The tool gets these very objects."""

    @property
    def may_pause(self) -> bool:
        if self.policy.requires_approval:
            return True
        return any(tool.requires_approval for tool in self.tools.values())

    @property
    def has_eager_tools(self) -> bool:
        return any(tool.eager for tool in self.tools.values())

    def timeout_of(self, tool: Tool[Any]) -> float | None:
        return tool.timeout or self.policy.timeout

    def triage(self, tool_call: ToolCall, *, is_stored: bool) -> CallRecord:
        """A new call: ready, pending, the caller's to run, or done with an error for the model."""
        draft = CallRecord(
            id=f"int_{os.urandom(8).hex()}", run_id=self.run_id, tool_call=tool_call, state="ready"
        )
        if tool_call.malformed_arguments is not None:
            return self._refused(draft, _refusal(_fault_of(tool_call.malformed_arguments)))
        tool = self.tools.get(tool_call.name)
        if tool is None:
            if not any(spec.name == tool_call.name for spec in self.specs):
                return self._refused(draft, self.refusal_of_unknown_tool(draft))
            draft.state = "external"
            return draft
        try:
            values = self._check_new(tool, draft)
        except Exception as error:
            return self._refused(draft, _refusal_for(error))

        self._values[draft.id] = values
        if self._needs_approval(tool, draft, values):
            draft.state = "pending"
            draft.expires_at = self.policy.approval_deadline(draft.created_at)
        # After a pause, a crash or a timeout the call is validated again, and must get the same values.
        if draft.state == "pending" or is_stored or self.timeout_of(tool) is not None:
            draft.validated_arguments = snapshot(values, values.written)
        return draft

    def admit(self, tool: Tool[Any], call: CallRecord) -> tuple[CallRecord, Arguments] | Outcome:
        """A ready call as it will run, with the values that were judged. Or else the reason why it cannot."""
        if call.id in self._values:
            return call, self._values[call.id]
        draft = call.model_copy()
        try:
            return draft, self._check_again(tool, draft)
        except Exception as error:
            return _refusal_for(error)

    def result_of(self, call: CallRecord, outcome: Outcome) -> ModelMessage:
        """What the model is told of a call that is over."""
        self._values.pop(call.id, None)
        error = outcome.error
        if error is not None and not isinstance(error, ToolError):
            log.warning("The tool %s failed.", call.tool_call.name, exc_info=error)
        content = capped(outcome.content, self.policy.max_result_chars)
        if call.edited_arguments is not None:
            note = f"A reviewer changed the arguments to {dumps(call.edited_arguments).decode()}."
            if isinstance(content, str):
                content = f"{note}\n{content}"
            else:
                content = [ContentPart.from_text(note), *content]
        return call.answer(content, is_error=error is not None)

    def discard(self, call: CallRecord) -> None:
        """Forget a call whose turn has failed. If the next turn makes it again, it has the same key."""
        if self._values.pop(call.id, None) is not None:
            self.keys.note_stopped(call)

    def note_timeouts(self, calls: Iterable[CallRecord]) -> None:
        """Remember the calls that timed out, so that the model's next try of one is known as such."""
        for call in calls:
            if call.may_have_run:
                self.keys.note_unknown(call)
            elif call.was_stopped:
                self.keys.note_stopped(call)

    def refusal_of_unknown_tool(self, call: CallRecord) -> Outcome:
        name = call.tool_call.name
        known = [spec.name for spec in self.specs]
        return _refusal(f"There is no tool named {name!r} here. {suggest(name, known)}")

    def _refused(self, draft: CallRecord, refusal: Outcome) -> CallRecord:
        draft.result = self.result_of(draft, refusal)
        draft.state = "done"
        return draft

    def _check_new(self, tool: Tool[Any], draft: CallRecord) -> Arguments:
        tool_call = draft.tool_call
        written = loads_whole(dumps_whole(tool_call.arguments))  # A copy, since events have the original.
        draft.tool_call = tool_call.model_copy(update={"arguments": written})
        try:
            values = _validate(tool, draft)
        except Exception:
            # Models put JSON inside strings. It is decoded only if the arguments do not fit as they are.
            decoded = read_arguments(written, tool.spec.parameters)
            if decoded == written:
                raise
            draft.tool_call = tool_call.model_copy(update={"arguments": decoded})
            values = _validate(tool, draft)
        draft.idempotent = tool.idempotent
        draft.idempotency_key = self.keys.take_key(draft)
        self._require_no_unknown_twin(tool, draft)
        return self._as_first_tried(draft, values)

    def _check_again(self, tool: Tool[Any], draft: CallRecord) -> Arguments:
        """For a call that was checked before a resume, and whose values are gone."""
        unedited_fingerprint = draft.fingerprint
        values = _validate(tool, draft)
        edited = draft.edited_arguments
        written_down = draft.validated_arguments if edited is None else draft.validated_edit
        if written_down is not None:
            values = restored(values, values.written, written_down)
        elif edited is None:  # The first release wrote no values down.
            draft.validated_arguments = snapshot(values, values.written)
        else:
            self._require_no_unknown_twin(tool, draft)
            values = self._after_edit(draft, values, is_same_call=draft.fingerprint == unedited_fingerprint)
            draft.validated_edit = snapshot(values, edited)
        return values

    def _after_edit(self, draft: CallRecord, values: Arguments, *, is_same_call: bool) -> Arguments:
        """Also gives the draft the key of the call that it now is."""
        was_another_try = self.keys.has_timed_out(draft.idempotency_key)
        if not is_same_call:
            earlier_key = self.keys.take_over_key(draft)
            if earlier_key:
                draft.idempotency_key = earlier_key
                return self._as_first_tried(draft, values)
            if was_another_try:  # Its key and its ids belong to the first try.
                draft.idempotency_key = self.keys.source.next_key(draft.id)
                return values
        with_defaults: Arguments = with_earlier_defaults(
            values, values.written, draft.tool_call.arguments, draft.validated_arguments
        )
        return with_defaults

    def _as_first_tried(self, call: CallRecord, values: Arguments) -> Arguments:
        first_try = self.keys.values_of_first_try(call.idempotency_key)
        if first_try:
            with suppress(ValuesChanged):
                values = restored(values, values.written, first_try)
        return values

    def _require_no_unknown_twin(self, tool: Tool[Any], call: CallRecord) -> None:
        if not tool.idempotent and self.keys.key_of_unknown_twin(call):
            raise ToolError(_NOT_AGAIN)

    def _needs_approval(self, tool: Tool[Any], call: CallRecord, values: Arguments) -> bool:
        def ask(predicate: Callable[[Any], bool], subject: Any) -> bool:
            try:
                return bool(predicate(subject))
            finally:
                if tool.signature.has_iterators:
                    rewind_iterators(values, values.written)

        own_rule = tool.requires_approval
        policy_rule = self.policy.requires_approval
        try:
            by_own_rule = ask(own_rule, dict(values)) if callable(own_rule) else own_rule
            if by_own_rule:
                return True
            if callable(policy_rule):
                return ask(policy_rule, call.tool_call.model_copy(update={"arguments": dict(values)}))
            return listed(call.tool_call.name, policy_rule)
        except Exception:
            name = call.tool_call.name
            log.warning("The approval predicate for %s failed, so approval is required.", name, exc_info=True)
            return True


def _validate(tool: Tool[Any], draft: CallRecord) -> Arguments:
    """Also sets the draft's fingerprint."""
    values, draft.fingerprint = checked(tool, draft.final_arguments)
    return values


def _refusal(reason: str) -> Outcome:
    return Outcome.failed(ToolError(reason))


def _refusal_for(error: Exception) -> Outcome:
    if isinstance(error, ValuesChanged):
        return _refusal(_CHANGED)
    if isinstance(error, ValueError):
        return _refusal(f"Invalid arguments. {error}")
    return Outcome.failed(error)  # A ToolError of ours, or anything from a validator of the user's own.


def _fault_of(malformed_arguments: str) -> str:
    try:
        parse_arguments(malformed_arguments)
    except ValueError as error:
        return str(error)
    return "The arguments are not a JSON object."
