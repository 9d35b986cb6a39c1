"""What a browser is shown of a reply's hosted calls, media, sources and unknown content."""

import base64
from typing import Literal, NamedTuple, get_args

from praval._json import Json, dumps
from praval.models import Citation, ContentPart, HostedCall, ModelMessage
from praval.models.sources import CitedSource, is_web_address, sources_of
from praval.wire.extras import Extras

OutputKind = Literal["hosted_call", "media", "source", "unknown_content"]
OUTPUT_KINDS: tuple[OutputKind, ...] = get_args(OutputKind)

# It must be true of a call that never ran, too.
DID_NOT_SUCCEED = "The call did not succeed."


class ShownOutput(NamedTuple):
    kind: OutputKind
    fields: Json


def outputs_of(reply: ModelMessage | Extras, text: str, *, with_results: bool) -> list[ShownOutput]:
    """A stream and a reload both get them from here, and so in one order. `text` is the reply's."""
    outputs = [_hosted_call(call, with_results) for call in reply.hosted_calls]
    outputs += map(_media, reply.media)
    outputs += [_source(source, text, with_results) for source in sources_of(reply.citations)]
    # Nobody knows what its data holds, so that stays on the server.
    outputs += [ShownOutput("unknown_content", {"kind": piece.kind}) for piece in reply.unknown_content]
    return outputs


def _hosted_call(call: HostedCall, with_results: bool) -> ShownOutput:
    result = DID_NOT_SUCCEED if call.is_error else None
    if with_results and call.result is not None:
        result = call.result if isinstance(call.result, str) else dumps(call.result).decode()
    outcome = "failed" if call.is_error else "done"
    fields = {"toolName": call.name, "arguments": call.arguments, "outcome": outcome, "result": result}
    return ShownOutput("hosted_call", fields)


def _media(part: ContentPart) -> ShownOutput:
    if not is_in_reach(part):
        return ShownOutput("unknown_content", {"kind": part.type})
    return ShownOutput("media", file_fields(part))


def _source(source: CitedSource, text: str, with_results: bool) -> ShownOutput:
    fields: Json = {}
    if is_web_address(source.url):
        fields["url"] = source.url
    if source.title:
        fields["title"] = source.title
    citations = [_citation(citation, text, with_results) for citation in source.citations]
    fields["citations"] = [citation for citation in citations if citation]
    return ShownOutput("source", fields)


def _citation(citation: Citation, text: str, with_results: bool) -> Json:
    fields: Json = {}
    if citation.start is not None and citation.end is not None:
        fields["start"] = _length_in_javascript(text[: citation.start])
        fields["end"] = _length_in_javascript(text[: citation.end])
    # A quote is a piece of a search's result, and may be from a private document.
    if with_results and citation.quote:
        fields["quote"] = citation.quote
    return fields


def _length_in_javascript(text: str) -> int:
    """It counts UTF-16 units, of which an emoji has two."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def is_in_reach(media: ContentPart) -> bool:
    """A browser cannot fetch a file that a provider or a bucket holds, and should not learn its name."""
    return media.data is not None or is_web_address(media.url)


def file_fields(media: ContentPart) -> Json:
    media_type = media.mime_type or "application/octet-stream"
    fields = {"mediaType": media_type, "url": media.url or f"data:{media_type};base64,{base64_of(media)}"}
    if media.filename is not None:
        fields["filename"] = media.filename
    return fields


def base64_of(media: ContentPart) -> str:
    return base64.b64encode(media.data or b"").decode()
