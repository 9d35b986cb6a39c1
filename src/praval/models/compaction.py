"""How a history that outgrows the context window is shortened for the model."""

from dataclasses import dataclass, field
from typing import NamedTuple

from praval.errors import ConfigurationError
from praval.models.lender import Lender


@dataclass(frozen=True, slots=True)
class Compaction:
    """Shorten what the model is shown when the history comes near the context window, or passes it.

    Old tool results are cleared first, and old messages are summarised if that is not enough. The system
    text, the task and the latest rounds stay. A response's `messages` and an agent's history stay whole.

    Args:
        at: The share of the window at which to compact, above 0 and up to 1.
        model: A `ModelRuntime` whose model writes the summaries. By default the run's own does.

    Raises:
        ConfigurationError: `at` is out of range, or `model` is not a runtime.

    Example:
        ```python
        cheap = ModelRuntime("anthropic:claude-haiku-5-5")
        runtime.invoke(task, tools=tools, max_tool_rounds=500, compaction=Compaction(model=cheap))
        ```
    """

    at: float = 0.8
    model: Lender | None = None

    def __post_init__(self) -> None:
        is_number = isinstance(self.at, int | float) and not isinstance(self.at, bool)
        if not (is_number and 0 < self.at <= 1):
            raise ConfigurationError(
                f"Compaction(at={self.at!r}) must be a share of the context window, above 0 and up to 1."
            )
        if self.model is not None and not hasattr(self.model, "assembly"):
            raise ConfigurationError(
                f"Compaction(model=) must be a ModelRuntime, not {type(self.model).__name__}. "
                "Pass ModelRuntime(model)."
            )


class Cut(NamedTuple):
    """The results and arguments from `start` up to `end` are each cut to `size` bytes."""

    start: int
    end: int
    size: int


@dataclass(frozen=True)
class Outline:
    """Which messages the model is shown in another form. It holds none of them.

    Positions count from the first message after the opening system text, which may therefore change.
    """

    summary: str = ""
    summarised: int = 0
    """The summary stands for the messages before this position."""
    kept: tuple[int, ...] = ()
    """Those among them that are shown all the same: the task, and what the user has added to it."""
    cleared: int = 0
    """Before this position, long results and arguments give way to notes."""
    cuts: tuple[Cut, ...] = ()
    unthought: int = 0
    """Before this position, thinking is left out, since it was signed together with what has changed."""

    @property
    def reach(self) -> int:
        """The messages from here on are shown as they are."""
        return max(self.summarised, self.cleared, self.unthought, *(cut.end for cut in self.cuts))


class Measure(NamedTuple):
    """How many `tokens` a model counted in a prompt, beside our `estimate` of it."""

    model: str
    estimate: int
    tokens: int


@dataclass(frozen=True, slots=True)
class Abridgement:
    """All that compaction remembers of a conversation. It is plain data, which a log can hold."""

    outline: Outline = Outline()
    windows: dict[str, int] = field(default_factory=dict)
    """The context windows that overflows have shown."""
    measure: Measure | None = None
    failures: int = 0
    """How many summaries in a row have failed."""
    failed_at: int = 0
    """The length of the history when the last one did."""
