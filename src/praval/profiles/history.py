"""Check a conversation: its shape, which every provider needs, and its media, which depends on the model."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from praval.models import ContentPart, ModelMessage
from praval.profiles.capabilities import Capabilities


class History:
    """One pass over the messages, which skips plain text turns quickly."""

    __slots__ = ("has_calls", "late_system", "media", "problems")

    def __init__(self, messages: list[ModelMessage]) -> None:
        self.problems: list[str] = []
        self.media: list[tuple[str, ContentPart]] = []
        self.has_calls = self.late_system = False
        waiting: dict[str, int] = {}
        for index, message in enumerate(messages):
            role, content = message.role, message.content
            if role == "tool":
                if waiting.pop(message.tool_call_id or "", None) is None:
                    self.problems.append(
                        f"messages[{index}] is a tool result, but its tool_call_id {message.tool_call_id!r} "
                        "answers no open call of the assistant turn before it; correct or remove it."
                    )
            elif waiting:
                self._unanswered(waiting)
            if role == "system" and index:
                self.late_system = True
            if message.tool_calls:
                self._calls(index, message, waiting)
            if type(content) is not str:
                self._parts(index, message)
            elif role == "user" and (not content or content.isspace()):
                self.problems.append(f"messages[{index}] is empty; give it content or remove it.")
        self._unanswered(waiting)

    def _calls(self, index: int, message: ModelMessage, waiting: dict[str, int]) -> None:
        self.has_calls = True
        if message.role != "assistant":
            self.problems.append(f"messages[{index}] has tool_calls; only an assistant message may.")
        for call in message.tool_calls:
            if call.id in waiting:
                self.problems.append(f"messages[{index}] has two calls with the id {call.id!r}; rename one.")
            waiting[call.id] = index

    def _unanswered(self, waiting: dict[str, int]) -> None:
        for call_id, index in waiting.items():
            self.problems.append(
                f"Call {call_id!r} in messages[{index}] has no result; follow it with a message "
                f"of role 'tool' and tool_call_id={call_id!r}."
            )
        waiting.clear()

    def _parts(self, index: int, message: ModelMessage) -> None:
        if message.role == "user" and not message.text.strip() and not message.media:
            self.problems.append(f"messages[{index}] is empty; give it content or remove it.")
        for position, part in enumerate(message.content):
            if isinstance(part, ContentPart) and part.type != "text":
                where = f"messages[{index}].content[{position}]"
                if message.role in ("user", "tool"):
                    self.media.append((where, part))
                else:
                    self.problems.append(f"{where} is {part.type}; move it to a user or tool message.")


def media_problems(where: str, part: ContentPart, capabilities: Capabilities, model: str) -> Iterator[str]:
    """Why a model that takes this kind of media cannot take this part."""
    if part.url and part.type not in capabilities.media_by_url:
        yield (
            f"{where}: {model} takes no {part.type} by URL, and Praval never downloads one; "
            "pass bytes or a Path."
        )
    mime_type, accepted = part.mime_type, capabilities.media_types
    if mime_type and not any(fnmatchcase(mime_type, pattern) for pattern in accepted):
        yield f"{where}: {model} does not take {mime_type}; convert it to one of {', '.join(accepted)}."
    limit = capabilities.max_media_bytes
    if part.data and limit and len(part.data) > limit:
        yield f"{where} has {len(part.data):,} bytes and {model} takes at most {limit:,}; shrink or split it."
