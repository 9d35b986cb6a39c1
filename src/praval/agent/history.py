"""How a turn joins a history, and how a history is trimmed and kept in a file."""

import os
import tempfile
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from praval._json import dumps, loads
from praval.errors import ConfigurationError
from praval.models import ModelMessage
from praval.models._validation import describe

FORMAT = 1

Messages = list[ModelMessage]


def unsigned(messages: Messages) -> Messages:
    """Some providers sign a turn together with all before it, and refuse the signature once that changes."""
    return [m.model_copy(update={"provider_state": None}) if m.provider_state else m for m in messages]


def append_turn(history: Messages, before: Messages, turn: Messages) -> None:
    """`before` is the history that the turn was asked on. Another turn may have joined it since."""
    history += turn if history == before else unsigned(turn)


def merge_resumed(history: Messages, before: Messages, asked: Messages, added: Messages) -> None:
    """Put a resumed run where its earlier part stands, or else at the end."""
    if not history:
        history += before
    offset = next(position for position, message in enumerate(added) if message.tool_calls)
    place = _place(added[offset])
    start = next((position for position, message in enumerate(history) if _place(message) == place), None)
    if start is None:
        append_turn(history, before, asked + added)
        return
    rest, end = added[offset:], start
    while (
        end < len(history) and end - start < len(rest) and _place(history[end]) == _place(rest[end - start])
    ):
        end += 1
    if history[start:end] != rest:
        untouched = history[:start] == before + asked + added[:offset]
        history[start:] = (rest if untouched else unsigned(rest)) + unsigned(history[end:])


def _place(message: ModelMessage) -> object:
    """What stays the same about a message when its run goes on: all but the text of a tool's result."""
    if message.role == "tool":
        return message.tool_call_id
    return message.role, message.text, message.tool_calls


def last_turns(history: Messages, count: int) -> Messages:
    """A turn begins at a user message, so a call is never parted from its result."""
    starts = [position for position, message in enumerate(history) if message.role == "user"]
    if count >= len(starts):
        return list(history)
    return unsigned(history[starts[-count] :]) if count > 0 else []


def save(history: Messages, path: str | os.PathLike[str]) -> None:
    """All or nothing, and readable only by its owner."""
    target = Path(path).resolve()
    written = dumps({"format": FORMAT, "messages": [m.model_dump(exclude_defaults=True) for m in history]})
    try:
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            fresh = Path(folder, "history")
            fresh.touch(0o600)
            with fresh.open("wb") as file:
                file.write(written)
                file.flush()
                os.fsync(file.fileno())
            fresh.replace(target)
    except OSError as error:
        raise ConfigurationError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def load(path: str | os.PathLike[str]) -> Messages:
    try:
        saved = loads(Path(path).read_text("utf-8-sig"))
        if saved["format"] > FORMAT:
            raise ConfigurationError(f"{path} has format {saved['format']}. Upgrade Praval to read it.")
        return TypeAdapter(Messages).validate_python(saved["messages"])
    except OSError as error:
        cause = str(error.strerror)
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text"
    except ValidationError as error:
        cause = f"messages{describe(error)[0].rstrip('.')}"
    except ValueError as error:
        cause = f"it is not JSON ({error})"
    except (KeyError, TypeError):
        cause = "it has no `format` and `messages`"
    raise ConfigurationError(f"Cannot load {path}: {cause}. Give a file that Agent.save wrote.")
