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
from praval.errors import StoreError
from praval.models import Intervention

_WIDEST_JSON = 60
_NEEDS = {"pending": "approval", "unknown": "settling"}

_reviewer_option = click.option("--reviewer", help="Who decides. The default is your user name.")


class _Report(NamedTuple):
    """What a subcommand has to say, in both of the forms that may be asked for."""

    data: Any
    text: str


class _Choice(NamedTuple):
    """The options that may stand before a subcommand's name or after it."""

    store: str | None
    tenant: str | None


@click.group("approvals")
@click.option("--store", metavar="PATH|URL", help="Default: PRAVAL_STORE, else a file in your data folder.")
@click.option("--tenant", help="Only this tenant's runs. Default: every run, whatever its tenant.")
@click.pass_context
def command(context: click.Context, store: str | None, tenant: str | None) -> None:
    """Review the tool calls of paused runs. The program that owns a run then resumes it."""
    context.obj = _Choice(store, tenant)


def _subcommand(name: str) -> Callable[[Callable[..., _Report]], click.Command]:
    """Register a function that takes an `Approvals`, and give it `--store`, `--tenant` and `--json`."""

    def register(function: Callable[..., _Report]) -> click.Command:
        @command.command(name)
        @click.option("--store", metavar="PATH|URL", help="As for `praval approvals`.")
        @click.option("--tenant", help="As for `praval approvals`.")
        @click.option("--json", "as_json", is_flag=True, help="Print JSON.")
        @wraps(function)
        def run(store: str | None, tenant: str | None, as_json: bool, **arguments: Any) -> None:
            of_group: _Choice = click.get_current_context().obj
            # An empty name, as from an unset variable, must be refused and not taken for every tenant.
            if tenant is None:
                tenant = of_group.tenant
            store = store or of_group.store
            approvals = Approvals(store, tenant=tenant, all_tenants=tenant is None)
            # A mistyped path must not pass for a store in which nothing waits.
            if store and not approvals.location.open().database.find(create=False):
                raise StoreError(f"There is no store at {store!r}. Check the path given to --store.")
            report = function(approvals, **arguments)
            if as_json:
                write(json_line(report.data))
            else:
                write(printable(report.text) + "\n")

        return run

    return register


@_subcommand("list")
@click.option("--run", "run_id", help="Only the calls of this run, and of the runs inside its tools.")
def _list(approvals: Approvals, run_id: str | None) -> _Report:
    """List the calls that wait for a person."""
    calls = approvals.pending(run_id)
    if not calls:
        return _Report([], "Nothing is waiting.")
    return _Report([_as_data(call) for call in calls], _table([_row_of(call) for call in calls]))


def _row_of(call: Intervention) -> dict[str, str]:
    """The call's cells, by their headings."""
    return {
        "ID": call.id,
        "RUN": call.run_id,
        "TENANT": "" if call.tenant is None else shown(call.tenant),
        "NEEDS": _NEEDS[call.state],
        "SINCE (UTC)": f"{call.created_at:%Y-%m-%d %H:%M}",
        "DEADLINE (UTC)": _deadline_of(call),
        "TOOL": call.tool_call.name,
        "ARGUMENTS": _briefly(call.final_arguments),
        "METADATA": _briefly(call.metadata) if call.metadata else "",
    }


def _deadline_of(call: Intervention) -> str:
    if call.state != "pending" or call.expires_at is None:
        return ""
    return f"{call.expires_at:%Y-%m-%d %H:%M:%S}"


def _briefly(value: Any) -> str:
    text = shown(value)
    return text if len(text) <= _WIDEST_JSON else f"{text[:_WIDEST_JSON]}... (see `show`)"


def _table(rows: list[dict[str, str]]) -> str:
    """A column that is empty in every row is left out."""
    columns = []
    for heading in rows[0]:
        cells = [row[heading] for row in rows]
        if any(cells):
            width = max(map(len, [heading, *cells]))
            columns.append([cell.ljust(width) for cell in [heading, *cells]])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _as_data(call: Intervention) -> Any:
    """A call that the first release stored may hold infinity, which pydantic would print as null."""
    return spelled(mend(call.model_dump()))


def _described(call: Intervention) -> _Report:
    """One call in full, with its decisions and its result."""
    lines = [f"{call.id} of {call.run_id}: {call.state}", shown_call(call)]
    if call.tenant is not None:
        lines.append(f"tenant: {shown(call.tenant)}")
    if call.metadata:
        lines.append(f"metadata: {shown(call.metadata)}")
    if call.outer_run_id is not None:
        lines.append(f"Its run began inside a tool of {call.outer_run_id}, which is the run to resume.")
    if deadline := _deadline_of(call):
        lines.append(f"It is rejected unless it is approved by {deadline} UTC.")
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
