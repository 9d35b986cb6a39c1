"""Have a model summarise the old part of a history, in as many pieces as its window needs."""

from collections import deque
from collections.abc import Callable, Iterable
from contextlib import aclosing, suppress
from typing import Any, NamedTuple

from praval.cache.turns import as_first_given
from praval.errors import CapabilityError, ContextWindowError, InvalidRequestError, ProviderError
from praval.models import AttemptRecord, FinalEvent, ModelRequest, ModelResponse
from praval.models.lender import Lender
from praval.run.compaction.shortening import cut_text
from praval.run.compaction.signs import was_cut_silently
from praval.run.compaction.sizes import bytes_in, estimate_of_messages, estimate_of_text
from praval.run.compaction.windows import Window
from praval.run.compaction.wording import summary_prompt, transcript_of_summary
from praval.run.model_turns import ModelTurns
from praval.wire.turn import BYTES_PER_TOKEN
from praval.wire.windows import overflow_in

_MOST_WORDS = 1500
_FEWEST_WORDS = 30
_TOKENS_PER_WORD = 2
"""More than a word has, since models overrun the length that they are asked for."""
_HIGHEST_OUTPUT_LIMIT = 16_000
"""Well above a summary's length, since reasoning counts too."""
_USABLE_SHARE = 0.85
_MOST_OVERFLOWS = 4
_OPTIONS_FOR_TOOLS = ("tools", "tool_choice", "parallel_tool_calls", "toolConfig", "mcp_servers")


class SummaryFailed(Exception):
    """Its text says why."""


class _SilentCut(ContextWindowError):
    """A server has answered without reading the whole prompt."""


class Passage(NamedTuple):
    text: str
    end: int | None
    """The position up to which it tells the history, unless it stops in the middle of a round."""
    follows_the_task: bool
    """Only then is the task shown too. A summary that quoted a later message would outlive its deletion."""


class Brief(NamedTuple):
    """What one compaction wants of its summary."""

    task: str
    size: int
    """In tokens, as is `window`, which is that of the model that will read it."""
    window: int
    slope: float
    """The tokens that the conversation has had for each one that we estimate."""
    is_urgent: bool
    """The run cannot go on without it, so a piece that fails gets a second try, at half the length."""


class Summariser:
    """Writes the summary of one compaction. What it learns of a window goes into `windows`."""

    def __init__(
        self,
        side_turns: Callable[[Lender | None], ModelTurns],
        lender: Lender | None,
        request: ModelRequest,
        windows: dict[str, int],
        brief: Brief,
    ) -> None:
        self._attempts: list[AttemptRecord] = []
        self._turns = side_turns(lender)
        self._turns.judge_by(self._flaw_in)
        self._settings = ModelRequest(messages="-", **_fields_for(request, is_own_model=lender is None))
        self._windows = windows
        self._brief = brief
        self._slope = brief.slope
        self._overflows = 0
        self._must_be_short = False
        self._may_have_outgrown_its_room = True
        """The summary so far may have been written for a larger window than this model's."""

    async def extend(self, summary: str, passages: deque[Passage]) -> tuple[str, int | None]:
        """Take the first few passages. Gives the summary with those in it, and the last one's end."""
        has_a_second_try = self._brief.is_urgent
        while True:
            if self._may_have_outgrown_its_room and estimate_of_text(summary) > self._room() // 2:
                passages.appendleft(passages[0]._replace(text=transcript_of_summary(summary), end=None))
                summary = ""
            self._may_have_outgrown_its_room = False
            request, taken = self._request(summary, passages)
            try:
                return self._summary_in(await self._answer_to(request)), taken[-1].end
            except ContextWindowError as error:
                self._learn_from(error, request)
            except (SummaryFailed, ProviderError, InvalidRequestError) as error:
                if not has_a_second_try:
                    raise SummaryFailed(str(error)) from None
                has_a_second_try = False
                self._must_be_short = True
            passages.extendleft(reversed(taken))

    def take_attempts(self) -> list[AttemptRecord]:
        """The requests that it has sent since this was last called, however they ended."""
        attempts = self._attempts
        self._attempts = []
        return attempts

    def _window_for(self, request: ModelRequest) -> Window:
        return Window(self._turns.route, request, self._windows)

    def _window(self) -> int:
        """Until more is known, the model is taken to hold as much as the run's own."""
        return self._window_for(self._settings).tokens or self._brief.window

    def _output_limit(self) -> int:
        highest = self._turns.route.profile.capabilities.output_limit or _HIGHEST_OUTPUT_LIMIT
        return min(self._window() // 4, self._brief.window // 4, highest, _HIGHEST_OUTPUT_LIMIT)

    def _room(self) -> int:
        """The highest estimate that a prompt may have."""
        return int((self._window() - self._output_limit()) * _USABLE_SHARE / self._slope)

    def _request(self, summary: str, passages: deque[Passage]) -> tuple[ModelRequest, list[Passage]]:
        output_limit = self._output_limit()
        words = min(self._brief.size, output_limit) // _TOKENS_PER_WORD
        words = max(min(words, _MOST_WORDS), _FEWEST_WORDS)
        if self._must_be_short:
            words //= 2

        room = self._room()
        task = (
            cut_text(self._brief.task, room * BYTES_PER_TOKEN // 2) if passages[-1].follows_the_task else ""
        )
        spare = room - estimate_of_messages(summary_prompt(task, summary, "", words))
        taken = _take(passages, max(spare, room // 8, 1) * BYTES_PER_TOKEN)
        if not taken[-1].follows_the_task:
            task = ""
        messages = summary_prompt(task, summary, "".join(passage.text for passage in taken), words)
        return self._settings.replace(messages=messages, max_output_tokens=output_limit), taken

    async def _answer_to(self, request: ModelRequest) -> ModelResponse:
        turns = self._turns
        try:
            turns.check(request)
        except CapabilityError:  # An adapter that takes only text cannot be given a limit.
            request = request.replace(max_output_tokens=None)
            turns.check(request)
        try:
            async with aclosing(turns.take(request)) as batches:
                async for events in batches:
                    if events and isinstance(events[-1], FinalEvent):
                        answer = as_first_given(events[-1].response)
        finally:
            self._attempts += turns.unfinished().attempts
        if was_cut_silently(request, answer, turns.route, None):
            self._window_for(request).learn(answer.usage.input_tokens)
            raise _SilentCut(f"{turns.route.target} read only a part of what it was to summarise.")
        return answer

    def _summary_in(self, answer: ModelResponse) -> str:
        if flaw := self._flaw_in(answer):
            raise SummaryFailed(f"The summary from {answer.provider}:{answer.model} {flaw}.")
        return answer.content.strip()

    def _flaw_in(self, answer: ModelResponse) -> str | None:
        if answer.finish_reason != "stop":
            return f"ended with {answer.finish_reason!r}"
        if not answer.content.strip():
            return "was empty"
        if estimate_of_text(answer.content) > self._brief.window // 3:
            return "was too long to be of use"
        return None

    def _learn_from(self, error: ContextWindowError, request: ModelRequest) -> None:
        self._overflows += 1
        self._may_have_outgrown_its_room = True
        if self._overflows > _MOST_OVERFLOWS:
            raise SummaryFailed(str(error)) from None
        if isinstance(error, _SilentCut):
            return
        stated = overflow_in(str(error))
        estimate = estimate_of_messages(request.messages)
        window = self._window_for(request)
        before = self._window()
        window.learn_from_refusal(stated, int(estimate * self._slope), accepted=0)
        if self._window() >= before:  # The window is right, so this text has more tokens than most.
            self._slope = max(self._slope * 1.5, (stated.prompt or 0) / estimate)


def require_usable(turns: ModelTurns, request: ModelRequest) -> None:
    """Raise the `ConfigurationError` that a summary by another runtime's model would end the run with."""
    with suppress(ProviderError, InvalidRequestError):  # A run outlives these.
        turns.check(ModelRequest(messages="-", **_fields_for(request, is_own_model=False)))


def _fields_for(request: ModelRequest, *, is_own_model: bool) -> dict[str, Any]:
    """The run's settings that also hold for its summaries. Provider options may say where data can go."""
    fields: dict[str, Any] = {"metadata": request.metadata, "deps": request.deps, "prompt_cache": False}
    fields["cache"] = request.cache
    if is_own_model:
        fields["capabilities"] = request.capabilities
    if is_own_model and request.provider_options:
        fields["provider_options"] = {
            provider: {name: value for name, value in options.items() if name not in _OPTIONS_FOR_TOOLS}
            for provider, options in request.provider_options.items()
        }
    return fields


def _take(passages: deque[Passage], size: int) -> list[Passage]:
    """As many as fit in `size` bytes. One that is too long by itself is split."""
    if bytes_in(passages[0].text) > size:
        passages.extendleft(reversed(list(_split(passages.popleft(), size))))
    taken = [passages.popleft()]
    spare = size - bytes_in(taken[0].text)
    while passages and bytes_in(passages[0].text) <= spare:
        spare -= bytes_in(passages[0].text)
        taken.append(passages.popleft())
    return taken


def _split(passage: Passage, size: int) -> Iterable[Passage]:
    text = passage.text
    length = max(size * len(text) // bytes_in(text), 1)
    for start in range(0, len(text), length):
        is_last = start + length >= len(text)
        yield passage._replace(text=text[start : start + length], end=passage.end if is_last else None)
