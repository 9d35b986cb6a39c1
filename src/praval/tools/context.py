"""What a tool may know about the call that it serves."""

import hashlib
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic

from typing_extensions import TypeVar

Deps = TypeVar("Deps", default=Any, covariant=True)


# With slots, `ToolContext[Deps](...)` in a user's test would raise TypeError on early Python 3.11.
@dataclass(frozen=True)
class ToolContext(Generic[Deps]):
    """Annotate a tool's parameter with this type to receive it. The model never sees that parameter.

    `ToolContext[Warehouse]` tells a type checker what `deps` is. Praval never looks at the type in the
    brackets, so it may be imported under `TYPE_CHECKING`.

    Example:
        ```python
        def stock(sku: str, context: ToolContext[Warehouse]) -> int:
            return context.deps.count(sku)

        runtime.invoke("Is B7 in stock?", tools=[stock], deps=Warehouse())
        ```
    """

    run_id: str
    call_id: str
    """The model's id for this call."""
    idempotency_key: str
    """The same each time this call is tried: after a timeout, a crash or a redelivered message."""
    metadata: Mapping[str, Any]
    """The request's `metadata`."""
    deps: Deps
    """The request's `deps`."""


class KeySource:
    """Keys come from what is called, not from the call's id, which a model makes up anew on a redelivery."""

    def __init__(self, scope: str, counts: Mapping[str, int] | None = None) -> None:
        self.scope = scope
        self.counts = dict(counts or {})

    def next_key(self, call_fingerprint: str) -> str:
        """The key for one more call with this fingerprint. A deliberate repeat gets a key of its own."""
        count = self.counts.get(call_fingerprint, 0) + 1
        self.counts[call_fingerprint] = count
        written = f"{self.scope} {call_fingerprint} {count}"
        return hashlib.sha256(written.encode()).hexdigest()[:32]


key_source: ContextVar[KeySource | None] = ContextVar("praval_key_source", default=None)
"""Set by whatever may run the same work again. Without it, each run is its own scope."""
