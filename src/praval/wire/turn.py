"""One assistant turn, assembled as it arrives. Every codec and adapter writes into this."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from praval._json import dumps_whole, mend, whole_characters
from praval.errors import IncompleteStreamError, InvalidResponseError, ProviderError
from praval.models import (
    DeltaEvent,
    FinishReason,
    ModelEvent,
    ModelMessage,
    ModelResponse,
    ProviderState,
    ReasoningDeltaEvent,
    ToolCallDeltaEvent,
    Usage,
)
from praval.models.bill import PLAIN
from praval.models.messages import checksum_of
from praval.models.usage import UNREPORTED
from praval.wire.finish_reasons import CALLING, failure_meant_by, finish_reason_of, plain_word
from praval.wire.pieces import OpenCall, Pieces
from praval.wire.repeated_calls import RepeatedCalls, replaces_placeholder
from praval.wire.think_tags import ThinkTags

BYTES_PER_TOKEN = 4


class Turn:
    claim_id: Callable[[str], bool] | None = None
    """Says whether an id is free among the turns that run beside this one, and reserves it."""
    from_a_server = False
    """A server may send one call twice. An adapter's calls stand as it gives them."""
    needs_reason: str | None = None
    """Why this turn is not whole unless it names a finish reason."""
    reported_total = 0
    """For a server that gives the sum of the tokens, and not its parts."""

    def __init__(
        self, provider: str, model: str, tag: str, history: Sequence[ModelMessage] = (), tags: str = "off"
    ) -> None:
        self.provider, self.model, self.tag = provider, model, tag
        self.id: str | None = None
        self.events: list[ModelEvent] = []
        """What has happened since the runtime last took them."""
        self.text, self.reasoning = Pieces(), Pieces()
        self.refusal = ""
        self.calls: list[OpenCall] = []
        self.items: list[dict[str, Any]] = []
        """The provider's own record, kept only if it holds more than the text and the calls."""
        self.usage: Usage = UNREPORTED
        self.bill = PLAIN
        self.raw_finish: str | None = None
        self.finish: FinishReason | None = None
        self.failure: ProviderError | None = None
        """A finish reason that means failure. It is raised at the end, once usage has arrived."""
        self.continuation: str | None = None
        """Set when the provider asks for another request to finish this turn."""
        self.result: Any = None
        """The outcome of a job that is not chat."""
        self.headers: Mapping[str, str] = {}
        self.unstreamed = False
        self.think_tags = None if tags == "off" else ThinkTags(closing=tags == "closing")
        self._plain = self.think_tags is None
        self._history = history
        self._taken_ids: set[str] | None = None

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

    def note_unrecognised(self, text: str) -> None:
        self.needs_reason = f"It named no finish reason, and held something unknown: {text.strip()}"

    def go_on_from(self, earlier: "Turn") -> None:
        self.text.parts, self.reasoning.parts = [str(earlier.text)], [str(earlier.reasoning)]
        self.calls, self.items = list(earlier.calls), list(earlier.items)

    def add_text(self, piece: str) -> None:
        if not (self._plain and piece.isascii()):
            piece, tags = self.text.whole(piece), self.think_tags
            if tags is not None and not tags.done:
                reasoning, piece = tags.split(piece, reasoned=bool(self.reasoning.parts))
                self.add_reasoning(reasoning)
            self._plain = not self.text.half and (tags is None or tags.done)
        if piece:
            self.text.parts.append(piece)
            self.events.append(DeltaEvent(piece))

    def add_reasoning(self, piece: str) -> None:
        if piece := self.reasoning.whole(piece):
            self.reasoning.parts.append(piece)
            self.events.append(ReasoningDeltaEvent(piece))

    def open_call(self, id: str | None, name: str) -> OpenCall:
        """The id is kept unless it is missing or already used in this conversation."""
        if self._taken_ids is None:
            self._taken_ids = {call.id for message in self._history for call in message.tool_calls}
            self._taken_ids.update(call.id for call in self.calls)
        id = wire_id = mend(str(id)) if id else None
        if not id or id in self._taken_ids or (self.claim_id and not self.claim_id(id)):
            id = f"call_{os.urandom(12).hex()}"
        self._taken_ids.add(id)
        call = OpenCall(id, whole_characters(name))
        self.calls.append(call)
        if wire_id and self.from_a_server:
            self._repeats.note(call, wire_id)
        return call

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
        written = arguments if isinstance(arguments, str) else dumps_whole(arguments or {}).decode()
        self.add_arguments(call, written)
        return call

    def note_item_of(self, call: OpenCall, item: dict[str, Any]) -> None:
        """`item` is the entry of `items` that stands for `call`."""
        self._repeats.items[call] = item

    def drop_repeated_calls(self) -> None:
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
        written = self.usage.output_tokens
        if not (written and self.usage.complete):
            written = max(written, self.pieces, self.size // BYTES_PER_TOKEN)
        if output_limit is not None and written >= output_limit:
            self.finish = "length"
        elif self.calls:
            # A call with no arguments yet may have been cut after its name, unless the server counted it.
            have_begun = self.usage.complete or all(any(call.parts) for call in self.calls)
            if have_begun and all(call.closed().malformed_arguments is None for call in self.calls):
                self.finish = "stop"
        elif self.text.parts or self.refusal or (self.think_tags and self.think_tags.never_closed):
            self.finish = "stop"
        elif self.usage.complete and not self.reasoning.parts:
            self.finish = "stop"  # An empty answer, which the server has counted.

    def flush(self) -> None:
        """Release the text that was held back in case a tag, a surrogate pair or a repeat followed."""
        if self.calls:
            self.drop_repeated_calls()
        if self.text.half:
            self.add_text(self.text.flush())
        if self.reasoning.half:
            self.add_reasoning(self.reasoning.flush())
        if (tags := self.think_tags) is not None and not tags.done:
            reasoning, text = tags.flush()
            self.add_reasoning(reasoning)
            if tags.never_closed and self.finish == "stop":
                text, self.reasoning.parts = str(self.reasoning), []
            elif tags.inside and self.finish == "stop":
                self.finish = "other"  # It stopped while still thinking, so there is no answer.
            if text:
                self.text.parts.append(text)
                self.events.append(DeltaEvent(text))

    def close(self) -> None:
        """Raise unless the provider finished the turn."""
        if self.failure is not None:
            raise self.failure
        if self.finish is None or (self.raw_finish is None and self.needs_reason):
            self.finish = None
            raise IncompleteStreamError(
                f"The answer of {self.provider}:{self.model} ended before it was finished. "
                f"What arrived is in `partial`. {self.needs_reason or ''}".rstrip()
            )
        if not (self.calls or self.text.parts) and plain_word(self.raw_finish or "") in CALLING:
            raise InvalidResponseError(
                f"{self.provider}:{self.model} stopped to call a tool, but sent no call."
            )
        if self.finish in ("stop", "tool_calls"):
            self.finish = "refusal" if self.refusal else "tool_calls" if self.calls else "stop"

    def response(self, *, failed: bool = False) -> ModelResponse:
        """Calls and signatures enter the history only from a turn that finished normally."""
        finish = "incomplete" if failed or self.finish is None else self.finish
        text, reasoning = str(self.text), str(self.reasoning)
        calls = [call.closed() for call in self.calls] if finish == "tool_calls" else []
        state = None
        if self.items and finish in ("stop", "tool_calls"):
            state = ProviderState(
                provider=self.tag, items=mend(self.items), checksum=checksum_of(text, calls)
            )
        refusal = mend(self.refusal)
        message = ModelMessage(
            role="assistant",
            content=text or refusal,
            tool_calls=calls,
            reasoning=reasoning,
            provider_state=state,
        )
        if failed:
            whole = (call.closed() for call in self.calls if any(call.parts))
            calls = [call for call in whole if call.malformed_arguments is None]
        return ModelResponse(
            content=text,
            reasoning=reasoning,
            refusal=refusal or None,
            tool_calls=calls,
            usage=self.usage,
            finish_reason=finish,
            raw_finish_reason=self.raw_finish,
            provider=self.provider,
            model=self.model,
            id=self.id,
            messages=[] if failed else [message],
        )
