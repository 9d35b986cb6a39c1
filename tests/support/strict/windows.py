"""Each service's context window: how a prompt is counted, and the error for one that is too long.

The errors are as the services' users have reported them. Those of Ollama and llama-server were seen.
"""

from tests.support.server import as_json
from tests.support.strict import openai

_OUTPUT_LIMITS = ("max_completion_tokens", "max_tokens")
_BYTES_PER_TOKEN = 3.7
"""Not 4, so that nobody can pass by guessing the count."""


def tokens_in(text):
    return int(len(text) / _BYTES_PER_TOKEN)


def overflow(sent, tokens, window):
    """The service's reply if a prompt of so many tokens does not fit, or else `None`."""
    if sent.service not in _ERRORS:
        return _chat_overflow(sent, tokens, window)
    return as_json(_ERRORS[sent.service](tokens, window), 400) if tokens > window else None


def _chat_overflow(sent, tokens, window):
    """Hosts of Chat Completions count the output limit in the window."""
    output = next((sent.body[name] for name in _OUTPUT_LIMITS if name in sent.body), 0)
    if tokens + output <= window:
        return None
    if output:
        size = (
            f"you requested {tokens + output} tokens ({tokens} in the messages, {output} in the completion)"
        )
    else:
        size = f"your messages resulted in {tokens} tokens"
    message = f"This model's maximum context length is {window} tokens. However, {size}."
    return as_json(_openai_error(message), 400)


def _openai_error(message):
    return {"error": {"message": message, "type": "invalid_request_error", "code": "context_length_exceeded"}}


def _responses(tokens, window):
    return _openai_error("Your input exceeds the context window of this model. Please adjust your input.")


def _anthropic(tokens, window):
    message = f"prompt is too long: {tokens} tokens > {window} maximum"
    return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}


def _gemini(tokens, window):
    message = f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window})."
    return {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}


def _cohere(tokens, window):
    return {"message": f"too many tokens: size limit exceeded by {tokens - window} tokens."}


def _bedrock(tokens, window):
    return {"message": "Input is too long for requested model."}


def _ollama(tokens, window):
    return {"error": "the input length exceeds the context length"}


def _llama_server(tokens, window):
    message = (
        f"request ({tokens} tokens) exceeds the available context size ({window} tokens), try increasing it"
    )
    return {"error": {"code": 400, "message": message, "type": "exceed_context_size_error"}}


_ERRORS = {
    **dict.fromkeys(openai.RESPONSES, _responses),
    "anthropic": _anthropic,
    "gemini": _gemini,
    "cohere": _cohere,
    "bedrock": _bedrock,
    "ollama": _ollama,
    "llama-cpp": _llama_server,
}
