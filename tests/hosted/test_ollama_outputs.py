"""Ollama's own API: logprobs, images and unknown content."""

import base64
import json

from praval.models import Logprob
from tests.support.interfaces import SYNC
from tests.support.server import Response

PNG = b"\x89PNG\r\n\x1a\n-pixels"


def reply(streamed, message, **beside):
    said = {"model": "m", "message": {"role": "assistant", **message}, **beside}
    ending = {"done": True, "done_reason": "stop", "eval_count": 9}
    lines = [said | {"done": False}, ending] if streamed else [said | ending]
    return Response([json.dumps(line).encode() + b"\n" for line in lines])


def test_logprobs_are_asked_for_and_read(server, connect, via, streamed):
    entry = {
        "token": "Hi",
        "logprob": -0.5,
        "top_logprobs": [{"token": "Ho", "logprob": -2, "bytes": [72, 111]}],
    }
    server.queue(reply(streamed, {"content": "Hi"}, logprobs=[entry]))
    response = via.answer(connect("ollama:m"), streamed, top_logprobs=1)
    assert (server.sent_json["logprobs"], server.sent_json["top_logprobs"]) == (True, 1)
    assert response.logprobs == [Logprob("Hi", -0.5, None, (Logprob("Ho", -2.0, (72, 111)),))]


def test_images_and_new_fields_are_kept(server, connect, streamed):
    message = {"content": "See.", "images": [base64.b64encode(PNG).decode(), "?"], "videos": ["v"]}
    server.queue(reply(streamed, message))
    response = SYNC.answer(connect("ollama:m"), streamed)
    assert [part.data for part in response.media] == [PNG]
    assert [(one.kind, one.data) for one in response.unknown_content] == [("image", "?"), ("videos", ["v"])]
