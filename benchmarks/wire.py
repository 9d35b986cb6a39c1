"""A text answer in each wire protocol, whole and streamed, with the fields that the real services send."""

import json
import struct
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

MODEL = "bench"
CREATED = 1_800_000_000
PROMPT_TOKENS = 12
EVENT_STREAM = b"text/event-stream"
ID = "0f3a9c5e7b1d4a68b2c4e6f80a1c3e57"


class Reply(NamedTuple):
    whole: dict
    opening: list[bytes]
    deltas: list[bytes]  # one event per token
    closing: list[bytes]


def dumps(data: dict) -> bytes:
    return json.dumps(data, separators=(",", ":")).encode()


def event(data: dict) -> bytes:
    return b"data: %b\n\n" % dumps(data)


def named(kind: str, **fields: object) -> bytes:
    return b"event: %b\n%b" % (kind.encode(), event({"type": kind, **fields}))


def openai_chat(tokens: list[str], calls: Sequence[dict] = ()) -> Reply:
    head = {
        "id": f"chatcmpl-{ID}",
        "object": "chat.completion.chunk",
        "created": CREATED,
        "model": MODEL,
        "service_tier": "default",
        "system_fingerprint": "fp_5d1c7e90ab",
    }
    usage = {
        "prompt_tokens": PROMPT_TOKENS,
        "completion_tokens": len(tokens),
        "total_tokens": PROMPT_TOKENS + len(tokens),
        "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0},
    }

    def chunk(delta: dict, finish: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
        return event({**head, "choices": [choice], "usage": None, "obfuscation": "x7Kq2mZp"})

    message = {"role": "assistant", "content": "".join(tokens), "refusal": None, "annotations": []}
    if calls:
        message |= {"content": None, "tool_calls": calls}
    reason = "tool_calls" if calls else "stop"
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": reason}
    deltas = [{"content": token} for token in tokens]
    deltas += [{"tool_calls": [{"index": i, **call}]} for i, call in enumerate(calls)]
    return Reply(
        {**head, "object": "chat.completion", "choices": [choice], "usage": usage},
        [chunk({"role": "assistant", "content": "", "refusal": None})],
        [chunk(delta) for delta in deltas],
        [chunk({}, reason), event({**head, "choices": [], "usage": usage}), b"data: [DONE]\n\n"],
    )


def openai_responses(tokens: list[str], item_id: str = f"msg_{ID}") -> Reply:
    text = "".join(tokens)
    part = {"type": "output_text", "annotations": [], "logprobs": [], "text": text}
    item = {"id": item_id, "type": "message", "status": "completed", "role": "assistant"}
    where = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    started = {
        "id": f"resp_{ID}",
        "object": "response",
        "created_at": CREATED,
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "instructions": None,
        "max_output_tokens": None,
        "model": MODEL,
        "output": [],
        "parallel_tool_calls": True,
        "reasoning": {"effort": None, "summary": None},
        "store": False,
        "temperature": 1.0,
        "text": {"format": {"type": "text"}},
        "tool_choice": "auto",
        "tools": [],
        "top_p": 1.0,
        "truncation": "disabled",
        "usage": None,
        "metadata": {},
    }
    usage = {
        "input_tokens": PROMPT_TOKENS,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": len(tokens),
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": PROMPT_TOKENS + len(tokens),
    }
    done = {**item, "content": [part]}
    whole = {**started, "status": "completed", "output": [done], "usage": usage}
    sequence = iter(range(len(tokens) + 8))

    def step(kind: str, **fields: object) -> bytes:
        return named(f"response.{kind}", sequence_number=next(sequence), **fields)

    return Reply(
        whole,
        [
            step("created", response=started),
            step("in_progress", response=started),
            step("output_item.added", output_index=0, item={**item, "status": "in_progress", "content": []}),
            step("content_part.added", **where, part={**part, "text": ""}),
        ],
        [step("output_text.delta", **where, delta=t, logprobs=[], obfuscation="x7Kq2mZp") for t in tokens],
        [
            step("output_text.done", **where, text=text, logprobs=[]),
            step("content_part.done", **where, part=part),
            step("output_item.done", output_index=0, item=done),
            step("completed", response=whole),
        ],
    )


def anthropic(tokens: list[str]) -> Reply:
    usage = {
        "input_tokens": PROMPT_TOKENS,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": 0,
        "output_tokens": len(tokens),
    }
    head = {"id": f"msg_{ID}", "type": "message", "role": "assistant", "model": MODEL, "stop_sequence": None}
    started = {**head, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    content = [{"type": "text", "text": "".join(tokens)}]
    return Reply(
        {**head, "content": content, "stop_reason": "end_turn", "usage": usage},
        [
            named("message_start", message=started),
            named("content_block_start", index=0, content_block={"type": "text", "text": ""}),
            named("ping"),
        ],
        [named("content_block_delta", index=0, delta={"type": "text_delta", "text": t}) for t in tokens],
        [
            named("content_block_stop", index=0),
            named("message_delta", delta={"stop_reason": "end_turn", "stop_sequence": None}, usage=usage),
            named("message_stop"),
        ],
    )


def gemini(tokens: list[str]) -> Reply:
    def response(text: str, count: int, **finish: str) -> dict:
        return {
            "candidates": [{"content": {"parts": [{"text": text}], "role": "model"}, **finish, "index": 0}],
            "usageMetadata": {
                "promptTokenCount": PROMPT_TOKENS,
                "candidatesTokenCount": count,
                "totalTokenCount": PROMPT_TOKENS + count,
                "promptTokensDetails": [{"modality": "TEXT", "tokenCount": PROMPT_TOKENS}],
            },
            "modelVersion": MODEL,
            "responseId": ID[:23],
        }

    def chunk(data: dict) -> bytes:
        return b"data: %b\r\n\r\n" % json.dumps(data).encode()

    return Reply(
        response("".join(tokens), len(tokens), finishReason="STOP"),
        [],
        [chunk(response(token, count)) for count, token in enumerate(tokens, 1)],
        [chunk(response("", len(tokens), finishReason="STOP"))],
    )


def cohere(tokens: list[str]) -> Reply:
    counts = {"input_tokens": PROMPT_TOKENS, "output_tokens": len(tokens)}
    end = {"finish_reason": "COMPLETE", "usage": {"billed_units": counts, "tokens": counts}}
    started = {"role": "assistant", "content": [], "tool_plan": "", "tool_calls": [], "citations": []}
    message = {"role": "assistant", "content": [{"type": "text", "text": "".join(tokens)}]}
    return Reply(
        {"id": ID, "message": message, **end},
        [
            named("message-start", id=ID, delta={"message": started}),
            named("content-start", index=0, delta={"message": {"content": {"type": "text", "text": ""}}}),
        ],
        [named("content-delta", index=0, delta={"message": {"content": {"text": t}}}) for t in tokens],
        [named("content-end", index=0), named("message-end", delta=end), b"data: [DONE]\n\n"],
    )


def ollama_line(message: dict, **end: object) -> dict:
    said = {"role": "assistant", **message}
    return {
        "model": MODEL,
        "created_at": "2027-01-15T08:00:00.000000Z",
        "message": said,
        "done": False,
        **end,
    }


def ollama(tokens: list[str]) -> Reply:
    end = {"done": True, "done_reason": "stop", "prompt_eval_count": PROMPT_TOKENS, "eval_count": len(tokens)}
    return Reply(
        ollama_line({"content": "".join(tokens)}, **end),
        [],
        [dumps(ollama_line({"content": token})) + b"\n" for token in tokens],
        [dumps(ollama_line({"content": ""}, **end)) + b"\n"],
    )


def binary(kind: str, **fields: object) -> bytes:
    """A frame of AWS's event stream, with padding of the length that Bedrock's has on average."""
    texts = {b":event-type": kind.encode(), b":content-type": b"application/json", b":message-type": b"event"}
    headers = b"".join(
        b"%c%b%b%b" % (len(name), name, struct.pack(">BH", 7, len(text)), text)
        for name, text in texts.items()
    )
    payload = dumps({**fields, "p": "abcdefghijklmnopqrstuvwxyzABCDEF"})
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    checked = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return checked + struct.pack(">I", zlib.crc32(checked))


def bedrock(tokens: list[str]) -> Reply:
    count = len(tokens)
    usage = {"inputTokens": PROMPT_TOKENS, "outputTokens": count, "totalTokens": PROMPT_TOKENS + count}
    metadata = {"usage": usage, "metrics": {"latencyMs": 100}}
    message = {"role": "assistant", "content": [{"text": "".join(tokens)}]}
    return Reply(
        {"output": {"message": message}, "stopReason": "end_turn", **metadata},
        [binary("messageStart", role="assistant")],
        [binary("contentBlockDelta", contentBlockIndex=0, delta={"text": token}) for token in tokens],
        [
            binary("contentBlockStop", contentBlockIndex=0),
            binary("messageStop", stopReason="end_turn"),
            binary("metadata", **metadata),
        ],
    )


class Protocol(NamedTuple):
    base_path: str  # the part of the path that the vendor's SDK expects in its base URL
    path: str  # a pattern for the start of a request's path
    reply: Callable[[list[str]], Reply]
    stream_type: bytes = EVENT_STREAM


# Keyed by Praval's provider name.
PROTOCOLS = {
    "openai": Protocol("/v1", "/v1/responses", openai_responses),
    "openai-chat": Protocol("/v1", "/v1/chat/completions", openai_chat),
    "anthropic": Protocol("", "/v1/messages", anthropic),
    "gemini": Protocol("", f"/v1(beta)?/models/{MODEL}:", gemini),
    "cohere": Protocol("", "/v2/chat", cohere),
    "ollama": Protocol("", "/api/chat", ollama, b"application/x-ndjson"),
    "bedrock": Protocol("", f"/model/{MODEL}/converse", bedrock, b"application/vnd.amazon.eventstream"),
}
