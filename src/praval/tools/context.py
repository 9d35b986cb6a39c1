"""What a tool may know about the call that it serves."""

import hashlib
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from types import GenericAlias
from typing import Any, Generic

from typing_extensions import TypeVar

Deps = TypeVar("Deps", default=Any, covariant=True)


@dataclass(frozen=True, slots=True)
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

    def __class_getitem__(cls, deps: Any) -> GenericAlias:
        # On early Python 3.11, calling typing's own alias of a frozen, slotted class raises TypeError.
        return GenericAlias(cls, deps)


class KeySource:
    """Keys come from what is called, not from the call's id, which a model makes up anew on a redelivery."""

    def __init__(self, scope: str) -> None:
        self.scope = scope
        self._counts: dict[str, int] = {}
        self._counted: list[str] = []
        """The fingerprint of each key that was given out, in order."""

    def next_key(self, fingerprint: str) -> str:
        """The key for one more call with this fingerprint. A deliberate repeat gets a key of its own."""
        count = self._counts.get(fingerprint, 0) + 1
        self._counts[fingerprint] = count
        self._counted.append(fingerprint)
        written = f"{self.scope} {fingerprint} {count}"
        return hashlib.sha256(written.encode()).hexdigest()[:32]

    @property
    def keys_given(self) -> int:
        return len(self._counted)

    def counts_since(self, keys_given: int) -> dict[str, int]:
        return {fingerprint: self._counts[fingerprint] for fingerprint in self._counted[keys_given:]}

    def restore(self, counts: dict[str, int]) -> None:
        self._counts |= counts


key_source: ContextVar[KeySource | None] = ContextVar("praval_key_source", default=None)
"""Set by whatever may run the same work again. Without it, each run is its own scope."""
