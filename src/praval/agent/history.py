"""How a turn joins a history, and how a history is trimmed and kept in a file."""

import itertools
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
    history += turn if history == before else _with_own_ids(unsigned(turn), history)


def place_turn(history: Messages, before: Messages, turn: Messages, run_id: str, *, is_news: bool) -> None:
    """Put a turn that can be resumed in place of its earlier state, or else at the end."""
    turn = [message.model_copy(update={"run_id": run_id}) for message in turn]
    places = [position for position, message in enumerate(history) if message.run_id == run_id]
    if not places:
        # An old answer that is only read again has been trimmed away, unless the history stops just short.
        if is_news or unsigned(history) == unsigned(before):
            append_turn(history, before, turn)
        return
    earlier, later = history[: places[0]], history[places[-1] + 1 :]
    turn = _with_own_ids(turn if earlier == before else unsigned(turn), earlier + later)
    if unsigned(turn) != unsigned(history[places[0] : places[-1] + 1]):
        history[places[0] :] = turn + unsigned(later)


def _with_own_ids(turn: Messages, others: Messages) -> Messages:
    """Turns that did not see each other may have the same call ids, which providers refuse."""
    answered = {message.tool_call_id for message in turn}
    taken = {call.id for message in others for call in message.tool_calls}
    clashes = taken & answered & {call.id for message in turn for call in message.tool_calls}
    if not clashes:
        return turn
    new = {
        id: next(name for n in itertools.count(2) if (name := f"{id}_{n}") not in taken | answered)
        for id in clashes
    }

    def renamed(message: ModelMessage) -> ModelMessage:
        calls = [call.model_copy(update={"id": new.get(call.id, call.id)}) for call in message.tool_calls]
        id = message.tool_call_id
        return message.model_copy(update={"tool_calls": calls, "tool_call_id": id and new.get(id, id)})

    return [renamed(message) for message in turn]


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
        cause = "it is not an object with a number as `format`, and `messages`"
    raise ConfigurationError(f"Cannot load {path}: {cause}. Give a file that Agent.save wrote.")
