"""Turn pydantic's findings into sentences that name the cause and the cure."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import ValidationError

# Names that other clients use, which no spelling distance would find.
_ELSEWHERE = {
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "response_format": "response_schema",
    "reasoning_effort": "reasoning",
    "extra_body": "provider_options",
    "prompt": "messages",
    "parts": "content",
    "vision": "image_input",
    "images": "image_input",
    "multimodal": "image_input",
}

# What people pass as a field of a request, though it is set in another place.
_SET_ELSEWHERE = {
    "conversation": "Pass it to Agent(...), or use agent.for_conversation(...).",
    "model": "Pass it to ModelRuntime(...), or use runtime.with_options(model=...).",
    "system": "Put it first in the messages, with the role 'system', or use Agent(system_message=...).",
    "timeout": "Pass timeouts=Timeouts(total=...) to ModelRuntime(...).",
    "store": "Pass it to ModelRuntime(...).",
    "tenant": "Use runtime.with_options(tenant=...), or pass it to a worker's start.",
}


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `name`, or else all of them."""
    names = sorted(known)
    if _ELSEWHERE.get(name) in names:
        return f"Did you mean {_ELSEWHERE[name]!r}?"
    if name in _SET_ELSEWHERE and "run_id" in names:
        return _SET_ELSEWHERE[name]
    if close := get_close_matches(name.lower(), names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Known names: {', '.join(names) or 'none'}."


def describe(error: ValidationError, fields: Iterable[str] = ()) -> list[str]:
    """One sentence for each finding. Inputs are left out, since they may be large or private."""
    findings: dict[str, str] = {}
    for finding in error.errors(include_url=False, include_input=False):
        # Besides fields and positions, a location names the branches of unions.
        steps = [step for step in finding["loc"] if not _names_a_branch(step)]
        where = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".")
        if finding["type"] == "extra_forbidden":
            hint = f" {suggest(where, fields)}" if len(steps) == 1 else ""
            findings[where] = f"{where}: unknown name.{hint}"
        else:
            message = finding["msg"].removeprefix("Value error, ").rstrip(".")
            findings.setdefault(where, f"{where}: {message}." if where else f"{message}.")
    # A finding about a part says more than those about what holds it.
    parents = {parent for where in findings for parent in _parents_of(where)}
    return [sentence for where, sentence in findings.items() if where not in parents]


def _parents_of(where: str) -> list[str]:
    """For `a.b[0]`, these are `a` and `a.b`."""
    return [where[:position] for position, mark in enumerate(where) if mark in ".["]


def _names_a_branch(step: int | str) -> bool:
    return isinstance(step, str) and ("[" in step or step in ("str", "int", "bool", "constrained-int"))
