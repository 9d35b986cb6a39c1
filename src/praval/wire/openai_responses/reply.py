"""Decode OpenAI Responses replies."""

import re

from praval._json import Json, dumps_whole
from praval.errors import InvalidResponseError
from praval.models.request import options_for
from praval.wire.billing import note_usage
from praval.wire.checked import CheckedRequest
from praval.wire.decoder import Decoder
from praval.wire.failures import failure_from
from praval.wire.finish_reasons import plain_word
from praval.wire.openai_responses.billing import responses_bill, responses_usage
from praval.wire.openai_responses.items import without_bulk
from praval.wire.openai_responses.outputs import ItemReporter, unanswerable_approval
from praval.wire.pieces import OpenCall
from praval.wire.repeated_calls import is_empty_object
from praval.wire.stray_events import pass_over
from praval.wire.turn import Turn

_OLLAMAS_ID = r"resp_\d{1,6}"
_TEXT_PARTS = ("output_text", "text", "input_text", None)  # Gateways use the last three.


class ResponsesDecoder(Decoder):
    """A response is a list of output items.

    A stream says each thing three times: in deltas, in the item once that is done, and in the response of
    its last event. Other servers than OpenAI's leave out any of the three, so each is read for what the
    earlier ones did not bring. They also name an item by its index, by its id or not at all.
    """

    def __init__(self, turn: Turn, checked: CheckedRequest) -> None:
        super().__init__(turn, checked)
        self._calls: dict[object, OpenCall] = {}
        """Each call that was announced, under its index and under each of its ids."""
        self._done_items: dict[int, Json] = {}
        self._open_items = 0
        # The names of the items whose text came in deltas, and so must not be added again.
        self._streamed_text: set[object] = set()
        self._streamed_reasoning: set[object] = set()
        self._response: Json = {}
        self._outputs = ItemReporter(turn)
        self._may_have_logprobs = bool(checked.request.logprobs or checked.request.provider_options)
        self._begun_items: list[Json] = []
        """As they were announced. A hosted call may be billed although the reply ends before it is done."""

    def event(self, data: Json) -> None:
        match data.get("type"):
            case "response.output_text.delta":
                self._streamed_text.add(data.get("output_index", data.get("item_id")))
                self.turn.add_text(data["delta"] or "")
                if self._may_have_logprobs and data.get("logprobs"):
                    self._outputs.early_logprobs += data["logprobs"]
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._streamed_reasoning.add(data.get("output_index", data.get("item_id")))
                self.turn.add_reasoning(data["delta"] or "")
            case "response.function_call_arguments.delta":
                if call := self._call_of(data):
                    self.turn.add_arguments(call, data["delta"] or "")
            case "response.function_call_arguments.done":
                call = self._call_of(data)
                if call and not any(call.parts):
                    self.turn.add_arguments(call, data.get("arguments") or "")
            case "response.output_item.added":
                self._open_items += 1
                self._announce_item(data["item"], data.get("output_index"))
            case "response.output_item.done":
                self._open_items -= 1
                index = data.get("output_index")
                self._read_item(data["item"], len(self._done_items) if index is None else index)
            case "response.output_text.annotation.added":
                self._outputs.early_annotations.append(data)
            case "response.created":
                self._note_response(data.get("response") or {})
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                self._conclude(data.get("response") or {}, status_of_event=kind.removeprefix("response."))
            case "response.done":
                self._conclude(data.get("response") or {})
            case _:
                self._read_other_event(data)

    def whole(self, data: Json) -> None:
        if not (data.get("status") or data["output"]):
            raise ValueError("the response has no status and no output")
        self._conclude(data)

    def saw_end_marker(self) -> None:
        """A gateway may end with the marker of Chat Completions, in place of `response.completed`."""
        self.ended = True
        if self._done_items and self._open_items <= 0:
            self.finish_without_reason()
            self._finish_items()

    def finish(self) -> None:
        turn = self.turn
        self._outputs.finish()
        if turn.finish == "stop":
            turn.failure = turn.failure or unanswerable_approval(self._done_items.values())
        self.note_missing_logprobs()

    def count_usage(self) -> None:
        turn = self.turn
        request = self.checked.request
        options = options_for(request, turn.provider)
        items = list(self._done_items.values())
        if not self.ended:
            done_ids = {item.get("id") for item in items}
            items += [item for item in self._begun_items if item.get("id") not in done_ids]
        long_cache = request.prompt_cache == "long"
        turn.bill = responses_bill(self._response, items, turn.model, options, long_cache=long_cache)

    def _read_other_event(self, data: Json) -> None:
        """The protocol has dozens of events, and those that start with `response.` only report progress."""
        kind = data.get("type")
        if data.get("object") == "response" and data.get("status") not in ("queued", "in_progress"):
            self.whole(data)  # A gateway that cannot stream has put its whole answer in one event.
        elif kind == "response.error" or not str(kind).startswith("response."):
            pass_over(data, self.turn)

    # The output items.

    def _announce_item(self, item: Json, index: object) -> None:
        if item.get("type") != "function_call":
            self._begun_items.append(item)
            return
        call = self.turn.add_call(item.get("call_id"), item["name"], "")
        for name in (index, item.get("id"), item.get("call_id")):
            if name is not None:
                self._calls[name] = call

    def _call_of(self, event: Json) -> OpenCall | None:
        return self._calls.get(event.get("output_index")) or self._calls.get(event.get("item_id"))

    def _read_item(self, item: Json, index: int) -> None:
        """Read an item that is done."""
        kind = item.get("type")
        names = {index, item.get("id"), None}  # Deltas that named no item may have been this one's.
        if index in self._done_items:  # Some servers give every item the same index.
            self._done_items[max(self._done_items) + 1] = item
        else:
            self._done_items[index] = item

        if kind == "function_call":
            self._read_call(item, index)
        elif kind == "message":
            self._read_message(item, was_streamed=not names.isdisjoint(self._streamed_text))
        elif kind != "reasoning":
            self._outputs.read_item(item)
        else:
            self._read_reasoning(item, was_streamed=not names.isdisjoint(self._streamed_reasoning))

    def _read_reasoning(self, item: Json, *, was_streamed: bool) -> None:
        summary = item.get("summary") or ()
        content = item.get("content") or ()
        for part in (*summary, *content):
            if "text" not in part:
                self.turn.add_unknown(part.get("type"), part)
            elif not was_streamed:
                self.turn.add_reasoning(part["text"] or "")

    def _read_call(self, item: Json, index: int) -> None:
        """Leave the call and its item, which is replayed, with the same arguments."""
        turn = self.turn
        if isinstance(item.get("arguments"), dict):
            item["arguments"] = dumps_whole(item["arguments"]).decode()
        arguments = item.get("arguments") or ""
        call = (
            self._calls.get(index) or self._calls.get(item.get("id")) or self._calls.get(item.get("call_id"))
        )
        if call is None:
            call = turn.add_call(item.get("call_id"), item["name"], arguments)
        elif not any(call.parts):
            turn.add_arguments(call, arguments)
        elif arguments and not is_empty_object(arguments):
            call.parts[:] = [arguments]  # The item has the last word, in case a delta was lost.
        else:
            item["arguments"] = str(call)  # The item holds only a placeholder.
        turn.note_item_of(call, item)

    def _read_message(self, item: Json, *, was_streamed: bool) -> None:
        if isinstance(item.get("content"), str):
            item["content"] = [{"type": "output_text", "text": item["content"], "annotations": []}]
        for position, part in enumerate(item.get("content") or ()):
            kind = part.get("type")
            if kind == "refusal":
                self.turn.refusal += part["refusal"] or ""
            elif kind in _TEXT_PARTS:
                if not was_streamed:
                    self.turn.add_text(part.get("text") or "")
                self._outputs.read_text(part, position)
            else:
                self.turn.add_unknown(kind, part)
        self._outputs.end_message()

    def _read_missed_items(self, output: list[Json]) -> None:
        """Read the items of the final response that had no `response.output_item.done`."""
        if len(output) <= len(self._done_items):
            return
        done_ids = {item.get("id") for item in self._done_items.values()} - {None}
        for index, item in enumerate(output):
            id = item.get("id")
            was_read = id in done_ids or (not id and index in self._done_items)
            if not was_read:
                self._read_item(item, index)

    def _finish_items(self) -> None:
        """Keep the items for replay if they hold the whole turn, and see whether they show it to be cut."""
        turn = self.turn
        items = [self._done_items[index] for index in sorted(self._done_items)]
        kinds = [item.get("type") for item in items]
        has_every_call = kinds.count("function_call") == len(turn.calls)
        has_the_text = "message" in kinds or not turn.text.parts
        if has_every_call and has_the_text:
            turn.items = list(map(without_bulk, items))

        # A call whose item was never done is whole only if its arguments are.
        calls_are_whole = has_every_call or all(map(_has_arguments, turn.calls))
        if turn.finish == "stop" and (any(map(_is_cut, items)) or not calls_are_whole):
            turn.finish = "length"

    # The response as a whole.

    def _note_response(self, response: Json) -> None:
        self._response = response
        self.note_identity(response.get("id"), response.get("model"))

    def _conclude(self, response: Json, status_of_event: str | None = None) -> None:
        """Read the final response. `status_of_event` is the status in the name of the event that held it."""
        self.ended = True
        self._note_response(response)
        self._read_missed_items(response.get("output") or [])
        if usage := response.get("usage"):
            note_usage(self.turn, responses_usage, usage)

        status = plain_word(response.get("status") or "")
        if status in ("", "in_progress") and status_of_event:
            status = status_of_event  # Some gateways repeat the response that they first sent.
        self._note_finish(response, status)
        self._finish_items()

    def _note_finish(self, response: Json, status: str) -> None:
        turn = self.turn
        details = response.get("incomplete_details") or {}
        reason = details.get("reason") or status
        if reason or turn.usage.complete:
            turn.finished(reason)
        else:
            self.finish_without_reason()

        if status == "failed":
            turn.failure = failure_from(200, response.get("error") or "it failed", {}, turn.provider)
        elif status not in ("", "completed", "incomplete"):
            turn.failure = InvalidResponseError(
                f"The response is {status!r}, not finished. Background responses are not supported."
            )
        elif turn.finish == "stop" and self._reached_the_limit_unsaid(response):
            turn.finish = "length"
        elif self._ollama_gave_up():
            turn.finish = None

    def _ollama_gave_up(self) -> bool:
        """Ollama calls such an answer completed, but counts no tokens for it."""
        usage = self.turn.usage
        counted_nothing = usage.complete and not usage.total_tokens
        return counted_nothing and re.fullmatch(_OLLAMAS_ID, self.turn.id or "") is not None

    def _reached_the_limit_unsaid(self, response: Json) -> bool:
        """Local servers call a cut answer completed. OpenAI does not, and shows by its id or its billing."""
        is_openai = "x-request-id" in self.turn.headers or "billing" in response
        return not is_openai and self.turn.usage.output_tokens == self.checked.request.max_output_tokens


def _is_cut(item: Json) -> bool:
    return item.get("type") in ("function_call", "message") and item.get("status") == "incomplete"


def _has_arguments(call: OpenCall) -> bool:
    return any(call.parts) and call.closed().malformed_arguments is None
