"""Write a `praval.testing.Reply` in each wire protocol."""

import json

from praval.testing import Reply
from tests.support import converse
from tests.support.server import Response, as_json, sse

MODELS = {
    "openai-chat": "openai-chat:test",
    "openai": "openai:test",
    "anthropic": "anthropic:test",
    "gemini": "gemini:test",
    "cohere": "cohere:test",
    "ollama": "ollama:test",
}


def chat_chunk(text=None, finish=None, **delta):
    delta |= {} if text is None else {"content": text}
    return sse(
        {"id": "r1", "model": "test", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
    )


def chat_end(finish="stop", inputs=10, outputs=5):
    usage = {"prompt_tokens": inputs, "completion_tokens": outputs, "total_tokens": inputs + outputs}
    return chat_chunk(finish=finish) + sse({"choices": [], "usage": usage}) + sse("[DONE]")


def _halves(call):
    written = call.malformed_arguments or json.dumps(call.arguments)
    return written[:3], written[3:]


def _function(call):
    return {
        "id": call.id,
        "type": "function",
        "function": {"name": call.name, "arguments": "".join(_halves(call))},
    }


def _chat(reply):
    finish = "tool_calls" if reply.tool_calls and reply.finish_reason == "stop" else reply.finish_reason
    message = {"role": "assistant", "content": reply.text or None}
    head = [chat_chunk("", role="assistant")]
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
        head.append(chat_chunk(reasoning_content=reply.reasoning))
    for index, call in enumerate(reply.tool_calls):
        message.setdefault("tool_calls", []).append(_function(call))
        first, rest = _halves(call)
        opening = {**_function(call), "index": index, "function": {"name": call.name, "arguments": first}}
        head += [
            chat_chunk(tool_calls=[opening]),
            chat_chunk(tool_calls=[{"index": index, "function": {"arguments": rest}}]),
        ]
    usage = {"prompt_tokens": reply.input_tokens, "completion_tokens": reply.output_tokens}
    whole = {
        "id": "r1",
        "model": "test",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": usage,
    }
    return whole, head, chat_chunk, [chat_end(finish, reply.input_tokens, reply.output_tokens)]


def _typed(kind, **fields):
    return sse({"type": kind, **fields}, kind)


def _responses(reply):
    items, head = [], [_typed("response.created", response={"id": "r1", "model": "test"})]
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        items.append(
            {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "SIGNED-openai"}
        )
        head.append(_typed("response.reasoning_summary_text.delta", delta=reply.reasoning, output_index=0))
        head.append(_typed("response.output_item.done", item=items[0], output_index=0))
    for call in reply.tool_calls:
        index, item = (
            len(items),
            {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id, "name": call.name},
        )
        items.append(item | {"arguments": "".join(_halves(call))})
        head.append(_typed("response.output_item.added", item=item | {"arguments": ""}, output_index=index))
        head += [
            _typed("response.function_call_arguments.delta", delta=d, output_index=index)
            for d in _halves(call)
        ]
        head.append(_typed("response.output_item.done", item=items[-1], output_index=index))
    tail = []
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        items.append(
            {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
        )
        tail.append(_typed("response.output_item.done", item=items[-1], output_index=len(items) - 1))
    usage = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
    whole = {
        "id": "r1",
        "model": "test",
        "status": "completed",
        "output": items,
        "usage": usage,
        "error": None,
    }
    if reply.finish_reason != "stop":
        reason = reply.finish_reason.replace("length", "max_output_tokens")
        whole |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    tail.append(_typed(f"response.{whole['status']}", response=whole))
    return whole, head, lambda text: _typed("response.output_text.delta", delta=text), tail


def _anthropic(reply):
    usage = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
    start = {"id": "r1", "type": "message", "role": "assistant", "model": "test", "content": []}
    blocks, head = [], [_typed("message_start", message=start | {"usage": usage | {"output_tokens": 1}})]

    def add(block, empty, *deltas):
        index = len(blocks)
        blocks.append(block)
        head.append(_typed("content_block_start", index=index, content_block=block | empty))
        head.extend(_typed("content_block_delta", index=index, delta=delta) for delta in deltas)

    if reply.reasoning:
        add(
            {"type": "thinking", "thinking": reply.reasoning, "signature": "SIGNED-anthropic"},
            {"thinking": "", "signature": ""},
            {"type": "thinking_delta", "thinking": reply.reasoning},
            {"type": "signature_delta", "signature": "SIGNED-anthropic"},
        )
    for call in reply.tool_calls:
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(call)]
        add(
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments},
            {"input": {}},
            *deltas,
        )
    if reply.text:
        add({"type": "text", "text": reply.text}, {"text": ""})
    reason = {"length": "max_tokens", "stop": "tool_use" if reply.tool_calls else "end_turn"}
    stop = {"stop_reason": reason.get(reply.finish_reason, reply.finish_reason)}
    tail = [
        _typed("message_delta", delta=stop, usage={"output_tokens": reply.output_tokens}),
        _typed("message_stop"),
    ]

    def piece(text):
        return _typed(
            "content_block_delta", index=len(blocks) - 1, delta={"type": "text_delta", "text": text}
        )

    return start | stop | {"content": blocks, "usage": usage}, head, piece, tail


def gemini_chunk(parts, **candidate):
    return {"candidates": [{"content": {"role": "model", "parts": parts}, **candidate}], "responseId": "r1"}


def _gemini(reply):
    parts = [{"text": reply.reasoning, "thought": True}] if reply.reasoning else []
    calls = [{"functionCall": {"id": c.id, "name": c.name, "args": c.arguments}} for c in reply.tool_calls]
    if calls:
        calls[0]["thoughtSignature"] = "SIGNED-gemini"
    finish = {
        "finishReason": {"stop": "STOP", "length": "MAX_TOKENS"}.get(reply.finish_reason, reply.finish_reason)
    }
    usage = {
        "usageMetadata": {"promptTokenCount": reply.input_tokens, "candidatesTokenCount": reply.output_tokens}
    }
    whole = gemini_chunk([*parts, *calls, *([{"text": reply.text}] if reply.text else [])], **finish) | usage
    head = [sse(gemini_chunk([part])) for part in parts + calls]
    return (
        whole,
        head,
        lambda text: sse(gemini_chunk([{"text": text}])),
        [sse(gemini_chunk([], **finish) | usage)],
    )


def _cohere(reply):
    def message(kind, index=0, **fields):
        return _typed(kind, index=index, delta={"message": fields})

    content = [{"type": "thinking", "thinking": reply.reasoning}] if reply.reasoning else []
    head = [_typed("message-start", id="r1"), *(message("content-delta", content=part) for part in content)]
    for index, call in enumerate(reply.tool_calls):
        opening = _function(call) | {"function": {"name": call.name, "arguments": ""}}
        head.append(message("tool-call-start", index, tool_calls=opening))
        head += [
            message("tool-call-delta", index, tool_calls={"function": {"arguments": h}})
            for h in _halves(call)
        ]
    reason = {"length": "MAX_TOKENS", "stop": "TOOL_CALL" if reply.tool_calls else "COMPLETE"}
    usage = {
        "tokens": {"input_tokens": float(reply.input_tokens), "output_tokens": float(reply.output_tokens)}
    }
    end = {"finish_reason": reason.get(reply.finish_reason, reply.finish_reason), "usage": usage}
    said = {
        "content": [*content, {"type": "text", "text": reply.text}],
        "tool_calls": [*map(_function, reply.tool_calls)],
    }
    return (
        {"id": "r1", "message": said, **end},
        head,
        lambda t: message("content-delta", content={"text": t}),
        [_typed("message-end", delta=end)],
    )


def _ollama(reply):
    def line(done=False, **message):
        return {"model": "test", "message": {"role": "assistant", "content": "", **message}, "done": done}

    def written(value):
        return json.dumps(value).encode() + b"\n"

    calls = [{"id": c.id, "function": {"name": c.name, "arguments": c.arguments}} for c in reply.tool_calls]
    end = {
        "done_reason": reply.finish_reason,
        "prompt_eval_count": reply.input_tokens,
        "eval_count": reply.output_tokens,
    }
    whole = line(True, content=reply.text, thinking=reply.reasoning, tool_calls=calls) | end
    head = [written(line(thinking=reply.reasoning, tool_calls=calls))]
    return whole, head, lambda text: written(line(content=text)), [written(line(True) | end)]


_BY_PATH = {
    "/chat/completions": _chat,
    "/responses": _responses,
    "/messages": _anthropic,
    "enerateContent": _gemini,
    "/v2/chat": _cohere,
    "/api/chat": _ollama,
    "/converse": converse.speak,
}


def render(reply, path, body, speak=None):
    if reply.status >= 400:
        return as_json({"error": {"message": reply.text}}, reply.status)
    speak = speak or next(speak for mark, speak in _BY_PATH.items() if mark in path)
    whole, head, piece, tail = speak(reply)
    if not (body.get("stream") or "streamGenerate" in path or "/converse-stream" in path):
        return as_json(whole)
    pieces = [step for text in reply.pieces for step in (reply.delay, piece(text))]
    return Response([*head, *pieces, *([] if reply.cut else tail)])


def say(reply):
    """A server step that gives `reply`, a `Reply` or a string, in whichever protocol it is asked."""
    reply = Reply(reply) if isinstance(reply, str) else reply
    return lambda request: render(reply, request.path, request.json)
