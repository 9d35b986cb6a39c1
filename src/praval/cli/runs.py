"""`praval runs`."""

import json
from functools import partial
from typing import get_args

import click

from praval.cli.approvals import prune_command
from praval.cli.following import LiveTranscript
from praval.cli.operating import (
    Report,
    StoreChoice,
    as_data,
    briefly,
    limit_option,
    listing,
    on_a_store,
    reporting,
    store_group,
    tenant_cell,
)
from praval.cli.terminal import note, printable, shown, write
from praval.cli.timeline import described, status_of
from praval.durable import RunInfo, RunStatus, RunStore
from praval.errors import NotFoundError

command = store_group("runs", "List, show, follow, cancel, retry and delete stored runs.")
command.add_command(prune_command)


@command.command("list")
@reporting
@click.option("--status", type=click.Choice(get_args(RunStatus)), help="Only the runs in this state.")
@click.option("--conversation", metavar="NAME", help="Only the turns of this conversation.")
@limit_option
def _list(choice: StoreChoice, status: RunStatus | None, conversation: str | None, limit: int) -> Report:
    """List runs, newest first."""
    fetch = partial(choice.open(RunStore).list_runs, status=status, conversation=conversation)
    return listing(fetch, limit, _row_of, f"No run was found{choice.where}.")


def _row_of(run: RunInfo) -> dict[str, str]:
    return {
        "ID": run.id,
        "TENANT": tenant_cell(run.tenant),
        "STATUS": status_of(run),
        "STARTED (UTC)": f"{run.created_at:%Y-%m-%d %H:%M:%S}",
        "UPDATED (UTC)": f"{run.updated_at:%Y-%m-%d %H:%M:%S}",
        "WORKER": shown(run.worker) if run.worker else "",
        "CONVERSATION": run.conversation or "",
        "METADATA": briefly(run.metadata) if run.metadata else "",
    }


def _owner_of(choice: StoreChoice, id: str) -> StoreChoice:
    alike = choice.open(RunStore).list_runs(run_id=id, limit=None)
    return choice.narrowed("run", id, [run.tenant for run in alike])


def _info_now(runs: RunStore, id: str) -> RunInfo:
    found = runs.list_runs(run_id=id)
    if not found:
        raise NotFoundError(f"The run {id!r} has just been deleted.")
    return found[0]


@command.command("show")
@on_a_store
@click.option("--json", "as_json", is_flag=True, help="Print the whole run as JSON.")
@click.option("--full", "in_full", is_flag=True, help="Do not shorten long arguments and results.")
@click.argument("id")
def _show(choice: StoreChoice, as_json: bool, in_full: bool, id: str) -> None:
    """Show a run's steps, calls and decisions, with their time and cost."""
    export = _owner_of(choice, id).open(RunStore).export_run(id)
    text = export.to_json() if as_json else printable(described(export, in_full=in_full))
    write(text + "\n")


@command.command("follow")
@on_a_store
@click.option("--json", "as_json", is_flag=True, help="Print one event to a line, with its cursor.")
@click.option("--after", metavar="CURSOR", help="Begin after the event that had this cursor.")
@click.argument("id")
def _follow(choice: StoreChoice, as_json: bool, after: str | None, id: str) -> None:
    """Print a run as it goes on, until it ends.

    This waits through pauses. The exit status is 0 if the run has finished, and 1 if it has failed or was
    cancelled. Ctrl-C leaves the run as it is.
    """
    runs = _owner_of(choice, id).open(RunStore)
    if _info_now(runs, id).status == "interrupted":
        note(f"No process has the run {id}. Waiting for one to go on with it.")
    transcript = LiveTranscript()
    try:
        with runs.follow(id, after=after, through_pauses=True) as events:
            for cursor, event in events:
                if as_json:
                    write(f'{{"cursor":{json.dumps(cursor)},"event":{event.to_json()}}}\n')
                else:
                    transcript.show(event)
    finally:
        transcript.end_text()
    if _info_now(runs, id).status == "cancelled":
        raise click.ClickException(f"The run {id} was cancelled.")


@command.command("cancel")
@reporting
@click.option(
    "--grace",
    type=click.FloatRange(0, 86400),
    default=5,
    show_default=True,
    metavar="SECONDS",
    help="How long running tools may go on.",
)
@click.argument("id")
def _cancel(choice: StoreChoice, grace: float, id: str) -> Report:
    """End a run for good, in whatever process it runs."""
    owner = _owner_of(choice, id)
    runs = owner.open(RunStore)
    runs.cancel(id, grace=grace)
    info = _info_now(runs, id)
    if info.status == "cancelled":
        return Report(as_data(info), f"The run {id}{owner.whose} is cancelled.")
    return Report(as_data(info), f"The run {id}{owner.whose} had already {info.status}.")


@command.command("retry")
@reporting
@click.argument("id")
def _retry(choice: StoreChoice, id: str) -> Report:
    """Have its worker go on with a run that has failed."""
    owner = _owner_of(choice, id)
    runs = owner.open(RunStore)
    had_failed = _info_now(runs, id).status == "failed"
    runs.retry(id)
    info = _info_now(runs, id)
    if not had_failed:
        return Report(as_data(info), f"The run {id}{owner.whose} is {info.status}, so it was not retried.")
    return Report(as_data(info), f"The run {id}{owner.whose} is now {info.status}.")


@command.command("delete")
@reporting
@click.argument("id")
def _delete(choice: StoreChoice, id: str) -> Report:
    """Delete a run. Its id stays taken, and its conversation keeps its messages."""
    owner = _owner_of(choice, id)
    runs = owner.open(RunStore)
    conversation = _info_now(runs, id).conversation
    runs.delete_run(id)
    text = f"Deleted the run {id}{owner.whose}."
    if conversation is not None:
        text += f" Its messages stay in the conversation {conversation}."
    return Report({"deleted": id, "tenant": owner.tenant}, text)
