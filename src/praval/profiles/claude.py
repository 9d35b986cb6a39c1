"""What Anthropic's Messages API refuses on every model, beyond what a profile can say."""

import re

from praval.models import ToolSpec
from praval.profiles.dialogue import Dialogue
from praval.profiles.findings import Findings
from praval.profiles.resolution import Target
from praval.profiles.signatures import calls_began_without_thinking

_LEAST_TOP_P = 0.95
"""While the model thinks."""
_PARAMETER_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def check_for_claude(findings: Findings, dialogue: Dialogue) -> None:
    """It comes last, when the request's tools and history have been fitted to the model."""
    request = findings.request
    target = findings.profile.target
    if any(not text.strip() for text in request.stop or ()):
        findings.refuse(f"{target} takes no `stop` string that is only white space; change or remove it.")
    if request.tools:
        findings.refuse(*dialogue.tools.once(_parameter_problems, target))
    if findings.uses("reasoning") and request.top_p is not None and request.top_p < _LEAST_TOP_P:
        findings.drop_or_refuse("top_p", f"{target} needs `top_p` of {_LEAST_TOP_P} or more to reason")
    if findings.uses("reasoning_budget") and not findings.has_problems:
        _check_start_of_reasoning(findings, dialogue)


def _check_start_of_reasoning(findings: Findings, dialogue: Dialogue) -> None:
    target = findings.profile.target
    reason = f"{target} cannot begin to reason in the middle of a turn"
    if dialogue.messages[-1].role == "assistant":
        findings.drop_or_refuse("reasoning", reason)
    elif calls_began_without_thinking(dialogue, target):
        # Another model made these calls, and refusing would leave their results unread for good.
        findings.drop("reasoning", reason)


def _parameter_problems(tools: list[ToolSpec], target: Target) -> list[str]:
    problems = []
    for tool in tools:
        for name in tool.parameters["properties"]:
            if not _PARAMETER_NAME.fullmatch(name):
                problems.append(
                    f"{target} needs the parameter {name!r} of {tool.name!r} to be 1 to 64 ASCII letters, "
                    "digits, '_', '.' or '-'; rename it, or leave the tool out."
                )
    return problems
