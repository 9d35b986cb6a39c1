"""What has been used of a budget."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal


@dataclass(frozen=True, slots=True)
class Spending:
    """What a tenant or a runtime has used in the present period of its budget, as `spent` gives it.

    Example:
        ```python
        spent = runtime.spent()
        print(spent.tokens, spent.cost, spent.period_ends)
        ```
    """

    tokens: int
    cost: Decimal | None
    """US dollars, or `None` if a price is unknown. A runtime's budget counts them only if it has a `cost`."""
    requests: int
    """Those in flight count here already, but not yet in `tokens` and `cost`."""
    period_ends: datetime | None
    """When all three go back to zero, or `None` for a budget without `per`."""
