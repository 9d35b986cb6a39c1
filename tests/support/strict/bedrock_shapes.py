"""Check a request against botocore's model of the service, and rewrite one as Claude is shown it."""

import base64
import json
import re
from functools import cache

from tests.support.strict.rules import Sent

_TYPES = {"string": str, "boolean": bool, "integer": int, "long": int, "float": int | float}


@cache
def _request_shape():
    import botocore.session  # It is slow to import, and few tests need it.

    service = botocore.session.get_session().get_service_model("bedrock-runtime")
    return service.operation_model("ConverseStream").input_shape


def misfits(sent):
    """botocore's own validator skips patterns, enums and upper limits, which the service does not."""
    return list(_misfits({"modelId": sent.model, **sent.body}, _request_shape(), "body"))


def _misfits(value, shape, path):
    if shape.type_name == "structure":
        yield from _in_structure(value, shape, path)
        return
    kind = {"list": list, "map": dict, "blob": str, **_TYPES}[shape.type_name]
    if not isinstance(value, kind):
        yield f"{path} is no {shape.type_name}"
        return
    facts = shape.metadata
    size = value if isinstance(value, int | float) else len(value)
    if not facts.get("min", size) <= size <= facts.get("max", size):
        yield f"{path} is out of range"
    if "enum" in facts and value not in facts["enum"]:
        yield f"{path} is not among {facts['enum']}"
    if "pattern" in facts and not re.fullmatch(facts["pattern"], value):
        yield f"{path} does not fit its pattern"
    if shape.type_name == "blob":
        base64.b64decode(value, validate=True)
    if shape.type_name == "list":
        for index, item in enumerate(value):
            yield from _misfits(item, shape.member, f"{path}[{index}]")


def _in_structure(value, shape, path):
    if shape.is_document_type:
        return
    if not isinstance(value, dict):
        yield f"{path} is no object"
        return
    if shape.is_tagged_union and len(value) != 1:
        yield f"{path} is a union, and has {len(value)} members"
    yield from (f"{path} lacks {name}" for name in shape.required_members if name not in value)
    for name, member in value.items():
        if name in shape.members:
            yield from _misfits(member, shape.members[name], f"{path}.{name}")
        else:
            yield f"{path}.{name} is unknown"


def as_messages(sent):
    """Bedrock rewrites a request for Claude as one of Anthropic's, and passes on what that API answers."""
    inference = sent.get("inferenceConfig", {})
    names = {"temperature": "temperature", "topP": "top_p", "stopSequences": "stop_sequences"}
    body = {theirs: inference[ours] for ours, theirs in names.items() if ours in inference}
    body["model"] = re.sub(r".*anthropic\.|-v\d(:\d)?$", "", sent.model)
    body["max_tokens"] = inference.get("maxTokens", 4096)
    body["messages"] = [each | {"content": _blocks(each["content"])} for each in sent.body["messages"]]
    if system := sent.get("system"):
        body["system"] = _blocks(system)
    if specs := [tool["toolSpec"] for tool in sent.get("toolConfig.tools", ()) if "toolSpec" in tool]:
        body["tools"] = [
            {"name": spec["name"], "input_schema": spec["inputSchema"]["json"]} for spec in specs
        ]
    for kind, fields in sent.get("toolConfig.toolChoice", {}).items():
        body["tool_choice"] = {"type": kind, **fields}
    body |= sent.get("additionalModelRequestFields", {})
    if schema := sent.get("outputConfig.textFormat.structure.jsonSchema.schema"):
        format = {"type": "json_schema", "schema": json.loads(schema)}
        body["output_config"] = body.get("output_config", {}) | {"format": format}
    return Sent("anthropic", body["model"], body, {"anthropic-version": "2023-06-01"}, sent.address)


def _blocks(content):
    return [_block(block) for block in content if "cachePoint" not in block]


def _block(block):
    match block:
        case {"text": text}:
            return {"type": "text", "text": text}
        case {"toolUse": use}:
            return {"type": "tool_use", "id": use["toolUseId"], "name": use["name"], "input": use["input"]}
        case {"toolResult": result}:
            fields = {"content": _blocks(result["content"]), "is_error": result.get("status") == "error"}
            return {"type": "tool_result", "tool_use_id": result["toolUseId"], **fields}
        case {"reasoningContent": {"reasoningText": thought}}:
            return {
                "type": "thinking",
                "thinking": thought["text"],
                "signature": thought.get("signature", ""),
            }
        case {"reasoningContent": {"redactedContent": data}}:
            return {"type": "redacted_thinking", "data": data}
        case {"image": image}:
            source = {"type": "base64", "media_type": f"image/{image['format']}", "data": "AAAA"}
            return {"type": "image", "source": source}
    source = {"type": "text", "media_type": "text/plain", "data": json.dumps(block)}
    return {"type": "document", "source": source}
