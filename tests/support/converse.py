"""Write Bedrock Converse's replies: whole, and in the binary frames of a stream."""

import json
import struct
import zlib

from tests.support.server import Response

_REASONS = {"length": "max_tokens", "content_filter": "content_filtered"}
HEADERS = {"content-type": "application/vnd.amazon.eventstream"}


def text_header(name, value):
    written = value.encode()
    return bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(written)) + written


def prelude(length, headers_length):
    lengths = struct.pack(">II", length, headers_length)
    return lengths + struct.pack(">I", zlib.crc32(lengths))


def frame(headers, payload):
    """`headers` are bytes already, or a dict of texts."""
    if isinstance(headers, dict):
        headers = b"".join(text_header(*header) for header in headers.items())
    checked = prelude(16 + len(headers) + len(payload), len(headers)) + headers + payload
    return checked + struct.pack(">I", zlib.crc32(checked))


def event(kind, **fields):
    headers = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    return frame(headers, json.dumps(fields | {"p": "abcdefgh"}).encode())


def exception(kind, **fields):
    return frame({":exception-type": kind, ":message-type": "exception"}, json.dumps(fields).encode())


def start(index, **kinds):
    return event("contentBlockStart", contentBlockIndex=index, start=kinds)


def delta(index, **kinds):
    return event("contentBlockDelta", contentBlockIndex=index, delta=kinds)


def stop(index):
    return event("contentBlockStop", contentBlockIndex=index)


def _usage(inputs, outputs):
    return {"inputTokens": inputs, "outputTokens": outputs, "totalTokens": inputs + outputs}


def ending(reason="end_turn", inputs=10, outputs=5):
    metadata = event("metadata", usage=_usage(inputs, outputs), metrics={"latencyMs": 1})
    return [event("messageStop", stopReason=reason), metadata]


def whole(*content, reason="end_turn", inputs=10, outputs=5):
    message = {"role": "assistant", "content": list(content)}
    return {"output": {"message": message}, "stopReason": reason, "usage": _usage(inputs, outputs)}


def streamed(*frames, end="clean"):
    return Response([event("messageStart", role="assistant"), *frames], headers=HEADERS, end=end)


def speak(reply, signature="SIGNED-bedrock"):
    """As the functions of speakers.py: the whole reply, a stream's head, a writer of text, and its tail."""
    content = []
    head = [event("messageStart", role="assistant")]
    if reply.reasoning:
        signed = {"text": reply.reasoning, **({"signature": signature} if signature else {})}
        content.append({"reasoningContent": {"reasoningText": signed}})
        head += [delta(0, reasoningContent={name: piece}) for name, piece in signed.items()]
        head.append(stop(0))
    for call in reply.tool_calls:
        index = len(content)
        use = {"toolUseId": call.id, "name": call.name}
        content.append({"toolUse": use | {"input": call.malformed_arguments or call.arguments}})
        written = call.malformed_arguments or json.dumps(call.arguments)
        halves = [delta(index, toolUse={"input": half}) for half in (written[:3], written[3:])]
        head += [start(index, toolUse=use), *halves, stop(index)]
    last = len(content)
    if reply.text:
        content.append({"text": reply.text})

    reason = _REASONS.get(reply.finish_reason, reply.finish_reason)
    if reason == "stop":
        reason = "tool_use" if reply.tool_calls else "end_turn"
    counts = {"inputs": reply.input_tokens, "outputs": reply.output_tokens}
    tail = [stop(last), *ending(reason, **counts)]
    return whole(*content, reason=reason, **counts), head, lambda text: delta(last, text=text), tail
