"""Gemini generateContent."""

from urllib.parse import quote

from praval.models import ContentPart, ModelMessage, ToolCall
from praval.profiles.history import parts_of
from praval.transport.body import Base64
from praval.transport.framing import ServerSentEvents
from praval.wire.checked import CheckedRequest
from praval.wire.codec import Json, Outgoing, Wire, function_of, settings
from praval.wire.gemini.reply import GeminiDecoder

Framing = ServerSentEvents
Decoder = GeminiDecoder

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
_UNSIGNED_CALL = "skip_thought_signature_validator"


def model_path(model: str) -> str:
    collection, _, name = (
        model.partition("/") if model.startswith(("models/", "tunedModels/")) else ("models", "", model)
    )
    return f"{collection}/{quote(name, safe='')}"


def encode(call: CheckedRequest, wire: Wire) -> Outgoing:
    request = call.request
    payload: Json = {"contents": _contents(request.messages, wire)}
    if system := [{"text": m.text} for m in request.messages if m.role == "system" and m.text]:
        payload["systemInstruction"] = {"parts": system}
    config = settings(request, _SETTINGS)
    if call.schema:
        config |= {"responseMimeType": "application/json", "responseJsonSchema": call.schema.schema}
    if (reasoning := request.reasoning) == "off":
        config["thinkingConfig"] = {"thinkingBudget": 0}
    elif reasoning:
        thinking = config["thinkingConfig"] = {"includeThoughts": True}
        if reasoning is not True:
            thinking |= (
                {"thinkingLevel": reasoning.upper()}
                if isinstance(reasoning, str)
                else {"thinkingBudget": reasoning}
            )
    if config:
        payload["generationConfig"] = config
    if request.tools:
        declarations = [function_of(tool, "parametersJsonSchema") for tool in request.tools]
        payload["tools"] = [{"functionDeclarations": declarations}]
    if choice := request.tool_choice:
        mode = {"auto": "AUTO", "none": "NONE", "required": "ANY"}.get(choice)
        calling = {"mode": mode} if mode else {"mode": "ANY", "allowedFunctionNames": [choice]}
        payload["toolConfig"] = {"functionCallingConfig": calling}
    if call.earlier:
        payload["continuationToken"] = call.earlier.continuation
    method = "streamGenerateContent?alt=sse" if call.stream else "generateContent"
    return Outgoing(f"/{model_path(wire.model)}:{method}", payload, call.stream)


def _contents(messages: list[ModelMessage], wire: Wire) -> list[Json]:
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
            _add_model_turn(_model_parts(message, wire), contents)
        elif message.role == "user":
            contents.append({"role": "user", "parts": _parts(message)})
    return contents


def _add_model_turn(parts: list[Json], contents: list[Json]) -> None:
    """Gemini takes calls only in a turn that directly follows the user's, or results."""
    if not contents:
        contents.append({"role": "user", "parts": [{"text": "."}]})
    if contents[-1]["role"] == "model":
        contents[-1]["parts"] += parts
    else:
        contents.append({"role": "model", "parts": parts})


def _model_parts(message: ModelMessage, wire: Wire) -> list[Json]:
    if own := message.items_for(wire.tag):
        calls = iter(message.tool_calls)
        parts = [part | _function_call(next(calls)) if "functionCall" in part else part for part in own]
    else:
        parts = [*_parts(message), *map(_function_call, message.tool_calls)]
    if message.tool_calls:
        first_call = next(part for part in parts if "functionCall" in part)
        first_call.setdefault("thoughtSignature", _UNSIGNED_CALL)
    return parts


def _function_call(call: ToolCall) -> Json:
    return {"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}}


def _results(calls: list[ToolCall], results: dict[str | None, ModelMessage]) -> list[Json]:
    """In call order, which is how models that write no ids match them."""
    answers = []
    media = []
    for call in calls:
        result = results[call.id]
        response = {"error" if result.is_error else "output": result.text}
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
        return {"fileData": {"fileUri": part.url, **typed}}
    return {"inlineData": {**typed, "data": Base64(part.data)}}
