"""A server step that refuses what its service would refuse, and otherwise answers as the service does."""

import json
import re
from collections import deque
from dataclasses import replace
from functools import partial
from itertools import count
from urllib.parse import unquote

import httpx

from praval.testing import Reply
from tests.support import converse
from tests.support.server import Request, as_json
from tests.support.speakers import render
from tests.support.strict import anthropic, bedrock, chat, gemini, openai, responses, windows
from tests.support.strict.rules import Sent, broken_rules

SERVICES = (
    *openai.BOTH,
    *("anthropic", "gemini", "cohere"),
    *chat.HOSTS,
    *("ollama", "vllm", "llama-cpp", "lmstudio"),
    "bedrock",
)
_SAY_REASONING = ("groq", "cerebras", "openrouter", "together", "vllm", "lmstudio")
"""The other hosts call the field `reasoning_content`."""
_REFUSALS = {"anthropic": "refusal", "gemini": "SAFETY", "cohere": "stop", "ollama": "stop"}
_LOCAL_FACTS = {
    "/api/show": {"capabilities": ["completion", "tools", "vision", "thinking"]},
    "/props": {"chat_template_caps": {"supports_tools": True}, "modalities": {"vision": True}},
}
_ANSWER_NUMBERS = count(1)


class StrictService:
    """Gives each of `replies` in turn, then "Fine.". Each host and port is an account of its own.

    `accepted` holds the valid requests, and `refused` the others, each with the rules that it broke.
    `then` is a function of a request that gives the later replies. With a `window`, prompts are counted, the
    usage is true, and one that is too long is refused as having broken the rule "window".
    """

    def __init__(self, service, *replies, then=lambda sent: "Fine.", window=None):
        self.then = then
        self.window = window
        self.service = service
        self.replies = deque(replies)
        self.accepted = []
        self.refused = []

    def __call__(self, request):
        if facts := _LOCAL_FACTS.get(request.path.partition("?")[0]):
            return as_json(facts)
        try:
            body = json.loads(request.body.decode(), parse_constant=_refuse_constant)
        except ValueError:
            return self._refuse(Sent(self.service, "", {"raw": repr(request.body)}), ["the body is JSON"])
        model = model_of(request.path, body)
        sent = Sent(self.service, model, body, request.headers, request.headers["host"])
        if broken := broken_rules(sent):
            return self._refuse(sent, broken)
        tokens = windows.tokens_in(sent.prompt) if self.window else None
        if self.window and (error := windows.overflow(sent, tokens, self.window)):
            self.refused.append((sent, ["window"]))
            return error
        self.accepted.append(sent)
        reply = self.replies.popleft() if self.replies else self.then(sent)
        if isinstance(reply, str):
            reply = Reply(reply)
        if self.window:
            written = f"{reply.reasoning}{reply.text}{[call.arguments for call in reply.tool_calls]}"
            reply = replace(reply, input_tokens=tokens, output_tokens=windows.tokens_in(written))
        return _answer(sent, request.path, reply)

    def _refuse(self, sent, broken):
        self.refused.append((sent, broken))
        message = f"The request breaks these rules: {'; '.join(broken)}."
        if self.service == "bedrock":
            return as_json({"message": message}, 400, x_amzn_errortype="ValidationException")
        return as_json({"error": {"type": "invalid_request_error", "message": message}}, 400)


def client_for(step):
    """An HTTP client that reaches a server step without a socket, for tests that send many thousands."""

    def handle(request):
        path = request.url.raw_path.decode()
        response = step(Request(request.method, path, dict(request.headers), request.content, 0))
        content = b"".join(chunk for chunk in response.chunks if isinstance(chunk, bytes))
        headers = {"content-type": "text/event-stream", **response.headers}
        return httpx.Response(response.status, headers=headers, stream=httpx.ByteStream(content))

    return httpx.AsyncClient(transport=httpx.MockTransport(handle), trust_env=False)


def model_of(path, body):
    if in_path := re.search(r"models/([^/:]+):", path):
        return unquote(in_path[1])
    if in_path := re.search(r"/model/([^/]+)/converse", path):
        return unquote(in_path[1])
    return body.get("model", "")


def _refuse_constant(name):
    raise ValueError(f"{name} is not JSON")


def _answer(sent, path, reply):
    if reply.finish_reason == "content_filter":
        reply = replace(reply, finish_reason=_REFUSALS.get(sent.service, "content_filter"))
    if not _shows_reasoning(sent):
        reply = replace(reply, reasoning="")
    if sent.service in openai.RESPONSES:
        # The speakers make an item's id from its call's, and this service never repeats one.
        reply = replace(reply, tool_calls=list({call.id: call for call in reply.tool_calls}.values()))
    if sent.service == "bedrock":
        # A frame has a checksum, so its words cannot be replaced afterwards.
        signs = reply.reasoning and bedrock.signs_reasoning(sent)
        signature = bedrock.reasoning_signature(sent, reply.reasoning) if signs else None
        return render(reply, path, sent.body, partial(converse.speak, signature=signature))
    response = render(reply, path, sent.body)
    for plain, own in _own_words(sent, reply).items():
        response.chunks = [
            chunk.replace(plain.encode(), own.encode()) if isinstance(chunk, bytes) else chunk
            for chunk in response.chunks
        ]
    return response


def _shows_reasoning(sent):
    if sent.service in openai.RESPONSES:
        return openai.reasons(sent)
    # Mistral writes its thinking as parts of the content, which the speakers cannot.
    return sent.service not in (*openai.CHAT, "mistral")


def _own_words(sent, reply):
    """What this service writes in place of the speakers' fixed signatures, ids and field names."""
    if sent.service == "anthropic" and reply.reasoning:
        return {"SIGNED-anthropic": anthropic.thinking_signature(sent, reply.reasoning)}
    if sent.service == "gemini":
        if gemini.signs_calls(sent):
            return {"SIGNED-gemini": gemini.thought_signature(sent)}
        return {', "thoughtSignature": "SIGNED-gemini"': ""}
    if sent.service in openai.RESPONSES:
        number = next(_ANSWER_NUMBERS)
        ids = {f'"id": "{prefix}_': f'"id": "{prefix}_{number}_' for prefix in ("rs", "msg", "fc")}
        return {"SIGNED-openai": responses.encrypted_reasoning(sent), **ids}
    if sent.service in _SAY_REASONING:
        return {'"reasoning_content"': '"reasoning"'}
    return {}
