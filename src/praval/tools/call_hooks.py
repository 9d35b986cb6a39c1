"""Take a call through `before_call`, and its outcome through `after_call`."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from praval._json import dumps_whole, loads_whole, mend
from praval.errors import HookError, ToolError
from praval.models import ToolCall
from praval.models.hooks import Stop, ToolResult
from praval.models.tool_context import ToolContext
from praval.tools.checking import checked
from praval.tools.fingerprints import literal_fingerprint
from praval.tools.hook_set import Hook
from praval.tools.results import Outcome
from praval.tools.rewriting import copy_of, is_same, rewritten
from praval.tools.snapshots import snapshot, with_earlier_defaults
from praval.tools.structure import Arguments
from praval.tools.tool import Tool

_RULINGS = (Stop, ToolError)


async def guarded(
    hooks: Sequence[Hook], tool: Tool[Any], tool_call: ToolCall, values: Arguments, context: ToolContext
) -> Arguments:
    """The values that the hooks let through: `values` itself, unless one has changed them.

    Raises `Stop`, `HookError`, a hook's `ToolError`, or what validating the changed arguments raises.
    """
    waiting = deque(hooks)
    have_let_pass: list[Hook] = []
    while waiting:
        hook = waiting.popleft()
        written = await _changed_by(hook, tool_call, values, context)
        if written is None:
            have_let_pass.append(hook)
            continue
        values = with_defaults_of(values, tool, written)
        # They judged other arguments. Without a second look, a request's hook could undo a runtime's guard.
        waiting.extend(have_let_pass)
        have_let_pass = []
    return values


def with_defaults_of(earlier: Arguments, tool: Tool[Any], written: dict[str, Any]) -> Arguments:
    """Validate other arguments for the same call, and keep what its default factories have made."""
    values, _ = checked(tool, written)
    taken = snapshot(earlier, earlier.written)
    with_defaults: Arguments = with_earlier_defaults(values, written, earlier.written, taken)
    return with_defaults


async def _changed_by(
    hook: Hook, tool_call: ToolCall, values: Arguments, context: ToolContext
) -> dict[str, Any] | None:
    """The arguments as JSON, if the hook has returned others or has changed its copy in place."""
    copied = dict(copy_of(values, values.written))
    shown = tool_call.model_copy(update={"arguments": copied})
    returned = await hook.ask(shown, context, may_raise=_RULINGS)
    if isinstance(returned, ToolCall) and returned.name == tool_call.name:
        returned = returned.arguments
    if returned is not None and not isinstance(returned, Mapping):
        raise hook.misuse(returned, "a dict of arguments or None. To refuse the call, raise ToolError")
    arguments = copied if returned is None else dict(returned)
    try:
        if is_same(arguments, values):
            return None
        written: dict[str, Any] = loads_whole(dumps_whole(rewritten(arguments, values, values.written)))
    except (ValueError, RecursionError) as error:
        raise HookError(
            f"{hook.name} gave arguments that JSON cannot hold. Pass such objects to a tool in `deps`."
        ) from error
    return None if is_written_alike(written, values.written) else written


def is_written_alike(one: dict[str, Any], other: dict[str, Any]) -> bool:
    return literal_fingerprint("", one) == literal_fingerprint("", other)  # To Python, 1 equals True.


async def reviewed(
    hooks: Sequence[Hook],
    tool_call: ToolCall,
    outcome: Outcome,
    context: ToolContext,
    on_stop: Callable[[Stop], None],
) -> Outcome:
    """The outcome as the hooks leave it. Raises `HookError`."""
    for hook in hooks:
        result = ToolResult(outcome.content, outcome.error is not None, outcome.value, outcome.error)
        try:
            returned = await hook.ask(tool_call, result, context, may_raise=_RULINGS)
        except Stop as stop:
            on_stop(stop)  # The result is still recorded, so a later hook must still get to redact it.
        except ToolError as error:
            outcome = Outcome.failed(error)
        else:
            if returned is not None and returned is not result:
                outcome = _replaced(hook, outcome, returned)
    return outcome


def _replaced(hook: Hook, outcome: Outcome, returned: Any) -> Outcome:
    error = outcome.error
    if isinstance(returned, ToolResult):
        error = (error or ToolError(mend(returned.text))) if returned.is_error else None
        returned = returned.content
    try:
        replacement = Outcome.returned(returned)
    except Exception as failure:  # An iterator of the hook's has raised.
        raise hook.misuse(returned, "what a tool may return") from failure
    if replacement.error is not None:
        raise hook.misuse(returned, "what a tool may return, which JSON must hold") from replacement.error
    return Outcome(replacement.content, replacement.value, error)
