"""One assistant turn, assembled as it arrives. Every decoder writes into this."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from praval._json import dumps_whole, mend, whole_characters
from praval.errors import IncompleteStreamError, InvalidResponseError, ProviderError
from praval.models import (
    AttemptRecord,
    DeltaEvent,
    Downgrade,
    FinishReason,
    ModelMessage,
    ModelResponse,
    ProviderState,
    ToolCall,
    ToolCallDeltaEvent,
    Usage,
)
from praval.models.bill import PLAIN, UNREADABLE
from praval.models.messages import checksum_of, count_outputs
from praval.models.usage import UNREPORTED
from praval.profiles.dialogue import Dialogue
from praval.wire.extras import Extras
from praval.wire.finish_reasons import failure_meant_by, finish_reason_of, says_calls_follow
from praval.wire.pieces import OpenCall
from praval.wire.repeated_calls import RepeatedCalls, replaces_placeholder
from praval.wire.turn_output import TurnOutput

BYTES_PER_TOKEN = 4


class Turn(TurnOutput):
    """What the model has written so far, and what its reply has said about it.

    Decoders fill it piece by piece. It holds the rules that they share: ids that are unique in the
    conversation, and that only a finished turn enters the history.
    """

    # Few turns change these, so they cost nothing until one does.
    id: str | None = None
    refusal = ""
    usage: Usage = UNREPORTED
    bill = PLAIN
    reported_total = 0
    """For a server that gives the sum of the tokens, and not its parts."""
    raw_finish: str | None = None
    finish: FinishReason | None = None
    failure: ProviderError | None = None
    """A finish reason that means failure. It is raised at the end, once usage has arrived."""
    continuation: str | None = None
    """Set when the provider asks for another request to finish this turn."""
    headers: Mapping[str, str] = {}
    downgrades: tuple[Downgrade, ...] = ()
    """Those that the reply itself brought about."""
    _result: Any = None
    _is_from_a_server = False
    """A server may send one call twice. An adapter's calls stand as it gives them."""
    _came_with_state = False
    _needs_reason: str | None = None
    """Why this turn is not whole unless it names a finish reason."""
    _taken_ids: set[str] | None = None

    def __init__(
        self,
        provider: str,
        model: str,
        tag: str,
        think_tags: str = "off",
        history: Dialogue | None = None,
        reserve_id: Callable[[str], bool] | None = None,
    ) -> None:
        """`reserve_id` takes an id for this turn, unless a turn that runs beside it has that id."""
        super().__init__(think_tags)
        self.provider = provider
        self.model = model
        self._tag = tag
        self._history = history
        self._reserve_id = reserve_id
        self.calls: list[OpenCall] = []
        self.items: list[dict[str, Any]] = []
        """The provider's own record, kept only if it holds more than the text and the calls."""

    @property
    def size(self) -> int:
        """The characters that the model has written."""
        return sum(len(part) for pieces in (self.text, self.reasoning, *self.calls) for part in pieces.parts)

    @property
    def pieces(self) -> int:
        """How many pieces have arrived. A server sends at least a token in each."""
        return sum(len(pieces.parts) for pieces in (self.text, self.reasoning, *self.calls))

    @cached_property
    def _repeats(self) -> RepeatedCalls:
        return RepeatedCalls()

    def reply_began(self, headers: Mapping[str, str], *, always_names_a_reason: bool) -> None:
        self.headers = headers
        self._is_from_a_server = True
        if always_names_a_reason:
            self._needs_reason = "It named no finish reason, which this server gives for every whole answer."

    def note_unrecognised(self, text: str) -> None:
        self._needs_reason = f"It named no finish reason, and held something unknown: {text.strip()}"

    def note_downgrade(self, change: Downgrade) -> None:
        self.downgrades += (change,)

    def lose_bill(self) -> None:
        """The reply's usage cannot be read, so its cost is unknown."""
        self.bill = UNREADABLE

    def go_on_from(self, earlier: "Turn") -> None:
        """Begin with all that a paused turn holds."""
        self.text.parts.append(str(earlier.text))
        self.reasoning.parts.append(str(earlier.reasoning))
        self.calls = list(earlier.calls)
        self.items = list(earlier.items)
        if earlier.has_extras:
            self._extras = Extras(**earlier.extras.fields())

    def open_call(self, id: str | None, name: str) -> OpenCall:
        """The id is kept unless it is missing or already used in this conversation."""
        wire_id = mend(str(id)) if id else None
        call = OpenCall(self._free_id(wire_id), whole_characters(name))
        self.calls.append(call)
        if wire_id and self._is_from_a_server:
            self._repeats.note(call, wire_id)
        return call

    def _free_id(self, id: str | None) -> str:
        if self._taken_ids is None:
            self._taken_ids = {call.id for call in self.calls}
        is_in_history = self._history is not None and id in self._history.call_ids
        if not id or id in self._taken_ids or is_in_history or not self._reserve(id):
            id = f"call_{os.urandom(12).hex()}"
        self._taken_ids.add(id)
        return id

    def _reserve(self, id: str) -> bool:
        return self._reserve_id is None or self._reserve_id(id)

    def add_arguments(self, call: OpenCall, piece: str) -> None:
        piece = call.whole(piece)
        if call.parts and not piece:
            return
        if replaces_placeholder(call, piece):
            call.parts.clear()
        call.parts.append(piece)
        if call not in self._repeats.suspects:
            self.events.append(ToolCallDeltaEvent(call.id, call.name, piece))

    def add_call(self, id: str | None, name: str, arguments: Any) -> OpenCall:
        call = self.open_call(id, name)
        self.add_arguments(call, _written(arguments))
        return call

    def withdraw_call(self, call: OpenCall) -> None:
        self.calls.remove(call)
        self._repeats.forget(call)

    def replace_calls(self, calls: Sequence[tuple[str, ToolCall]]) -> None:
        """Have just these calls, each under the id that `open_call` gave it. No event is sent."""
        self.calls = []
        for id, call in calls:
            opened = OpenCall(id, whole_characters(call.name))
            opened.parts.append(whole_characters(_written(call.malformed_arguments or call.arguments)))
            self.calls.append(opened)

    def take_details(self, response: ModelResponse) -> None:
        """Take all but the output from the response of a user's adapter."""
        if response.usage.total_tokens:
            self.usage = response.usage
        self.id = response.id
        self.model = response.model or self.model
        self.refusal = response.refusal or ""
        self.finish = response.finish_reason
        # The provider's word for a turn with calls is no longer true once a wrapper has taken them out.
        has_lost_its_calls = not self.calls and says_calls_follow(response.raw_finish_reason)
        is_edited = has_lost_its_calls and bool(response.attempts)
        self.raw_finish = None if is_edited else response.raw_finish_reason
        self.downgrades += tuple(response.downgrades)
        state = response.messages[-1].provider_state if response.messages else None
        if state is not None:
            self.items = state.items
            self._tag = state.provider
            self._came_with_state = True

    def forget_state(self) -> None:
        """For a turn that a wrapper has edited. The provider's record would bring back what it took out."""
        self.items = []
        self._came_with_state = False

    def finish_job(self, result: Any) -> None:
        """A job has no output. What it has read from its reply becomes the response's `parsed`."""
        self._result = result
        self.finish = "stop"

    def note_item_of(self, call: OpenCall, item: dict[str, Any]) -> None:
        """`item` is the entry of `items` that stands for `call`."""
        self._repeats.items[call] = item

    def drop_repeated_calls(self) -> None:
        """Settle the calls whose id had been used before: each is dropped, or is shown at last."""
        repeats = self._repeats
        if not repeats.suspects:
            return
        dropped = repeats.find()
        their_items = {id(repeats.items[call]) for call in dropped if call in repeats.items}
        self.items = [item for item in self.items if id(item) not in their_items]
        self.calls = [call for call in self.calls if call not in dropped]
        for call in self.calls:
            if call in repeats.suspects:
                self.events.append(ToolCallDeltaEvent(call.id, call.name, str(call)))
        repeats.suspects.clear()

    def finished(
        self, raw: str | None, reasons: Mapping[str, FinishReason] | None = None, details: object = None
    ) -> None:
        """`reasons` has the words that mean something else on this provider than they usually do.

        `details` is what the provider says about a reason that means failure.
        """
        self.raw_finish = whole_characters(raw) if raw else None
        if not raw:
            self.finish = "stop"
        elif reasons and raw in reasons:
            self.finish = reasons[raw]
        else:
            self.finish = finish_reason_of(raw)
            if self.finish == "other":
                self.failure = self.failure or failure_meant_by(raw, self.provider, details)

    def finished_without_reason(self, output_limit: int | None) -> None:
        """The reply reached its end and named no reason. It is whole unless it shows otherwise."""
        if self.finish is not None:
            return
        if output_limit is not None and self._tokens_written() >= output_limit:
            self.finish = "length"
        elif self._looks_whole():
            self.finish = "stop"

    def _tokens_written(self) -> int:
        """The server's final count, or else an estimate."""
        counted = self.usage.output_tokens
        if counted and self.usage.complete:
            return counted
        return max(counted, self.pieces, self.size // BYTES_PER_TOKEN)

    def _looks_whole(self) -> bool:
        if self.calls:
            # A call with no arguments yet may have been cut after its name, unless the server counted it.
            have_begun = self.usage.complete or all(any(call.parts) for call in self.calls)
            return have_begun and all(call.closed().malformed_arguments is None for call in self.calls)
        if self.text.parts or self.refusal or (self._extras and self._extras.media):
            return True
        if self.think_tags and self.think_tags.never_closed:
            return True  # What was taken for reasoning will turn out to be the answer.
        return self.usage.complete and not self.reasoning.parts  # An empty answer that the server counted.

    def flush(self) -> None:
        """Release the text that was held back in case a tag, a surrogate pair or a repeat followed."""
        if self.calls:
            self.drop_repeated_calls()
        if self.text.half:
            self.add_text(self.text.flush())
        if self.reasoning.half:
            self.add_reasoning(self.reasoning.flush())
        tags = self.think_tags
        if tags is not None and not tags.done:
            reasoning, text = tags.flush()
            self.add_reasoning(reasoning)
            if tags.never_closed and self.finish == "stop":
                # The model never reasoned, so what was taken for reasoning is its answer.
                text = str(self.reasoning)
                self.reasoning.parts.clear()
            elif tags.inside and self.finish == "stop":
                self.finish = "other"  # It stopped while still thinking, so there is no answer.
            if text:
                self.text.parts.append(text)
                self.events.append(DeltaEvent(text))

    def close(self) -> None:
        """Raise unless the provider finished the turn."""
        if self.failure is not None:
            raise self.failure
        if self.finish is None or (self.raw_finish is None and self._needs_reason):
            self.finish = None
            raise IncompleteStreamError(
                f"The answer of {self.provider}:{self.model} ended before it was finished. "
                f"What arrived is in `partial`. {self._needs_reason or ''}".rstrip()
            )
        if not (self.calls or self.text.parts) and says_calls_follow(self.raw_finish):
            raise InvalidResponseError(
                f"{self.provider}:{self.model} stopped to call a tool, but sent no call."
            )
        if self.finish not in ("stop", "tool_calls"):
            return
        # Providers disagree on which word goes with which ending, so what the turn holds decides.
        if self.refusal:
            self.finish = "refusal"
        elif self.calls:
            self.finish = "tool_calls"
        else:
            self.finish = "stop"

    def response(self, records: list[AttemptRecord], *, failed: bool = False) -> ModelResponse:
        """Calls and signatures enter the history only from a turn that finished normally."""
        finish = self._finish_reason(failed=failed)
        text = str(self.text)
        reasoning = str(self.reasoning)
        refusal = mend(self.refusal) if self.refusal else None
        extras = self._extras
        if failed:
            begun = [call.closed() for call in self.calls if any(call.parts)]
            calls = [call for call in begun if call.malformed_arguments is None]
            messages = []
        else:
            calls = [call.closed() for call in self.calls] if finish == "tool_calls" else []
            state = self._state(text, calls) if finish in ("stop", "tool_calls") else None
            said = text or refusal or ""
            message = ModelMessage(
                role="assistant",
                content=said if extras is None else extras.content_with(said),
                tool_calls=calls,
                reasoning=reasoning,
                provider_state=state,
            )
            messages = [message]
        return ModelResponse(
            content=text,
            reasoning=reasoning,
            refusal=refusal,
            parsed=self._result,
            tool_calls=calls,
            usage=usage_of(records) if records else self.usage,
            finish_reason=finish,
            raw_finish_reason=self.raw_finish,
            provider=self.provider,
            model=self.model,
            id=self.id,
            messages=messages,
            attempts=records,
            **({} if extras is None else extras.fields()),
        )

    def _state(self, text: str, calls: list[ToolCall]) -> ProviderState | None:
        """A cited turn has one even without items, by which its provider is told from the others."""
        extras = self._extras
        is_cited = self._is_from_a_server and extras is not None and bool(extras.citations)
        if not (self.items or is_cited or self._came_with_state):
            return None
        return ProviderState(
            provider=self._tag,
            items=mend(self.items),
            checksum=checksum_of(text, calls),
            outputs=(count_outputs(extras) or None) if extras else None,
        )

    def _finish_reason(self, *, failed: bool) -> FinishReason:
        if failed or self.finish is None:
            return "incomplete"
        if self.continuation:
            return "other"  # Whoever does not go on with a paused turn must not take it for a whole one.
        return self.finish


def usage_of(records: Sequence[AttemptRecord]) -> Usage:
    if len(records) == 1:
        return records[0].usage  # This is the usual case, and a sum would make a new model.
    return Usage.sum(record.usage for record in records)


def _written(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else dumps_whole(arguments or {}).decode()
