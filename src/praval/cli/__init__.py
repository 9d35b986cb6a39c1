"""The `praval` command."""

import os
import sys
from importlib import import_module

import click

from praval.cli.terminal import one_line
from praval.errors import PravalError

_COMMANDS = ("approvals", "ask", "chat", "explain", "map", "probe")


class _Commands(click.Group):
    """Each command is a module of its name, imported only when it runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return import_module(f"praval.cli.{name}").command if name in _COMMANDS else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="praval-runtime")
def _praval() -> None:
    """Call any language model through one contract."""


def main() -> None:
    try:
        status = _praval.main(prog_name="praval", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = 2
    except click.ClickException as error:
        status = _fail(error.format_message(), error.exit_code)
    except PravalError as error:
        status = _fail(str(error), 1)
    except (click.Abort, KeyboardInterrupt):
        status = 130
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit fails again.
        status = 1 if isinstance(error, BrokenPipeError) else _fail(str(error), 1)
    sys.exit(status if isinstance(status, int) else 0)


def _fail(message: str, status: int) -> int:
    print(f"praval: {one_line(message)}", file=sys.stderr)
    return status
