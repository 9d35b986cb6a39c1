"""Whether a request has only the fields and types that the vendor's own SDK declares."""

import collections.abc
import json
import types
import typing
from functools import cache, lru_cache

import typing_extensions
from pydantic import BaseModel, TypeAdapter, ValidationError

from tests.support.strict import responses
from tests.support.strict.openai import CHAT, RESPONSES
from tests.support.strict.rules import rule


def fits(value, kind):
    """Like pydantic, but unknown keys fail and iterables are checked at once."""
    origin = typing.get_origin(kind)
    arguments = typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is typing.Literal:
        return value in arguments
    if typing_extensions.is_typeddict(kind):
        hints, required = _fields_of(kind)
        keys_fit = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return keys_fit and all(fits(item, hints[name]) for name, item in value.items())
    if origin in (dict, collections.abc.Mapping):
        return isinstance(value, dict) and all(fits(item, arguments[1]) for item in value.values())
    if origin is not None:
        return isinstance(value, list) and all(_item_fits(json.dumps(item), arguments[0]) for item in value)
    return kind in (object, typing.Any) or isinstance(value, (int, float) if kind is float else kind)


@lru_cache(maxsize=4096)
def _item_fits(written, kind):
    """A conversation sends the same messages in every round, and each is checked once."""
    return fits(json.loads(written), kind)


@cache
def _fields_of(kind):
    marked = typing_extensions.get_type_hints(kind, include_extras=True)
    required = {name for name, hint in marked.items() if typing.get_origin(hint) is typing.Required}
    return typing_extensions.get_type_hints(kind), required


@rule(*CHAT)
def fits_openai_chat(sent):
    """openai 3.77 types/chat/completion_create_params.py."""
    from openai.types.chat.completion_create_params import CompletionCreateParams

    return fits(sent.body, CompletionCreateParams)


@rule(*RESPONSES)
def fits_openai_responses(sent):
    """openai 3.77 types/responses/response_create_params.py."""
    from openai.types.responses.response_create_params import ResponseCreateParams

    # The service takes this item by its id alone, where the SDK requires more.
    items = [item for item in responses.items(sent) if item.get("type") != "image_generation_call"]
    return fits(sent.body | {"input": items}, ResponseCreateParams)


@rule("anthropic")
def fits_anthropic(sent):
    """anthropic 2.25 types/beta/message_create_params.py, with the sampling of the older API version."""
    from anthropic.types.beta.message_create_params import MessageCreateParams

    sampling = ("temperature", "top_p", "top_k")
    return fits({key: value for key, value in sent.body.items() if key not in sampling}, MessageCreateParams)


@rule("gemini")
def fits_gemini(sent):
    """google-genai 3.12 types.py."""
    contents = sent.body.get("contents")
    if not isinstance(contents, list):
        return _is_gemini_request(json.dumps(sent.body))
    parts = [sent.body | {"contents": []}, *({"contents": [content]} for content in contents)]
    return all(_is_gemini_request(json.dumps(part)) for part in parts)


@lru_cache(maxsize=4096)
def _is_gemini_request(written):
    try:
        _gemini_request().model_validate_json(written)
    except ValidationError:
        return False
    return True


@cache
def _gemini_request():
    from google.genai import types as google

    class GenerationConfig(google.GenerationConfig):
        image_config: dict | None = None  # The SDK's type for this differs from what it sends.

    class Request(BaseModel, extra="forbid"):
        contents: list[google.Content]
        systemInstruction: google.Content | None = None
        generationConfig: GenerationConfig | None = None
        tools: list[google.Tool] | google.Tool = []
        toolConfig: google.ToolConfig | None = None
        safetySettings: list[google.SafetySetting] = []
        modelArmorConfig: google.ModelArmorConfig | None = None
        labels: dict[str, str] = {}
        cachedContent: str | None = None
        continuationToken: str | None = None

    return Request


@rule("cohere")
def fits_cohere(sent):
    """cohere 7.4 v2/client.py."""

    def has_no_extras(value):
        if isinstance(value, BaseModel):
            return not value.model_extra and all(has_no_extras(item) for _, item in value)
        return not isinstance(value, list) or all(map(has_no_extras, value))

    try:
        return all(
            has_no_extras(_cohere_field(key).validate_python(value)) for key, value in sent.body.items()
        )
    except (KeyError, ValidationError):
        return False


@cache
def _cohere_field(name):
    from cohere.v2.client import V2Client

    hints = typing.get_type_hints(V2Client.chat) | {"stream": bool}
    return TypeAdapter(hints[name])
