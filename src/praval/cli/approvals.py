"""`praval approvals`."""

from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from typing import Any, NamedTuple

import click

from praval._json import mend, spelled
from praval.approvals import Approvals
from praval.cli.options import json_object
from praval.cli.terminal import json_line, printable, shown, shown_call, write
from praval.models import Intervention

_WIDEST_ARGUMENTS = 60
_HEADINGS = ("ID", "RUN", "NEEDS", "SINCE (UTC)", "TOOL", "ARGUMENTS")
_NEEDS = {"pending": "approval", "unknown": "settling"}

_reviewer_option = click.option("--reviewer", help="Who decides. The default is your user name.")


class _Report(NamedTuple):
    """What a subcommand has to say, in both of the forms that may be asked for."""

    data: Any
    text: str


@click.group("approvals")
@click.option("--store", metavar="PATH|URL", help="Default: PRAVAL_STORE, else a file in your data folder.")
@click.pass_context
def command(context: click.Context, store: str | None) -> None:
    """Review the tool calls of paused runs. The program that owns a run then resumes it."""
    context.obj = store


def _subcommand(name: str) -> Callable[[Callable[..., _Report]], click.Command]:
    """Register a function that takes an `Approvals`, and give it the options `--store` and `--json`."""

    def register(function: Callable[..., _Report]) -> click.Command:
        @command.command(name)
        @click.option("--store", metavar="PATH|URL", help="As for `praval approvals`.")
        @click.option("--json", "as_json", is_flag=True, help="Print JSON.")
        @wraps(function)
        def run(store: str | None, as_json: bool, **arguments: Any) -> None:
            store_of_group = click.get_current_context().obj
            report = function(Approvals(store or store_of_group), **arguments)
            if as_json:
                write(json_line(report.data))
            else:
                write(printable(report.text) + "\n")

        return run

    return register


@_subcommand("list")
@click.option("--run", "run_id", help="Only this run's calls.")
def _list(approvals: Approvals, run_id: str | None) -> _Report:
    """List the calls that wait for a person."""
    calls = approvals.pending(run_id)
    if not calls:
        return _Report([], "Nothing is waiting.")
    rows = [_HEADINGS, *map(_row_of, calls)]
    return _Report([_as_data(call) for call in calls], _table(rows))


def _row_of(call: Intervention) -> tuple[str, ...]:
    arguments = shown(call.final_arguments)
    if len(arguments) > _WIDEST_ARGUMENTS:
        arguments = f"{arguments[:_WIDEST_ARGUMENTS]}... (see `show`)"
    since = f"{call.created_at:%Y-%m-%d %H:%M}"
    return call.id, call.run_id, _NEEDS[call.state], since, call.tool_call.name, arguments


def _table(rows: list[tuple[str, ...]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def _as_data(call: Intervention) -> Any:
    """A call that the first release stored may hold infinity, which pydantic would print as null."""
    return spelled(mend(call.model_dump()))


def _described(call: Intervention) -> _Report:
    """One call in full, with its decisions and its result."""
    lines = [f"{call.id} of {call.run_id}: {call.state}", shown_call(call)]
    for decision in call.decisions:
        lines.append(
            f"{decision.action} by {shown(decision.reviewer)} at {decision.at:%Y-%m-%d %H:%M:%S} UTC"
        )
        for detail in (decision.arguments, decision.reason):
            if detail is not None:
                lines.append(f"  with {shown(detail)}")
    if call.state == "unknown":
        lines.append(f"It started and was not seen to end. Its idempotency key is {call.idempotency_key}.")
    if call.result:
        label = "error" if call.result.is_error else "result"
        lines.append(f"{label}: {shown(call.result.text)}")
    return _Report(_as_data(call), "\n".join(lines))


@_subcommand("show")
@click.argument("id")
def _show(approvals: Approvals, id: str) -> _Report:
    """Show one call in full, with its decisions."""
    return _described(approvals.intervention(id))


@_subcommand("approve")
@click.argument("id")
@click.option("--arguments", metavar="JSON", help="Run it with these arguments instead.")
@_reviewer_option
def _approve(approvals: Approvals, id: str, arguments: str | None, reviewer: str | None) -> _Report:
    """Let a call run."""
    try:
        edited = None if arguments is None else json_object(arguments)
    except ValueError:
        raise click.UsageError("""--arguments must be a JSON object, such as '{"amount": 5}'.""") from None
    return _described(approvals.approve(id, arguments=edited, reviewer=reviewer))


@_subcommand("reject")
@click.argument("id")
@click.option("--reason", help="What the model is told.")
@_reviewer_option
def _reject(approvals: Approvals, id: str, reason: str | None, reviewer: str | None) -> _Report:
    """Refuse a call."""
    return _described(approvals.reject(id, reason=reason, reviewer=reviewer))


@_subcommand("settle")
@click.argument("id")
@click.option("--result", help="It took effect, with this result.")
@click.option("--error", help="It failed, and the model is told this.")
@click.option("--run-again", is_flag=True, help="It did not take effect, and should run.")
@_reviewer_option
def _settle(approvals: Approvals, id: str, **settlement: Any) -> _Report:
    """Say what became of a call whose outcome is unknown."""
    return _described(approvals.settle(id, **settlement))


@_subcommand("prune")
@click.option("--days", type=click.FloatRange(0, 36500), default=30, show_default=True)
def _prune(approvals: Approvals, days: float) -> _Report:
    """Delete runs that finished or failed more than some days ago."""
    count = approvals.prune(timedelta(days=days))
    return _Report({"pruned": count}, f"Pruned {count} finished runs.")
