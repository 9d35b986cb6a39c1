"""Replies of Messages and Responses, made of any blocks or items, whole or streamed as the request asks."""

import json

from tests.support.server import Response, as_json, sse

USAGE = {"input_tokens": 10_000, "output_tokens": 1000}


def _whole_or(whole, events):
    def answer(request):
        return Response([sse(event) for event in events]) if request.json.get("stream") else as_json(whole)

    return answer


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def block_events(index, block):
    """Text, citations and a call's input come in deltas. Any other block comes whole."""
    start = block
    deltas = []
    if block["type"] == "text":
        start = {"type": "text", "text": ""}
        deltas += [{"type": "citations_delta", "citation": one} for one in block.get("citations", ())]
        deltas += [{"type": "text_delta", "text": half} for half in _halves(block["text"])]
    elif "input" in block:
        start = block | {"input": {}}
        deltas += [
            {"type": "input_json_delta", "partial_json": half} for half in _halves(json.dumps(block["input"]))
        ]
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def message_events(*blocks, stop_reason="end_turn", **ending):
    return [
        {"type": "message_start", "message": {"id": "msg_1", "usage": USAGE}},
        *(event for index, block in enumerate(blocks) for event in block_events(index, block)),
        {"type": "message_delta", "delta": {"stop_reason": stop_reason, **ending}, "usage": USAGE},
        {"type": "message_stop"},
    ]


def message(*blocks, stop_reason="end_turn", **ending):
    whole = {"type": "message", "content": blocks, "stop_reason": stop_reason, "usage": USAGE, **ending}
    return _whole_or(whole, message_events(*blocks, stop_reason=stop_reason, **ending))


def item_events(index, item):
    events = [{"type": "response.output_item.added", "item": {"type": item["type"], "id": item.get("id")}}]
    if item["type"] == "function_call":
        events[0]["item"] = item | {"arguments": ""}
    for position, part in enumerate(item["content"] if item["type"] == "message" else ()):
        if part["type"] == "output_text":
            for half in _halves(part["text"]):
                events.append(
                    {"type": "response.output_text.delta", "content_index": position, "delta": half}
                )
        for annotation in part.get("annotations", ()):
            kind = "response.output_text.annotation.added"
            events.append({"type": kind, "content_index": position, "annotation": annotation})
    events.append({"type": "response.output_item.done", "item": item})
    return [event | {"output_index": index} for event in events]


def _whole_response(items, fields):
    return {"id": "resp_a", "status": "completed", "output": items, "usage": USAGE, **fields}


def response_events(*items, **fields):
    return [
        *(event for index, item in enumerate(items) for event in item_events(index, item)),
        {"type": "response.completed", "response": _whole_response(items, fields)},
    ]


def response(*items, **fields):
    return _whole_or(_whole_response(items, fields), response_events(*items, **fields))


def checked_by(mock, step):
    """A server step that gives `step` only for a request that the strict `mock` takes."""

    def answer(request):
        verdict = mock(request)
        return step(request) if verdict.status == 200 else verdict

    return answer


def through_json(messages):
    return json.loads(json.dumps([one.model_dump() for one in messages]))
