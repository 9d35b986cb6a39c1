"""The tools of one run, and the checks that decide what may happen to each call."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from praval._json import dumps, dumps_whole, loads_whole
from praval.errors import HookError, ToolError
from praval.models import ContentPart, ModelMessage, ToolCall, ToolSpec
from praval.models._validation import suggest
from praval.models.hooks import Stop
from praval.models.interventions import CallRecord
from praval.models.tool_context import ToolContext
from praval.schemas.reading import read_arguments
from praval.tools.approval import needs_approval
from praval.tools.call_hooks import guarded, is_written_alike, with_defaults_of
from praval.tools.checking import checked
from praval.tools.hook_set import HookSet
from praval.tools.keys import RunKeys
from praval.tools.policy import ToolPolicy
from praval.tools.results import Outcome, capped
from praval.tools.snapshots import ValuesChanged, restored, snapshot, with_earlier_defaults
from praval.tools.structure import Arguments
from praval.tools.tool import Tool
from praval.wire.pieces import parse_arguments

log = logging.getLogger("praval")

_NOT_AGAIN = "An identical call has an unknown outcome, so it will not be run again."
_CHANGED = "It did not run, since its arguments no longer give the values that were checked. Call it again."


class Offer(NamedTuple):
    """The tools of a step. The model is shown the `specs`, and `tools` are those that we run ourselves."""

    tools: Mapping[str, Tool[Any]]
    specs: Sequence[ToolSpec]
    metadata: Mapping[str, Any]
    deps: Any


class Toolbox:
    """Decides about each call, and remembers the values that it has let through.

    It never changes a call that it is given. The private checks fill in a draft, which is their own copy.
    """

    def __init__(self, run_id: str, offer: Offer, policy: ToolPolicy, hooks: HookSet, keys: RunKeys) -> None:
        self.run_id = run_id
        self.offer = offer
        """That of the latest step, since a call is checked against the tools of the step that made it."""
        self.policy = policy
        self.hooks = hooks
        self.keys = keys
        self._admitted: dict[str, tuple[CallRecord, Arguments]] = {}
        """Each unfinished call as it was checked, by our id. The tool gets these very values."""

    @property
    def tools(self) -> Mapping[str, Tool[Any]]:
        return self.offer.tools

    @property
    def may_pause(self) -> bool:
        if self.policy.requires_approval:
            return True
        return any(tool.requires_approval for tool in self.tools.values())

    @property
    def asks_before_calls(self) -> bool:
        """Whether the check of a call may wait for a hook or for a function that decides about approval."""
        rules = [self.policy.requires_approval, *(tool.requires_approval for tool in self.tools.values())]
        return bool(self.hooks.before_call) or any(map(callable, rules))

    @property
    def starts_calls_early(self) -> bool:
        """Not if `after_step` must see a turn before any of its calls runs."""
        return not self.hooks.after_step and any(tool.eager for tool in self.tools.values())

    def timeout_of(self, tool: Tool[Any]) -> float | None:
        return tool.timeout or self.policy.timeout

    def context_of(self, call: CallRecord, on_progress: Callable[[Any], None] | None = None) -> ToolContext:
        offer = self.offer
        return ToolContext(
            self.run_id, call.tool_call.id, call.idempotency_key, offer.metadata, offer.deps, on_progress
        )

    async def triage(self, tool_call: ToolCall, *, is_stored: bool) -> CallRecord:
        """A new call: ready, pending, the caller's to run, or done with an error for the model.

        Raises a hook's `Stop` or `HookError`.
        """
        draft = self.draft_of(tool_call)
        if tool_call.malformed_arguments is not None:
            return self.refused(draft, _refusal(_fault_of(tool_call.malformed_arguments)))
        tool = self.tools.get(tool_call.name)
        if tool is None:
            if not any(spec.name == tool_call.name for spec in self.offer.specs):
                return self.refused(draft, self.refusal_of_unknown_tool(draft))
            draft.state = "external"
            return draft
        try:
            values = self._check_new(tool, draft)
            if self.hooks.before_call:
                passed = await self._guarded(tool, draft, values)
                if passed is not values:
                    draft.arguments_before_hooks = values.written
                    values = self._check_changed(tool, draft, passed)
        except (Stop, HookError):
            raise
        except Exception as error:
            return self.refused(draft, _refusal_for(error))
        return await self._ready_or_pending(tool, draft, values, is_stored=is_stored)

    def draft_of(self, tool_call: ToolCall) -> CallRecord:
        return CallRecord(
            id=f"int_{os.urandom(8).hex()}", run_id=self.run_id, tool_call=tool_call, state="ready"
        )

    def is_unguarded(self, call: CallRecord) -> bool:
        """Whether a ready call from before a resume has yet to pass `guard_again`."""
        return bool(self.hooks.before_call) and call.id not in self._admitted

    async def guard_again(self, call: CallRecord) -> CallRecord | Outcome | None:
        """`None` if the call may run as it is. Otherwise its refusal, or a new call to take its place.

        The new call has another id, so that no word about the old one can pass for its approval.
        """
        tool = self.tools.get(call.tool_call.name)
        if tool is None:
            return self.refusal_of_unknown_tool(call)
        draft = call.model_copy()
        was_edited = call.edited_arguments is not None
        try:
            approved = self._check_again(tool, draft)
            given = approved
            # A hook that changes arguments, as by putting a folder before a path, must not do so twice.
            if call.arguments_before_hooks is not None and not was_edited:
                given = with_defaults_of(approved, tool, call.arguments_before_hooks)
            passed = await self._guarded(tool, draft, given)
            # A call that may have taken effect can still be refused, but another would do the work twice.
            if call.was_entered or is_written_alike(passed.written, approved.written):
                self._admitted[call.id] = (draft, approved)
                return None
            successor = self.draft_of(call.tool_call)
            successor.arguments_before_hooks = given.written
            successor.edited_before_hooks = was_edited or call.edited_before_hooks
            values = self._check_changed(tool, successor, passed)
        except (Stop, HookError):
            raise
        except Exception as error:
            return _refusal_for(error)
        return await self._ready_or_pending(tool, successor, values, is_stored=True)

    def admit(self, tool: Tool[Any], call: CallRecord) -> tuple[CallRecord, Arguments] | Outcome:
        """A ready call as it will run, with the values that were judged. Or else the reason why it cannot."""
        if call.id in self._admitted:
            return self._admitted[call.id]
        assert not self.is_unguarded(call)
        draft = call.model_copy()
        try:
            return draft, self._check_again(tool, draft)
        except Exception as error:
            return _refusal_for(error)

    def result_of(self, call: CallRecord, outcome: Outcome) -> ModelMessage:
        """What the model is told of a call that is over."""
        self._admitted.pop(call.id, None)
        error = outcome.error
        if error is not None and not isinstance(error, ToolError):
            log.warning("The tool %s failed.", call.tool_call.name, exc_info=error)
        content = capped(outcome.content, self.policy.max_result_chars)
        edited = call.edited_arguments
        if edited is None and call.edited_before_hooks:
            edited = call.arguments_before_hooks
        if edited is not None:
            note = f"A reviewer changed the arguments to {dumps(edited).decode()}."
            if isinstance(content, str):
                content = f"{note}\n{content}"
            else:
                content = [ContentPart.from_text(note), *content]
        return call.answer(content, is_error=error is not None)

    def set_aside(self, call: CallRecord) -> dict[str, Any] | None:
        """For a call that will be entered again. Gives the snapshot of its values, unless it has one."""
        admitted = self._admitted.pop(call.id, None)
        if admitted is None or admitted[0].validated_arguments is not None:
            return None
        values = admitted[1]
        taken: dict[str, Any] = snapshot(values, values.written)
        return taken

    def discard(self, call: CallRecord) -> None:
        """Forget a call whose turn has failed. If the next turn makes it again, it has the same key."""
        if self._admitted.pop(call.id, None) is not None:
            self.keys.note_stopped(call)

    def note_timeouts(self, calls: Iterable[CallRecord]) -> None:
        """Remember the calls that timed out, so that the model's next try of one is known as such."""
        for call in calls:
            if call.may_have_run:
                self.keys.note_unknown(call)
            elif call.was_stopped:
                self.keys.note_stopped(call)
            elif call.idempotent and call.result is not None and not call.result.is_error:
                self.keys.note_known(call)

    def refusal_of_unknown_tool(self, call: CallRecord) -> Outcome:
        name = call.tool_call.name
        known = [spec.name for spec in self.offer.specs]
        return _refusal(f"There is no tool named {name!r} here. {suggest(name, known)}")

    def refused(self, draft: CallRecord, refusal: Outcome) -> CallRecord:
        draft.result = self.result_of(draft, refusal)
        draft.state = "done"
        return draft

    async def _guarded(self, tool: Tool[Any], call: CallRecord, values: Arguments) -> Arguments:
        return await guarded(self.hooks.before_call, tool, call.tool_call, values, self.context_of(call))

    async def _ready_or_pending(
        self, tool: Tool[Any], draft: CallRecord, values: Arguments, *, is_stored: bool
    ) -> CallRecord:
        may_need_approval = tool.requires_approval or self.policy.requires_approval
        if may_need_approval and await needs_approval(
            tool, self.policy, draft.tool_call, values, self.context_of(draft)
        ):
            draft.state = "pending"
            draft.expires_at = self.policy.approval_deadline(draft.created_at)
        # After a pause, a crash or a timeout the call is validated again, and must get the same values.
        if draft.state == "pending" or is_stored or self.timeout_of(tool) is not None:
            draft.validated_arguments = snapshot(values, values.written)
        self._admitted[draft.id] = (draft, values)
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
        return self._with_a_key(tool, draft, values)

    def _check_changed(self, tool: Tool[Any], draft: CallRecord, values: Arguments) -> Arguments:
        """Make the draft a call with the `values` that hooks have given."""
        draft.tool_call = draft.tool_call.model_copy(update={"arguments": values.written})
        _validate(tool, draft)  # For the fingerprint alone.
        return self._with_a_key(tool, draft, values)

    def _with_a_key(self, tool: Tool[Any], draft: CallRecord, values: Arguments) -> Arguments:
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
