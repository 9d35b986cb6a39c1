"""The logprobs of a Chat Completions choice, made alike on all hosts."""

from dataclasses import replace

from praval._json import Json
from praval.models import Logprob, ModelRequest
from praval.wire.logprobs import logprobs_in


def chat_logprobs(logprobs: Json, request: ModelRequest) -> list[Logprob]:
    entries = logprobs.get("content")
    if not entries and logprobs.get("tokens"):  # The form of the older Completions API, which Together keeps.
        pairs = zip(logprobs["tokens"], logprobs["token_logprobs"], strict=True)
        entries = [{"token": token, "logprob": value} for token, value in pairs]
    # llama-server's whole reply also lists the token that ended it, which is no part of the answer.
    tokens = [token for token in logprobs_in(entries) if token.token or token.bytes]
    if not request.logprobs or request.provider_options:
        return tokens
    # It also gives an alternative where none was wanted.
    return [replace(token, top=token.top[: request.top_logprobs or 0]) for token in tokens]
