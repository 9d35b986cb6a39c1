"""`praval conversations`."""

from functools import partial

import click

from praval.cli.operating import (
    Report,
    StoreChoice,
    limit_option,
    listing,
    on_a_store,
    reporting,
    store_group,
    tenant_cell,
)
from praval.cli.terminal import write
from praval.cli.transcript import message_lines
from praval.durable import ConversationInfo, RunStore

command = store_group("conversations", "List, show, export and delete stored conversations.")


@command.command("list")
@reporting
@click.option("--prefix", default="", help="Only the names that begin with this.")
@click.option("--user", help="Only the chats that this user has had through praval.ui.")
@limit_option
def _list(choice: StoreChoice, prefix: str, user: str | None, limit: int) -> Report:
    """List conversations, the latest to change first."""
    if user is not None:
        from praval.ui import conversation_prefix

        prefix = conversation_prefix(user) + prefix
    fetch = partial(choice.open(RunStore).list_conversations, prefix=prefix)
    return listing(fetch, limit, _row_of, f"No conversation was found{choice.where}.")


def _row_of(conversation: ConversationInfo) -> dict[str, str]:
    return {
        "NAME": conversation.name,
        "TENANT": tenant_cell(conversation.tenant),
        "STARTED (UTC)": f"{conversation.created_at:%Y-%m-%d %H:%M:%S}",
        "UPDATED (UTC)": f"{conversation.updated_at:%Y-%m-%d %H:%M:%S}",
    }


def _owner_of(choice: StoreChoice, name: str) -> StoreChoice:
    alike = choice.open(RunStore).list_conversations(prefix=name, limit=None)
    return choice.narrowed("conversation", name, [one.tenant for one in alike if one.name == name])


@command.command("export")
@on_a_store
@click.option("--json", "as_json", is_flag=True, help="Print a file that `Agent.load` reads.")
@click.argument("name")
def _export(choice: StoreChoice, as_json: bool, name: str) -> None:
    """Print every message of a conversation."""
    export = _owner_of(choice, name).open(RunStore).export_conversation(name)
    if as_json:
        write(export.to_json() + "\n")
        return
    for message in export.messages:
        write("\n".join(message_lines(message)) + "\n")


command.add_command(_export, "show")


@command.command("delete")
@reporting
@click.argument("name")
def _delete(choice: StoreChoice, name: str) -> Report:
    """Delete a conversation and its runs, for good."""
    owner = _owner_of(choice, name)
    owner.open(RunStore).delete_conversation(name)
    text = f"Deleted the conversation {name}{owner.whose}, with its runs."
    return Report({"deleted": name, "tenant": owner.tenant}, text)
