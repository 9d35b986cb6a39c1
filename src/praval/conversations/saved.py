"""An agent's history in a file."""

import dataclasses
import hashlib
import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from praval._json import dumps_whole, loads_whole
from praval._type_adapters import adapter_for
from praval.conversations.abridged import WHOLE, Abridged, Seal
from praval.conversations.files import locked, replace_file
from praval.conversations.open_calls import Messages, mended
from praval.errors import ConfigurationError
from praval.models._validation import describe
from praval.models.compaction import Abridgement, Outline

log = logging.getLogger("praval")

FORMAT = 1
"""A summary lies beside the whole history, under a key that a reader may ignore, so it needs no other."""

_LOCK_SECONDS = 30


class HistoryFiles:
    """Reads and writes for one agent, and remembers enough to notice another writer."""

    def __init__(self) -> None:
        self._made_at = time.time_ns()
        self._seen: dict[Path, bytes] = {}
        """The digest of each file, as this agent last read or wrote it."""

    def load(self, path: str | os.PathLike[str]) -> tuple[Messages, Abridged]:
        try:
            data = Path(path).read_bytes()
        except OSError as error:
            raise _unreadable(path, str(error.strerror)) from None
        messages, compaction = _parse(data, path)
        self._seen[Path(path).resolve()] = _digest(data)
        return messages, abridged_in(compaction, path)

    def save(
        self, copy: Callable[[], tuple[Messages, Abridged]], path: str | os.PathLike[str], *, overwrite: bool
    ) -> None:
        target = Path(path).resolve()
        try:
            with locked(Path(f"{target}.saving"), patience=_LOCK_SECONDS):
                # Copied under the lock, so that of two saves the later one has the later history.
                messages, abridged = copy()
                if not overwrite and self._would_lose_turns(target, messages):
                    raise ConfigurationError(
                        f"Another agent has saved turns to {path}, and they would be lost. Save to another "
                        "path, or pass overwrite=True."
                    )
                self._write(target, messages, abridged)
        except OSError as error:
            cause = error.strerror or "another writer keeps it locked"
            raise ConfigurationError(f"Cannot write {path}: {cause}. Choose another path.") from None

    def _write(self, target: Path, messages: Messages, abridged: Abridged) -> None:
        dumped = [message.model_dump(exclude_defaults=True) for message in messages]
        saved = {"format": FORMAT, "messages": dumped}
        if abridged.outline.reach > 0:
            saved["compaction"] = as_saved(abridged)
        try:
            data = dumps_whole(saved)
        except ValueError as error:
            raise ConfigurationError(f"Cannot save the history: {error}. Remove that message.") from None
        replace_file(target, [data])
        self._seen[target] = _digest(data)
        # The file system's own clock is too coarse to compare with the time at which an agent was made.
        now = time.time_ns()
        os.utime(target, ns=(now, now))

    def _would_lose_turns(self, target: Path, messages: Messages) -> bool:
        if not target.is_file():
            return False
        if target not in self._seen and target.stat().st_mtime_ns < self._made_at:
            return False  # It is left from earlier, and the caller chose not to load it.
        data = target.read_bytes()
        if self._seen.get(target) == _digest(data):
            return False
        try:
            theirs, _ = _parse(data, target)
        except ConfigurationError:
            return False
        return theirs != messages[: len(theirs)]


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def as_saved(abridged: Abridged) -> dict[str, Any]:
    """Without the windows that were learned, since a server may have a larger one by the next load."""
    return {
        "outline": dataclasses.asdict(abridged.outline),
        "summary_digest": abridged.summary_seal.digest,
        "digest": abridged.whole_seal.digest,
    }


def abridged_in(saved: Any, path: str | os.PathLike[str]) -> Abridged:
    if saved is None:
        return WHOLE
    try:
        outline = adapter_for(Outline).validate_python(saved["outline"])
        summary_seal = Seal(outline.summarised, saved["summary_digest"])
        return Abridged(Abridgement(outline), summary_seal, Seal(outline.reach, saved["digest"]))
    except (ValidationError, KeyError, TypeError):
        log.warning("The summary in %s cannot be read. The history is whole, and is loaded without it.", path)
        return WHOLE


def _parse(data: bytes, path: str | os.PathLike[str]) -> tuple[Messages, Any]:
    """The messages, and what the file has on their compaction."""
    try:
        saved = loads_whole(data.decode("utf-8-sig"))
        if saved["format"] > FORMAT:
            raise ConfigurationError(f"{path} has format {saved['format']}. Upgrade Praval to read it.")
        return mended(adapter_for(Messages).validate_python(saved["messages"])), saved.get("compaction")
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text"
    except ValidationError as error:
        cause = f"messages{describe(error)[0].rstrip('.')}"
    except ValueError as error:
        cause = f"it is not JSON ({error})"
    except (KeyError, TypeError):
        cause = "it is not an object with a number as `format`, and `messages`"
    raise _unreadable(path, cause)


def _unreadable(path: str | os.PathLike[str], cause: str) -> ConfigurationError:
    return ConfigurationError(f"Cannot load {path}: {cause}. Give a file that Agent.save wrote.")
