"""Read the parts of a message as other clients write them."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

Fields = dict[str, Any]

CACHE_CURE = "caching is a setting of the request here; remove the cache mark and set prompt_cache=True"

_OWN_TYPES = ("text", "image", "file", "audio", "citation", "hosted_call", "logprobs", "unknown_content")
_TEXT_TYPES = ("text", "input_text", "output_text")
# These say where a text came from. A model is not shown them.
_ABOUT_A_TEXT = ("annotations", "citations", "logprobs", "parsed", "parsed_output")


def fields_of(given: Any) -> Fields | None:
    """A copy of a dict, or the fields of an SDK's object, without those that are `None`."""
    if isinstance(given, BaseModel):
        return given.model_dump(exclude_none=True, by_alias=True, warnings=False)
    if isinstance(given, Mapping):
        return {key: value for key, value in given.items() if value is not None}
    return None


def own_part(fields: Fields) -> Fields:
    """The fields of a `ContentPart`. Raises `ValueError` for a part that none can stand for."""
    if "cache_control" in fields or "prompt_cache_breakpoint" in fields:
        raise ValueError(CACHE_CURE)
    if fields.get("type") in _TEXT_TYPES:
        return {key: value for key, value in fields.items() if key not in _ABOUT_A_TEXT} | {"type": "text"}
    match fields:
        case {"type": "refusal", "refusal": text}:
            return {"type": "text", "text": text}
        case {"type": "image_url", "image_url": {"url": url, **rest}}:
            return {"type": "image", "url": url, "detail": rest.get("detail")}
        case {"type": "image_url" | "input_image", "image_url": str(url)}:
            return {"type": "image", "url": url, "detail": fields.get("detail")}
        case {"type": "input_audio", "input_audio": {"data": data, "format": str(kind)}}:
            return {"type": "audio", "data": data, "mime_type": f"audio/{kind}"}
        case {"type": "input_audio", "audio_url": str(url)}:
            return {"type": "audio", "url": url}
        case {"type": "file", "file": Mapping() as file}:
            return _openai_file(file)
        case {"type": "input_file" | "input_image"}:
            return _openai_file(fields)
        case {"type": "image" | "document", "source": {**source}}:
            return _anthropic_media(fields, source)
        case {"type": str(kind)} if kind not in _OWN_TYPES:
            raise ValueError(
                f"a part of type {kind!r} cannot be read in this form; give what it holds as text, "
                "or with ContentPart.image, .file or .audio"
            )
    return fields


def _openai_file(file: Mapping[str, Any]) -> Fields:
    part = {"type": "file", "filename": file.get("filename")}
    match file:
        case {"file_data": str(data)} if ":" not in data[:6]:  # Base64, with no header of a data URL.
            return part | {"data": data}
        case {"file_data": str(url)} | {"file_url": str(url)}:
            return part | {"url": url}
    raise _stored_elsewhere()


def _anthropic_media(block: Fields, source: Mapping[Any, Any]) -> Fields:
    if block.get("context") or block.get("citations") == {"enabled": True}:
        raise ValueError(
            "a document's `context` and `citations` are not sent; remove them, or say it in text"
        )
    part = {"type": "image" if block["type"] == "image" else "file", "filename": block.get("title")}
    match source:
        case {"type": "base64", "data": data}:
            return part | {"data": data, "mime_type": source.get("media_type")}
        case {"type": "text", "data": str(text)}:
            return part | {"data": text.encode(), "mime_type": "text/plain"}
        case {"type": "url", "url": url}:
            return part | {"url": url}
    raise _stored_elsewhere()


def _stored_elsewhere() -> ValueError:
    return ValueError(
        "this part has no data or URL, and a provider's file id cannot be used; give the file itself"
    )
