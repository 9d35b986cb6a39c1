"""The layout of a run or a conversation for a person: a label in the margin, and text beside it.

Text never reaches the margin, so nothing that a user, a model or a tool wrote can pose as a label.
"""

import re
from collections.abc import Iterable
from decimal import Decimal

from praval.cli.terminal import printable, shown, visible
from praval.models import (
    Citation,
    ContentPart,
    HostedCall,
    ModelMessage,
    ModelResponse,
    ToolCall,
    UnknownContent,
    Usage,
)
from praval.models.content import OUTPUT_TYPES
from praval.models.sources import sources_of

LABEL_WIDTH = 11
LONGEST_DETAIL = 200

# Some terminals and pagers start a new line at these, as at a line feed.
_OTHER_LINE_BREAKS = re.compile("[\u2028\u2029]")


def indented(text: str, width: int = LABEL_WIDTH) -> str:
    """Printable text whose later lines begin after a margin of `width`. Empty lines get none."""
    lines = _OTHER_LINE_BREAKS.sub("\n", printable(text))
    return re.sub(r"\n(?=[^\n])", "\n" + " " * width, lines)


def labelled(label: str, text: str = "") -> str:
    return f"{label:<{LABEL_WIDTH}}{indented(text.strip())}".rstrip()


def abridged(text: str, longest: int | None = LONGEST_DETAIL) -> str:
    """The start of a long text, on one line. With `longest=None`, all of it as it is."""
    if longest is None:
        return text
    start = " ".join(text[:longest].split())
    return start if len(text) <= longest else f"{start}... ({len(text):,} characters)"


def text_of(content: str | list[ContentPart]) -> str:
    """Media are only named."""
    if isinstance(content, str):
        return content
    said = [part for part in content if part.type not in OUTPUT_TYPES]
    return "\n".join(part.text or "" if part.type == "text" else f"({part.type})" for part in said)


def call_text(call: ToolCall, longest: int | None = LONGEST_DETAIL) -> str:
    return f"{call.name} {abridged(shown(call.arguments), longest)}"


def hosted_text(call: HostedCall, longest: int | None = LONGEST_DETAIL) -> str:
    """Its result is given only in full, or if it is an error."""
    text = f"{visible(call.name)} {abridged(shown(call.arguments), longest)}"
    if call.is_error:
        return f"{text} failed: {abridged(shown(call.result), longest)}"
    if longest is None and call.result is not None:
        return f"{text} gave: {shown(call.result)}"
    return text


def media_text(media: ContentPart) -> str:
    where = counted(len(media.data), "byte") if media.data is not None else media.url or media.file_id
    return visible(f"{media.mime_type or media.type}, {where}")


def unknown_text(piece: UnknownContent, longest: int | None = LONGEST_DETAIL) -> str:
    return f"{visible(piece.kind)} {abridged(shown(piece.data), longest)}"


def source_lines(citations: Iterable[Citation]) -> list[str]:
    return [labelled("source", visible(str(source))) for source in sources_of(citations)]


def output_lines(reply: ModelMessage | ModelResponse, longest: int | None) -> list[str]:
    """All that a model gave besides its text and its calls."""
    return [
        *(labelled("hosted", hosted_text(call, longest)) for call in reply.hosted_calls),
        *(labelled("media", media_text(media)) for media in reply.media),
        *source_lines(reply.citations),
        *(labelled("unknown", unknown_text(piece, longest)) for piece in reply.unknown_content),
    ]


def label_of(message: ModelMessage) -> str:
    if message.role == "tool":
        return "error" if message.is_error else "result"
    return "model" if message.role == "assistant" else message.role


def message_lines(message: ModelMessage) -> list[str]:
    """A message in full."""
    if message.role != "assistant":
        return [labelled(label_of(message), text_of(message.content))]
    text = message.text
    lines = output_lines(message, None)
    lines += [labelled("call", call_text(call, None)) for call in message.tool_calls]
    if text or not lines:
        lines.insert(0, labelled(label_of(message), text))
    return lines


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def spending(usage: Usage | None, cost: Decimal | None) -> list[str]:
    """What is known of the tokens and the cost."""
    facts = []
    if usage is not None and usage.total_tokens:
        bound = "" if usage.complete else "at least "
        facts.append(f"{bound}{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out")
    if cost:
        facts.append(f"${cost:.4f}" if cost >= Decimal("0.001") else f"${cost:.6f}")
    return facts


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
