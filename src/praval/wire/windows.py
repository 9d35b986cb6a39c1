"""Read the numbers in a provider's refusal of a prompt that is too long."""

import re
from typing import NamedTuple

_SEARCHED_CHARACTERS = 4000

# Who says so, and in which words. `#` stands for a number that is of no use.
_STATEMENTS = (
    ("Anthropic", r"PROMPT tokens > WINDOW maximum"),
    ("Anthropic, with the output limit", r"context limit: PROMPT \+ # > WINDOW"),
    ("OpenAI, DeepSeek, OpenRouter, vLLM, xAI", r"maximum (?:context|input|prompt) length is WINDOW"),
    ("OpenAI, DeepSeek, vLLM", r"\(PROMPT in the messages"),
    ("OpenAI, vLLM, xAI", r"(?:messages resulted in|request has|request contains) PROMPT (?:input )?tokens"),
    ("OpenAI", r"configured limit of WINDOW tokens"),
    ("OpenAI and Groq, of a rate limit", r"limit WINDOW, requested"),
    ("Gemini", r"input token count \(PROMPT\)"),
    ("Gemini", r"number of tokens allowed \(?WINDOW"),
    ("llama-server, SGLang", r"(?:request|input) \(PROMPT tokens\)"),
    ("llama-server, SGLang, vLLM, LM Studio", r"context (?:size|length) (?:of |is )?(?:only )?\(?WINDOW"),
    ("vLLM", r"maximum model length of WINDOW"),
    ("Together and TGI", r"max_new_tokens.? must be <= WINDOW"),
    ("Mistral", r"contains PROMPT tokens.{0,40} model with WINDOW maximum"),
    ("Cerebras", r"current length is PROMPT while limit is WINDOW"),
    ("Cohere", r"the limit for this model is WINDOW"),
    ("Titan on Bedrock", r"max input tokens: WINDOW, request input token count: PROMPT"),
    ("Moonshot", r"model token limit: WINDOW"),
    ("GitHub Copilot", r"token count of PROMPT exceeds the limit of WINDOW"),
)
_NUMBER = r"\d{1,9}(?:,\d{3}){0,2}"


class Overflow(NamedTuple):
    """In tokens. Each is `None` unless the provider has said it."""

    window: int | None = None
    prompt: int | None = None


def overflow_in(message: str) -> Overflow:
    words = message[:_SEARCHED_CHARACTERS].lower()
    numbers: dict[str, int] = {}
    for _, statement in _STATEMENTS:
        pattern = statement.replace("#", _NUMBER)
        pattern = pattern.replace("WINDOW", f"(?P<window>{_NUMBER})")
        pattern = pattern.replace("PROMPT", f"(?P<prompt>{_NUMBER})")
        if found := re.search(pattern, words):
            for name, digits in found.groupdict().items():
                numbers.setdefault(name, int(digits.replace(",", "")))
    return Overflow(numbers.get("window") or None, numbers.get("prompt") or None)
