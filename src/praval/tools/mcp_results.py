"""What a model is shown of the result of an MCP call.

Results are read as the server wrote them, so one odd block does not cost the model the others.
"""

import json
from contextlib import suppress
from typing import Any

from praval._json import dumps, mend
from praval.errors import InvalidRequestError
from praval.models import ContentPart

Block = dict[str, Any]

# The Python SDK and the reference servers put a value that is no object under one of these.
_WRAPPERS = ("result", "content")
_NOT_FOR_THE_MODEL = ("annotations", "_meta", "icons")


def value_of(result: dict[str, Any]) -> Any:
    """Text, a list of parts if there is media, or the structured content if there is nothing else."""
    structured = result.get("structuredContent")
    if not result.get("content"):
        return structured
    parts = _parts(result)
    if not parts:
        return "The tool ran. What it returned is meant for the user alone."
    if all(part.type == "text" for part in parts):
        return "\n".join(part.text for part in parts if part.text)
    return parts


def error_text(result: dict[str, Any]) -> str:
    """What the model is told of a result that the server marked as an error."""
    lines = []
    for part in _parts(result):
        if part.type != "text":
            lines.append(f"[The error came with {part.mime_type}, which is not shown.]")
        elif part.text:
            lines.append(part.text)
    return "\n".join(lines) or "The tool failed."


def _parts(result: dict[str, Any]) -> list[ContentPart]:
    content = result.get("content") or []
    if not isinstance(content, list):
        content = [content]
    blocks = [_as_block(item) for item in content]
    shown = [block for block in blocks if _is_for_the_model(block)]
    parts = [_part(block) for block in shown]
    structured = result.get("structuredContent")
    if structured is not None and not _says_no_more(structured, shown, blocks):
        parts.append(_text(dumps(structured).decode()))
    return parts


def _as_block(item: Any) -> Block:
    if isinstance(item, dict):
        return item
    return {"type": "text", "text": item if isinstance(item, str) else dumps(item).decode()}


def _is_for_the_model(block: Block) -> bool:
    match block:
        case {"annotations": {"audience": [_, *_] as audience}}:
            return "assistant" in audience
    return True


def _says_no_more(structured: Any, shown: list[Block], blocks: list[Block]) -> bool:
    """Servers are asked to repeat their structured content as text, and each SDK has its own way."""
    if any(_spells(block, structured) for block in shown):
        return True
    value = _unwrapped(structured)
    if any(_spells(block, value) for block in shown):
        return True
    # Or there is one block for each item of a list.
    items = value if isinstance(value, list) else [value]
    if not blocks or len(items) != len(blocks):
        return False
    return all(
        _is_copy(item, block) or (_is_for_the_model(block) and _spells(block, item))
        for item, block in zip(items, blocks, strict=True)
    )


def _unwrapped(structured: Any) -> Any:
    if isinstance(structured, dict) and len(structured) == 1:
        for key in _WRAPPERS:
            if key in structured:
                return structured[key]
    return structured


def _spells(block: Block, value: Any) -> bool:
    """The block's text is `value`, as it is or as JSON."""
    text = _payload(block).get("text")
    if not isinstance(text, str):
        return False
    if isinstance(value, str):
        return text == value
    with suppress(ValueError, RecursionError):
        if isinstance(value, dict):  # It may follow a summary in the same block.
            written, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
            return bool(written == value)
        return bool(json.loads(text) == value)
    return False


def _is_copy(item: Any, block: Block) -> bool:
    """A tool that declares blocks as its return type has them, base64 and all, as structured content too."""
    if not isinstance(item, dict) or item.get("type") != block.get("type"):
        return False
    copy = _payload(item)
    original = _payload(block)
    return all(copy.get(key) == original.get(key) for key in ("text", "data", "blob", "uri"))


def _payload(block: Block) -> Block:
    """An embedded resource has its text or data one level down."""
    resource = block.get("resource")
    return resource if isinstance(resource, dict) else block


def _part(block: Block) -> ContentPart:
    payload = _payload(block)
    match payload:
        case {"text": str(text), "uri": str(uri)}:
            return _text(f"{uri}:\n{text}")
        case {"text": str(text)}:
            return _text(text)
        case {"data": str(data)} | {"blob": str(data)}:
            return _media(data, payload)
    described = {key: value for key, value in block.items() if key not in _NOT_FOR_THE_MODEL}
    return _text(dumps(described).decode())


def _media(data: str, payload: Block) -> ContentPart:
    declared = str(payload.get("mimeType") or "")
    uri = str(payload.get("uri") or "")
    filename = uri.rpartition("/")[2] or None
    url = data if data.startswith("data:") else f"data:;base64,{data}"
    # Servers mislabel their media, and then the content decides.
    for mime_type in (declared, None, "application/octet-stream"):
        with suppress(InvalidRequestError):
            if declared.startswith("audio/") and mime_type != "application/octet-stream":
                return ContentPart.audio(url, mime_type)
            return ContentPart.file(url, mime_type, filename=filename)
    return _text(f"[The tool returned {uri or declared or 'media'}, but its data cannot be read.]")


def _text(text: str) -> ContentPart:
    return ContentPart.from_text(mend(text))
