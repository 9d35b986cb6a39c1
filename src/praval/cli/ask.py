"""`praval ask`."""

import asyncio
import sys
import threading
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from praval import ModelMessage, ModelRuntime
from praval.cli.footnotes import Footnotes
from praval.cli.media import prepare_folder
from praval.cli.options import (
    attachment,
    media_dir_option,
    model_options,
    runtime_from,
    search_option,
    web_search_on,
    with_attachments,
)
from praval.cli.terminal import AnswerWriter, json_line, note, write
from praval.cli.transcript import hosted_text
from praval.models import ModelEvent
from praval.models.content import MAX_PART_BYTES
from praval.runtime.stream import EventStream

_SECONDS_BEFORE_REMINDER = 2


@click.command("ask")
@click.argument("prompt", nargs=-1)
@model_options
@click.option("-s", "--system", help="A system message.")
@click.option("-a", "--attach", multiple=True, metavar="FILE", help="An image, document or audio file.")
@search_option
@media_dir_option
@click.option("--temperature", type=float)
@click.option("--max-output-tokens", type=int)
@click.option("--json", "as_json", is_flag=True, help="Print one event to a line.")
def command(
    prompt: tuple[str, ...],
    system: str | None,
    attach: tuple[str, ...],
    search: bool,
    media_dir: Path | None,
    temperature: float | None,
    max_output_tokens: int | None,
    as_json: bool,
    **model: Any,
) -> None:
    """Stream an answer to PROMPT, followed by any piped input."""
    pieces = [" ".join(prompt), _piped_input()]
    text = "\n\n".join(piece for piece in pieces if piece.strip())
    if not text:
        raise click.UsageError("Give a prompt, as an argument or on standard input.")
    messages = []
    if system:
        messages.append(ModelMessage(role="system", content=system))
    messages.append(ModelMessage(role="user", content=with_attachments(text, map(attachment, attach))))
    runtime = runtime_from(**model)
    settings: dict[str, Any] = {"temperature": temperature, "max_output_tokens": max_output_tokens}
    if search:
        settings["tools"] = [web_search_on(runtime)]
    if media_dir:
        prepare_folder(media_dir)
    asyncio.run(_answer(runtime, messages, settings, as_json, media_dir))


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


async def _answer(
    runtime: ModelRuntime, messages: list[ModelMessage], settings: Any, as_json: bool, media_dir: Path | None
) -> None:
    answer = AnswerWriter()
    footnotes = Footnotes(media_dir or Path())
    try:
        async with runtime, runtime.astream(messages, **settings) as stream:
            # Events that arrived together are written together, which saves a system call for each token.
            while (events := await stream.next_batch()) is not None:
                if as_json:
                    write("".join(map(json_line, events)))
                else:
                    _write_text_of(events, answer)
                # JSON has all of it already, so there files are made only on request.
                if media_dir or not as_json:
                    _take_note_of(events, footnotes)
            if stream.partial.media and not stream.partial.content.strip() and not as_json:
                footnotes.write_places()
            _require_whole_answer(stream, as_json)
    finally:
        answer.end_line()
        footnotes.tell()


def _write_text_of(events: list[ModelEvent], answer: AnswerWriter) -> None:
    """Models put no space between what they say before a search and after it. A pipe gets just that."""
    for are_calls, group in groupby(events, key=lambda event: event.type == "hosted_call"):
        if are_calls and sys.stdout.isatty():
            answer.end_line()
        else:
            answer.write("".join(event.delta for event in group if event.type == "delta"))


def _require_whole_answer(stream: EventStream, as_json: bool) -> None:
    response = stream.partial
    if response.finish_reason != "stop":
        stream.driver.whole_text()  # This raises unless it was cut by the user's own limit.
    if response.content.strip() or response.media or as_json:
        return
    if response.unknown_content or response.hosted_calls:
        what = "content of an unknown kind" if response.unknown_content else "hosted calls"
        raise click.ClickException(f"The answer has only {what}. To see that, add --json.")


def _take_note_of(events: list[ModelEvent], footnotes: Footnotes) -> None:
    for event in events:
        if event.type == "delta":
            continue
        if event.type == "retry" and event.kind == "retry":
            note(f"Trying again in {event.delay:.1f} s: {event.error}")
        elif event.type == "downgrade":
            note(f"Downgrade ({event.action}): {event.reason}")
        elif event.type == "hosted_call" and event.hosted_call.is_error:
            note(hosted_text(event.hosted_call))
        else:
            footnotes.take(event)
