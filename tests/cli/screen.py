"""Run the command on a real pseudo-terminal, and work out what a person would then see."""

import os
import pty
import re
import subprocess
import sys
import termios
import unicodedata
from contextlib import contextmanager, suppress

_PIECE = re.compile(r"\x1b\[[\d;]*m|\x1b\[2K|\x1b\[1A|.", re.DOTALL)


def on_screen(output, columns=60, rows=12):
    """The lines, with those that have scrolled away. Any control code but our own few is an error."""
    lines = [""]
    row = 0
    column = 0
    for piece in _PIECE.findall(output):
        if piece == "\r":
            column = 0
        elif piece == "\n":
            row += 1
        elif piece == "\x1b[1A":
            row = max(row - 1, len(lines) - rows, 0)  # The cursor stops at the top of the screen.
        elif piece == "\x1b[2K":
            lines[row] = ""
        elif not piece.startswith("\x1b["):
            assert unicodedata.category(piece) != "Cc", f"{piece!r} reached the terminal"
            width = 2 if unicodedata.east_asian_width(piece) == "W" else 1
            if column + width > columns:
                row += 1
                column = 0
                lines += [""] * (row + 1 - len(lines))
            assert column or not lines[row], "text was written over"
            lines[row] += piece
            column += width
        lines += [""] * (row + 1 - len(lines))
    return "\n".join(line.rstrip() for line in lines)


@contextmanager
def on_a_pty(*arguments, typed=b"", **variables):
    """Gives the process, and the descriptor from which to read its terminal of 60 columns and 12 rows."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (12, 60))
    inherited = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
    environment = inherited | {"TERM": "xterm", "NO_COLOR": "", "PYTHONUTF8": "1"} | variables
    command = [sys.executable, "-m", "praval", *arguments]
    streams = {"stdin": subprocess.PIPE, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(command, env=environment, **streams) as process:
        os.close(theirs)
        process.stdin.write(typed)
        process.stdin.close()
        try:
            yield process, ours
        finally:
            process.kill()
            os.close(ours)


def all_output(*arguments, **options):
    output = b""
    with on_a_pty(*arguments, **options) as (_, terminal), suppress(OSError):  # Linux ends it with EIO.
        while chunk := os.read(terminal, 65536):
            output += chunk
    return output.decode()
