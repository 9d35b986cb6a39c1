"""Make a turn of whatever a user's adapter yields or returns."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from praval.errors import InvalidResponseError
from praval.models import (
    Citation,
    DeltaEvent,
    FinalEvent,
    ModelEvent,
    ModelResponse,
    ToolCall,
    ToolCallDeltaEvent,
)
from praval.models.messages import count_outputs
from praval.providers.attempt import downgrade_in
from praval.providers.open_streams import bound
from praval.wire.extras import Extras, extras_of, without_offsets
from praval.wire.pieces import OpenCall
from praval.wire.turn import Turn

_STREAMED_TO_A_WRAPPER: ContextVar[set[str] | None] = ContextVar("praval_streamed", default=None)


def note_streamed(*texts: str) -> None:
    """Tell the reader of a wrapper's answer, if there is one, which texts that wrapper got in deltas."""
    streamed = _STREAMED_TO_A_WRAPPER.get()
    if streamed is not None:
        streamed.update(filter(None, texts))


def events_in(item: Any, who: str) -> Iterator[ModelEvent]:
    """An adapter yields events, strings or its response, singly or in lists that arrived together."""
    together = item if isinstance(item, list) else [item]
    for one in together:
        if isinstance(one, str):
            yield DeltaEvent(one)
        elif isinstance(one, ModelResponse):
            yield FinalEvent(one)
        elif getattr(one, "type", None) is not None:
            yield one
        else:
            raise InvalidResponseError(f"{who} yielded {type(one).__name__}; yield events or strings.")


def response_in(answer: Any, who: str) -> ModelResponse:
    """An adapter returns a response or a string."""
    if isinstance(answer, str):
        return ModelResponse(content=answer)
    if not isinstance(answer, ModelResponse):
        raise InvalidResponseError(
            f"{who} returned {type(answer).__name__}; return a ModelResponse or a string."
        )
    return answer


class AnswerReader:
    """The decoder for a user's adapter: it writes events, or a whole response, into a turn.

    Text that has streamed is the answer's text, since the caller has seen it. For all else, the final
    response has the last word.

    A wrapper mostly passes on the `final` event that it was given, whose text is that of the deltas before
    the wrapper changed or dropped them. So such text never counts, and text that the wrapper wrote does.
    """

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.response: ModelResponse | None = None
        """The adapter's own, once it has given one."""
        self._has_text = False
        self._streamed_to_wrapper: set[str] = set()
        self._is_a_wrappers = False
        self._held_citations: list[Citation] = []
        """A wrapper's wait for its end, when it is known whether their offsets still hold."""
        self._arriving: dict[str, OpenCall] = {}
        # By the adapter's ids, which the turn replaces where they are missing or taken.
        self._calls: dict[str, list[OpenCall]] = {}

    def watching_wrapper(self) -> AbstractContextManager[None]:
        """Put this around each step of a wrapper's stream."""
        self._is_a_wrappers = True
        return bound(_STREAMED_TO_A_WRAPPER, self._streamed_to_wrapper)

    def take(self, item: Any) -> None:
        turn = self.turn
        for event in events_in(item, turn.provider):
            match event.type:
                case "delta":
                    self._has_text = True
                    turn.add_text(event.delta)
                case "reasoning_delta":
                    turn.add_reasoning(event.delta)
                case "tool_call_delta":
                    self._take_arguments(event)
                case "tool_call":
                    self._take_call(event.tool_call)
                case "citation" if self._is_a_wrappers:
                    self._held_citations.append(event.citation)
                case "citation":
                    turn.add_citation(event.citation)
                case "media":
                    turn.add_media(event.media)
                case "hosted_call":
                    turn.add_hosted_call(event.hosted_call)
                case "unknown_content":
                    turn.add_unknown(event.unknown_content.kind, event.unknown_content.data)
                case "usage":
                    turn.usage = event.usage
                case "downgrade":
                    turn.note_downgrade(downgrade_in(event))
                case "final":
                    self.take_whole(event.response)
                # The other kinds describe a run, and only the runtime sends them.

    def take_whole(self, answer: Any) -> None:
        turn = self.turn
        response = response_in(answer, turn.provider)
        self.response = response
        superseded = self._streamed_to_wrapper
        if not turn.reasoning.parts and response.reasoning not in superseded:
            turn.add_reasoning(response.reasoning)
        if response.content and response.content not in superseded:
            if not self._has_text:
                turn.add_text(response.content)
            elif superseded:
                turn.replace_text(response.content)
        # A response that has `attempts` began as one of ours, so it lacks calls only if they were taken out.
        if response.tool_calls or response.attempts:
            self._settle_calls(response.tool_calls)
        turn.take_details(response)
        self._settle_extras(response)

    def finish(self) -> None:
        """A stream that simply ends counts as whole."""
        if self.response is None:
            for citation in self._held_citations:
                self.turn.add_citation(without_offsets(citation))
        if self.turn.finish is None:
            self.turn.finished(None)
        self.turn.close()

    def streamed_calls(self) -> list[ToolCall]:
        """The calls that came in events, in order, under the adapter's own ids."""
        ids = {opened: id for id, calls in self._calls.items() for opened in calls}
        return [opened.closed().model_copy(update={"id": ids[opened]}) for opened in self.turn.calls]

    def _settle_extras(self, response: ModelResponse) -> None:
        """A wrapper may have edited the response, whose message still has what the model gave."""
        turn = self.turn
        given = Extras(**extras_of(response))
        original = response.messages[-1] if response.messages else None
        if given.is_empty and not response.attempts:
            given = Extras(**turn.extras.fields())
            given.citations += self._held_citations
        if original is not None and count_outputs(original) and extras_of(original) != given.fields():
            turn.forget_state()
        if given.is_empty and not turn.has_extras:
            return
        written = original.text if original else response.content or str(turn.text)
        if str(turn.text) != written:
            given.citations = list(map(without_offsets, given.citations))
            given.logprobs = []
            turn.forget_state()
        turn.replace_extras(given)

    def _take_arguments(self, event: ToolCallDeltaEvent) -> None:
        if event.id not in self._arriving:
            opened = self.turn.open_call(event.id, event.name)
            self._arriving[event.id] = opened
            self._calls.setdefault(event.id, []).append(opened)
        self.turn.add_arguments(self._arriving[event.id], event.delta)

    def _take_call(self, call: ToolCall) -> None:
        came_in_pieces = self._arriving.pop(call.id, None) is not None
        if not came_in_pieces:
            self._calls.setdefault(call.id, []).append(self._add(call))

    def _settle_calls(self, calls: list[ToolCall]) -> None:
        """Make these the turn's calls. One that has streamed keeps the id that the caller was shown."""
        settled = []
        for call in calls:
            streamed = self._calls.get(call.id)
            opened = streamed.pop(0) if streamed else self._add(call)
            settled.append((opened.id, call))
        self.turn.replace_calls(settled)

    def _add(self, call: ToolCall) -> OpenCall:
        return self.turn.add_call(call.id, call.name, call.malformed_arguments or call.arguments)
