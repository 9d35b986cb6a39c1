"""Ollama's own /api/chat. Its /v1 silently cuts long prompts and drops old turns; this can refuse them."""

from praval.errors import CapabilityError
from praval.models import ModelMessage
from praval.transport.body import Base64
from praval.transport.framing import Lines
from praval.wire.checked import CheckedRequest
from praval.wire.codec import (
    Json,
    Outgoing,
    Wire,
    function_of,
    result_text,
    settings,
)
from praval.wire.ollama.reply import OllamaDecoder

Framing = Lines
Decoder = OllamaDecoder

_OPTIONS = {name: name for name in ("temperature", "top_p", "top_k", "seed", "stop")}
_OPTIONS |= {name: name for name in ("presence_penalty", "frequency_penalty")}
_OPTIONS["max_output_tokens"] = "num_predict"


def encode(call: CheckedRequest, wire: Wire) -> Outgoing:
    request = call.request
    names = {tool_call.id: tool_call.name for message in request.messages for tool_call in message.tool_calls}
    payload: Json = {
        "model": wire.model,
        "messages": [_message(message, names, wire) for message in request.messages],
        "stream": call.stream,
        "truncate": False,
        "shift": False,  # Shifting would drop the start of the prompt once the answer fills the window.
    }
    options = settings(request, _OPTIONS)
    if call.capabilities.context_window:
        options["num_ctx"] = call.capabilities.context_window
    if options:
        payload["options"] = options
    if request.tools:
        payload["tools"] = [{"type": "function", "function": function_of(tool)} for tool in request.tools]
    if call.schema:
        payload["format"] = call.schema.schema
    if request.reasoning is not None:
        payload["think"] = False if request.reasoning == "off" else request.reasoning
    return Outgoing("/chat", payload, call.stream)


def _message(message: ModelMessage, names: dict[str, str], wire: Wire) -> Json:
    if message.role == "tool":
        id = message.tool_call_id or ""
        return {"role": "tool", "content": result_text(message), "tool_call_id": id, "tool_name": names[id]}
    entry: Json = {"role": message.role, "content": message.text}
    if media := message.media:
        if any(part.type != "image" or not part.data for part in media):
            raise CapabilityError("Ollama takes only images, as bytes or a Path; remove the other media.")
        entry["images"] = [Base64(part.data or b"") for part in media]
    if message.tool_calls:
        entry["tool_calls"] = [
            {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ]
    if message.items_for(wire.tag):
        entry["thinking"] = message.reasoning
    return entry
