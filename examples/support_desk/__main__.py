"""A support desk with a React page, two shops, and refunds that a supervisor approves.

    pip install -e ".[ui]" fastapi uvicorn && python examples/support_desk

It needs npm, and no key. docs/support-desk.md is the guide.
"""

import argparse
import asyncio
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import uvicorn
from script import DeskScript
from web import PAGE, create_app

from praval import errors


def npm(*arguments: str) -> None:
    program = shutil.which("npm")
    if program is None:
        sys.exit("The page is built with npm, which is not on PATH. Install Node.js, and run this again.")
    if subprocess.run([program, *arguments, "--loglevel=error"], cwd=PAGE).returncode != 0:
        sys.exit(f"`npm {' '.join(arguments)}` failed in {PAGE}. Its own message is above.")


def is_stale(result: Path, sources: list[Path]) -> bool:
    return not result.exists() or any(path.stat().st_mtime > result.stat().st_mtime for path in sources)


def build_page() -> None:
    if is_stale(PAGE / "node_modules" / ".package-lock.json", [PAGE / "package-lock.json"]):
        print("Installing the page's packages...", flush=True)
        npm("ci", "--ignore-scripts", "--no-audit", "--no-fund")
    if is_stale(PAGE / "dist" / "main.js", [path for path in PAGE.iterdir() if path.is_file()]):
        npm("run", "build")


def is_worth_logging(record: logging.LogRecord) -> bool:
    """Ctrl-C cuts the chats that are open, which is no fault: their pages reconnect."""
    return not (record.exc_info and record.exc_info[0] is asyncio.CancelledError)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python examples/support_desk", description="A demo support desk.")
    parser.add_argument("--model", default=os.environ.get("PRAVAL_MODEL"), help="such as openai:gpt-6.2-sol")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--data", type=Path, default=Path(__file__).parent / "data", help="where to store")
    options = parser.parse_args()

    build_page()
    try:
        app = create_app(options.model or DeskScript(), options.data)
    except errors.PravalError as error:
        sys.exit(str(error))
    logging.getLogger("uvicorn.error").addFilter(is_worth_logging)
    # Loopback only, since the demo sign-in lets anybody in. An open chat must not hold up Ctrl-C for ever.
    uvicorn.run(app, host="127.0.0.1", port=options.port, access_log=False, timeout_graceful_shutdown=1)


if __name__ == "__main__":
    main()
