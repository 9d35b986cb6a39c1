"""Token counts."""

from collections.abc import Iterable
from operator import attrgetter

from pydantic import BaseModel, ConfigDict

_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")


class Usage(BaseModel):
    """Counts of tokens. On every provider, input includes cache reads and writes, and output reasoning.

    Example:
        ```python
        both = first.usage + second.usage
        print(both.input_tokens, both.output_tokens, both.complete)
        ```
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    input_tokens: int = 0
    """The whole prompt, cached or not."""
    output_tokens: int = 0
    """All that the model wrote, its reasoning included."""
    cache_read_tokens: int = 0
    """The part of the input that came from the provider's prompt cache."""
    cache_write_tokens: int = 0
    """The part of the input that was written to that cache."""
    reasoning_tokens: int = 0
    """The part of the output that was reasoning."""
    billed_input_tokens: int | None = None
    """Set where the provider bills another number than it processed, as Cohere does."""
    billed_output_tokens: int | None = None
    """The same as `billed_input_tokens`, for the output."""
    complete: bool = True
    """False if some attempt did not report its usage, so that these figures are a lower bound."""

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens

    @property
    def billed(self) -> tuple[int, int]:
        """The input and output tokens that are paid for."""
        inputs = self.input_tokens if self.billed_input_tokens is None else self.billed_input_tokens
        outputs = self.output_tokens if self.billed_output_tokens is None else self.billed_output_tokens
        return inputs, outputs

    def __add__(self, other: "Usage") -> "Usage":
        return Usage.sum((self, other))

    @staticmethod
    def sum(usages: Iterable["Usage"]) -> "Usage":
        """Add up any number of usages.

        Args:
            usages: The parts.

        Returns:
            Their sum, which is `complete` only if every part is.

        Example:
            ```python
            total = Usage.sum(response.usage for response in responses)
            ```
        """
        parts = list(usages)
        differs = any(part.billed_input_tokens is not None for part in parts)
        return Usage(
            **{name: sum(map(attrgetter(name), parts)) for name in _COUNTS},
            billed_input_tokens=sum(part.billed[0] for part in parts) if differs else None,
            billed_output_tokens=sum(part.billed[1] for part in parts) if differs else None,
            complete=all(part.complete for part in parts),
        )


UNREPORTED = Usage(complete=False)
