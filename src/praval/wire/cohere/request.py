"""Requests of Cohere v2 chat."""

from praval._json import Json
from praval.models import ModelMessage, ToolCall, ToolSpec
from praval.wire.checked import CheckedRequest
from praval.wire.codec import Outgoing, Recipient
from praval.wire.cohere.names import cohere_names
from praval.wire.openai_chat.request import content_of, function_call
from praval.wire.writing import (
    ANY_ID,
    function_of,
    result_text,
    same_names,
    settings,
    wire_id,
    written_messages,
    written_tools,
)

_SETTINGS = {
    **same_names("temperature", "seed", "presence_penalty", "frequency_penalty"),
    "top_p": "p",
    "top_k": "k",
    "stop": "stop_sequences",
    "max_output_tokens": "max_tokens",
}


def encode(checked: CheckedRequest, recipient: Recipient) -> Outgoing:
    request = checked.request
    names = checked.dialogue.tools.once(cohere_names)
    payload = {
        "model": recipient.model,
        "messages": written_messages(checked.dialogue, _messages, names, recipient.tag),
        "stream": checked.stream,
        **settings(request, _SETTINGS),
    }
    if request.tools:
        payload["tools"] = written_tools(checked.dialogue, _tools, names)
    if request.tool_choice in ("required", "none"):
        payload["tool_choice"] = request.tool_choice.upper()
    if checked.schema:
        payload["response_format"] = {"type": "json_object", "json_schema": checked.schema.schema}
    if request.reasoning == "off":
        payload["thinking"] = {"type": "disabled"}
    elif request.reasoning is True:
        payload["thinking"] = {"type": "enabled"}
    elif request.reasoning:
        payload["thinking"] = {"type": "enabled", "token_budget": request.reasoning}
    return Outgoing("/chat", payload, checked.stream)


def _tools(tools: list[ToolSpec], names: dict[str, str]) -> list[Json]:
    entries = []
    for tool in tools:
        function = function_of(tool)
        function["name"] = names.get(tool.name, tool.name)
        if not tool.parameters["properties"]:
            function.setdefault("description", tool.name)  # It refuses a tool that has neither.
        entries.append({"type": "function", "function": function})
    return entries


def _messages(messages: list[ModelMessage], names: dict[str, str], tag: str) -> list[Json]:
    return [_message(message, names, tag) for message in messages]


def _message(message: ModelMessage, names: dict[str, str], tag: str) -> Json:
    if message.role == "tool":
        id = wire_id(message.tool_call_id, ANY_ID)
        return {"role": "tool", "tool_call_id": id, "content": result_text(message)}
    own = message.items_for(tag) or []
    thinking = []
    if own and any("reasoning_in" in item for item in own):
        thinking.append({"type": "thinking", "thinking": message.reasoning})
    if not message.tool_calls:
        content = [*thinking, {"type": "text", "text": message.text}] if thinking else content_of(message)
        return {"role": message.role, "content": content}

    entry: Json = {"role": "assistant", "tool_calls": [_call(call, names) for call in message.tool_calls]}
    if thinking:
        entry["content"] = thinking
    # Text beside calls is refused, unless it is their plan.
    plans = [item["tool_plan"] for item in own if "tool_plan" in item]
    plans.append(message.text)
    if plan := "\n\n".join(text for text in plans if text.strip()):
        entry["tool_plan"] = plan
    return entry


def _call(call: ToolCall, names: dict[str, str]) -> Json:
    entry = function_call(call)
    # An earlier call may be to a tool that is no longer offered.
    entry["function"]["name"] = names.get(call.name) or call.name.replace("-", "_")
    return entry
