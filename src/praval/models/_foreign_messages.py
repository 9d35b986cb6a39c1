"""Read a history as other clients write it: OpenAI's messages and items, Anthropic's blocks, litellm's dumps.

Only a history that is not plain comes here. What a model would have been shown is kept, what only describes a
reply is left out, and anything else stays in place for validation to refuse.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from praval.models._foreign_parts import Fields, fields_of
from praval.models.content import ContentPart

_OWN_FIELDS = ("role", "content", "tool_call_id", "name", "is_error", "provider_state", "run_id")
_ABOUT_A_REPLY = (
    *("id", "status", "index", "annotations", "citations", "parsed", "phase", "provider_specific_fields"),
    *("model", "usage", "stop_reason", "stop_sequence", "stop_details", "container"),
    *("diagnostics", "context_management"),
)
_FIELDS_OF_A_TEXT = {"role", "content"}
_FIELDS_OF_A_RESULT = {"role", "content", "tool_call_id"}
_MESSAGE_ITEM_FIELDS = {"type", "id", "role", "content", "status", "phase"}
_REASONING_FIELDS = ("reasoning", "reasoning_content", "thinking", "tool_plan")
_THINKING_BLOCKS = ("thinking", "redacted_thinking")


@dataclass(slots=True)
class Draft:
    """A message that has not been validated."""

    position: int
    """In the caller's list."""
    fields: Fields
    signed_by: str | None = None
    """The provider that will want `items` back."""
    items: list[Fields] = field(default_factory=list)


class HistoryReader:
    """Give it each item of one history with `add`, and then read `drafts` and `cache`."""

    def __init__(self) -> None:
        self.drafts: list[Draft] = []
        self.cache: Literal["short", "long"] | None = None
        """What the `cache_control` marks that were met ask for."""
        self._position = 0
        self._open_turn: Draft | None = None
        """The Responses API writes one turn as several items."""
        self._made_ids: list[tuple[str, Any]] = []
        """The id and the name of each open call that came without an id."""

    def add(self, position: int, given: Any) -> None:
        """Read one item of the history. Raises `ValueError` with the cure."""
        self._position = position
        fields = fields_of(given)
        if fields is None:
            problem = f"a message is a dict with a role and content, not {type(given).__name__}"
            if isinstance(given, list | tuple):
                problem += "; add its items one by one, as with extend()"
            raise ValueError(problem)
        if _is_plain(fields):  # Most are, also in a history that has other shapes.
            self._open_turn = None
            self.drafts.append(Draft(position, fields))
            return
        self.take_cache_mark(fields)
        kind = fields.get("type", "message")
        if kind in ("reasoning", "function_call") or _is_output_message(fields):
            self._add_output_item(fields | {"type": kind})
            return
        self._open_turn = None
        if kind == "function_call_output":
            self._add_message(
                {"role": "tool", "tool_call_id": fields.get("call_id"), "content": fields.get("output")}
            )
        elif "role" in fields and kind == "message":
            fields.pop("type", None)
            self._add_message(fields)
        else:
            raise ValueError(_why_no_message(fields))

    def end_turn(self) -> None:
        """Something else has come between, so the next output item begins a new turn."""
        self._open_turn = None

    def take_cache_mark(self, fields: Fields) -> None:
        """Remove a cache mark from the fields, and note in `cache` what it asked for."""
        match fields.pop("cache_control", None) or fields.pop("prompt_cache_breakpoint", None):
            case {"ttl": "1h"}:
                self.cache = "long"
            case {}:
                self.cache = self.cache or "short"

    def _add_output_item(self, item: Fields) -> None:
        """Add an item of the Responses API to the assistant's turn that it is a piece of."""
        if self._open_turn is None:
            self._open_turn = Draft(self._position, {"role": "assistant", "content": [], "tool_calls": []})
            self.drafts.append(self._open_turn)
        turn = self._open_turn
        if item["type"] == "reasoning":
            thoughts = [*_parts_in(item.get("summary")), *_parts_in(item.get("content"))]
            _add_reasoning(turn, *(_text_in(thought) for thought in thoughts))
        elif item["type"] == "function_call":
            turn.fields["tool_calls"].append({"id": item.get("call_id"), "function": item})
        else:
            turn.fields["content"] += self._parts(item.get("content"))
        turn.items.append(_replayable(item))
        if item.get("encrypted_content") or item.get("phase"):
            turn.signed_by = "openai"

    def _add_message(self, given: Fields) -> None:
        """Add a message that has a role. `given` is our own copy, and each step takes its fields out."""
        draft = Draft(self._position, {})
        if given.pop("audio", None):
            raise ValueError(
                "a spoken reply cannot be sent back; put its transcript in content, and remove audio"
            )
        for name in _REASONING_FIELDS:
            if given.get(name):
                _add_reasoning(draft, given[name])
                break  # Any others repeat it.

        calls = self._calls(given)
        blocks = self._blocks(given)
        parts = self._sort_blocks(blocks, draft, calls)
        _keep_signatures(draft, given, blocks, calls)
        if blocks and not parts and given["role"] == "user":
            return  # It held only the results of tools, which are now drafts of their own.

        if parts or not isinstance(given.get("content"), str):
            given["content"] = parts
        if given["role"] in ("tool", "function"):
            self._link_result(given)
        draft.fields |= _fields_to_validate(given)
        draft.fields["tool_calls"] = calls
        self.drafts.append(draft)

    def _blocks(self, message: Fields) -> list[Any]:
        """The message's content as Anthropic would write it, with its thinking first and a refusal last."""
        blocks = _parts_in(message.pop("thinking_blocks", None))
        blocks += self._parts(message.get("content"))
        if refusal := message.pop("refusal", None):
            blocks.append({"type": "text", "text": refusal})
        return blocks

    def _parts(self, content: Any) -> list[Any]:
        if isinstance(content, str):
            return [{"type": "text", "text": content}] if content else []
        parts = _parts_in(content)
        for part in parts:
            if isinstance(part, dict):
                self.take_cache_mark(part)
        return parts

    def _sort_blocks(self, blocks: list[Any], draft: Draft, calls: list[Any]) -> list[Any]:
        """Anthropic has thinking, calls and results among the parts. Gives the parts that are left."""
        parts = []
        thoughts = []
        for block in blocks:
            match block:
                case {"type": "thinking" | "redacted_thinking"}:
                    thoughts.append(_text_in(block.get("thinking")))
                case {"type": "tool_use", "id": id, "name": name}:
                    calls.append({"id": id, "name": name, "arguments": block.get("input", {})})
                case {"type": "tool_result", "tool_use_id": id}:
                    result = {"role": "tool", "tool_call_id": id, "is_error": block.get("is_error", False)}
                    result["content"] = self._parts(block.get("content"))
                    self.drafts.append(Draft(self._position, result))
                case _:
                    parts.append(block)
        if "reasoning" not in draft.fields:  # litellm has the same words in both places.
            _add_reasoning(draft, *thoughts)
        return parts

    def _calls(self, message: Fields) -> list[Any]:
        """Take the calls out of a message, and give an id to each that has none."""
        calls = _parts_in(message.pop("tool_calls", None))
        if function := fields_of(message.pop("function_call", None)):
            calls.append({"function": function})
        if calls:
            self._made_ids = []
        for number, call in enumerate(calls):
            if not isinstance(call, dict):
                continue
            self.take_cache_mark(call)
            if "custom" in call:
                raise ValueError("a call to a custom tool cannot be sent; write it as a call to a function")
            if function := fields_of(call.get("function")):
                call["function"] = function
                if not call.get("id"):  # Ollama, and OpenAI's first form of calls, have none.
                    call["id"] = f"call_{self._position}_{number}"
                    self._made_ids.append((call["id"], function.get("name")))
        return calls

    def _link_result(self, message: Fields) -> None:
        """Give a result that has no id that of the first open call to its tool."""
        message["role"] = "tool"
        name = message.pop("tool_name", message.get("name"))
        if message.get("tool_call_id"):
            return
        for id, called in self._made_ids:
            if name in (None, called):
                message["tool_call_id"] = id
                self._made_ids.remove((id, called))
                return


def _is_plain(message: Fields) -> bool:
    """Whether it is a text, or a tool's result, just as we would write it."""
    if type(message.get("content")) is not str:
        return False
    role = message.get("role")
    if role == "tool":
        return message.keys() == _FIELDS_OF_A_RESULT and bool(message["tool_call_id"])
    return role in ("user", "assistant", "system") and message.keys() == _FIELDS_OF_A_TEXT


def _fields_to_validate(message: Fields) -> Fields:
    """Our own fields, and any unknown one that holds something, so that validation refuses it by name."""
    fields = {}
    for name, value in message.items():
        is_dealt_with = name in _REASONING_FIELDS or name in _ABOUT_A_REPLY
        if name in _OWN_FIELDS or (value and not is_dealt_with):
            fields[name] = value
    return fields


def _is_output_message(fields: Fields) -> bool:
    """Of the Responses API. A reply from Anthropic has the same type, and more fields."""
    is_item = fields.get("type") == "message" or "phase" in fields
    return is_item and fields.get("role") == "assistant" and fields.keys() <= _MESSAGE_ITEM_FIELDS


def _keep_signatures(draft: Draft, message: Fields, blocks: list[Any], calls: list[Any]) -> None:
    """A provider shows a model its earlier thinking only if the signatures come back with it.

    The items need only hold a place for each call, which the codecs write from the message's own calls.
    """
    signatures = [_take_signature(call) for call in calls]
    texts = [text for text in map(_text_in, blocks) if text]
    litellm_fields = fields_of(message.get("provider_specific_fields")) or {}

    if details := message.pop("reasoning_details", None):
        draft.signed_by = "openrouter"
        draft.items = [{"fields": {"reasoning_details": details}}]
    elif reasoning_items := _parts_in(message.pop("reasoning_items", None)):
        draft.signed_by = "openai"
        draft.items = _openai_items(reasoning_items, texts, calls)
    elif any(signatures):
        draft.signed_by = "gemini"
        draft.items = _gemini_items(texts, signatures)
    elif "thought_signatures" in litellm_fields:
        pass  # The turn is Gemini's, so its thinking must not be taken for Anthropic's or DeepSeek's.
    elif _has_signed_thinking(blocks):
        draft.signed_by = "anthropic"
        draft.items = _anthropic_items(blocks, calls)
    elif calls and message.get("reasoning_content"):  # DeepSeek wants its plain words back with the calls.
        draft.signed_by = "deepseek"
        draft.items = [{"reasoning_in": "reasoning_content"}]


def _openai_items(reasoning_items: list[Any], texts: list[str], calls: list[Any]) -> list[Fields]:
    items: list[Fields] = _replayable(reasoning_items)
    items += [{"role": "assistant", "content": text} for text in texts]
    items += [{"type": "function_call", "arguments": "{}"} for _ in calls]
    return items


def _gemini_items(texts: list[str], signatures_of_calls: list[str | None]) -> list[Fields]:
    items: list[Fields] = [{"text": text} for text in texts]
    for signature in signatures_of_calls:
        item: Fields = {"functionCall": {}}
        if signature:
            item["thoughtSignature"] = signature
        items.append(item)
    return items


def _has_signed_thinking(blocks: list[Any]) -> bool:
    thinking = [block for block in blocks if _is_block(block, *_THINKING_BLOCKS)]
    return bool(thinking) and all(block.get("signature") or block.get("data") for block in thinking)


def _anthropic_items(blocks: list[Any], calls: list[Any]) -> list[Fields]:
    items: list[Fields] = []
    for block in blocks:
        if _is_block(block, *_THINKING_BLOCKS, "tool_use"):
            items.append(block)
        else:
            items.append({"type": "text", "text": _text_in(block)})
    # litellm has the calls beside the blocks, where Anthropic has them among the blocks.
    calls_among_blocks = len([block for block in blocks if _is_block(block, "tool_use")])
    items += [{"type": "tool_use"} for _ in calls[calls_among_blocks:]]
    return items


def _is_block(block: Any, *types: str) -> bool:
    return isinstance(block, dict) and block.get("type") in types


def _take_signature(call: Any) -> str | None:
    if signature := gemini_signature(call):
        call.pop("extra_content", None)
        call.pop("provider_specific_fields", None)
    return signature


def gemini_signature(call: Any) -> str | None:
    """The signature on a call, where Gemini's own OpenAI endpoint or litellm puts it."""
    match call:
        case {"extra_content": {"google": {"thought_signature": str(signature)}}}:
            return signature
        case {"provider_specific_fields": {"thought_signature": str(signature)}}:
            return signature
    return None


def _replayable(value: Any) -> Any:
    """An output item without what the SDK adds to it, which OpenAI refuses."""
    if isinstance(value, list | tuple):
        return [_replayable(item) for item in value]
    if (fields := fields_of(value)) is None:
        return value
    return {
        key: _replayable(item) for key, item in fields.items() if key not in ("parsed", "parsed_arguments")
    }


def _parts_in(given: Any) -> list[Any]:
    """A list's items, with each dict or SDK object as fields that are ours to change."""
    if given is None:
        return []
    if isinstance(given, Iterator):
        # The first validation may have read it already.
        raise ValueError("an iterator inside a message can be read only once; give a list")
    if not isinstance(given, list | tuple):
        raise ValueError(f"text or a list was expected, not {type(given).__name__}; write it as text")
    parts = []
    for item in given:
        fields = None if isinstance(item, ContentPart) else fields_of(item)
        parts.append(fields or item)
    return parts


def _text_in(given: Any) -> str:
    match given:
        case str(text) | {"text": str(text)} | ContentPart(text=str(text)):
            return text
        case [*pieces]:
            return "".join(map(_text_in, pieces))
    return ""


def _add_reasoning(draft: Draft, *thoughts: Any) -> None:
    earlier = draft.fields.get("reasoning")
    texts = [_text_in(thought) for thought in (earlier, *thoughts) if thought]
    if texts:
        draft.fields["reasoning"] = "\n\n".join(texts)


def _why_no_message(fields: Fields) -> str:
    for name, inner in (("choices", "choices[0].message"), ("output", "output"), ("messages", "messages")):
        if isinstance(fields.get(name), list) and "type" not in fields:
            return f"this is a whole response; add its `{inner}` instead"
    if "type" in fields:
        return f"an item of type {fields['type']!r} cannot be sent; give a role and content, or remove it"
    return "it has no role; give it one of 'system', 'user', 'assistant' and 'tool'"
