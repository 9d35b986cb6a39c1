"""A stored conversation is a list of revisions. Each keeps the start of the history, and says what follows.

Most only add a turn. A turn's run names the revision that it was asked on, and so repeats no history.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from praval._type_adapters import adapter_for
from praval.errors import NotFoundError
from praval.models import ModelMessage
from praval.run.agent_link import ConversationPoint
from praval.run.stored_form import DamagedRecord, as_text, object_in
from praval.store.contract import Store

Messages = list[ModelMessage]


class Revision(NamedTuple):
    kept: int
    added: Messages
    compaction: Any = None
    """As in a saved history. `None` leaves it as it was, and `{}` says that there is none."""


def shared_start(one: Sequence[ModelMessage], other: Sequence[ModelMessage]) -> int:
    """How many messages two histories begin with alike."""
    for position, (mine, theirs) in enumerate(zip(one, other, strict=False)):
        if mine is not theirs and mine != theirs:
            return position
    return min(len(one), len(other))


def revision_text(revision: Revision) -> str:
    added = [message.model_dump(exclude_defaults=True) for message in revision.added]
    return as_text({"kept": revision.kept, "added": added, "compaction": revision.compaction})


def revision_in(name: str, text: str) -> Revision:
    stored = object_in(name, text)
    try:
        added = adapter_for(Messages).validate_python(stored["added"])
        return Revision(stored["kept"], added, stored["compaction"])
    except (ValidationError, KeyError):
        raise DamagedRecord(name) from None


def history_after(revisions: Iterable[Revision], history: Sequence[ModelMessage] = ()) -> Messages:
    messages = list(history)
    for revision in revisions:
        messages[revision.kept :] = revision.added
    return messages


def history_at(store: Store, point: ConversationPoint) -> Messages:
    """The messages that a turn has taken from its conversation. It blocks."""
    texts = store.conversations.revisions(point.number, 0, point.revision) if point.shared else {}
    history = history_after(revision_in(point.name, text) for text in texts.values())
    if len(history) < point.shared:
        raise NotFoundError(f"The conversation {point.name!r} has been deleted, so its turn cannot go on.")
    return history[: point.shared]
