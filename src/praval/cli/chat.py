"""`praval chat`."""

import logging
import os
import shlex
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import click

from praval import Agent, Compaction, ContentPart
from praval.cli.footnotes import Footnotes
from praval.cli.media import prepare_folder
from praval.cli.options import (
    attachment,
    json_object,
    media_dir_option,
    model_options,
    runtime_from,
    search_option,
    web_search_on,
    with_attachments,
)
from praval.cli.terminal import AnswerWriter, note, shown_call
from praval.cli.transcript import hosted_text
from praval.conversations.files import locked
from praval.errors import ConfigurationError, PravalError
from praval.models import Intervention, ModelEvent, ModelResponse
from praval.runtime.sync_stream import SyncEventStream
from praval.tools.mcp import MCPServer

_HELP = (
    "/attach FILE adds a file to your next message. /clear forgets the conversation. /exit or Ctrl-D ends it."
)
_LONGEST_RESULT_SHOWN = 200


@click.command("chat")
@model_options
@click.option("-s", "--system", help="A system message.")
@click.option(
    "--history", type=click.Path(dir_okay=False, path_type=Path), help="Keep the conversation here."
)
@search_option
@media_dir_option
@click.option("--mcp", multiple=True, metavar="COMMAND|URL", help="Offer the tools of an MCP server.")
@click.option("--trust-tools", is_flag=True, help="Run tools without asking.")
def command(
    system: str | None,
    history: Path | None,
    search: bool,
    media_dir: Path | None,
    mcp: tuple[str, ...],
    trust_tools: bool,
    **model: Any,
) -> None:
    """Talk with a model. Ctrl-C stops one answer."""
    if sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401 (importing it gives input() line editing)
    logging.getLogger("praval.compaction").setLevel(logging.ERROR)  # The chat has notes of its own for these.
    with ExitStack() as stack:
        if history:
            _lock(history, stack)
        # Approvals are answered on the spot, so the conversation need not stay in the user's store.
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        runtime = stack.enter_context(runtime_from(**model, store=Path(folder, "runs.sqlite3")))
        hosted = [web_search_on(runtime)] if search else []
        agent = Agent("chat", runtime, system_message=system, tools=hosted, compaction=Compaction())
        for target in mcp:
            server = stack.enter_context(_mcp_server(target, requires_approval=not trust_tools))
            agent.tools += server.tools
        # A model that cannot do this chat is refused before the user has typed anything.
        if problems := runtime.explain("Hello", tools=agent.tools, stream=True).problems:
            raise click.ClickException(" ".join(problems) + " Here, --allow opts in.")
        if history and history.exists():
            agent.load(history)
        if media_dir:
            prepare_folder(media_dir)
        _Chat(agent, history, media_dir or Path()).run()


def _lock(history: Path, stack: ExitStack) -> None:
    """Keep other chats away from the file until `stack` closes."""
    try:
        stack.enter_context(locked(Path(f"{history.resolve()}.lock"), patience=0))
    except TimeoutError:
        raise click.ClickException(
            f"Another `praval chat` is using {history}. End it, or choose another --history."
        ) from None
    except OSError as error:
        raise click.ClickException(
            f"Cannot write {history}: {error.strerror}. Choose another --history."
        ) from None


def _mcp_server(target: str, *, requires_approval: bool) -> MCPServer:
    """`target` is a URL, or a command line that may have one among its arguments."""
    first_word = target.partition(" ")[0]
    if "://" in first_word:
        return MCPServer(target, requires_approval=requires_approval)
    try:
        words = shlex.split(target)
    except ValueError as error:
        raise click.UsageError(f"--mcp: {error}.") from None
    return MCPServer(words, requires_approval=requires_approval)


def _ask(prompt: str) -> str:
    if sys.stdin.isatty() and sys.stdout.isatty():
        return input(prompt)
    # `input` would write the prompt to standard output, among the answers.
    print(prompt, end="", file=sys.stderr, flush=True)
    return input()


class _Chat:
    """Reads the user's lines, and saves the conversation after each."""

    def __init__(self, agent: Agent, history: Path | None, media_dir: Path) -> None:
        self._agent = agent
        self._history = history
        self._media_dir = media_dir
        self._attachments: list[ContentPart] = []
        self._is_unsaved = False

    def run(self) -> None:
        note(_HELP)
        self._converse()
        if self._history and self._is_unsaved:
            spare = self._history.with_stem(f"{self._history.stem}-{os.urandom(4).hex()}")
            self._agent.save(spare)
            raise click.ClickException(f"{self._history} could not be written, so this chat is in {spare}.")

    def _converse(self) -> None:
        """Go on until the user ends the chat. A failure or Ctrl-C ends only one answer."""
        while True:
            try:
                line = _ask("> ").strip()
                if line in ("/exit", "/quit"):
                    return
                try:
                    self._obey(line)
                finally:
                    self._save()  # Even an answer that failed may have run tools.
            except EOFError:
                note("")  # This ends the line that the prompt is on.
                return
            except KeyboardInterrupt:
                note("Stopped. Ctrl-D ends the chat.")
            except (PravalError, click.ClickException) as error:
                note(f"praval: {error}")

    def _save(self) -> None:
        if self._history is None:
            return
        self._is_unsaved = True  # It stays so if Ctrl-C interrupts the saving.
        try:
            self._agent.save(self._history)
        except ConfigurationError as error:
            note(f"praval: {error}")
            note("The chat goes on, and is saved beside that file when it ends.")
        else:
            self._is_unsaved = False

    def _obey(self, line: str) -> None:
        word, _, rest = line.partition(" ")
        if word == "/attach":
            name = rest.strip().strip("'\"")  # Terminals quote a file that is dropped on them.
            self._attachments.append(attachment(name))
        elif word == "/clear":
            self._agent.history.clear()
            self._attachments.clear()
        elif word.startswith("/") and word[1:].isalpha():  # A path such as /etc/hosts is no command.
            note(_HELP)
        elif line:
            self._answer(line)

    def _answer(self, text: str) -> None:
        content = with_attachments(text, self._attachments)
        self._attachments.clear()
        footnotes = Footnotes(self._media_dir)
        try:
            response = _show(self._agent.stream(content), footnotes)
            while response.finish_reason == "paused":
                for waiting in self._agent.pending(response.run_id):
                    self._decide(waiting)
                response = _show(self._agent.resume_stream(response.run_id), footnotes)
        finally:
            footnotes.tell()
        self._sum_up(response)

    def _decide(self, waiting: Intervention) -> None:
        """Ask about a call until the user gives an answer that can be used."""
        print(shown_call(waiting), file=sys.stderr)
        while True:
            answer = _ask("Run it? [y]es, [n]o and why, or new arguments as JSON: ").strip()
            word, _, reason = answer.partition(" ")
            try:
                if word.lower() in ("", "n", "no"):
                    self._agent.reject(waiting.id, reason=reason)
                elif answer.lower() in ("y", "yes"):
                    self._agent.approve(waiting.id)
                else:
                    self._agent.approve(waiting.id, arguments=json_object(answer))
            except (ValueError, TypeError) as error:
                # Ours says which of the new arguments does not fit the tool.
                note(str(error) if isinstance(error, PravalError) else "Answer y, n, or a JSON object.")
            else:
                return

    def _sum_up(self, response: ModelResponse) -> None:
        # A summary's failure waits until here, since an answer that it ends has the reason in its error.
        for downgrade in dict.fromkeys(response.downgrades):
            if downgrade.setting == "compaction":
                note(f"[{downgrade.reason}]")
        usage = response.usage
        facts = [response.model, f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"]
        cost = response.cost
        cost_of_chat = self._agent.runtime.cost
        if cost is not None and cost_of_chat is not None:
            facts.append(f"${cost:.4f}, ${cost_of_chat:.4f} in all")
        if response.finish_reason != "stop":
            facts.append(f"not a whole answer: {response.refusal or response.finish_reason}")
        note(f"[{'; '.join(facts)}]")


def _show(events: SyncEventStream, footnotes: Footnotes) -> ModelResponse:
    """Write a stream's text, with notes on what else happens, and give its response."""
    answer = AnswerWriter()
    try:
        with events:
            for event in events:
                if event.type == "delta":
                    answer.write(event.delta)
                elif status := _status_of(event):
                    answer.end_line()
                    note(f"[{status}]")
                else:
                    footnotes.take(event)
    finally:
        answer.end_line()
    return events.partial


def _status_of(event: ModelEvent) -> str | None:
    """A few words on an event, if the user should hear of it."""
    if event.type == "tool_result":
        result = event.content if isinstance(event.content, str) else "(media)"
        verb = "failed" if event.is_error else "gave"
        return f"{event.tool_call.name} {verb}: {result[:_LONGEST_RESULT_SHOWN]}"
    if event.type == "hosted_call":
        return hosted_text(event.hosted_call)
    if event.type == "retry":
        return f"{event.kind}: {event.error}"
    if event.type == "downgrade" and event.setting != "compaction":
        return f"{event.action}: {event.reason}"
    if event.type == "compaction" and event.tokens_after < event.tokens_before:
        how = f"summarised {event.summarised} messages" if event.summarised else "shortened tool results"
        return f"compacted: {how}; about {event.tokens_before:,} tokens are now {event.tokens_after:,}"
    return None
