"""A coding agent for one folder. Run: python coding_agent.py [FOLDER]

Type a task. Whatever you type while it works is sent into the run. Each write waits for your approval.
"""

import difflib
import os
import queue
import sys
import threading
from pathlib import Path

from praval import Agent, Compaction, Hooks, SyncEventStream, ToolContext, ToolError, tool
from praval.errors import PravalError, RunEndedError
from praval.models import Intervention, ToolCall

ROOT = Path(sys.argv[1] if sys.argv[1:] else ".").resolve(strict=True)


def inside(path: str) -> Path:
    try:
        resolved = (ROOT / path).resolve()  # This follows `..` and symbolic links.
        resolved.relative_to(ROOT)
    except (OSError, RuntimeError, ValueError):
        raise ToolError("That is no path inside the project.") from None
    return resolved


@tool(eager=True)
def read(path: str = ".") -> str | list[str]:
    """Give the text of a file of the project, or the names in a folder."""
    place = inside(path)
    if not place.exists():
        raise ToolError("There is no such file or folder.")
    return sorted(os.listdir(place)) if place.is_dir() else place.read_text("utf-8", "replace")


@tool(requires_approval=True, alone=True)
def write(path: str, text: str) -> str:
    """Create a file, or replace all of its text."""
    inside(path).parent.mkdir(parents=True, exist_ok=True)
    inside(path).write_text(text, "utf-8")
    return "Written."


class KeepOut(Hooks):
    """It runs before approval, so nobody is asked about a call that would be refused."""

    def before_call(self, call: ToolCall, context: ToolContext) -> None:
        parts = inside(call.arguments["path"]).relative_to(ROOT).parts
        if any(part.lower() == ".git" or part.lower().startswith(".env") for part in parts):
            raise ToolError("Version control and secrets are off limits.")


def show(text: str, end: str = "\n") -> None:
    """Control codes from a model or a file could hide what you are asked to approve."""
    safe = (letter if letter.isprintable() or letter in "\n\t" else ascii(letter)[1:-1] for letter in text)
    print("".join(safe), end=end, flush=True)


class Keyboard:
    """A line goes to the run that is streaming, or else to whoever asks for one."""

    def __init__(self) -> None:
        self.stream: SyncEventStream | None = None
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        for line in filter(None, map(str.strip, sys.stdin)):
            deliver = self.stream.send if self.stream else self._lines.put
            try:
                deliver(line)
            except RunEndedError:
                self._lines.put(line)
        self._lines.put(None)

    def ask(self, prompt: str) -> str:
        show(prompt, end="")
        return self._lines.get() or sys.exit()


def review(waiting: Intervention) -> None:
    arguments = waiting.tool_call.arguments
    file = inside(arguments["path"])
    old = file.read_text("utf-8", "replace") if file.is_file() else ""
    show("\n".join(difflib.unified_diff(old.splitlines(), arguments["text"].splitlines(), lineterm="")))
    answer = keyboard.ask(f"Write {file.relative_to(ROOT)}? Type y, or why not: ")
    if answer.lower() == "y":
        coder.approve(waiting.id, reviewer="you")
    else:
        coder.reject(waiting.id, reason=answer, reviewer="you")


def work(stream: SyncEventStream) -> None:
    keyboard.stream = stream
    for event in stream:
        if event.type == "delta":
            show(event.delta, end="")
        elif event.type == "tool_call":
            show(f"[{event.tool_call.name} {event.tool_call.arguments.get('path', '')}]")
        elif event.type == "compaction":
            show("[the history was compacted]")
        elif event.type == "final" and event.response.finish_reason == "paused":
            for waiting in coder.pending(event.response.run_id):
                review(waiting)
            work(coder.resume_stream(event.response.run_id))


coder = Agent(
    "coder",
    os.environ.get("PRAVAL_MODEL", "anthropic:claude-sonnet-5-6"),
    system_message="You edit the project in the current folder. Read before you write.",
    tools=[read, write],
    hooks=[KeepOut()],
    compaction=Compaction(),
    max_tool_rounds=500,
)
keyboard = Keyboard()
while True:
    try:
        work(coder.stream(keyboard.ask("\n> ")))
    except PravalError as error:
        show(f"\n{error}")
