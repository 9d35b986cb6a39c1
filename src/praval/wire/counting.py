"""Turn the payload of a chat request into a job that has its provider count the tokens.

Each endpoint refuses the fields that it does not know, so it is sent only those that make up the prompt.
"""

import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from praval._json import Json
from praval.errors import ProviderError
from praval.profiles import Target
from praval.profiles.aws_names import aws_name
from praval.wire.bedrock.request import path_of
from praval.wire.codec import Job, Outgoing
from praval.wire.gemini.request import model_path
from praval.wire.turn import Turn

_RESPONSES_FIELDS = (
    *("model", "input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "reasoning", "text"),
    *("conversation", "previous_response_id", "truncation", "personality", "access_programs"),
)
_MESSAGES_FIELDS = (
    *("model", "messages", "system", "tools", "tool_choice", "thinking", "output_config", "cache_control"),
    *("speed", "context_management", "compaction", "mcp_servers", "anthropic_version", "anthropic_beta"),
)
_VERTEX_FIELDS = ("contents", "systemInstruction", "tools", "generationConfig")
_CONVERSE_FIELDS = ("messages", "system", "toolConfig", "additionalModelRequestFields")

_CANNOT_COUNT = r"support counting tokens|not supported (in|on) the (count_tokens|token counting) endpoint"
_COUNTED_ON_BEDROCK = r"anthropic\.claude-(3-[57]-[a-z]+|[a-z]+-4)-\d{8}"
"""AWS lists these as models that it counts for, so a refusal is a fault for the caller to see."""
_NO_SUCH_ROUTE = (404, 405, 501)
_NO_SUCH_THING = r"(?<!/)\b(model|file)s?[ :/_]"
"""After a slash, the word is a part of the path that the server has repeated."""


class Counting(NamedTuple):
    """A `job` that gives the count, or gives the next job to run."""

    job: Job
    left_out: Json
    """The fields that the model reads, and that the endpoint has no place for."""


def counting_for(chat: Outgoing, target: Target, *, has_media: bool) -> Counting | None:
    """`chat` is the request as it would be sent. Gives `None` where there is no endpoint to ask."""
    payload = chat.payload or {}
    match target.like or target.provider, target.endpoint:
        case "openai", "responses":
            job = _job("/responses/input_tokens", _only(payload, _RESPONSES_FIELDS), chat, "input_tokens")
            return Counting(job, _only(payload, ["prompt"]))
        case "anthropic" | "bedrock-mantle", "messages":
            job = _job("/messages/count_tokens", _only(payload, _MESSAGES_FIELDS), chat, "input_tokens")
            return Counting(job, {})
        case "vertex", "messages":
            fields = _only(payload, _MESSAGES_FIELDS) | {"model": target.model}
            return Counting(_job("/models/count-tokens:rawPredict", fields, chat, "input_tokens"), {})
        case "gemini", "generate_content":
            whole = {"generateContentRequest": payload | {"model": model_path(target.model)}}
            return Counting(_job(_count_path(chat), whole, chat, "totalTokens"), {})
        case "vertex", "generate_content":
            job = _job(_count_path(chat), _only(payload, _VERTEX_FIELDS), chat, "totalTokens")
            return Counting(job, _only(payload, ["cachedContent"]))
        case _, "converse":
            return _on_bedrock(chat, payload, target.model)
    # llama-server's tokenizer takes text alone.
    if target.local_preset == "llama-cpp" and not has_media:
        return Counting(Job(Outgoing("^/apply-template", payload), _tokenizing(target.model)), {})
    return None


def cannot_count(error: ProviderError, target: Target) -> bool:
    """Whether the server has only refused to count this, and has found nothing wrong with it."""
    said = str(error).partition(" answered HTTP ")[2].lower()  # The URL before it may have any word.
    if error.status in _NO_SUCH_ROUTE:
        # Many gateways serve a vendor's chat and nothing else.
        return not re.search(_NO_SUCH_THING, said)
    if target.endpoint == "converse" and re.search(_COUNTED_ON_BEDROCK, target.model):
        return False
    return error.status == 400 and re.search(_CANNOT_COUNT, said) is not None


def _only(payload: Json, names: Collection[str]) -> Json:
    return {name: value for name, value in payload.items() if name in names}


def _job(path: str, payload: Json, chat: Outgoing, field: str) -> Job:
    def read(reply: Any, turn: Turn) -> int:
        tokens = reply[field]
        if type(tokens) is not int or tokens < 0:
            raise ValueError(f"`{field}` is not a count")
        return tokens

    return Job(Outgoing(path, payload, headers=chat.headers), read)


def _count_path(chat: Outgoing) -> str:
    """Google names the method after the last colon."""
    return f"{chat.path.rpartition(':')[0]}:countTokens"


def _on_bedrock(chat: Outgoing, payload: Json, model: str) -> Counting | None:
    """It counts for a model's own id, and not for a profile that routes to the model."""
    model_id = aws_name(model).base_id
    if model_id.startswith("arn:"):
        return None  # The ARN hides its model.
    path = path_of(model_id, "count-tokens")
    job = _job(path, {"input": {"converse": _only(payload, _CONVERSE_FIELDS)}}, chat, "inputTokens")
    return Counting(job, _only(payload.get("outputConfig", {}), ["textFormat"]))


def _tokenizing(model: str) -> Callable[[Any, Turn], Job]:
    """llama-server first gives the prompt as its template writes it."""

    def read_prompt(reply: Any, turn: Turn) -> Job:
        payload = {"model": model, "content": reply["prompt"], "add_special": True, "parse_special": True}
        return Job(Outgoing("^/tokenize", payload), _number_of_tokens)

    return read_prompt


def _number_of_tokens(reply: Any, turn: Turn) -> int:
    if not isinstance(reply["tokens"], list):
        raise ValueError("`tokens` is not a list")
    return len(reply["tokens"])
