"""Requests of Anthropic Messages."""

from praval._json import Json
from praval.errors import CapabilityError
from praval.models import ContentPart, ModelMessage, ToolCall, ToolSpec
from praval.models.request import options_for
from praval.profiles.history import parts_of
from praval.profiles.media import described, is_text_file
from praval.transport.body import Base64
from praval.wire.anthropic.citations import is_only_for_code, needs_code
from praval.wire.anthropic.containers import last_container
from praval.wire.anthropic.replay import Replay, plan_replay, replayed
from praval.wire.anthropic.tools import hosted_tool
from praval.wire.checked import CheckedRequest
from praval.wire.codec import Outgoing, Recipient
from praval.wire.writing import (
    function_of,
    opening_system,
    result_parts,
    same_names,
    settings,
    wire_id,
    written_messages,
    written_tools,
)

CURRENT_VERSION = {"anthropic-version": "2026-10-21"}
_WITH_SAMPLING = {"anthropic-version": "2023-06-01"}  # The current version refuses sampling on every model.
_SAMPLING = same_names("temperature", "top_p", "top_k")
_TOOL_MODES = {"auto": "auto", "none": "none", "required": "any"}
_ASSUMED_OUTPUT_LIMIT = 64_000
_LONGEST_UNSTREAMED = 21_333  # More may take over ten minutes, which Anthropic allows only a stream.
_CALL_ID = r"[A-Za-z0-9_-]+"


def encode(checked: CheckedRequest, recipient: Recipient) -> Outgoing:
    request = checked.request
    sampling = settings(request, _SAMPLING)
    limit = max_tokens_of(checked)
    stream = checked.stream or limit > _LONGEST_UNSTREAMED
    plan = plan_replay(checked, recipient.tag, options_for(request, recipient.tag))
    if not plan.runs_code:
        _refuse_uploads_for_code(checked.dialogue.messages)
    turns = written_messages(checked.dialogue, _turns, plan)
    if checked.earlier:
        turns.append({"role": "assistant", "content": replayed(checked.earlier.items, plan)})
    payload = {"model": recipient.model, "max_tokens": limit, "messages": turns, **sampling}
    if system := "\n\n".join(message.text for message in opening_system(request.messages)):
        payload["system"] = system
    if stream:
        payload["stream"] = True
    if request.stop:
        payload["stop_sequences"] = request.stop
    if request.tools:
        payload["tools"] = written_tools(checked.dialogue, _tools)
    if checked.hosted_tools:
        hosted = [hosted_tool(tool, recipient, cites=plan.cites) for tool in checked.hosted_tools]
        payload["tools"] = [*payload.get("tools", ()), *hosted]
    if plan.runs_code or checked.earlier:
        container = last_container(checked, recipient.tag)
        if container is not None and not container.has_expired:
            payload["container"] = container.id
    if request.tool_choice in _TOOL_MODES:
        payload["tool_choice"] = {"type": _TOOL_MODES[request.tool_choice]}
    elif request.tool_choice:
        payload["tool_choice"] = {"type": "tool", "name": request.tool_choice}
    if request.reasoning is not None:
        payload["thinking"] = thinking_of(checked)
    if output := _output_config(checked):
        payload["output_config"] = output
    if request.prompt_cache:
        # One mark for the whole request, which Anthropic moves along as the conversation grows.
        lifetime = "1h" if request.prompt_cache == "long" else "5m"
        payload["cache_control"] = {"type": "ephemeral", "ttl": lifetime}
    return Outgoing("/messages", payload, stream, headers=_WITH_SAMPLING if sampling else CURRENT_VERSION)


def max_tokens_of(checked: CheckedRequest) -> int:
    return checked.request.max_output_tokens or checked.capabilities.output_limit or _ASSUMED_OUTPUT_LIMIT


def thinking_of(checked: CheckedRequest) -> Json:
    reasoning = checked.request.reasoning
    if reasoning == "off":
        return {"type": checked.capabilities.reasoning_off_word or "disabled"}
    if type(reasoning) is int:
        return {"type": "enabled", "budget_tokens": reasoning}
    return {"type": "adaptive", "display": "summarized"}


def effort_config_of(checked: CheckedRequest) -> Json:
    """The part of `output_config` that asks for a level of reasoning."""
    reasoning = checked.request.reasoning
    if isinstance(reasoning, str) and reasoning != "off":
        return {"effort": reasoning}
    return {}


def _output_config(checked: CheckedRequest) -> Json:
    config: Json = {}
    if checked.schema:
        config["format"] = {"type": "json_schema", "schema": checked.schema.schema}
    return config | effort_config_of(checked)


def _tools(tools: list[ToolSpec]) -> list[Json]:
    return [function_of(tool, "input_schema") for tool in tools]


def _turns(messages: list[ModelMessage], plan: Replay) -> list[Json]:
    spoken = messages[len(opening_system(messages)) :]
    turns: list[Json] = []
    results: list[Json] = []  # Those of one round share a user's turn.
    instructions: list[Json] = []
    for message in spoken:
        role = message.role
        if role == "tool":
            if not results:
                turns.append({"role": "user", "content": results})
            results.append(_result(message, plan))
            continue
        if results:
            results = []
        is_plain = type(message.content) is str and not (message.tool_calls or message.provider_state)
        turn = {"role": role, "content": message.content if is_plain else _blocks(message, plan)}
        if not turn["content"] and message.provider_state:
            continue  # It held only a call that can no longer be finished.
        if role == "system":
            instructions.append(turn)
            continue
        if instructions and role == "assistant":
            _place(instructions, turns)
        turns.append(turn)
    _place(instructions, turns)
    # Only the last section of a history can end with the assistant, and that is a prefill.
    if turns and turns[-1]["role"] == "assistant" and not spoken[-1].tool_calls:
        turns[-1]["content"] = spoken[-1].text.rstrip()  # It may not end in white space.
    return turns


def _place(instructions: list[Json], turns: list[Json]) -> None:
    """A system entry is taken only between a user's turn and the answer that it governs."""
    if instructions and turns[-1]["role"] == "assistant":
        turns.append({"role": "user", "content": "."})
    turns += instructions
    instructions.clear()


def _blocks(message: ModelMessage, plan: Replay) -> list[Json]:
    if message.role != "assistant":
        return [block for part in parts_of(message) for block in _attached(part, plan)]
    own = message.items_for(plan.tag)
    if not own:
        said = [_part(part, plan) for part in parts_of(message) if part.type == "text"]
        return [*said, *map(_tool_use, message.tool_calls)]
    calls = iter(message.tool_calls)
    blocks = []
    for block in replayed(own, plan):
        if block.get("type") == "tool_use":
            block = block | _tool_use(next(calls))  # The call's arguments may have been edited.
        blocks.append(block)
    return blocks


def _attached(part: ContentPart, plan: Replay) -> list[Json]:
    """The model's code can open an upload only if it is also put in the container."""
    if part.file_id and plan.runs_code:
        upload = {"type": "container_upload", "file_id": part.file_id}
        return [upload] if is_only_for_code(part) else [_part(part, plan), upload]
    if needs_code(part):  # It is from an earlier turn, which had the tool.
        return [{"type": "text", "text": f"[An attachment that only code can open: {described(part)}.]"}]
    return [_part(part, plan)]


def _refuse_uploads_for_code(messages: list[ModelMessage]) -> None:
    """Only those since the last answer, which the caller can still change."""
    for message in reversed(messages):
        if message.role == "assistant":
            return
        if type(message.content) is str:
            continue
        for part in message.media:
            if needs_code(part):
                raise CapabilityError(
                    f"Claude can open an upload of the type {part.mime_type} only with code. "
                    "Add CodeExecution() to the tools, or convert the file to PDF or text."
                )


def _tool_use(call: ToolCall) -> Json:
    return {"type": "tool_use", "id": wire_id(call.id, _CALL_ID), "name": call.name, "input": call.arguments}


def _result(message: ModelMessage, plan: Replay) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": wire_id(message.tool_call_id, _CALL_ID)}
    if message.media:
        # A result that is flagged as an error may hold only text.
        return block | {"content": [_part(part, plan) for part in result_parts(message)]}
    text = message.text if message.text.strip() else ""
    if message.is_error:
        return block | {"content": text or "Error.", "is_error": True}
    return block | {"content": text}


def _part(part: ContentPart, plan: Replay) -> Json:
    if part.type == "text":
        return {"type": "text", "text": part.text}
    if part.type == "image":
        return {"type": "image", "source": _source(part)}
    document: Json = {"type": "document", "source": _source(part)}
    if part.filename:
        document["title"] = part.filename
    if plan.cites:
        document["citations"] = {"enabled": True}
    return document


def _source(part: ContentPart) -> Json:
    if part.file_id:
        return {"type": "file", "file_id": part.file_id}
    if part.data is None:
        return {"type": "url", "url": part.url}
    if is_text_file(part):
        return {"type": "text", "media_type": "text/plain", "data": part.decoded()}
    return {"type": "base64", "media_type": part.mime_type, "data": Base64(part.data)}
