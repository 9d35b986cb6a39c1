"""Requests of Cohere v2 chat."""

from itertools import chain

from praval._json import Json
from praval.errors import CapabilityError
from praval.models import ContentPart, ModelMessage, ToolCall, ToolSpec
from praval.profiles.media import is_text_file
from praval.wire.checked import CheckedRequest
from praval.wire.codec import Outgoing, Recipient
from praval.wire.cohere.names import cohere_names
from praval.wire.openai_chat.request import content_of, function_call
from praval.wire.writing import (
    ANY_ID,
    filename_of,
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
    cites = bool(request.cite_documents)
    payload = {
        "model": recipient.model,
        "messages": written_messages(checked.dialogue, _messages, names, recipient.tag, cites),
        "stream": checked.stream,
        **settings(request, _SETTINGS),
    }
    if cites and (documents := list(chain.from_iterable(checked.dialogue.map(_documents)))):
        payload["documents"] = [
            {"id": str(position), "data": data} for position, data in enumerate(documents)
        ]
    if request.top_logprobs:
        raise CapabilityError("Cohere gives no alternatives to a token. Set logprobs=True, not top_logprobs.")
    if request.logprobs:
        payload["logprobs"] = True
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


def _documents(messages: list[ModelMessage]) -> list[Json]:
    """Cohere cites only what is in `documents`, so the attached text files move there."""
    media = [part for message in messages if message.role == "user" for part in message.media]
    files = filter(is_text_file, media)
    return [{"title": filename_of(part), "text": part.decoded()} for part in files]


def _naming_its_documents(message: ModelMessage) -> ModelMessage:
    if message.role != "user" or isinstance(message.content, str):
        return message
    content = [
        ContentPart.from_text(f"\n[Attached document: {filename_of(part)}]\n") if is_text_file(part) else part
        for part in message.content
    ]
    return message.model_copy(update={"content": content})


def _messages(messages: list[ModelMessage], names: dict[str, str], tag: str, cites: bool) -> list[Json]:
    if cites:
        messages = [_naming_its_documents(message) for message in messages]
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
