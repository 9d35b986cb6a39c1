"""Where idempotency keys come from."""

import hashlib
from contextvars import ContextVar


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
