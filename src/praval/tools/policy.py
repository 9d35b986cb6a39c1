"""The rules that a runtime applies to every tool."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase

from praval.errors import ConfigurationError
from praval.models import ToolCall
from praval.models.settings import require_positive


@dataclass(frozen=True, slots=True)
class ToolPolicy:
    """Names may hold `*`. `deny` wins over `allow`, and a tool's own `timeout` over this one."""

    concurrency: int | None = None
    timeout: float | None = None
    max_result_chars: int | None = 200_000
    allow: Collection[str] | None = None
    deny: Collection[str] = ()
    requires_approval: Collection[str] | Callable[[ToolCall], bool] = ()

    def __post_init__(self) -> None:
        require_positive(self, "concurrency", "timeout", "max_result_chars")
        rule = () if callable(self.requires_approval) else self.requires_approval
        for option, names in (("allow", self.allow or ()), ("deny", self.deny), ("requires_approval", rule)):
            if not (isinstance(names, Collection) and all(isinstance(name, str) for name in names)):
                raise ConfigurationError(f"{option} takes names of tools, such as ['refund'] or ['*'].")
        if inspect.iscoroutinefunction(self.requires_approval):
            raise ConfigurationError("The predicate in requires_approval must not be async.")

    def permits(self, name: str) -> bool:
        return (self.allow is None or listed(name, self.allow)) and not listed(name, self.deny)


def listed(name: str, patterns: Collection[str]) -> bool:
    return any(
        fnmatchcase(name, pattern) for pattern in ([patterns] if isinstance(patterns, str) else patterns)
    )
