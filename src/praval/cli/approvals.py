"""`praval approvals`."""

from datetime import timedelta
from typing import Any

import click

from praval.approvals import Approvals
from praval.cli.operating import (
    Report,
    StoreChoice,
    as_data,
    briefly,
    reporting,
    store_group,
    table,
    tenant_cell,
)
from praval.cli.options import json_object
from praval.cli.terminal import shown, shown_call
from praval.models import Intervention

_NEEDS = {"pending": "approval", "unknown": "settling"}

_reviewer_option = click.option("--reviewer", help="Who decides. The default is your user name.")


command = store_group(
    "approvals", "Review the tool calls of paused runs. The program that owns a run then resumes it."
)


@command.command("list")
@reporting
@click.option("--run", "run_id", help="Only the calls of this run, and of the runs inside its tools.")
def _list(choice: StoreChoice, run_id: str | None) -> Report:
    """List the calls that wait for a person."""
    calls = choice.open(Approvals).pending(run_id)
    if not calls:
        return Report([], "Nothing is waiting.")
    return Report([as_data(call) for call in calls], table([_row_of(call) for call in calls]))


def _row_of(call: Intervention) -> dict[str, str]:
    """The call's cells, by their headings."""
    return {
        "ID": call.id,
        "RUN": call.run_id,
        "TENANT": tenant_cell(call.tenant),
        "NEEDS": _NEEDS[call.state],
        "SINCE (UTC)": f"{call.created_at:%Y-%m-%d %H:%M}",
        "DEADLINE (UTC)": _deadline_of(call),
        "TOOL": call.tool_call.name,
        "ARGUMENTS": briefly(call.final_arguments),
        "METADATA": briefly(call.metadata) if call.metadata else "",
    }


def _deadline_of(call: Intervention) -> str:
    if call.state != "pending" or call.expires_at is None:
        return ""
    return f"{call.expires_at:%Y-%m-%d %H:%M:%S}"


def _described(call: Intervention) -> Report:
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
    return Report(as_data(call), "\n".join(lines))


@command.command("show")
@reporting
@click.argument("id")
def _show(choice: StoreChoice, id: str) -> Report:
    """Show one call in full, with its decisions."""
    return _described(choice.open(Approvals).intervention(id))


@command.command("approve")
@reporting
@click.argument("id")
@click.option("--arguments", metavar="JSON", help="Run it with these arguments instead.")
@_reviewer_option
def _approve(choice: StoreChoice, id: str, arguments: str | None, reviewer: str | None) -> Report:
    """Let a call run."""
    try:
        edited = None if arguments is None else json_object(arguments)
    except ValueError:
        raise click.UsageError("""--arguments must be a JSON object, such as '{"amount": 5}'.""") from None
    return _described(choice.open(Approvals).approve(id, arguments=edited, reviewer=reviewer))


@command.command("reject")
@reporting
@click.argument("id")
@click.option("--reason", help="What the model is told.")
@_reviewer_option
def _reject(choice: StoreChoice, id: str, reason: str | None, reviewer: str | None) -> Report:
    """Refuse a call."""
    return _described(choice.open(Approvals).reject(id, reason=reason, reviewer=reviewer))


@command.command("settle")
@reporting
@click.argument("id")
@click.option("--result", help="It took effect, with this result.")
@click.option("--error", help="It failed, and the model is told this.")
@click.option("--run-again", is_flag=True, help="It did not take effect, and should run.")
@_reviewer_option
def _settle(choice: StoreChoice, id: str, **settlement: Any) -> Report:
    """Say what became of a call whose outcome is unknown."""
    return _described(choice.open(Approvals).settle(id, **settlement))


@command.command("prune")
@reporting
@click.option("--days", type=click.FloatRange(0, 36500), default=30, show_default=True)
def prune_command(choice: StoreChoice, days: float) -> Report:
    """Delete runs that finished or failed more than some days ago."""
    count = choice.open(Approvals).prune(timedelta(days=days))
    return Report({"pruned": count}, f"Pruned {count} finished runs.")
