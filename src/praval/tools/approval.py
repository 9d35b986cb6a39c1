"""Whether a person must approve a call."""

import inspect
import logging
from collections.abc import Callable
from typing import Any

from praval.models import ToolCall
from praval.models.tool_context import ToolContext
from praval.tools.checking import rewind_iterators
from praval.tools.policy import ToolPolicy, listed
from praval.tools.structure import Arguments
from praval.tools.tool import Tool

log = logging.getLogger("praval")

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


async def needs_approval(
    tool: Tool[Any], policy: ToolPolicy, tool_call: ToolCall, values: Arguments, context: ToolContext
) -> bool:
    """By the tool's own rule or by the policy's. A predicate that fails says yes."""

    async def ask(predicate: Callable[..., Any], subject: Any) -> bool:
        try:
            verdict = _call(predicate, subject, context)
            return bool(await verdict if inspect.isawaitable(verdict) else verdict)
        finally:
            if tool.signature.has_iterators:
                rewind_iterators(values, values.written)

    own_rule = tool.requires_approval
    policy_rule = policy.requires_approval
    try:
        by_own_rule = await ask(own_rule, dict(values)) if callable(own_rule) else own_rule
        if by_own_rule:
            return True
        if callable(policy_rule):
            return await ask(policy_rule, tool_call.model_copy(update={"arguments": dict(values)}))
        return listed(tool_call.name, policy_rule)
    except Exception:
        log.warning(
            "The approval predicate for %s failed, so approval is required.", tool.name, exc_info=True
        )
        return True


def _call(predicate: Callable[..., Any], subject: Any, context: ToolContext) -> Any:
    """It gets the context if it has a second parameter without a default."""
    try:
        parameters = list(inspect.signature(predicate).parameters.values())
    except ValueError:  # Some built-ins, such as `bool`, have no signature.
        parameters = []
    for parameter in parameters[1:]:
        if parameter.default is parameter.empty and parameter.kind in _POSITIONAL:
            return predicate(subject, context)
        if parameter.default is parameter.empty and parameter.kind is parameter.KEYWORD_ONLY:
            return predicate(subject, **{parameter.name: context})
    return predicate(subject)
