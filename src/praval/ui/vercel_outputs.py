"""Hosted calls, media, sources and unknown content as the AI SDK's parts and chunks."""

from typing import assert_never

from praval._json import Json
from praval.ui.outputs import ShownOutput
from praval.ui.shown import ShownStep


def output_parts(step: ShownStep) -> list[Json]:
    return [_part(output, id) for id, output in _with_ids(step)]


def output_chunks(step: ShownStep) -> list[Json]:
    chunks = []
    for id, output in _with_ids(step):
        if output.kind == "hosted_call":
            state, ending = _ending_of(output.fields)
            name = output.fields["toolName"]
            chunks.append({"type": "tool-input-available", "toolName": name, **_call(output.fields, id)})
            chunks.append({"type": f"tool-{state}", "toolCallId": id, "providerExecuted": True, **ending})
        else:
            chunks.append(_part(output, id))  # The others have one shape, as a chunk and as a part.
    return chunks


def _with_ids(step: ShownStep) -> list[tuple[str, ShownOutput]]:
    """They are our own, since a provider may give a hosted call none, or one that it has used before."""
    return [(f"{output.kind}:{step.number}:{place}", output) for place, output in enumerate(step.outputs, 1)]


def _part(output: ShownOutput, id: str) -> Json:
    fields = output.fields
    match output.kind:
        case "hosted_call":
            state, ending = _ending_of(fields)
            return {"type": f"tool-{fields['toolName']}", "state": state, **_call(fields, id), **ending}
        case "media":
            return {"type": "file", **fields}
        case "source":
            return _source_part(fields, id)
        case "unknown_content":
            return {"type": "data-unknown-content", "id": id, "data": fields}
    assert_never(output.kind)


def _call(fields: Json, id: str) -> Json:
    return {
        "toolCallId": id,
        "input": fields["arguments"],
        "providerExecuted": True,
        "toolMetadata": {"hosted": True},  # The agent's own calls are `providerExecuted` too.
    }


def _ending_of(fields: Json) -> tuple[str, Json]:
    if fields["outcome"] == "failed":
        return "output-error", {"errorText": fields["result"]}
    return "output-available", {"output": fields["result"]}


def _source_part(fields: Json, id: str) -> Json:
    part = {"sourceId": id, "providerMetadata": {"praval": {"citations": fields["citations"]}}}
    names: Json = {name: fields[name] for name in ("url", "title") if name in fields}
    if "url" in names:
        return {"type": "source-url", **part, **names}
    # The SDK needs a type and a title, and a citation may tell neither.
    unknowns = {"mediaType": "application/octet-stream", "title": "Document"}
    return {"type": "source-document", **part, **unknowns, **names}
