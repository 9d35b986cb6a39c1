"""How many tokens a request has."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class TokenCount:
    """What `count_tokens` gives.

    Example:
        ```python
        count = runtime.count_tokens("Name a river.")
        print(count.tokens if count.exact else f"about {count.tokens}")
        ```
    """

    tokens: int
    """Those of the whole prompt, cached or not."""
    exact: bool
    """The provider has counted all of it. Otherwise some or all of `tokens` is Praval's estimate."""
    reason: str | None = field(default=None, compare=False)
    """Why the count is not exact."""
