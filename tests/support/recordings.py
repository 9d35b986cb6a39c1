"""Recorded provider traffic, which is kept outside the repository."""

import base64
import itertools
import json
import os
import random
from pathlib import Path

import pytest

from praval import Retry
from tests.support.server import Response

FOLDER = Path(os.environ.get("PRAVAL_TEST_WIRE") or Path(__file__).parents[3] / "shared" / "wire")


def _recordings_in(folder):
    paths = sorted(folder.glob("*/*.json"))
    return {f"{path.parent.name}/{path.stem}": json.loads(path.read_bytes()) for path in paths}


ALL = _recordings_in(FOLDER)
MORE = _recordings_in(FOLDER.with_name("wire-more"))
"""Those of hosted tools, token counts and the clouds."""

PROVIDERS = {
    "openai-chat": "openai-chat",
    "openai-responses": "openai",
    "anthropic": "anthropic",
    "gemini": "gemini",
    "cohere": "cohere",
}
_HOSTS = {"api.mistral.ai": "mistral", "api.groq.com": "groq", "openrouter.ai": "openrouter"}
# The profile would turn a leading <think> block into reasoning, and the recordings expect it as text.
AS_RECORDED = {"retry": Retry(attempts=1), "capabilities": {"think_tags": "off"}}

needs_recordings = pytest.mark.skipif(
    not ALL and "PRAVAL_TEST_WIRE" not in os.environ,
    reason="the recorded traffic is absent; set PRAVAL_TEST_WIRE to its folder",
)


def names(condition=lambda recording: True):
    return [
        name for name, recording in ALL.items() if recording["protocol"] in PROVIDERS and condition(recording)
    ]


def model_of(recording):
    provider = PROVIDERS[recording["protocol"]]
    return f"{_HOSTS.get(recording['host'], provider) if provider == 'openai-chat' else provider}:recorded"


def expected_of(recording):
    return {name: value for name, value in recording["expect"].items() if name != "oracle"}


def found_in(response, recording):
    """What every recording expects, under its names. A call's id counts only if the wire had one."""
    return {
        "text": response.content,
        "reasoning": response.reasoning,
        "tool_calls": [
            {"id": expected["id"] and call.id, "name": call.name, "arguments": call.arguments}
            for call, expected in zip(response.tool_calls, recording["expect"]["tool_calls"], strict=True)
        ],
        "input_tokens": response.usage.input_tokens,
        "output_tokens": response.usage.output_tokens,
        "cache_read_tokens": response.usage.cache_read_tokens,
        "finish": response.raw_finish_reason,
    }


def replay(recording, chunks=None):
    response = recording["response"]
    headers = {name: value for name, value in response["headers"].items() if name != "retry-after"}
    return Response([body_of(recording)] if chunks is None else chunks, response["status"], headers)


def body_of(recording):
    response = recording["response"]
    return response["body"].encode() if "body" in response else base64.b64decode(response["body_base64"])


def in_random_pieces(recording, seed):
    body = body_of(recording)
    rng = random.Random(seed)
    cuts = sorted(rng.sample(range(len(body)), min(len(body), rng.choice([3, 30, 300]))))
    return replay(recording, [body[start:end] for start, end in itertools.pairwise([0, *cuts, len(body)])])
