"""A provider that gives the answers you wrote down."""

import re
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import anyio

from praval.errors import IncompleteStreamError, PravalError
from praval.models import (
    Citation,
    CitationEvent,
    ContentPart,
    DeltaEvent,
    FinalEvent,
    FinishReason,
    HostedCall,
    HostedCallEvent,
    Logprob,
    MediaEvent,
    ModelEvent,
    ModelRequest,
    ModelResponse,
    ReasoningDeltaEvent,
    ToolCall,
    ToolCallEvent,
    UnknownContent,
    UnknownContentEvent,
    Usage,
)
from praval.models.hosted_tools import HOSTED_TOOLS
from praval.providers.faults import FAULT_OF_THE_TEST, known_failure
from praval.wire.extras import extras_of
from praval.wire.failures import failure_from

_EVERYTHING = (
    "tools",
    "structured_output",
    "reasoning",
    "image_input",
    "file_input",
    "audio_input",
    "logprobs",
    "document_citations",
)


@dataclass(frozen=True)
class Reply:
    """One answer. A `status` of 400 or more fails with `text` as the message; `cut` ends after the text."""

    text: str = ""
    tool_calls: Sequence[ToolCall] = ()
    reasoning: str = ""
    finish_reason: FinishReason = "stop"
    input_tokens: int = 10
    output_tokens: int = 5
    status: int = 200
    cut: bool = False
    delay: float = 0.0
    """Seconds before each piece of text."""
    citations: Sequence[Citation] = ()
    media: Sequence[ContentPart] = ()
    hosted_calls: Sequence[HostedCall] = ()
    logprobs: Sequence[Logprob] = ()
    unknown_content: Sequence[UnknownContent] = ()

    @property
    def pieces(self) -> list[str]:
        """The text, a word at a time."""
        return re.findall(r"\s*\S+|\s+", self.text)


Step = Reply | str | ToolCall | Sequence[ToolCall] | Exception


class ScriptedProvider:
    """Answers each request with the next step. A step that is a function is called with the request.

    A failed assertion or a bug in such a function reaches the test as it is, and so does the
    `AssertionError` of a script that has run out. They are not retried, and nothing falls back.

    Args:
        steps: Each is a string, a `ToolCall` or a list of them, a `Reply`, an exception to raise, or a
            function of the request that gives one of those.
        model: The model's name in responses.
        repeat: The last step answers every later request too. For a run that several processes go on with,
            give one function that decides from the request.

    Example:
        ```python
        model = ScriptedProvider("Paris")
        assert ModelRuntime(model).generate_text("The capital of France?") == "Paris"
        assert len(model.requests) == 1
        ```
    """

    name = "scripted"
    cache_key = "script"
    """To a `Cache`, all scripts with the same `model` are one model."""

    def __init__(
        self, *steps: Step | Callable[[ModelRequest], Step], model: str = "script", repeat: bool = False
    ) -> None:
        self._repeats = repeat
        self.model = model
        self.capabilities: dict[str, Any] = dict.fromkeys(_EVERYTHING, True)
        self.capabilities["hosted_tools"] = tuple(HOSTED_TOOLS)
        self.steps = deque(steps)
        self.requests: list[ModelRequest] = []
        """Every request so far, in order."""

    async def ainvoke(self, request: ModelRequest) -> ModelResponse:
        """The next step, as a whole response."""
        events = [event async for event in self.astream(request)]
        assert events[-1].type == "final"
        return events[-1].response

    async def astream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        """The next step, with its text a word at a time."""
        reply = self._next_reply(request)
        if reply.status >= 400:
            raise failure_from(reply.status, reply.text, {}, self.name)
        if reply.reasoning:
            yield ReasoningDeltaEvent(reply.reasoning)
        for hosted_call in reply.hosted_calls:
            yield HostedCallEvent(hosted_call)
        for call in reply.tool_calls:
            yield ToolCallEvent(call)
        for piece in reply.pieces:
            await anyio.sleep(reply.delay)
            yield DeltaEvent(piece)
        for part in reply.media:
            yield MediaEvent(part)
        for citation in reply.citations:
            yield CitationEvent(citation)
        for unknown in reply.unknown_content:
            yield UnknownContentEvent(unknown)
        if reply.cut:
            raise IncompleteStreamError("The script cut this answer.")
        yield FinalEvent(
            ModelResponse(
                content=reply.text,
                reasoning=reply.reasoning,
                tool_calls=list(reply.tool_calls),
                finish_reason=reply.finish_reason,
                usage=Usage(input_tokens=reply.input_tokens, output_tokens=reply.output_tokens),
                **extras_of(reply),
            )
        )

    def _next_reply(self, request: ModelRequest) -> Reply:
        self.requests.append(request)
        try:
            step = self._next_step(request)
        except Exception as error:
            stands_for_a_provider = isinstance(error, PravalError) or known_failure(error, self.name)
            if not stands_for_a_provider:
                error.add_note(FAULT_OF_THE_TEST)
            raise
        if isinstance(step, Exception):
            raise step
        if isinstance(step, Reply):
            return step
        if isinstance(step, str):
            return Reply(step)
        if isinstance(step, ToolCall):
            return Reply(tool_calls=[step])
        return Reply(tool_calls=step)

    def _next_step(self, request: ModelRequest) -> Step:
        if not self.steps:
            raise AssertionError(f"The script has no step for request {len(self.requests)}. Add one.")
        scripted = self.steps[0] if self._repeats and len(self.steps) == 1 else self.steps.popleft()
        step = scripted(request) if callable(scripted) else scripted
        if isinstance(step, AssertionError):
            raise step
        if not isinstance(step, Reply | str | ToolCall | Sequence | Exception):
            raise AssertionError(
                f"The step for request {len(self.requests)} gave {type(step).__name__}. "
                "Give a string, a ToolCall or a list of them, a Reply or an exception."
            )
        return step
