"""Who is asking, and the names under which the store keeps what is theirs."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from praval.errors import ConfigurationError
from praval.store.tenants import checked_tenant


@dataclass(frozen=True)
class Visitor:
    """The person behind a request, as your `identify` function has established it.

    Args:
        user: A stable id. It owns the conversations, is the reviewer of this person's decisions, and is
            `"user"` in the metadata of each run.
        tenant: The tenant whose runtime and part of the store are used.
        may_approve: The names of the tools whose calls this person may approve or reject, in their own
            conversations. There are no wildcards.
        metadata: JSON values for the metadata of each run that this person starts.

    Raises:
        ConfigurationError: `user` or `tenant` is not a name, or `may_approve` is not a list of names.

    Example:
        ```python
        def identify(request):
            return Visitor(request.session["user"], tenant="acme", may_approve=["cancel_order"])
        ```
    """

    user: str
    _: KW_ONLY
    tenant: str | None = None
    may_approve: Collection[str] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _require_user(self.user)
        checked_tenant(self.tenant)
        # In a plain string, `in` would find every tool whose name is a part of it.
        is_list = isinstance(self.may_approve, Collection) and not isinstance(self.may_approve, str)
        if not is_list or not all(isinstance(name, str) for name in self.may_approve):
            raise ConfigurationError('may_approve must be a list of the names of tools, such as ["refund"].')
        if any("*" in name for name in self.may_approve):
            raise ConfigurationError("may_approve takes no wildcards. Name each tool.")


def conversation_prefix(user: str) -> str:
    """Give the text that begins the stored name of each of a user's conversations.

    Args:
        user: The `user` of a `Visitor`.

    Returns:
        A digest of `user`, and a colon. What follows the last colon of a name is the browser's chat id.

    Raises:
        ConfigurationError: `user` is not text, or is empty.

    Example:
        ```python
        for conversation in runtime.list_conversations(prefix=conversation_prefix("ada")):
            runtime.delete_conversation(conversation.name)
        ```
    """
    _require_user(user)
    return f"{_digest(user)[:32]}:"


def stored_name(agent_name: str, user: str, chat_id: str) -> str:
    """The agent is part of it, or one app could be asked to show and decide the calls of another."""
    return f"{conversation_prefix(user)}{_digest(agent_name)[:12]}:{chat_id}"


def message_id_for(run_id: str) -> str:
    """For a turn that the app's own code began. Its run's id may be private, and need not fit a browser."""
    return f"run-{_digest(run_id)[:24]}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def _require_user(user: object) -> None:
    if not isinstance(user, str) or not user:
        raise ConfigurationError("user must be text that is not empty. Pass str(...) of the user's id.")
