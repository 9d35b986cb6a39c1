"""Move a request to another model when its own fails, for as long as no output has reached the caller."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import NamedTuple

from praval.errors import CacheMissError, PravalError, ProviderError
from praval.models import RetryEvent
from praval.policies.breaker import Circuit
from praval.policies.policy import Policy
from praval.providers.adapter import BaseAdapter
from praval.providers.attempt import Batch, Items, Progress, Tally, downgrade_events, is_output
from praval.providers.faults import is_providers_fault
from praval.providers.prepared import Prepared
from praval.providers.timing import Deadline

log = logging.getLogger("praval")


class Candidate(NamedTuple):
    """A model that may be asked, and the circuit that says whether it has been failing."""

    adapter: BaseAdapter
    circuit: Circuit


@dataclass(slots=True)
class FallbackEvent(RetryEvent):
    """It also tells a run which model to stay with, since two candidates may have the same name."""

    adapter: BaseAdapter | None = field(default=None, repr=False, compare=False)


class FallbackPolicy(Policy):
    """Each candidate is held to its own profile when its turn comes, and has its own deadline."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        super().__init__(candidates[0].adapter)
        self._candidates = candidates

    async def aclose(self) -> None:
        for candidate in self._candidates:
            await candidate.adapter.aclose()

    async def send(self, prepared: Prepared, deadline: Deadline) -> Items:
        first, *others = self._candidates
        spares = _Spares(others, prepared)
        adapter = self.adapter
        tally = Tally()
        if not first.circuit.allows() and (spare := spares.instead_of(adapter)):
            reason = f"{prepared.target} has been failing, and is skipped."
            adapter, prepared = spare
            yield _announcement(spare, reason, tally)

        while True:
            deadline = Deadline(adapter.info.timeouts, has_fallback=spares.remain)
            has_output = False
            try:
                async with aclosing(adapter.send(prepared, deadline)) as items:
                    async for item in items:
                        if isinstance(item, Progress):
                            tally.append(item)
                        has_output = has_output or is_output(item)
                        yield item
                return
            except PravalError as error:
                was_seen = has_output and prepared.options.stream
                spare = None if was_seen else spares.after(error)
                if spare is None:
                    for note in spares.notes:
                        error.add_note(note)
                    raise
                reason = str(error)
            adapter, prepared = spare
            yield _announcement(spare, reason, tally)


class _Spare(NamedTuple):
    """A model that can serve the request, with the request as it has prepared it."""

    adapter: BaseAdapter
    prepared: Prepared


class _Spares:
    """The models that one request has not yet been to."""

    def __init__(self, candidates: list[Candidate], prepared: Prepared) -> None:
        self._untried = candidates
        self._failing: list[BaseAdapter] = []
        self._request = prepared.given
        self._options = prepared.options
        self.notes: list[str] = []
        """What the caller should know if the last model fails too."""

    @property
    def remain(self) -> bool:
        return bool(self._untried or self._failing)

    def instead_of(self, failing: BaseAdapter) -> _Spare | None:
        """A model that has not been failing. If there is one, `failing` becomes the first resort after it."""
        spare = self._first_that_fits(self._healthy())
        if spare is not None:
            self._failing.insert(0, failing)
        return spare

    def after(self, error: PravalError) -> _Spare | None:
        has_failed = isinstance(error, ProviderError) and is_providers_fault(error)
        if not (has_failed or isinstance(error, CacheMissError)):  # A fallback's answer may be recorded.
            return None
        spare = self._first_that_fits(self._all())
        if spare is not None:
            self.notes.append(f"Before that: {error}")
        return spare

    def _first_that_fits(self, adapters: Iterator[BaseAdapter]) -> _Spare | None:
        for adapter in adapters:
            try:
                return _Spare(adapter, adapter.prepare(self._request, self._options))
            except PravalError as refusal:
                log.warning("Cannot fall back to %s:%s: %s", adapter.name, adapter.model, refusal)
                self.notes.append(f"Not tried: {refusal}")
        return None

    def _healthy(self) -> Iterator[BaseAdapter]:
        while self._untried:
            adapter, circuit = self._untried.pop(0)
            if circuit.allows():
                yield adapter
            else:
                self._failing.append(adapter)

    def _all(self) -> Iterator[BaseAdapter]:
        """Those that have been failing come last: trying one is better than trying nothing."""
        yield from self._healthy()
        while self._failing:
            yield self._failing.pop(0)


def _announcement(spare: _Spare, reason: str, tally: Tally) -> Batch:
    adapter, prepared = spare
    log.warning("Falling back to %s: %s", prepared.target, reason)
    number = len(tally.records()) + 1
    event = FallbackEvent("fallback", number, 0.0, reason, adapter.name, adapter.model, adapter)
    return [event, *downgrade_events(prepared.downgrades)]
