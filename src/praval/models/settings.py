"""How patient the runtime is. All times are in seconds."""

from dataclasses import dataclass, fields
from typing import Any

from praval.errors import ConfigurationError


def require_positive(settings: Any, *names: str, allow_zero: bool = False, optional: bool = True) -> None:
    for name in names:
        value = getattr(settings, name)
        if value is None and optional:
            continue
        if not isinstance(value, int | float) or not (value >= 0 if allow_zero else value > 0):
            bound = "zero or more" if allow_zero else "above zero"
            raise ConfigurationError(
                f"{type(settings).__name__}({name}={value!r}) must be a number, {bound}."
            )


@dataclass(frozen=True, slots=True)
class Retry:
    """`attempts` counts the first request too. The delay doubles up to `max_delay`, with jitter.

    A provider's own wait hint is always honoured; one above `max_wait` fails the call at once.
    """

    attempts: int = 3
    initial_delay: float = 0.5
    max_delay: float = 8.0
    max_wait: float = 120.0

    def __post_init__(self) -> None:
        require_positive(self, "attempts", optional=False)
        require_positive(self, "initial_delay", "max_delay", "max_wait", allow_zero=True, optional=False)


@dataclass(frozen=True, slots=True)
class Timeouts:
    """`None` turns a timeout off.

    `first_event` runs from the start of an attempt; for a call that does not stream, that event is the
    answer. `idle` is the longest silence after that, twice as long until output begins; pings reset it.
    `total` bounds one model call
    with all its retries; tools and later rounds do not count against it.
    """

    connect: float | None = 10.0
    first_event: float | None = 600.0
    idle: float | None = 300.0
    total: float | None = 7200.0

    def __post_init__(self) -> None:
        require_positive(self, *(setting.name for setting in fields(self)))
