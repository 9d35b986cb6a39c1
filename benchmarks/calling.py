"""A streamed answer that ends in one tool call, in each wire protocol. Each is made from the text answer."""

import json
from typing import NamedTuple

from . import wire
from .wire import Reply, dumps, named

SIGNATURE = "c2lnbmVk" * 32


class ScriptedCall(NamedTuple):
    id: str
    name: str
    arguments: dict

    @property
    def written(self) -> str:
        return dumps(self.arguments).decode()


def data_of(event: bytes) -> dict:
    return json.loads(event.partition(b"data: ")[2])


def openai_chat(tokens: list[str], call: ScriptedCall) -> Reply:
    reply = wire.openai_chat(tokens)
    stop, *rest = reply.closing

    def chunk(delta: dict, finish: str | None = None) -> bytes:
        data = data_of(stop)
        data["choices"][0] |= {"delta": delta, "finish_reason": finish}
        return wire.event(data)

    opening = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": ""}}
    closing = [
        chunk({"tool_calls": [{"index": 0, **opening}]}),
        chunk({"tool_calls": [{"index": 0, "function": {"arguments": call.written}}]}),
        chunk({}, "tool_calls"),
    ]
    return reply._replace(closing=closing + rest)


def openai_responses(tokens: list[str], call: ScriptedCall) -> Reply:
    reply = wire.openai_responses(tokens, f"msg_{call.id}")
    *text_done, completed = reply.closing
    end = data_of(completed)
    sequence = iter(range(end["sequence_number"], end["sequence_number"] + 5))
    item = {"id": f"fc_{call.id}", "type": "function_call", "call_id": call.id, "name": call.name}
    done = {**item, "status": "completed", "arguments": call.written}
    where = {"item_id": item["id"], "output_index": 1}
    end["response"]["output"].append(done)

    def step(kind: str, **fields: object) -> bytes:
        return named(f"response.{kind}", sequence_number=next(sequence), **fields)

    closing = [
        step("output_item.added", output_index=1, item={**item, "status": "in_progress", "arguments": ""}),
        step("function_call_arguments.delta", **where, delta=call.written),
        step("function_call_arguments.done", **where, name=call.name, arguments=call.written),
        step("output_item.done", output_index=1, item=done),
        step("completed", response=end["response"]),
    ]
    return reply._replace(closing=text_done + closing)


def anthropic(tokens: list[str], call: ScriptedCall) -> Reply:
    reply = wire.anthropic(tokens)
    text_stop, message_delta, message_stop = reply.closing
    block = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
    closing = [
        text_stop,
        named("content_block_start", index=1, content_block=block),
        named(
            "content_block_delta", index=1, delta={"type": "input_json_delta", "partial_json": call.written}
        ),
        named("content_block_stop", index=1),
        message_delta.replace(b"end_turn", b"tool_use"),
        message_stop,
    ]
    return reply._replace(closing=closing)


def gemini(tokens: list[str], call: ScriptedCall) -> Reply:
    reply = wire.gemini(tokens)
    end = data_of(reply.closing[0])
    function = {"id": call.id, "name": call.name, "args": call.arguments}
    end["candidates"][0]["content"]["parts"] = [{"functionCall": function, "thoughtSignature": SIGNATURE}]
    return reply._replace(closing=[b"data: %b\r\n\r\n" % dumps(end)])


def cohere(tokens: list[str], call: ScriptedCall) -> Reply:
    reply = wire.cohere(tokens)
    content_end, message_end, marker = reply.closing
    opening = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": ""}}
    arguments = {"function": {"arguments": call.written}}
    closing = [
        content_end,
        named("tool-call-start", index=0, delta={"message": {"tool_calls": opening}}),
        named("tool-call-delta", index=0, delta={"message": {"tool_calls": arguments}}),
        named("tool-call-end", index=0),
        message_end.replace(b"COMPLETE", b"TOOL_CALL"),
        marker,
    ]
    return reply._replace(closing=closing)


def ollama(tokens: list[str], call: ScriptedCall) -> Reply:
    reply = wire.ollama(tokens)
    function = {"index": 0, "name": call.name, "arguments": call.arguments}
    line = wire.ollama_line({"content": "", "tool_calls": [{"id": call.id, "function": function}]})
    return reply._replace(closing=[dumps(line) + b"\n", *reply.closing])


CALLING = {
    "openai": openai_responses,
    "openai-chat": openai_chat,
    "anthropic": anthropic,
    "gemini": gemini,
    "cohere": cohere,
    "ollama": ollama,
}
