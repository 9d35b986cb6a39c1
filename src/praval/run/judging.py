"""Whether a run could use a turn. A cache asks this before it keeps one, and before it gives one."""

import copy
from collections.abc import Callable
from typing import Any

from praval.errors import StructuredOutputError, ToolChoiceError
from praval.models import ModelResponse, ToolCall
from praval.run import answers
from praval.run.assignment import Assignment
from praval.run.structured import Output
from praval.schemas.reading import read_arguments
from praval.schemas.validators import json_schema_checker
from praval.tools.checking import checked


class StepJudge:
    """It holds turns to one step's schema, tools and tool choice."""

    def __init__(self, step: Assignment) -> None:
        self._step = step
        self._parsed: tuple[str, Any] | None = None

    def flaw_in(self, turn: ModelResponse) -> str | None:
        try:
            answers.require_choice(self._step.request.tool_choice, turn)
        except ToolChoiceError:
            return "ignored tool_choice"
        for call in turn.tool_calls:
            if not self._fits(call):
                return f"has a call to {call.name!r} that fits no tool"
        output = self._step.output
        if output is None or turn.tool_calls:
            return None
        try:
            is_valid = not isinstance(self.parse(turn, output), answers.Misfit)
        except StructuredOutputError:
            is_valid = False
        return None if is_valid else "does not fit response_schema"

    def parse(self, turn: ModelResponse, output: Output) -> Any:
        """As `answers.parse`. The run asks too, and a user's validators should run once."""
        if self._parsed is None or self._parsed[0] is not turn.content:
            self._parsed = (turn.content, answers.parse(turn, output))
        return self._parsed[1]

    def _fits(self, call: ToolCall) -> bool:
        spec = next((spec for spec in self._step.specs if spec.name == call.name), None)
        if spec is None:
            return False
        tool = self._step.tools.get(call.name)
        if tool is None:
            return _passes(lambda: json_schema_checker(spec.parameters)(call.arguments))
        arguments = copy.deepcopy(call.arguments)  # A validator may edit them.
        if _passes(lambda: checked(tool, arguments)):
            return True
        return _passes(lambda: checked(tool, read_arguments(arguments, spec.parameters)))


def _passes(check: Callable[[], object]) -> bool:
    try:
        check()
    except Exception:  # A user's validator may raise anything. The run meets that again, and deals with it.
        return False
    return True
