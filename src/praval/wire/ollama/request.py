"""Requests of Ollama's own /api/chat. Its /v1 silently cuts long prompts; this can refuse them."""

from praval._json import Json
from praval.errors import CapabilityError
from praval.models import ModelMessage
from praval.transport.body import Base64
from praval.wire.checked import CheckedRequest
from praval.wire.codec import Outgoing, Recipient
from praval.wire.logprobs import logprobs_asked
from praval.wire.openai_chat.request import function_tools
from praval.wire.writing import result_text, same_names, settings, written_messages, written_tools

_OPTIONS = {
    **same_names("temperature", "top_p", "top_k", "seed", "stop", "presence_penalty", "frequency_penalty"),
    "max_output_tokens": "num_predict",
}


def encode(checked: CheckedRequest, recipient: Recipient) -> Outgoing:
    request = checked.request
    payload: Json = {
        "model": recipient.model,
        "messages": written_messages(checked.dialogue, _messages, recipient.tag),
        "stream": checked.stream,
        "truncate": False,
        "shift": False,  # Shifting would drop the start of the prompt once the answer fills the window.
    }
    options = settings(request, _OPTIONS)
    if checked.capabilities.context_window:
        options["num_ctx"] = checked.capabilities.context_window
    if options:
        payload["options"] = options
    if request.logprobs:
        payload |= logprobs_asked(request)
    if request.tools:
        payload["tools"] = written_tools(checked.dialogue, function_tools)
    if checked.schema:
        payload["format"] = checked.schema.schema
    if request.reasoning is not None:
        payload["think"] = False if request.reasoning == "off" else request.reasoning
    return Outgoing("/chat", payload, checked.stream)


def _messages(messages: list[ModelMessage], tag: str) -> list[Json]:
    tool_names = {call.id: call.name for message in messages for call in message.tool_calls}
    return [_message(message, tool_names, tag) for message in messages]


def _message(message: ModelMessage, tool_names: dict[str, str], tag: str) -> Json:
    if message.role == "tool":
        id = message.tool_call_id or ""
        content = result_text(message)
        return {"role": "tool", "content": content, "tool_call_id": id, "tool_name": tool_names[id]}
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
    if message.items_for(tag):
        entry["thinking"] = message.reasoning
    return entry
