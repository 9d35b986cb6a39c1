"""Skip a provider that keeps failing, and try it again now and then."""

from time import monotonic

from praval.models import Breaker


class Circuit:
    def __init__(self, settings: Breaker) -> None:
        self._settings = settings
        self._failures = 0
        self._open_until = 0.0

    def allows(self) -> bool:
        """After the cooldown, one caller tries the provider while the others go on skipping it."""
        if self._failures < self._settings.failures:
            return True
        if (now := monotonic()) < self._open_until:
            return False
        self._open_until = now + self._settings.cooldown
        return True

    def succeeded(self) -> None:
        self._failures = 0

    def failed(self) -> None:
        self._failures += 1
        self._open_until = monotonic() + self._settings.cooldown
