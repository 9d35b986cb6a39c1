"""The `praval` command."""

import gc
import os
import sys
from importlib import import_module
from typing import Any

import click

from praval.cli.cures import in_shell_terms
from praval.cli.terminal import one_line
from praval.errors import PravalError

_COMMANDS = ("approvals", "ask", "chat", "conversations", "explain", "map", "models", "probe", "runs")

_FAILED = 1
_WRONG_USAGE = 2
_INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _Commands(click.Group):
    """Each command is a module of its name, imported only when it runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"praval.cli.{name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PravalError as error:  # Here, it is still known which options the command has.
            raise click.ClickException(in_shell_terms(str(error))) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="praval-runtime")
def _praval() -> None:
    """Call any language model through one contract."""


def main() -> None:
    """Run the command, and exit with its status. Every failure is one line, and never a traceback."""
    # What imports make lives to the end, so the cycle collector need not look at it, now or at the exit.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = _exit_status()
    gc.freeze()
    sys.exit(status)


def _exit_status() -> int:
    try:
        status = _praval.main(prog_name="praval", standalone_mode=False)
        sys.stdout.flush()  # A full disk must show here, where it can still change the status.
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return _WRONG_USAGE
    except click.ClickException as error:
        _report(error.format_message())
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return _INTERRUPTED
    except OSError as error:
        # What is left in the buffer must go nowhere, or the flush at exit fails again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # A reader such as `head` has only had enough.
            _report(str(error))
        return _FAILED
    return status if isinstance(status, int) else 0


def _report(message: str) -> None:
    print(f"praval: {one_line(message)}", file=sys.stderr)
