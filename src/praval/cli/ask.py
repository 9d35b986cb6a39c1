"""`praval ask`."""

import asyncio
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import click

import praval
from praval import ModelMessage, ModelRuntime, Telemetry
from praval.cli.answers import answer_writer, compaction_text, quiet_compaction
from praval.cli.cures import in_shell_terms
from praval.cli.footnotes import Footnotes
from praval.cli.kept import Choices, discard_if_empty, keeping_options, kept_conversation
from praval.cli.media import prepare_folder
from praval.cli.options import (
    answer_options,
    attachment,
    model_options,
    schema_option,
    web_search_on,
    with_attachments,
)
from praval.cli.terminal import json_document, json_line, note, write
from praval.cli.transcript import hosted_text
from praval.cli.wire import WireLog
from praval.models import ModelEvent, ModelResponse
from praval.models.content import MAX_PART_BYTES
from praval.runtime.stream import EventStream

_SECONDS_BEFORE_REMINDER = 2


@click.command("ask")
@click.argument("prompt", nargs=-1)
@model_options
@keeping_options
@click.option("-a", "--attach", multiple=True, metavar="FILE", help="An image, document or audio file.")
@schema_option
@answer_options
@click.option("--json", "as_json", is_flag=True, help="Print one event to a line.")
def command(
    prompt: tuple[str, ...],
    save: bool,
    go_on: bool,
    conversation: str | None,
    attach: tuple[str, ...],
    schema: dict[str, Any] | None,
    search: bool,
    reasoning: str | int | None,
    temperature: float | None,
    max_output_tokens: int | None,
    media_dir: Path | None,
    markdown: bool,
    verbose: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Stream an answer to PROMPT, followed by any piped input."""
    pieces = [" ".join(prompt), _piped_input()]
    text = "\n\n".join(piece for piece in pieces if piece.strip())
    if not text:
        raise click.UsageError("Give a prompt, as an argument or on standard input.")
    messages = [ModelMessage(role="user", content=with_attachments(text, map(attachment, attach)))]
    name, choices = kept_conversation(Choices(**given), save=save, go_on=go_on, conversation=conversation)
    runtime = choices.runtime(telemetry=Telemetry(capture_wire=verbose))
    settings: dict[str, Any] = {
        "response_schema": schema,
        "reasoning": reasoning,
        "temperature": temperature,
        "max_output_tokens": max_output_tokens,
    }
    if search:
        settings["tools"] = [web_search_on(runtime)]
    if media_dir:
        prepare_folder(media_dir)
    answer = _Answer(media_dir, markdown=markdown, as_json=as_json, has_schema=schema is not None)

    if name is None:
        if choices.system:
            messages.insert(0, ModelMessage(role="system", content=choices.system))
        asyncio.run(answer.show(runtime, partial(runtime.astream, messages, **settings)))
        return
    agent = praval.Agent("ask", runtime, system_message=choices.system, conversation=name)
    settings |= {"compaction": quiet_compaction(), "metadata": choices.as_metadata()}
    try:
        asyncio.run(answer.show(runtime, partial(agent.astream, messages, **settings)))
    except BaseException:
        discard_if_empty(name)
        raise


def _piped_input() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    # A script may have been given an open pipe that nobody writes to, and would seem to hang.
    advice = "Reading standard input. If there is none, add </dev/null."
    reminder = threading.Timer(_SECONDS_BEFORE_REMINDER, note, [advice])
    reminder.start()
    try:
        data = sys.stdin.buffer.read(MAX_PART_BYTES + 1)
    finally:
        reminder.cancel()
    if len(data) > MAX_PART_BYTES:
        raise click.ClickException(f"Standard input may hold at most {MAX_PART_BYTES >> 20} MiB.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise click.ClickException("Standard input is not UTF-8 text. Convert it, or use --attach.") from None


class _Answer:
    """Writes one answer: as events, as a JSON value that has been checked, or as text while it streams."""

    def __init__(self, media_dir: Path | None, *, markdown: bool, as_json: bool, has_schema: bool) -> None:
        self._as_json = as_json
        self._has_schema = has_schema
        self._streams_text = not (as_json or has_schema)
        # JSON has all of it already, so there files are made only on request.
        self._takes_notes = media_dir is not None or not as_json
        self._writer = answer_writer(markdown=markdown and self._streams_text)
        self._footnotes = Footnotes(media_dir or Path())
        self._wire = WireLog()
        self._has_void_text = False

    async def show(self, runtime: ModelRuntime, begin: Callable[[], EventStream]) -> None:
        stream = begin()
        with ExitStack() as ending:
            ending.callback(self._footnotes.tell)
            ending.enter_context(self._wire.watching(stream))
            ending.callback(self._writer.end_line)
            async with runtime, stream:
                while (events := await stream.next_batch()) is not None:
                    self._take(events)
                self._finish(stream)

    def _take(self, events: list[ModelEvent]) -> None:
        # Events that arrived together are written together, which saves a system call for each token.
        if self._as_json:
            write("".join(map(json_line, events)))
        for are_deltas, group in groupby(events, key=lambda event: event.type == "delta"):
            if not are_deltas:
                for event in group:
                    self._take_note_of(event)
            elif self._streams_text:
                self._writer.write("".join(event.delta for event in group if event.type == "delta"))

    def _take_note_of(self, event: ModelEvent) -> None:
        remark = _remark_on(event)
        # Models put no space between what they say before a search and after it. A pipe gets just that.
        if (remark or event.type == "hosted_call") and sys.stdout.isatty():
            self._writer.end_line()
        if event.type == "retry":
            self._wire.show_ended()
            if event.kind == "reask" and self._streams_text:
                self._has_void_text = True
        if not self._takes_notes:
            return
        if remark:
            note(in_shell_terms(remark))
        else:
            self._footnotes.take(event)

    def _finish(self, stream: EventStream) -> None:
        response = stream.partial
        if response.finish_reason != "stop":
            stream.driver.whole_text()  # This raises unless it was cut by the user's own limit.
        if self._as_json:
            return
        if self._has_schema:
            write(json_document(response.parsed))
        elif self._has_void_text and not sys.stdout.isatty():  # A person has seen the note.
            raise click.ClickException("The answer outgrew the window and began again. Disregard its start.")
        elif not response.content.strip():
            self._finish_without_text(response)

    def _finish_without_text(self, response: ModelResponse) -> None:
        if response.media:
            self._writer.end_line()
            self._footnotes.write_places()
        elif response.unknown_content or response.hosted_calls:
            what = "content of an unknown kind" if response.unknown_content else "hosted calls"
            raise click.ClickException(f"The answer has only {what}. To see that, add --json.")


def _remark_on(event: ModelEvent) -> str | None:
    if event.type == "retry" and event.kind == "reask":
        return f"Asking again, since the answer cannot be used: {event.error}"
    if event.type == "retry":
        return f"Trying again in {event.delay:.1f} s: {event.error}"
    if event.type == "downgrade":
        return f"Downgrade ({event.action}): {event.reason}"
    if event.type == "hosted_call" and event.hosted_call.is_error:
        return hosted_text(event.hosted_call)
    if event.type == "compaction":
        return compaction_text(event)
    return None
