"""A server step that answers any request sensibly, so that examples run without a script."""

import itertools
import json

from praval.models import ToolCall
from praval.testing import Reply
from tests.bulk.services import batch_service
from tests.files.services import obliging_answer
from tests.support.server import Response, as_json
from tests.support.speakers import say

WAV = "UklGRjEyMzRXQVZF"
_ids = itertools.count()


def instance_of(schema):
    if "enum" in schema or "anyOf" in schema:
        return schema["enum"][0] if "enum" in schema else instance_of(schema["anyOf"][0])
    if "properties" in schema:
        return {name: instance_of(inner) for name, inner in schema["properties"].items()}
    return {"string": "B7", "integer": 2, "number": 9.5, "boolean": True, "array": [], "object": {}}[
        schema["type"]
    ]


def find(value, *keys):
    """Every dict in `value` that has one of `keys`, with that key's value."""
    if isinstance(value, dict):
        yield from ((value, value[key]) for key in keys if isinstance(value.get(key), dict))
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from find(inner, *keys)


def _answer_entry(entry):
    for _, schema in find(entry.body, "schema"):
        return json.dumps(instance_of(schema))
    return "Here is the answer."


_batches = batch_service("anthropic", answer=_answer_entry, polls=0)


def oblige(request):
    """Calls each offered tool once, then answers in words or to the schema."""
    if "/messages/batches" in request.path:
        return _batches(request)
    if (answer := obliging_answer(request)) is not None:
        return answer
    if "transcriptions" in request.path:
        return as_json({"text": "Good morning."})
    body = request.json
    if "audio" in body:
        return as_json({"choices": [{"message": {"audio": {"data": WAV}}, "finish_reason": "stop"}]})
    if "embeddings" in request.path:
        return as_json({"data": [{"index": n, "embedding": [0.5]} for n in range(len(body["input"]))]})
    if request.path.endswith("/show"):
        return Response(status=404)
    last = json.dumps((body.get("messages") or body.get("input") or body["contents"])[-1])
    answered = any(
        mark in last for mark in ('"tool"', "tool_result", "function_call_output", "functionResponse")
    )
    tools = list(find(body.pop("tools", []), "parameters", "input_schema", "parametersJsonSchema"))
    if tools and not answered:
        calls = [ToolCall(id=f"c{next(_ids)}", name=t["name"], arguments=instance_of(s)) for t, s in tools]
        return say(Reply(tool_calls=calls))(request)
    for _, schema in find(body, "schema", "responseJsonSchema"):
        return say(json.dumps(instance_of(schema)))(request)
    return say("Here is the answer.")(request)


def environment(server):
    """Points every provider at `server`."""
    addresses = (
        "OPENAI_BASE_URL",
        "ANTHROPIC_BASE_URL",
        "GOOGLE_GEMINI_BASE_URL",
        "CO_API_URL",
        "OLLAMA_HOST",
    )
    keys = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "CO_API_KEY")
    return dict.fromkeys(addresses, server.url) | dict.fromkeys(keys, "test-key")
