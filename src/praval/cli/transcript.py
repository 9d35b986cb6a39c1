"""The layout of a run or a conversation for a person: a label in the margin, and text beside it.

Text never reaches the margin, so nothing that a user, a model or a tool wrote can pose as a label.
"""

import re
from decimal import Decimal

from praval.cli.terminal import printable, shown
from praval.models import ContentPart, ModelMessage, ToolCall, Usage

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
    return "\n".join(part.text or "" if part.type == "text" else f"({part.type})" for part in content)


def call_text(call: ToolCall, longest: int | None = LONGEST_DETAIL) -> str:
    return f"{call.name} {abridged(shown(call.arguments), longest)}"


def label_of(message: ModelMessage) -> str:
    if message.role == "tool":
        return "error" if message.is_error else "result"
    return "model" if message.role == "assistant" else message.role


def message_lines(message: ModelMessage) -> list[str]:
    """A message in full."""
    text = text_of(message.content or "")
    lines = [labelled("call", call_text(call, None)) for call in message.tool_calls]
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
