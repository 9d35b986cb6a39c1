"""Notice a model that keeps failing, so that the fallback policy can skip it for a while."""

from contextlib import aclosing
from time import monotonic

from praval.errors import ProviderError, RateLimitError
from praval.models import Adapter, Breaker
from praval.policies.policy import Policy
from praval.providers.attempt import Items
from praval.providers.faults import STALE_CONNECTION, is_providers_fault
from praval.providers.prepared import Prepared
from praval.providers.timing import Deadline


class Circuit:
    """The failures in a row of one model, over all its callers."""

    def __init__(self, settings: Breaker) -> None:
        self._settings = settings
        self._failures = 0
        self._open_until = 0.0

    def allows(self) -> bool:
        """After the cooldown, one caller tries the model while the others go on skipping it."""
        if self._failures < self._settings.failures:
            return True
        now = monotonic()
        if now < self._open_until:
            return False
        self._open_until = now + self._settings.cooldown
        return True

    def succeeded(self) -> None:
        self._failures = 0

    def failed(self) -> None:
        self._failures += 1
        self._open_until = monotonic() + self._settings.cooldown


class BreakerPolicy(Policy):
    """Tells the circuit how each attempt ends. It goes below the retries, so that each of those counts."""

    def __init__(self, adapter: Adapter, circuit: Circuit) -> None:
        super().__init__(adapter)
        self._circuit = circuit

    async def send(self, prepared: Prepared, deadline: Deadline) -> Items:
        try:
            async with aclosing(self.adapter.send(prepared, deadline)) as items:
                async for item in items:
                    yield item
        except ProviderError as error:
            # A provider that limits our rate is alive, and a stale connection never reached it.
            is_harmless = isinstance(error, RateLimitError) or error.code == STALE_CONNECTION
            if is_providers_fault(error) and not is_harmless:
                self._circuit.failed()
            raise
        self._circuit.succeeded()
