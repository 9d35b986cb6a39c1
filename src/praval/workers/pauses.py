"""When a worker must look at a paused run again, even if no decision wakes it."""

import time
from collections.abc import Iterable

from praval.errors import InterventionRequired
from praval.models.interventions import CallRecord
from praval.store.location import StoreLocation

_SHORTEST_WAIT_SECONDS = 1.0
_LONGEST_WAIT_SECONDS = 300.0
_SHARE_OF_THE_PAUSE = 0.25


def first_deadline_of(calls: Iterable[CallRecord]) -> float | None:
    deadlines = [call.expires_at for call in calls if call.state == "pending" and call.expires_at]
    return min(deadlines).timestamp() if deadlines else None


def next_look_at(store: StoreLocation, pause: InterventionRequired) -> float | None:
    """A Unix time. It blocks."""
    deadline = first_deadline_of(pause.interventions)
    own = {listing.id for listing in store.open().waiting(pause.run_id)}
    if own and own.issuperset(call.id for call in pause.interventions):
        return deadline
    # An inner run waits in another store, tenant or outer run, where a decision cannot wake this run.
    now = time.time()
    attempts = pause.partial.attempts if pause.partial else []
    waited = now - attempts[-1].started_at if attempts else 0
    wait = min(max(waited * _SHARE_OF_THE_PAUSE, _SHORTEST_WAIT_SECONDS), _LONGEST_WAIT_SECONDS)
    return min(now + wait, deadline or now + wait)
