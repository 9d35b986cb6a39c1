"""How patient, how fast and how costly a runtime may be. All times are in seconds."""

from dataclasses import dataclass, field, fields
from datetime import timedelta
from decimal import Decimal
from importlib.util import find_spec
from typing import Any, Literal

from praval.errors import ConfigurationError
from praval.models._pickles import restore_fields

_LONGEST_PERIOD = timedelta(days=36_525)


def require_positive(settings: Any, *names: str, allow_zero: bool = False, optional: bool = True) -> None:
    """Raise `ConfigurationError` unless each of these attributes is a positive number."""
    for name in names:
        value = getattr(settings, name)
        if value is not None or not optional:
            require_number(type(settings).__name__, name, value, allow_zero=allow_zero)


def require_number(owner: str, name: str, value: Any, *, allow_zero: bool) -> None:
    """The same for one value, which was given as `owner(name=value)`."""
    # A Decimal that is not a number raises when it is compared.
    is_number = not value.is_nan() if isinstance(value, Decimal) else isinstance(value, int | float)
    in_range = is_number and (value > 0 or (allow_zero and value == 0))
    if not in_range:
        bound = "zero or more" if allow_zero else "above zero"
        raise ConfigurationError(f"{owner}({name}={value!r}) must be a number, {bound}.")


@dataclass(frozen=True, slots=True)
class Retry:
    """How often, and after how long, a request is sent again when it fails in a way that may pass.

    Args:
        attempts: The most requests for one turn, the first among them. 1 turns retries off.
        initial_delay: The seconds before the first retry. The delay then doubles, with jitter.
        max_delay: The longest that the delay grows.
        max_wait: A provider's own wait hint is always honoured. One above this fails at once.

    Raises:
        ConfigurationError: A value is not a number, or is out of range.

    Example:
        ```python
        runtime = ModelRuntime("openai:gpt-6.2-sol", retry=Retry(attempts=5))
        ```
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
    """How many seconds to wait for a provider before `ProviderTimeoutError`. `None` turns one off.

    Args:
        connect: For DNS, TCP and TLS.
        first_event: From the start of an attempt. Without streaming, that event is the whole answer.
        idle: The longest silence after that, and twice as long until output begins. Pings reset it.
        total: For one turn with all its retries. Tools and later turns do not count against it.

    Raises:
        ConfigurationError: A value is not a number above zero.

    Example:
        ```python
        runtime = ModelRuntime("openai:gpt-6.2-sol", timeouts=Timeouts(idle=60))
        ```
    """

    connect: float | None = 10.0
    first_event: float | None = 600.0
    idle: float | None = 300.0
    total: float | None = 7200.0

    def __post_init__(self) -> None:
        require_positive(self, *(setting.name for setting in fields(self)))


@dataclass(frozen=True, eq=False)
class Limits:
    """One quota, which requests wait for. Runtimes that are given the same object share it.

    Args:
        requests_per_minute: The most requests that start in a minute.
        tokens_per_minute: The most tokens that they use in a minute.
        concurrency: The most requests in flight.
        shared: A Redis URL. All processes that use it with the same `name` then share the quota.
        name: The quota's name in Redis. The default is made from the numbers.

    Raises:
        ConfigurationError: A number is not above zero, or `shared` is no Redis URL or lacks its extra.

    Example:
        ```python
        runtime = ModelRuntime("openai:gpt-6.2-sol", limits=Limits(requests_per_minute=500))
        ```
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
    """Raise `ConfigurationError` unless Redis can be used at `url`. `user` names the feature that asks."""
    if not url.startswith(("redis://", "rediss://", "unix://")):
        raise ConfigurationError(f"{user} takes a URL such as redis://host:6379.")
    if not find_spec("redis"):
        raise ConfigurationError.missing_extra(user, "redis")


@dataclass(frozen=True, slots=True)
class Budget:
    """What may be spent. Once one amount is used up, the next request raises `BudgetExceededError`.

    Each request reserves what it may use. While those in flight have reserved all that is left, others wait.

    Args:
        tokens: Input and output tokens together.
        cost: US dollars. The model's price must be known.
        requests: Attempts, also those that fail.
        scope: Whether the amounts hold for each `"run"`, for all the runs of the `"runtime"`, or for all
            those of a `"tenant"`. A tenant's spending is kept in the store, which processes may share.
        per: The length of a period, after which the count starts again. Periods follow the clock in UTC: a
            day begins at midnight, and a week on Monday. Without it, the amounts hold for ever.

    Raises:
        ConfigurationError: An amount is negative, the scope is unknown, or `per` does not suit it.

    Example:
        ```python
        runtime = ModelRuntime("openai:gpt-6.2-sol", budget=Budget(cost=0.50))
        ```
    """

    tokens: int | None = None
    cost: Decimal | float | None = None
    requests: int | None = None
    scope: Literal["run", "runtime", "tenant"] = "run"
    per: timedelta | None = None

    def __post_init__(self) -> None:
        require_positive(self, "tokens", "cost", "requests", allow_zero=True)
        if self.scope not in ("run", "runtime", "tenant"):
            raise ConfigurationError("A budget's scope is 'run', 'runtime' or 'tenant'.")
        per = self.per
        if per is None:
            return
        if self.scope == "run":
            raise ConfigurationError("A budget for one run has no periods. Add scope='tenant' or 'runtime'.")
        if not isinstance(per, timedelta) or per.microseconds or not timedelta() < per <= _LONGEST_PERIOD:
            raise ConfigurationError(
                f"Budget(per={per!r}) must be a timedelta of whole seconds, from one second to 100 years."
            )

    def __setstate__(self, values: list[Any]) -> None:
        names = [setting.name for setting in fields(self)]
        restore_fields(self, dict(zip(names, values, strict=False)))


@dataclass(frozen=True, slots=True)
class Breaker:
    """When to skip a model that keeps failing, and go straight to its fallback.

    Args:
        failures: How many attempts in a row must fail.
        cooldown: For how many seconds the model is then skipped.

    Raises:
        ConfigurationError: A value is not a number above zero.

    Example:
        ```python
        runtime = ModelRuntime("openai:gpt-6.2-sol", fallbacks=["ollama:qwen3"], breaker=Breaker(failures=2))
        ```
    """

    failures: int = 5
    cooldown: float = 30.0

    def __post_init__(self) -> None:
        require_positive(self, "failures", "cooldown", optional=False)


@dataclass(frozen=True, slots=True)
class Telemetry:
    """Where OpenTelemetry spans and metrics go, and whether they hold what was said.

    Args:
        tracer_provider: In place of the global one.
        meter_provider: In place of the global one.
        capture_content: Whether spans hold messages, arguments and results. The default is the variable
            OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT.
        capture_wire: Whether each of `response.attempts` keeps what was `sent` and `received`, redacted.

    Example:
        ```python
        runtime = ModelRuntime("openai:gpt-6.2-sol", telemetry=Telemetry(capture_content=True))
        ```
    """

    tracer_provider: Any = None
    meter_provider: Any = None
    capture_content: bool | None = None
    capture_wire: bool = False
