"""The idempotency keys of one run, and its memory of calls that timed out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from praval.models.interventions import CallRecord
from praval.tools.fingerprints import literal_fingerprint
from praval.tools.key_source import KeySource


@dataclass(frozen=True, slots=True)
class KeyChanges:
    """The entries of a `RunKeys` that have changed. Storing them all each round would be quadratic."""

    scope: str | None = None
    """Set in a run's first changes."""
    counts: dict[str, int] = field(default_factory=dict)
    unknown: dict[str, str | None] = field(default_factory=dict)
    stopped: dict[str, str | None] = field(default_factory=dict)
    """In these two, `None` removes an entry."""
    snapshots: dict[str, Any] = field(default_factory=dict)


_NO_CHANGES = KeyChanges()


class RunKeys:
    """A call that is tried again gets the key of its first try. Any other call gets a new key."""

    def __init__(self, source: KeySource) -> None:
        self.source = source
        self._unknown: dict[str, str | None] = {}
        """By fingerprint, the key of each call whose outcome is unknown."""
        self._stopped: dict[str, str | None] = {}
        """By fingerprint, the key of each call that was cancelled part of the way. Its next try takes it."""
        self._snapshots: dict[str, Any] = {}
        """By key, the values of the calls above, since a service may refuse a key that comes with others."""
        self._changes = KeyChanges(source.scope)
        self._keys_taken = 0

    @classmethod
    def restored(cls, run_id: str, log: Sequence[KeyChanges]) -> Self:
        """From all that `take_changes` has given, in order. An inner run may have been stored before any."""
        scope = log[0].scope if log else None
        keys = cls(KeySource(scope or run_id))
        for changes in log:
            keys.restore(changes)
        return keys

    def restore(self, changes: KeyChanges) -> None:
        """Take in changes that are in the log already."""
        self._changes = KeyChanges()
        self.source.restore(changes.counts)
        self._unknown |= changes.unknown
        self._stopped |= changes.stopped
        self._snapshots |= changes.snapshots

    def take_changes(self) -> KeyChanges | None:
        """What has changed since this was last asked, if anything."""
        changes = self._changes
        changes.counts.update(self.source.counts_since(self._keys_taken))
        self._changes = KeyChanges()
        self._keys_taken = self.source.keys_given
        return None if changes == _NO_CHANGES else changes

    def key_of_unknown_twin(self, call: CallRecord) -> str | None:
        """The key of an earlier call that is the same as this one, and may have taken effect."""
        if not self._unknown:
            return None
        return self._unknown.get(call.fingerprint) or self._unknown.get(_literal(call))

    def key_of_unknown(self, fingerprint: str) -> str | None:
        return self._unknown.get(fingerprint)

    def take_key(self, call: CallRecord) -> str:
        return self.take_over_key(call) or self.source.next_key(call.fingerprint)

    def take_over_key(self, call: CallRecord) -> str | None:
        """The key of an earlier try of this call."""
        key = self.key_of_unknown_twin(call)
        if key is not None or not self._stopped:
            return key
        key = self._stopped.get(call.fingerprint) or self._stopped.get(_literal(call))
        if key is not None:
            # Only the next try takes it. The same call after that is a new one.
            for fingerprint, other in self._stopped.items():
                if other == key:
                    self._set_stopped(fingerprint, None)
        return key

    def has_timed_out(self, key: str) -> bool:
        return key in self._snapshots

    def values_of_first_try(self, key: str) -> Any:
        return self._snapshots.get(key)

    def note_unknown(self, call: CallRecord) -> None:
        self.note_unknown_key((call.fingerprint, _literal(call)), call.idempotency_key)
        self._keep_values(call)

    def note_unknown_key(self, fingerprints: Iterable[str], key: str) -> None:
        for fingerprint in fingerprints:
            self._unknown[fingerprint] = key
            self._changes.unknown[fingerprint] = key

    def note_known(self, call: CallRecord) -> None:
        """If it was another try of a call of unknown outcome, the same call after this is a new one."""
        for fingerprint, key in self._unknown.items():
            if key == call.idempotency_key:
                self._unknown[fingerprint] = None
                self._changes.unknown[fingerprint] = None

    def note_stopped(self, call: CallRecord) -> None:
        for fingerprint in (call.fingerprint, _literal(call)):
            self._set_stopped(fingerprint, call.idempotency_key)
        self._keep_values(call)

    def _set_stopped(self, fingerprint: str, key: str | None) -> None:
        self._stopped[fingerprint] = key
        self._changes.stopped[fingerprint] = key

    def _keep_values(self, call: CallRecord) -> None:
        values = call.validated_edit or call.validated_arguments
        self._snapshots[call.idempotency_key] = values
        self._changes.snapshots[call.idempotency_key] = values


def _literal(call: CallRecord) -> str:
    return literal_fingerprint(call.tool_call.name, call.final_arguments)
