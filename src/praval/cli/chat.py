"""`praval chat`."""

import os
import shlex
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import click

from praval import Agent, ContentPart, Telemetry
from praval.cli.answers import answer_writer, compaction_text, quiet_compaction
from praval.cli.cures import in_shell_terms
from praval.cli.footnotes import Footnotes
from praval.cli.kept import Choices, discard_if_empty, keeping_options, kept_conversation, new_name
from praval.cli.media import prepare_folder
from praval.cli.options import (
    answer_options,
    attachment,
    json_object,
    model_options,
    web_search_on,
    with_attachments,
)
from praval.cli.terminal import note, shown_call
from praval.cli.transcript import hosted_text
from praval.cli.wire import WireLog
from praval.conversations.files import locked
from praval.errors import ConfigurationError, InvalidRequestError, PravalError
from praval.models import Intervention, ModelEvent, ModelResponse
from praval.runtime.sync_stream import SyncEventStream
from praval.tools.mcp import MCPServer

_HELP = (
    "/attach FILE adds a file to your next message. /clear forgets the conversation. /exit or Ctrl-D ends it."
)
_LONGEST_RESULT_SHOWN = 200


@click.command("chat")
@model_options
@keeping_options
@click.option(
    "--history", type=click.Path(dir_okay=False, path_type=Path), help="Keep the conversation in this file."
)
@answer_options
@click.option("--mcp", multiple=True, metavar="COMMAND|URL", help="Offer the tools of an MCP server.")
@click.option("--trust-tools", is_flag=True, help="Run tools without asking.")
def command(
    save: bool,
    go_on: bool,
    conversation: str | None,
    history: Path | None,
    search: bool,
    reasoning: str | int | None,
    temperature: float | None,
    max_output_tokens: int | None,
    media_dir: Path | None,
    markdown: bool,
    verbose: bool,
    mcp: tuple[str, ...],
    trust_tools: bool,
    **given: Any,
) -> None:
    """Talk with a model. Ctrl-C stops one answer."""
    if history and (save or go_on or conversation is not None):
        raise click.UsageError("--history keeps the chat in a file. Leave out --save, -c and --conversation.")
    if sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401 (importing it gives input() line editing)
    name, choices = kept_conversation(Choices(**given), save=save, go_on=go_on, conversation=conversation)
    settings: dict[str, Any] = {
        "reasoning": reasoning,
        "temperature": temperature,
        "max_output_tokens": max_output_tokens,
        "compaction": quiet_compaction(),
    }
    with ExitStack() as stack:
        if history:
            _lock(history, stack)
        store = None
        if name is None:
            # Approvals are answered on the spot, so the conversation need not stay in the user's store.
            store = Path(stack.enter_context(tempfile.TemporaryDirectory()), "runs.sqlite3")
        else:
            settings["metadata"] = choices.as_metadata()
        runtime = stack.enter_context(choices.runtime(store=store, telemetry=Telemetry(capture_wire=verbose)))
        tools = [web_search_on(runtime)] if search else []
        agent = Agent(
            "chat", runtime, system_message=choices.system, conversation=name, tools=tools, **settings
        )
        for target in mcp:
            server = stack.enter_context(_mcp_server(target, requires_approval=not trust_tools))
            agent.tools += server.tools
        # A model that cannot do this chat is refused before the user has typed anything.
        if problems := runtime.explain("Hello", tools=agent.tools, stream=True, **settings).problems:
            raise InvalidRequestError(problems)
        if history and history.exists():
            agent.load(history)
        if media_dir:
            prepare_folder(media_dir)
        _Chat(agent, history, media_dir or Path(), markdown=markdown).run()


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

    def __init__(self, agent: Agent, history: Path | None, media_dir: Path, *, markdown: bool) -> None:
        self._agent = agent
        self._markdown = markdown
        self._history = history
        self._media_dir = media_dir
        self._attachments: list[ContentPart] = []
        self._is_unsaved = False

    def run(self) -> None:
        note(_HELP)
        if earlier := len(self._agent.history):
            note(f"Going on after {earlier:,} earlier messages.")
        self._converse()
        if self._agent.conversation is not None:
            discard_if_empty(self._agent.conversation)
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
                note(f"praval: {in_shell_terms(str(error))}")

    def _save(self) -> None:
        if self._history is None:
            return
        self._is_unsaved = True  # It stays so if Ctrl-C interrupts the saving.
        try:
            self._agent.save(self._history)
        except ConfigurationError as error:
            note(f"praval: {in_shell_terms(str(error))}")
            note("The chat goes on, and is saved beside that file when it ends.")
        else:
            self._is_unsaved = False

    def _obey(self, line: str) -> None:
        word, _, rest = line.partition(" ")
        if word == "/attach":
            name = rest.strip().strip("'\"")  # Terminals quote a file that is dropped on them.
            self._attachments.append(attachment(name))
        elif word == "/clear":
            self._clear()
        elif word.startswith("/") and word[1:].isalpha():  # A path such as /etc/hosts is no command.
            note(f"There is no command {word}. {_HELP}")
        elif line:
            self._answer(line)

    def _clear(self) -> None:
        self._attachments.clear()
        name = self._agent.conversation
        if name is None:
            self._agent.history.clear()
        else:  # What has been kept stays in the store.
            discard_if_empty(name)
            self._agent = self._agent.for_conversation(new_name())

    def _answer(self, text: str) -> None:
        content = with_attachments(text, self._attachments)
        self._attachments.clear()
        footnotes = Footnotes(self._media_dir)
        wire = WireLog()
        try:
            response = self._show(self._agent.stream(content), footnotes, wire)
            while response.finish_reason == "paused":
                for waiting in self._agent.pending(response.run_id):
                    self._decide(waiting)
                response = self._show(self._agent.resume_stream(response.run_id), footnotes, wire)
        finally:
            footnotes.tell()
        self._sum_up(response)

    def _show(self, events: SyncEventStream, footnotes: Footnotes, wire: WireLog) -> ModelResponse:
        """Write a stream's text, with notes on what else happens, and give its response."""
        answer = answer_writer(markdown=self._markdown)
        with wire.watching(events), ExitStack() as ending:
            ending.callback(answer.end_line)
            for event in ending.enter_context(events):
                if event.type == "delta":
                    answer.write(event.delta)
                elif status := _status_of(event):
                    answer.end_line()
                    wire.show_ended()
                    note(f"[{status}]")
                else:
                    footnotes.take(event)
        return events.partial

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
                note(f"[{in_shell_terms(downgrade.reason)}]")
        usage = response.usage
        facts = [response.model, f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"]
        cost = response.cost
        cost_of_chat = self._agent.runtime.cost
        if cost is not None and cost_of_chat is not None:
            facts.append(f"${cost:.4f}, ${cost_of_chat:.4f} in all")
        if response.finish_reason != "stop":
            facts.append(f"not a whole answer: {response.refusal or response.finish_reason}")
        note(f"[{'; '.join(facts)}]")


def _status_of(event: ModelEvent) -> str | None:
    """A few words on an event, if the user should hear of it."""
    if event.type == "tool_result":
        result = event.content if isinstance(event.content, str) else "(media)"
        verb = "failed" if event.is_error else "gave"
        return f"{event.tool_call.name} {verb}: {result[:_LONGEST_RESULT_SHOWN]}"
    if event.type == "hosted_call":
        return hosted_text(event.hosted_call)
    if event.type == "retry":
        return f"{event.kind}: {in_shell_terms(event.error)}"
    if event.type == "downgrade" and event.setting != "compaction":
        return f"{event.action}: {in_shell_terms(event.reason)}"
    if event.type == "compaction":
        return compaction_text(event)
    return None
