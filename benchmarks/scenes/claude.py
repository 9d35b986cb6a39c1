"""The parts of Anthropic's API beside plain chat: web search, token counts, files and batches."""

import json
from datetime import UTC, datetime

from .. import http1, wire
from ..frames import QUESTION, framed, refusal
from ..wire import named
from ..workload import TOKENS, answer, png
from .plain import Plain

MODEL = "anthropic:claude-sonnet-5-6"
FILE_ID = f"file_{wire.ID}"


def reply_with(transport, value: dict) -> None:
    transport.write(http1.json_response(wire.dumps(value)))


def page(number: int) -> dict:
    return {"url": f"https://example.org/{number}", "title": f"Page {number}"}


class Searching(Plain):
    """One search, and then a sentence that cites each of its results."""

    def __init__(self, size: int) -> None:
        super().__init__()
        call = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
        found = [
            {"type": "web_search_result", **page(n), "encrypted_content": "c2Vh" * 500} for n in range(size)
        ]
        result = {"type": "web_search_tool_result", "tool_use_id": call["id"], "content": found}
        blocks = [(call, [{"type": "input_json_delta", "partial_json": '{"query": "sea"}'}]), (result, [])]
        for number in range(size):
            cited = {**page(number), "cited_text": "The sea was far.", "encrypted_index": "c2Vh" * 50}
            deltas = [
                {"type": "citations_delta", "citation": {"type": "web_search_result_location", **cited}}
            ]
            deltas += [{"type": "text_delta", "text": token} for token in answer(0, TOKENS)]
            blocks.append(({"type": "text", "text": "", "citations": []}, deltas))

        events = []
        for index, (block, deltas) in enumerate(blocks):
            events.append(named("content_block_start", index=index, content_block=block))
            events += [named("content_block_delta", index=index, delta=delta) for delta in deltas]
            events.append(named("content_block_stop", index=index))
        plain = wire.anthropic([])
        self.reply = framed(wire.Reply({}, plain.opening[:1], events, plain.closing[1:]))

    def serve(self, transport, number, reply, stream) -> None:
        transport.write(self.reply.complete(stream))


class Counting(Plain):
    """Each message is one token, so that the count shows whether all were sent."""

    def handle(self, transport, path, body) -> None:
        reply_with(transport, {"input_tokens": len(json.loads(body)["messages"])})


class Filing(Plain):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.file = png(size)

    def handle(self, transport, path, body) -> None:
        if self.file in body:
            described = {"filename": "image.png", "mime_type": "image/png", "size_bytes": len(self.file)}
            reply_with(transport, {"id": FILE_ID, "type": "file", **described})
        else:
            transport.write(refusal("the file is missing or damaged"))


class Batching(Plain):
    """A batch has ended by the time that it is first asked about."""

    def __init__(self) -> None:
        super().__init__()
        self.results: dict[str, list[bytes]] = {}

    def handle(self, transport, path, body) -> None:
        match path.partition("?")[0].split("/")[3:]:
            case ["batches"] if body:
                name = f"msgbatch_{len(self.results)}"
                self.results[name] = [result_of(entry) for entry in json.loads(body)["requests"]]
                reply_with(transport, self.described(name, "in_progress", "processing"))
            case ["batches"]:
                reply_with(transport, {"data": [], "has_more": False, "last_id": None})
            case ["batches", name]:
                reply_with(transport, self.described(name, "ended", "succeeded"))
            case ["batches", name, "results"]:
                transport.write(http1.json_response(b"".join(self.results[name])))
            case _:
                transport.write(refusal("this server takes only batches"))

    def described(self, name: str, status: str, counted_as: str) -> dict:
        return {
            "id": name,
            "processing_status": status,
            "request_counts": {counted_as: len(self.results[name])},
            "created_at": datetime.now(UTC).isoformat(),
        }


def result_of(entry: dict) -> bytes:
    number = int(QUESTION.search(wire.dumps(entry))[2])
    result = {"type": "succeeded", "message": wire.anthropic(answer(number, TOKENS)).whole}
    return wire.dumps({"custom_id": entry["custom_id"], "result": result}) + b"\n"
