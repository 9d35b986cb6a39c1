"""Decode OpenAI Responses replies."""

import re

from praval._json import dumps_whole
from praval.errors import InvalidResponseError
from praval.wire.billing import note_usage
from praval.wire.checked import CheckedRequest
from praval.wire.decoder import Decoder, Json
from praval.wire.failures import failure_from
from praval.wire.finish_reasons import plain_word
from praval.wire.openai_responses.billing import responses_bill, responses_usage
from praval.wire.pieces import OpenCall
from praval.wire.repeated_calls import is_empty_object
from praval.wire.stray_events import pass_over
from praval.wire.turn import Turn

_STATUS_OF_LAST_EVENT = {
    "response.completed": "completed",
    "response.incomplete": "incomplete",
    "response.failed": "failed",
    "response.done": None,
}
_OLLAMAS_ID = re.compile(r"resp_\d{1,6}")
_REASONING_EVENTS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")


class ResponsesDecoder(Decoder):
    """Servers name an item by its index, by its id or not at all, and not all of them finish each item."""

    def __init__(self, turn: Turn, checked: CheckedRequest) -> None:
        super().__init__(turn, checked)
        self._open: dict[object, OpenCall] = {}
        self._done: dict[int, Json] = {}
        self._streamed_text: set[object] = set()
        self._streamed_reasoning: set[object] = set()
        self._unfinished_items = 0
        self._response: Json = {}

    def event(self, data: Json) -> None:
        kind, turn = data.get("type"), self.turn
        if kind == "response.output_text.delta":
            self._streamed_text.add(data.get("output_index", data.get("item_id")))
            turn.add_text(data["delta"] or "")
        elif kind in _REASONING_EVENTS:
            self._streamed_reasoning.add(data.get("output_index", data.get("item_id")))
            turn.add_reasoning(data["delta"] or "")
        elif kind == "response.function_call_arguments.delta":
            if call := self._call_of(data):
                turn.add_arguments(call, data["delta"] or "")
        elif kind == "response.function_call_arguments.done":
            if (call := self._call_of(data)) and not any(call.parts):
                turn.add_arguments(call, data.get("arguments") or "")
        elif kind == "response.output_item.added":
            self._unfinished_items += 1
            if (item := data["item"]).get("type") == "function_call":
                call = turn.add_call(item.get("call_id"), item["name"], "")
                for key in {data.get("output_index"), item.get("id"), item.get("call_id")} - {None}:
                    self._open[key] = call
        elif kind == "response.output_item.done":
            self._unfinished_items -= 1
            index = data.get("output_index")
            self._item(data["item"], len(self._done) if index is None else index)
        elif kind == "response.created":
            self._response = data.get("response") or {}
            self.note_identity(self._response.get("id"), self._response.get("model"))
        elif kind in _STATUS_OF_LAST_EVENT:
            self._conclude(data.get("response") or {}, _STATUS_OF_LAST_EVENT[kind])
        elif data.get("object") == "response" and data.get("status") not in ("queued", "in_progress"):
            self.whole(data)  # A gateway that cannot stream has put its whole answer in one event.
        elif kind == "response.error" or not str(kind).startswith("response."):
            pass_over(data, turn)

    def whole(self, data: Json) -> None:
        if not (data.get("status") or data["output"]):
            raise ValueError("the response has no status and no output")
        self._conclude(data, None)

    def saw_end_marker(self) -> None:
        """A gateway may end with the marker of Chat Completions, in place of `response.completed`."""
        self.ended = True
        if self._done and self._unfinished_items <= 0:
            self.turn.finished_without_reason(self.checked.request.max_output_tokens)
            self._keep_items()

    def count_usage(self) -> None:
        turn = self.turn
        request = self.checked.request
        options = (request.provider_options or {}).get(turn.provider) or {}
        items = list(self._done.values())
        long_cache = request.prompt_cache == "long"
        turn.bill = responses_bill(self._response, items, turn.model, options, long_cache=long_cache)

    def _call_of(self, data: Json) -> OpenCall | None:
        return self._open.get(data.get("output_index")) or self._open.get(data.get("item_id"))

    def _item(self, item: Json, index: int) -> None:
        turn, kind, names = self.turn, item.get("type"), {index, item.get("id"), None}
        self._done[index if index not in self._done else max(self._done) + 1] = item
        if kind == "function_call":
            if isinstance(item.get("arguments"), dict):
                item["arguments"] = dumps_whole(item["arguments"]).decode()
            keys = (index, item.get("id"), item.get("call_id"))
            call = next((self._open[key] for key in keys if key in self._open), None)
            written = item.get("arguments") or ""
            if call is None:
                call = turn.add_call(item.get("call_id"), item["name"], written)
            elif not any(call.parts):
                turn.add_arguments(call, written)
            elif written and not is_empty_object(written):
                call.parts[:] = [written]
            else:
                item["arguments"] = str(call)
            turn.note_item_of(call, item)
        elif kind == "message":
            if isinstance(item.get("content"), str):
                item["content"] = [{"type": "output_text", "text": item["content"], "annotations": []}]
            for part in item.get("content") or ():
                if part.get("type") == "refusal":
                    turn.refusal += part["refusal"] or ""
                elif not names & self._streamed_text:
                    turn.add_text(part.get("text") or "")
        elif kind == "reasoning" and not names & self._streamed_reasoning:
            for part in (*(item.get("summary") or ()), *(item.get("content") or ())):
                turn.add_reasoning(part.get("text") or "")

    def _conclude(self, response: Json, status_of_event: str | None) -> None:
        turn = self.turn
        self.ended = True
        self._response = response
        self.note_identity(response.get("id"), response.get("model"))
        if len(output := response.get("output") or ()) > len(self._done):
            seen = {item.get("id") for item in self._done.values()} - {None}
            for index, item in enumerate(output):
                if item.get("id") not in seen and (item.get("id") or index not in self._done):
                    self._item(item, index)
        if usage := response.get("usage"):
            note_usage(turn, responses_usage, usage)

        status = plain_word(response.get("status") or "")
        if status in ("", "in_progress") and status_of_event:
            status = status_of_event  # Some gateways repeat the response that they first sent.
        reason = (response.get("incomplete_details") or {}).get("reason") or status
        if reason or turn.usage.complete:
            turn.finished(reason)
        else:
            turn.finished_without_reason(self.checked.request.max_output_tokens)
        if status == "failed":
            turn.failure = failure_from(200, response.get("error") or "it failed", {}, turn.provider)
        elif status not in ("", "completed", "incomplete"):
            turn.failure = InvalidResponseError(
                f"The response is {status!r}, not finished. Background responses are not supported."
            )
        elif turn.finish == "stop" and self._hit_the_limit_unsaid(response):
            turn.finish = "length"
        elif turn.usage.complete and not turn.usage.total_tokens and _OLLAMAS_ID.fullmatch(turn.id or ""):
            turn.finish = None  # Ollama calls an answer that it gave up on completed, and counts no tokens.
        self._keep_items()

    def _hit_the_limit_unsaid(self, response: Json) -> bool:
        """Local servers call a cut answer completed. OpenAI does not, and shows by its id or its billing."""
        is_openai = "x-request-id" in self.turn.headers or "billing" in response
        return self.turn.usage.output_tokens == self.checked.request.max_output_tokens and not is_openai

    def _keep_items(self) -> None:
        """The items are replayed only if they hold the whole turn, and some servers finish none."""
        turn = self.turn
        items = [item for _, item in sorted(self._done.items())]
        kinds = [item.get("type") for item in items]
        has_every_call = kinds.count("function_call") == len(turn.calls)
        if has_every_call and ("message" in kinds or not turn.text.parts):
            turn.items = items
        is_cut = any(map(_is_cut, items)) or not (has_every_call or all(map(_has_arguments, turn.calls)))
        if is_cut and turn.finish == "stop":
            turn.finish = "length"


def _is_cut(item: Json) -> bool:
    return item.get("type") in ("function_call", "message") and item.get("status") == "incomplete"


def _has_arguments(call: OpenCall) -> bool:
    return any(call.parts) and call.closed().malformed_arguments is None
