"""Requests of Bedrock Converse."""

from urllib.parse import quote

from praval._json import Json, dumps
from praval.errors import CapabilityError
from praval.models import ModelMessage, ToolSpec
from praval.models.request import options_for
from praval.profiles.aws_names import aws_name
from praval.profiles.dialogue import Dialogue
from praval.transport.body import Written
from praval.wire.anthropic.request import max_tokens_of
from praval.wire.bedrock.families import CLAUDE, NOVA, SYSTEM_TOOLS, ModelFamily, family_of
from praval.wire.bedrock.media import documents_in, name_of
from praval.wire.bedrock.turns import Style, filler, turns_of
from praval.wire.checked import CheckedRequest
from praval.wire.codec import Outgoing, Recipient
from praval.wire.hosted import require_options
from praval.wire.writing import effort_of, opening_system, schema_name, settings, written_tools

_INFERENCE = {
    "max_output_tokens": "maxTokens",
    "temperature": "temperature",
    "top_p": "topP",
    "stop": "stopSequences",
}
_CACHE_POINTS: dict[object, Json] = {
    "short": {"cachePoint": {"type": "default"}},
    "long": {"cachePoint": {"type": "default", "ttl": "1h"}},
}


def path_of(model: str, operation: str) -> str:
    return f"/model/{quote(aws_name(model).sent, safe='')}/{operation}"


def encode(checked: CheckedRequest, recipient: Recipient) -> Outgoing:
    request = checked.request
    family = family_of(recipient.model)
    cache_point = _CACHE_POINTS.get(request.prompt_cache)
    system_tools = _system_tools(checked, recipient)
    # The caller's own `toolConfig` is merged into ours later, and needs nothing to stand in for it.
    own_tools = options_for(request, recipient.tag).get("toolConfig")
    has_only_own_tools = own_tools and not (request.tools or system_tools)
    tool_config = {} if has_only_own_tools else _tool_config(checked, family, system_tools)
    has_tools = bool(tool_config or own_tools)
    style = Style(recipient.tag, family, bool(request.cite_documents), has_tools, system_tools)

    system: list[Json] = [{"text": message.text} for message in opening_system(request.messages)]
    if cache_point and system:
        system.append(cache_point)
    elif cache_point and tool_config and family is CLAUDE:
        tool_config["tools"].append(cache_point)  # A point in the system text would have covered them.

    fields = {
        "messages": _messages(checked.dialogue, style, cache_point),
        "system": system,
        "inferenceConfig": _inference_config(checked, family),
        "toolConfig": tool_config,
        "outputConfig": _output_config(checked, family),
        "additionalModelRequestFields": _additional_fields(checked, family, has_tools=bool(tool_config)),
    }
    payload = {name: value for name, value in fields.items() if value}
    operation = "converse-stream" if checked.stream else "converse"
    return Outgoing(path_of(recipient.model, operation), payload, checked.stream)


def _messages(dialogue: Dialogue, style: Style, cache_point: Json | None) -> list[Json | Written]:
    """The JSON of each section is kept for later rounds, except that of the last, whose end is special."""
    *earlier, last = dialogue.sections
    if earlier and _repeats_a_document_name(dialogue):
        earlier = []  # Only a writer that is shown all the documents can number them.
    written = Written.joined(section.once(_written_turns, style) for section in earlier)
    turns = turns_of(last.items if earlier else dialogue.messages, style)
    if turns[-1]["role"] == "assistant":
        turns[-1] = _as_prefill(turns[-1])
    elif cache_point:
        _mark_for_the_cache(turns[-1]["content"], cache_point, style.family)

    first = next(message for message in dialogue.messages if message.role != "system")
    opening = [filler("user")] if first.role == "assistant" else []
    return [*opening, written, *turns] if written.pieces else [*opening, *turns]


def _as_prefill(turn: Json) -> Json:
    """What the model is to continue is one text, which may not end in white space."""
    text = "\n\n".join(block["text"] for block in turn["content"] if "text" in block).rstrip()
    return {"role": "assistant", "content": [{"text": text or "."}]}


def _written_turns(messages: list[ModelMessage], style: Style) -> Written:
    return Written.of(turns_of(messages, style))


def _repeats_a_document_name(dialogue: Dialogue) -> bool:
    names = [name for section in dialogue.map(_document_names) for name in section]
    return len(set(names)) < len(names)


def _document_names(messages: list[ModelMessage]) -> list[str]:
    return [name_of(document).lower() for document in documents_in(messages)]


def _mark_for_the_cache(content: list[Json], cache_point: Json, family: ModelFamily) -> None:
    """Put the point after the last block that it may follow."""
    if family is not CLAUDE and "toolResult" in content[0]:
        return  # Nova refuses one in a turn with results.
    for position in reversed(range(len(content))):
        block = content[position]
        is_claudes_pdf = family is CLAUDE and block.get("document", {}).get("format") == "pdf"
        if is_claudes_pdf or not ("document" in block or "video" in block):
            content.insert(position + 1, cache_point)
            return


def _system_tools(checked: CheckedRequest, recipient: Recipient) -> tuple[str, ...]:
    for tool in checked.hosted_tools:
        if aws_name(recipient.model).maker not in ("amazon", ""):
            raise CapabilityError(f"On Bedrock only Nova has {type(tool).__name__}; remove it, or use Nova.")
        require_options(tool, (), recipient)
    return tuple(SYSTEM_TOOLS[tool.name] for tool in checked.hosted_tools)


def _tool_config(checked: CheckedRequest, family: ModelFamily, system_tools: tuple[str, ...]) -> Json:
    """Converse cannot say "call nothing", except by offering nothing. Earlier calls then go as text."""
    request = checked.request
    dialogue = checked.dialogue
    tools: list[Json | Written] = [*written_tools(dialogue, _tools)] if request.tools else []
    if _may_call(checked):
        tools += [{"systemTool": {"name": name}} for name in system_tools]
        return {"tools": tools, **_tool_choice(checked)}
    if family is not CLAUDE or not dialogue.call_ids:
        return {}
    # Claude has a field of its own for that, so its calls stay calls, and its cached prompt still fits.
    called = sorted({call.name for message in dialogue.messages for call in message.tool_calls})
    return {"tools": tools or _tools([ToolSpec(name) for name in called])}


def _may_call(checked: CheckedRequest) -> bool:
    return bool(checked.request.tools or checked.hosted_tools) and checked.request.tool_choice != "none"


def _tools(tools: list[ToolSpec]) -> list[Json]:
    written = []
    for tool in tools:
        spec = {"name": tool.name, "inputSchema": {"json": tool.parameters}}
        if tool.description:
            spec["description"] = tool.description
        written.append({"toolSpec": spec})
    return written


def _tool_choice(checked: CheckedRequest) -> Json:
    choice = checked.request.tool_choice
    if choice is None or choice == "auto":
        return {}  # It is the default, and some models refuse the field.
    if choice == "required":
        return {"toolChoice": {"any": {}}}
    return {"toolChoice": {"tool": {"name": choice}}}


def _inference_config(checked: CheckedRequest, family: ModelFamily) -> Json:
    config = settings(checked.request, _INFERENCE)
    if family is CLAUDE:
        # Bedrock would stop it at 4,096 tokens, its thinking included.
        config["maxTokens"] = max_tokens_of(checked)
    return config


def _output_config(checked: CheckedRequest, family: ModelFamily) -> Json:
    config: Json = {}
    if checked.schema:
        schema = checked.schema.schema
        definition = {"name": schema_name(schema), "schema": dumps(schema).decode()}
        config["textFormat"] = {"type": "json_schema", "structure": {"jsonSchema": definition}}
    if family.reasoning is None and (effort := effort_of(checked)):
        config["effort"] = effort
    return config


def _additional_fields(checked: CheckedRequest, family: ModelFamily, *, has_tools: bool) -> Json:
    """Bedrock hands these to the model as they are, so they are in its maker's terms."""
    request = checked.request
    fields: Json = {}
    if request.reasoning is not None and family.reasoning is not None:
        fields |= family.reasoning(checked)
    if request.top_k is not None:
        fields |= {"inferenceConfig": {"topK": request.top_k}} if family is NOVA else {"top_k": request.top_k}
    if has_tools and not _may_call(checked):
        fields["tool_choice"] = {"type": "none"}
    return fields
