"""A coding agent for one folder. Run: python coding_agent.py FOLDER

Type a task. Whatever you type while it works is sent into the run. Each write waits for your approval.
"""

import difflib
import os
import queue
import sys
import threading
from pathlib import Path

from praval import Agent, Compaction, Hooks, ToolError, tool
from praval.errors import PravalError, RunEndedError

ROOT = Path(sys.argv[1]).resolve(strict=True)


def inside(path: str) -> Path:
    try:
        resolved = (ROOT / path).resolve()  # This follows `..` and symbolic links.
    except (OSError, RuntimeError, ValueError):
        raise ToolError("That is not a usable path.") from None
    if not resolved.is_relative_to(ROOT):
        raise ToolError(f"{path} is outside the project.")
    return resolved


@tool(eager=True)
def list_files(path: str = ".") -> list[str]:
    """List a folder of the project."""
    return sorted(f"{entry.name}/" if entry.is_dir() else entry.name for entry in inside(path).iterdir())


@tool(eager=True)
def read_file(path: str) -> str:
    """Read a text file of the project."""
    return inside(path).read_text("utf-8")


@tool(requires_approval=True, alone=True)
def write_file(path: str, text: str) -> str:
    """Create a file, or replace all of its text."""
    inside(path).parent.mkdir(parents=True, exist_ok=True)
    inside(path).write_text(text, "utf-8")
    return "Written."


class KeepOut(Hooks):
    """It runs before approval, so nobody is asked about a call that would be refused."""

    def before_call(self, call, context):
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
        self.stream = None
        self._lines = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        for line in filter(str.strip, sys.stdin):
            try:
                (self.stream.send if self.stream else self._lines.put)(line.strip())
            except RunEndedError:
                self._lines.put(line.strip())
        self._lines.put(None)

    def ask(self, prompt: str) -> str:
        show(prompt, end="")
        return self._lines.get() or sys.exit()


def review(agent: Agent, waiting, keyboard: Keyboard) -> None:
    file = inside(waiting.final_arguments["path"])
    old = file.read_text("utf-8", "replace") if file.is_file() else ""
    new = waiting.final_arguments["text"]
    show("\n".join(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="")))
    answer = keyboard.ask(f"Write {file.relative_to(ROOT)}? Type y, or why not: ")
    if answer.lower() == "y":
        agent.approve(waiting.id, reviewer="you")
    else:
        agent.reject(waiting.id, reason=answer, reviewer="you")


def work(agent: Agent, task: str, keyboard: Keyboard) -> None:
    keyboard.stream = agent.stream(task)
    while True:
        with keyboard.stream as events:
            for event in events:
                if event.type == "delta":
                    show(event.delta, end="")
                elif event.type == "tool_call":
                    show(f"[{event.tool_call.name} {event.tool_call.arguments.get('path', '')}]")
                elif event.type == "compaction":
                    show("[the history was compacted]")
        if event.response.finish_reason != "paused":
            return
        for waiting in agent.pending(event.response.run_id):
            review(agent, waiting, keyboard)
        keyboard.stream = agent.resume_stream(event.response.run_id)


coder = Agent(
    "coder",
    os.environ.get("PRAVAL_MODEL", "anthropic:claude-sonnet-5-6"),
    system_message="You edit the project in the current folder. Read before you write.",
    tools=[list_files, read_file, write_file],
    hooks=[KeepOut()],
    compaction=Compaction(),
    max_tool_rounds=500,
)
typed = Keyboard()
while True:
    try:
        work(coder, typed.ask("\n> "), typed)
    except PravalError as error:
        show(f"\n{error}")
