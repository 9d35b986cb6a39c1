"""Requests of Gemini generateContent."""

from itertools import chain
from urllib.parse import quote

from praval._json import Json
from praval.models import ContentPart, ModelMessage, ToolCall, ToolSpec
from praval.profiles.dialogue import Dialogue
from praval.profiles.history import parts_of
from praval.transport.body import Base64, Written
from praval.wire.checked import CheckedRequest
from praval.wire.codec import Outgoing, Recipient
from praval.wire.gemini.hosted_tools import add_hosted_tools, is_taken_back
from praval.wire.writing import function_of, settings, written_messages, written_tools

_SETTINGS = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "seed": "seed",
    "stop": "stopSequences",
    "max_output_tokens": "maxOutputTokens",
    "presence_penalty": "presencePenalty",
    "frequency_penalty": "frequencyPenalty",
}
_TOOL_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_UNSIGNED_CALL = "skip_thought_signature_validator"
"""The signature that Gemini takes for a call that another model made."""


def model_path(model: str) -> str:
    """The model's part of a URL. A name may bring its collection with it."""
    collection = "models"
    if model.startswith(("models/", "tunedModels/")):
        collection, _, model = model.partition("/")
    return f"{collection}/{quote(model, safe='')}"


def encode(checked: CheckedRequest, recipient: Recipient) -> Outgoing:
    request = checked.request
    dialogue = checked.dialogue
    payload: Json = {"contents": _all_contents(dialogue, recipient)}
    if system := list(chain.from_iterable(dialogue.map(_system_parts))):
        payload["systemInstruction"] = {"parts": system}
    if config := _generation_config(checked):
        payload["generationConfig"] = config
    if request.tools:
        payload["tools"] = [{"functionDeclarations": written_tools(dialogue, _declarations)}]
    if request.tool_choice:
        payload["toolConfig"] = {"functionCallingConfig": _calling_config(request.tool_choice)}
    if checked.hosted_tools:
        add_hosted_tools(payload, checked, recipient)
    if checked.earlier:
        payload["continuationToken"] = checked.earlier.continuation
    method = "streamGenerateContent?alt=sse" if checked.stream else "generateContent"
    return Outgoing(f"/{model_path(recipient.model)}:{method}", payload, checked.stream)


def _generation_config(checked: CheckedRequest) -> Json:
    config = settings(checked.request, _SETTINGS)
    if checked.schema:
        config["responseMimeType"] = "application/json"
        config["responseJsonSchema"] = checked.schema.schema
    if checked.request.reasoning is not None:
        config["thinkingConfig"] = _thinking_config(checked.request.reasoning)
    if checked.request.logprobs:
        config["responseLogprobs"] = True
    if checked.request.top_logprobs:
        config["logprobs"] = checked.request.top_logprobs
    return config


def _thinking_config(reasoning: str | int) -> Json:
    if reasoning == "off":
        return {"thinkingBudget": 0}
    if reasoning is True:
        return {"includeThoughts": True}
    if isinstance(reasoning, str):
        return {"includeThoughts": True, "thinkingLevel": reasoning.upper()}
    return {"includeThoughts": True, "thinkingBudget": reasoning}


def _calling_config(choice: str) -> Json:
    if choice in _TOOL_MODES:
        return {"mode": _TOOL_MODES[choice]}
    return {"mode": "ANY", "allowedFunctionNames": [choice]}


def _declarations(tools: list[ToolSpec]) -> list[Json]:
    return [function_of(tool, "parametersJsonSchema") for tool in tools]


def _system_parts(messages: list[ModelMessage]) -> list[Json]:
    return [{"text": message.text} for message in messages if message.role == "system" and message.text]


def _all_contents(dialogue: Dialogue, recipient: Recipient) -> list[Json | Written]:
    """Gemini takes calls only in a turn that follows the user's, so the user must speak first."""
    contents = written_messages(dialogue, _contents, recipient)
    speakers = (message.role for message in dialogue.messages if message.role != "system")
    if next(speakers, None) == "assistant":
        contents.insert(0, {"role": "user", "parts": [{"text": "."}]})
    return contents


def _contents(messages: list[ModelMessage], recipient: Recipient) -> list[Json]:
    contents: list[Json] = []
    calls: list[ToolCall] = []
    results: dict[str | None, ModelMessage] = {}
    for message in messages:
        if message.role == "tool":
            results[message.tool_call_id] = message
            if len(results) == len(calls):
                contents += _results(calls, results)
        elif message.role == "assistant":
            calls = message.tool_calls
            results = {}
            _add_model_turn(_model_parts(message, recipient), contents)
        elif message.role == "user":
            contents.append({"role": "user", "parts": _parts(message)})
    return contents


def _add_model_turn(parts: list[Json], contents: list[Json]) -> None:
    """The model's turns in a row become one, since Gemini refuses calls after its own turn."""
    if contents and contents[-1]["role"] == "model":
        contents[-1]["parts"] += parts
    elif parts:
        contents.append({"role": "model", "parts": parts})


def _model_parts(message: ModelMessage, recipient: Recipient) -> list[Json]:
    if own := message.items_for(recipient.tag):
        parts = _replayed(own, message, recipient)
    else:
        parts = [*_parts(message), *map(_function_call, message.tool_calls)]
    if message.tool_calls:
        first_call = next(part for part in parts if "functionCall" in part)
        first_call.setdefault("thoughtSignature", _UNSIGNED_CALL)
    return parts


def _replayed(items: list[Json], message: ModelMessage, recipient: Recipient) -> list[Json]:
    """Gemini's own parts, with the calls and the bytes that the message holds for them."""
    calls = iter(message.tool_calls)
    media = message.media
    parts = []
    for item in items:
        position = item.get("inlineData")
        if "functionCall" in item:
            parts.append(item | _function_call(next(calls)))
        elif isinstance(position, int):
            signature = {name: value for name, value in item.items() if name != "inlineData"}
            if position < len(media):
                parts.append(signature | _part(media[position]))
        elif is_taken_back(item, recipient):
            parts.append(item)
    return parts


def _function_call(call: ToolCall) -> Json:
    return {"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}}


def _results(calls: list[ToolCall], results: dict[str | None, ModelMessage]) -> list[Json]:
    """In call order, which is how models that write no ids match them."""
    answers = []
    media = []
    for call in calls:
        result = results[call.id]
        field = "error" if result.is_error else "output"
        response = {field: result.text}
        answers.append({"functionResponse": {"id": call.id, "name": call.name, "response": response}})
        if result.media:
            media += [{"text": f"Attachments of tool call {call.id}:"}, *map(_part, result.media)]
    # Gemini takes a content that has results for the model's own, so nothing else may be in it.
    return [{"role": "user", "parts": parts} for parts in (answers, media) if parts]


def _parts(message: ModelMessage) -> list[Json]:
    if isinstance(message.content, str):
        return [{"text": message.content}] if message.content.strip() else []
    return [_part(part) for part in parts_of(message)]


def _part(part: ContentPart) -> Json:
    if part.type == "text":
        return {"text": part.text}
    typed = {"mimeType": part.mime_type} if part.mime_type else {}
    if part.data is None:
        return {"fileData": {"fileUri": part.file_id or part.url, **typed}}
    return {"inlineData": {**typed, "data": Base64(part.data)}}
