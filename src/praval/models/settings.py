"""How patient, how fast and how costly a runtime may be. All times are in seconds."""

from dataclasses import dataclass, field, fields
from decimal import Decimal
from importlib.util import find_spec
from typing import Any, Literal

from praval.errors import ConfigurationError


def require_positive(settings: Any, *names: str, allow_zero: bool = False, optional: bool = True) -> None:
    for name in names:
        value = getattr(settings, name)
        if value is None and optional:
            continue
        if not isinstance(value, int | float | Decimal) or not (value >= 0 if allow_zero else value > 0):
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


@dataclass(frozen=True, eq=False)
class Limits:
    """One quota. Runtimes that are given the same object share it.

    With `shared`, a Redis URL, so do all processes that use the same `name`, which defaults to the numbers.
    """

    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    concurrency: int | None = None
    shared: str | None = field(default=None, repr=False)
    name: str | None = None

    def __post_init__(self) -> None:
        require_positive(self, "requests_per_minute", "tokens_per_minute", "concurrency")
        if self.shared is not None:
            require_redis(self.shared, "Limits(shared=)")


def require_redis(url: str, user: str) -> None:
    if not url.startswith(("redis://", "rediss://", "unix://")):
        raise ConfigurationError(f"{user} takes a URL such as redis://host:6379.")
    if not find_spec("redis"):
        raise ConfigurationError.missing_extra(user, "redis")


@dataclass(frozen=True, slots=True)
class Budget:
    """No request is sent once one of these is used up. `cost` is in US dollars."""

    tokens: int | None = None
    cost: Decimal | float | None = None
    requests: int | None = None
    scope: Literal["run", "runtime"] = "run"

    def __post_init__(self) -> None:
        require_positive(self, "tokens", "cost", "requests", allow_zero=True)
        if self.scope not in ("run", "runtime"):
            raise ConfigurationError("A budget's scope is 'run' or 'runtime'.")


@dataclass(frozen=True, slots=True)
class Breaker:
    """After `failures` failed attempts in a row, a model that has a fallback is skipped for `cooldown`."""

    failures: int = 5
    cooldown: float = 30.0

    def __post_init__(self) -> None:
        require_positive(self, "failures", "cooldown", optional=False)


@dataclass(frozen=True, slots=True)
class Telemetry:
    """OpenTelemetry's global providers are used unless others are given.

    `capture_content` defaults to OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT.
    """

    tracer_provider: Any = None
    meter_provider: Any = None
    capture_content: bool | None = None
