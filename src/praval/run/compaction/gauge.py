"""How full the window is, by what the provider last reported and an estimate of what has changed since."""

from praval.errors import ContextWindowError
from praval.models import ModelRequest, ModelResponse, Usage
from praval.models.compaction import Abridgement, Measure
from praval.policies.route import Route
from praval.run.compaction.planning import Sizes
from praval.run.compaction.sizes import Scale, estimate_of_text
from praval.run.compaction.windows import Window
from praval.wire.windows import overflow_in

_USUAL_TRIGGER = 0.8
_SAFE_SHARE_OF_THE_ROOM = 0.9
_TARGET_TO_TRIGGER = 0.5 / _USUAL_TRIGGER


class Gauge:
    """That of one run. It begins with what earlier runs of the conversation have learned."""

    def __init__(self, at: float, known: Abridgement) -> None:
        self._at = at
        self.windows = dict(known.windows)
        self.measure = known.measure
        """Of the last prompt that was answered."""
        self.scale = Scale.of(known.measure)
        self.estimate = 0
        """Of the prompt that is about to be sent, before any hook has changed it."""

    def window_of(self, route: Route, request: ModelRequest) -> Window:
        return Window(route, request, self.windows)

    def sizes_for(self, window: Window) -> Sizes | None:
        """As estimates. There are none while the window is unknown."""
        if window.tokens is None or window.room is None:
            return None
        safe = window.room * _SAFE_SHARE_OF_THE_ROOM
        trigger = min(window.tokens * self._at, safe if window.output_limit else window.room)
        target = min(window.tokens / 2, trigger * _TARGET_TO_TRIGGER)
        ceiling = max(trigger, min(window.tokens * _USUAL_TRIGGER, safe))
        return Sizes(*map(self.scale.estimate, (target, trigger, ceiling, window.room)))

    def note_usage(self, usage: Usage, estimate: int, window: Window, replayed: int = 0) -> None:
        """`replayed` tokens of the answer's reasoning will be in the next prompt, and in no estimate."""
        # No tokenizer is so thrifty, so that count is missing, or leaves out what was cached.
        if usage.input_tokens * 4 < estimate or estimate == 0:
            return
        self.measure = Measure(window.model, estimate, usage.input_tokens + replayed)
        self.scale = Scale.of(self.measure)

    def note_answer(self, answer: ModelResponse, window: Window) -> None:
        if answer.hosted_calls:
            return  # Its input is the sum of several passes, each with the results so far.
        reasoning = answer.usage.reasoning_tokens or estimate_of_text(answer.reasoning)
        self.note_usage(answer.usage, self.estimate, window, reasoning if answer.tool_calls else 0)
        window.learn_from_answer(answer.usage.input_tokens)

    def note_refusal(self, error: ContextWindowError, window: Window) -> None:
        stated = overflow_in(str(error))
        expected = self.scale.tokens(self.estimate)
        window.learn_from_refusal(stated, expected, self._accepted_by(window))
        assert window.room is not None
        # Whatever we expected, this prompt did not fit.
        self.scale = Scale(max(self.estimate, 1), stated.prompt or max(expected, window.room + 1))

    def note_silent_cut(self, answer: ModelResponse, window: Window) -> None:
        """The server keeps what fits, so the window is about the most that it has been seen to hold."""
        window.learn(max(answer.usage.input_tokens, self._accepted_by(window)))

    def _accepted_by(self, window: Window) -> int:
        return self.measure.tokens if self.measure and self.measure.model == window.model else 0
