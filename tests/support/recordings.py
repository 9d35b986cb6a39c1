"""Recorded provider traffic, which is kept outside the repository."""

import json
import os
from pathlib import Path

import pytest

from tests.support.server import Response

FOLDER = Path(os.environ.get("PRAVAL_TEST_WIRE") or Path(__file__).parents[3] / "shared" / "wire")
ALL = {
    f"{path.parent.name}/{path.stem}": json.loads(path.read_bytes())
    for path in sorted(FOLDER.glob("*/*.json"))
}

PROVIDERS = {
    "openai-chat": "openai-chat",
    "openai-responses": "openai",
    "anthropic": "anthropic",
    "gemini": "gemini",
    "cohere": "cohere",
}
_HOSTS = {"api.mistral.ai": "mistral", "api.groq.com": "groq", "openrouter.ai": "openrouter"}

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


def replay(recording, chunks=None):
    response = recording["response"]
    headers = {name: value for name, value in response["headers"].items() if name != "retry-after"}
    return Response([response["body"].encode()] if chunks is None else chunks, response["status"], headers)
