"""What the model is shown of a history."""

import weakref
from functools import partial
from operator import is_
from typing import NamedTuple

from praval.models import ModelMessage, ModelRequest
from praval.models.compaction import Abridgement, Outline
from praval.profiles.sections import Messages
from praval.profiles.signatures import without_thinking
from praval.run.compaction import shortening
from praval.run.compaction.wording import summary_message


class _View(NamedTuple):
    """Each round must get the same messages, since their encoding is remembered by their identity."""

    originals: Messages
    replacements: Messages
    watcher: weakref.ref[Outline]


_VIEWS: dict[int, _View] = {}
"""By the id of their outline, with which they go."""


def shown(request: ModelRequest, abridgement: Abridgement | None) -> ModelRequest:
    """`request` has the whole history."""
    if abridgement is None or abridgement.outline.reach == 0:
        return request
    outline = abridgement.outline
    messages = request.messages
    start = opening_length(messages)
    end = start + outline.reach
    replacements = _remembered_replacements(messages[start:end], outline)
    return request.model_copy(update={"messages": messages[:start] + replacements + messages[end:]})


def forget(outline: Outline) -> None:
    """A log keeps the outlines that have been replaced, and need not keep their messages."""
    _VIEWS.pop(id(outline), None)


def opening_length(messages: Messages) -> int:
    """How many system messages come first. An outline counts its positions from their end."""
    for position, message in enumerate(messages):
        if message.role != "system":
            return position
    return len(messages)


def _remembered_replacements(originals: Messages, outline: Outline) -> Messages:
    view = _VIEWS.get(id(outline))
    if view and len(view.originals) == len(originals) and all(map(is_, view.originals, originals)):
        return view.replacements
    replacements = in_outline(originals, outline)
    # A callback is passed its reference, which `pop` takes as the default for a key that has gone already.
    watcher = weakref.ref(outline, partial(_VIEWS.pop, id(outline)))
    _VIEWS[id(outline)] = _View(originals, replacements, watcher)
    return replacements


def in_outline(history: Messages, outline: Outline) -> Messages:
    """`history` begins after the opening system text."""
    kept = set(outline.kept)
    messages = [
        message
        for position, message in enumerate(history[: outline.summarised])
        if position in kept or message.role == "system"
    ]
    if outline.summary:
        messages.append(summary_message(outline.summary))
    return messages + [form_of(history, at, outline) for at in range(outline.summarised, len(history))]


def form_of(history: Messages, position: int, outline: Outline) -> ModelMessage:
    """That of a message which no summary stands for."""
    message = history[position]
    if position < outline.unthought:
        message = without_thinking(message)
    if position < outline.cleared:
        return shortening.cleared(message)
    for cut in outline.cuts:
        if cut.start <= position < cut.end:
            return shortening.cut(message, cut.size)
    return message
