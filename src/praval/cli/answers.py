"""What `ask` and `chat` share in showing an answer."""

import logging
import os
import sys

from praval.cli.terminal import AnswerWriter
from praval.models import Compaction, CompactionEvent


def answer_writer(*, markdown: bool) -> AnswerWriter:
    """It renders `markdown` only on a terminal that can show it."""
    is_capable = os.environ.get("TERM") not in ("dumb", "unknown") and sys.stdout.encoding.lower() == "utf-8"
    if not (markdown and sys.stdout.isatty() and is_capable):
        return AnswerWriter()
    from praval.cli.markdown import MarkdownWriter  # It loads rich, which a pipe does not need.

    return MarkdownWriter()


def quiet_compaction() -> Compaction:
    """The command has notes of its own for what compaction would log."""
    logging.getLogger("praval.compaction").setLevel(logging.ERROR)
    return Compaction()


def compaction_text(event: CompactionEvent) -> str | None:
    """What a compaction has done, if it has done anything."""
    if event.tokens_after >= event.tokens_before:
        return None
    how = f"summarised {event.summarised} messages" if event.summarised else "shortened tool results"
    return f"compacted: {how}; about {event.tokens_before:,} tokens are now {event.tokens_after:,}"
