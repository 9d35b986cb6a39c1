"""Cohere v2 chat."""

from praval.models import ModelMessage, ToolCall, ToolSpec
from praval.transport.framing import ServerSentEvents
from praval.wire.checked import CheckedRequest
from praval.wire.codec import (
    Json,
    Outgoing,
    Wire,
    cohere_names,
    function_of,
    result_text,
    settings,
    wire_id,
)
from praval.wire.cohere.reply import CohereDecoder
from praval.wire.openai_chat.request import ANY_ID, content_of, function_call

Framing = ServerSentEvents
Decoder = CohereDecoder

_SETTINGS = {name: name for name in ("temperature", "seed", "presence_penalty", "frequency_penalty")}
_SETTINGS |= {"top_p": "p", "top_k": "k", "stop": "stop_sequences", "max_output_tokens": "max_tokens"}


def encode(call: CheckedRequest, wire: Wire) -> Outgoing:
    request = call.request
    names = cohere_names(request.tools)
    messages = [_message(message, names, wire) for message in request.messages]
    payload = {
        "model": wire.model,
        "messages": messages,
        "stream": call.stream,
        **settings(request, _SETTINGS),
    }
    if request.tools:
        payload["tools"] = [_tool(tool, names) for tool in request.tools]
    if request.tool_choice in ("required", "none"):
        payload["tool_choice"] = request.tool_choice.upper()
    if call.schema:
        payload["response_format"] = {"type": "json_object", "json_schema": call.schema.schema}
    if request.reasoning == "off":
        payload["thinking"] = {"type": "disabled"}
    elif request.reasoning is True:
        payload["thinking"] = {"type": "enabled"}
    elif request.reasoning:
        payload["thinking"] = {"type": "enabled", "token_budget": request.reasoning}
    return Outgoing("/chat", payload, call.stream)


def _tool(tool: ToolSpec, names: dict[str, str]) -> Json:
    function = function_of(tool) | {"name": names.get(tool.name, tool.name)}
    if not tool.parameters["properties"]:
        function.setdefault("description", tool.name)  # It refuses a tool that has neither.
    return {"type": "function", "function": function}


def _message(message: ModelMessage, names: dict[str, str], wire: Wire) -> Json:
    if message.role == "tool":
        id = wire_id(message.tool_call_id, ANY_ID)
        return {"role": "tool", "tool_call_id": id, "content": result_text(message)}
    own = message.items_for(wire.tag) or []
    thought = any("reasoning_in" in item for item in own)
    thinking = [{"type": "thinking", "thinking": message.reasoning}] if thought else []
    if not message.tool_calls:
        content = [*thinking, {"type": "text", "text": message.text}] if thinking else content_of(message)
        return {"role": message.role, "content": content}

    entry: Json = {"role": "assistant", "tool_calls": [_call(call, names) for call in message.tool_calls]}
    if thinking:
        entry["content"] = thinking
    # Text beside calls is refused, unless it is their plan.
    plans = [*(item["tool_plan"] for item in own if "tool_plan" in item), message.text]
    if plan := "\n\n".join(text for text in plans if text.strip()):
        entry["tool_plan"] = plan
    return entry


def _call(call: ToolCall, names: dict[str, str]) -> Json:
    written = function_call(call)
    written["function"]["name"] = names.get(call.name) or call.name.replace("-", "_")
    return written
