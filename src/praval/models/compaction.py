"""How a history that outgrows the context window is shortened for the model."""

from dataclasses import dataclass

from praval.models.lender import Lender


@dataclass(frozen=True, slots=True)
class Compaction:
    """Shorten what the model is shown, when the history comes near the context window."""

    at: float = 0.8
    model: Lender | None = None


@dataclass(frozen=True, slots=True)
class Abridgement:
    """What the model is shown in place of a whole history. It is plain data, which a log can hold."""
