"""The rules that a runtime applies to every tool."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from typing import TypeVar

from praval.errors import ConfigurationError
from praval.models import ToolCall
from praval.models.settings import require_positive
from praval.models.tool_context import ToolContext

Subject = TypeVar("Subject")

Predicate = (
    Callable[[Subject], bool | Awaitable[bool]] | Callable[[Subject, ToolContext], bool | Awaitable[bool]]
)
"""Says whether a person must approve a call."""

_LONGEST_WAIT = 1000 * 365 * 86400
"""Any longer, such as infinity, would end after the last date that Python has."""


@dataclass(frozen=True, slots=True)
class ToolPolicy:
    """The rules that a runtime applies to every tool. In a list of names, `*` matches any text.

    Args:
        concurrency: How many calls of one run may run at a time.
        timeout: The seconds that a call may take, for a tool that has no timeout of its own.
        max_result_chars: A longer result is cut, and the model is told so.
        allow: The only tools that are offered and run. By default, all are.
        deny: Tools that are neither offered nor run, even if `allow` names them.
        requires_approval: The tools whose calls a person must approve, or a predicate on the `ToolCall`.
            It may be async, and may take the `ToolContext` as its second argument.
        approval_timeout: The seconds, or a `timedelta`, after which a call that nobody approved is rejected.

    Raises:
        ConfigurationError: A number is not above zero, or a list holds other than names.

    Example:
        ```python
        policy = ToolPolicy(timeout=30, requires_approval=["delete_*"])
        runtime = ModelRuntime("openai:gpt-6.2-sol", tool_policy=policy)
        ```
    """

    concurrency: int | None = None
    timeout: float | None = None
    max_result_chars: int | None = 200_000
    allow: Collection[str] | None = None
    deny: Collection[str] = ()
    requires_approval: Collection[str] | Predicate[ToolCall] = ()
    approval_timeout: float | timedelta | None = None

    def __post_init__(self) -> None:
        require_positive(self, "concurrency", "timeout", "max_result_chars")
        if isinstance(self.approval_timeout, timedelta):
            object.__setattr__(self, "approval_timeout", self.approval_timeout.total_seconds())
        require_positive(self, "approval_timeout")
        lists = {"allow": self.allow or (), "deny": self.deny}
        if not callable(self.requires_approval):
            lists["requires_approval"] = self.requires_approval
        for option, names in lists.items():
            if not (isinstance(names, Collection) and all(isinstance(name, str) for name in names)):
                raise ConfigurationError(f"{option} takes names of tools, such as ['refund'] or ['*'].")

    def approval_deadline(self, asked_at: datetime) -> datetime | None:
        """When a call that has waited since then counts as rejected."""
        seconds = self.approval_timeout
        if not isinstance(seconds, int | float) or seconds > _LONGEST_WAIT:
            return None
        return asked_at + timedelta(seconds=seconds)

    def permits(self, name: str) -> bool:
        """Whether `allow` and `deny` let the tool of this name be offered and run."""
        is_allowed = self.allow is None or listed(name, self.allow)
        return is_allowed and not listed(name, self.deny)


def listed(name: str, patterns: Collection[str]) -> bool:
    """Whether a pattern matches the name. A lone string is one pattern, and not a list of letters."""
    if isinstance(patterns, str):
        patterns = [patterns]
    return any(fnmatchcase(name, pattern) for pattern in patterns)
