"""What compaction has made of an agent's history, and whether that is still true of it.

The caller may change the history in any way between two turns. So an outline is used only while a digest
shows that the messages which it stands for are the same.
"""

from dataclasses import dataclass, replace
from hashlib import sha256
from operator import is_
from typing import NamedTuple

from praval._json import dumps
from praval.conversations.open_calls import Messages
from praval.models.compaction import Abridgement, Outline
from praval.profiles.snapshot import Snapshot, snapshot_of
from praval.run.compaction.view import opening_length


class Seal:
    """The digest of the first `count` messages of a history, without their signatures and run ids."""

    def __init__(self, count: int, digest: str, known: Messages | None = None) -> None:
        """`known` are messages that it is sure to hold for."""
        self.count = count
        self.digest = digest
        self._match = None if known is None else _match_for(known)

    def holds_for(self, history: Messages) -> bool:
        messages = history[: self.count]
        if len(messages) < self.count:
            return False
        match = self._match
        if match is not None and all(map(is_, messages, match.messages)) and match.snapshot.still_holds():
            return True
        if _digest_after("", messages) != self.digest:
            return False
        self._match = _match_for(messages)
        return True

    def extended_to(self, count: int, history: Messages) -> "Seal":
        if count == self.count:
            return self
        digest = _digest_after(self.digest, history[self.count : count])
        return Seal(count, digest, history[:count] if self.holds_for(history) else None)


class _Match(NamedTuple):
    """The messages that a seal last held for, so that a long history is not read again in every turn."""

    messages: Messages
    snapshot: Snapshot


def _match_for(messages: Messages) -> _Match | None:
    snapshot = snapshot_of(messages)
    return None if snapshot is None else _Match(messages, snapshot)


def _digest_after(digest: str, messages: Messages) -> str:
    # Saved histories hold these digests, so a change here would void their summaries.
    for message in messages:
        calls = [[call.id, call.name, call.arguments] for call in message.tool_calls]
        media = [
            [part.url or part.file_id, part.filename, sha256(part.data or b"").hexdigest()]
            for part in message.media
        ]
        said = [message.role, message.name, message.text, message.tool_call_id, message.is_error]
        digest = sha256(dumps([digest, said, calls, media], repr)).hexdigest()
    return digest


_NOTHING = Seal(0, "")


@dataclass(frozen=True, slots=True)
class Abridged:
    """An abridgement, with seals over what its summary stands for and over all that it changes."""

    abridgement: Abridgement
    summary_seal: Seal = _NOTHING
    whole_seal: Seal = _NOTHING

    @property
    def outline(self) -> Outline:
        return self.abridgement.outline

    def true_of(self, messages: Messages) -> "Abridged":
        """As much of it as holds for these messages. What was learned about the model always does."""
        history = _after_the_opening(messages)
        outline = self.outline
        if not (self.summary_seal.holds_for(history) and _shows_the_task(history, outline)):
            return Abridged(Abridgement(windows=self.abridgement.windows))
        if self.whole_seal.holds_for(history):
            return self
        summary_alone = Outline(outline.summary, outline.summarised, outline.kept)
        abridgement = Abridgement(summary_alone, self.abridgement.windows)
        return Abridged(abridgement, self.summary_seal, self.summary_seal)

    def followed_by(self, abridgement: Abridgement, messages: Messages) -> "Abridged":
        """For a run that began with this one, and has ended with `abridgement` of `messages`."""
        outline = abridgement.outline
        if outline is self.outline:
            return replace(self, abridgement=abridgement)
        history = _after_the_opening(messages)
        summary_seal = self.summary_seal.extended_to(outline.summarised, history)
        return Abridged(abridgement, summary_seal, summary_seal.extended_to(outline.reach, history))

    def or_better(self, other: "Abridged") -> "Abridged":
        """Of two that turns beside each other have made, the one that has got further."""
        if (other.outline.summarised, other.outline.reach) > (self.outline.summarised, self.outline.reach):
            return other.with_windows_of(self)
        return self.with_windows_of(other)

    def with_windows_of(self, other: "Abridged") -> "Abridged":
        """Also with the windows that only `other` has learned."""
        windows = other.abridgement.windows | self.abridgement.windows
        if windows == self.abridgement.windows:
            return self
        return replace(self, abridgement=replace(self.abridgement, windows=windows))


WHOLE = Abridged(Abridgement())
"""That of a history which has never been compacted."""


def _after_the_opening(messages: Messages) -> Messages:
    return messages[opening_length(messages) :]


def _shows_the_task(history: Messages, outline: Outline) -> bool:
    """The caller may have gone back to a message that the summary ends with, in order to send it again."""
    if len(history) > outline.summarised or not history:
        return True
    return history[-1].role != "user" or len(history) - 1 in outline.kept
