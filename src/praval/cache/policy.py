"""Answer from the cache, or else send and keep the answer. This goes around all of a route's policies."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import aclosing, closing, suppress
from dataclasses import dataclass, replace

from praval._concurrency import in_thread
from praval.cache import turns
from praval.cache.cache import Cache
from praval.cache.flights import Flight
from praval.cache.keys import Key
from praval.cache.lookup import Lookup
from praval.cache.turns import Judge
from praval.errors import CacheError, CacheMissError, PravalError
from praval.models import ModelMessage, ModelResponse
from praval.policies.policy import Policy
from praval.policies.route import Route
from praval.providers.adapter import AdapterSettings, BaseAdapter
from praval.providers.attempt import Attempt, Items, Progress
from praval.providers.credentials import StaticCredentials
from praval.providers.prepared import Prepared, RenewedKey
from praval.providers.timing import Deadline, Timer
from praval.store.location import thread_slot

log = logging.getLogger("praval")

_MOST_FAILED_LEADERS = 2
"""After so many, each request is sent by itself, so that a thousand do not fail one after the other."""


@dataclass(slots=True)
class RunCache:
    """A cache as one run uses it, also with the models that it borrows."""

    cache: Cache
    tenant: str | None
    judge: Judge = lambda turn: None
    """That of the turn which is being taken."""
    latest: Key | None = None
    """Where that turn was found or kept."""
    said: Sequence[ModelMessage] = ()
    """The run's messages before that turn. A hook or compaction may leave some out of its request."""

    def begin_turn(self, judge: Judge, said: Sequence[ModelMessage]) -> None:
        self.judge = judge
        self.said = said
        self.latest = None

    def reserve_calls(self, turn: ModelResponse, prepared: Prepared) -> bool:
        """Whether a cached turn's calls are new here. Otherwise one call of the model's would run twice."""
        assert prepared.checked is not None
        ids = {call.id for call in turn.tool_calls}
        if not ids:
            return True
        made = (call.id for message in self.said for call in message.tool_calls)
        if not (ids.isdisjoint(made) and ids.isdisjoint(prepared.checked.dialogue.call_ids)):
            return False
        reserve_id = prepared.options.reserve_id
        return reserve_id is None or all(map(reserve_id, ids))

    async def withdraw_turn(self) -> None:
        """A hook has refused the latest one. If it stayed, every later run would get it and fail alike."""
        if self.latest is None or self.cache.is_recording:
            return
        self.cache.note_unkept("a hook has refused the answer")
        try:
            async with thread_slot(("writes", self.cache.path)):
                await in_thread(self.cache.file.delete, *self.latest)
        except CacheError as error:
            log.warning("An answer that a hook has refused is still cached. %s", error)

    def around(self, stacks: Mapping[Route, BaseAdapter]) -> Mapping[Route, BaseAdapter]:
        if self.cache.only:
            return {route: ReplayPolicy(route.adapter, self) for route in stacks}
        return {route: CachePolicy(stack, route, self) for route, stack in stacks.items()}


class ReplayPolicy(Policy):
    """For `only=True`. It has no stack below it, since it sends nothing."""

    def __init__(self, model: BaseAdapter, run: RunCache) -> None:
        super().__init__(model.configured(AdapterSettings(never_sends=True)))
        self._lookup = Lookup(run.cache, run.tenant, self.adapter)
        self._run = run

    async def send(self, prepared: Prepared, deadline: Deadline) -> Items:
        key = await self._lookup.key_for(prepared)
        assert key is not None
        text = await _read(self._lookup, key, prepared)
        assert text is not None
        turn = turns.turn_in(text)
        if not self._run.reserve_calls(turn, prepared):
            raise CacheMissError(
                f"{self._lookup.cache.path} has one answer to this request, and the conversation has its "
                "calls already. Nothing was sent. Make the two requests differ."
            )
        yield turns.replay_of(turn)


class CachePolicy(Policy):
    """`stack` is the adapter of `route` in all its other policies."""

    def __init__(self, stack: BaseAdapter, route: Route, run: RunCache) -> None:
        super().__init__(stack)
        self._lookup = Lookup(run.cache, run.tenant, route.adapter)
        self._route = route
        self._run = run

    def send(self, prepared: Prepared, deadline: Deadline) -> Items:
        if self._lookup.is_bypassed_by(prepared):
            return self.adapter.send(prepared, deadline)
        return self._answer(prepared, deadline)

    async def _answer(self, prepared: Prepared, deadline: Deadline) -> Items:
        request = await self._lookup.request_digest(prepared)
        key = None
        with_key = prepared
        # Without credentials nothing is looked up. The attempt asks again, with retries and a record.
        with suppress(PravalError):
            issued = await self._lookup.issued_credentials(deadline)
            key = self._lookup.key_with(request, issued)
            with_key = self._sent_with(issued, prepared)

        found: ModelResponse | Flight = Flight(None, deadline.loop)  # Nobody can join this one.
        if key is not None and prepared.options.earlier is None:
            found = await self._turn_or_lead(key, prepared, deadline)
        if isinstance(found, Flight):
            source = self._fly(found, request, with_key, deadline)
        elif self._run.reserve_calls(found, prepared):
            self._run.latest = key
            yield turns.replay_of(found)
            return
        else:
            # The answer is not kept. In the place of the first, it would have later runs skip the calls.
            self._lookup.cache.note_unkept("a conversation made the same request twice, and was given calls")
            source = self.adapter.send(prepared, deadline)
        async with aclosing(source) as items:
            async for item in items:
                yield item

    async def _fly(self, flight: Flight, request: bytes, prepared: Prepared, deadline: Deadline) -> Items:
        """As `_lead`, and the flight ends however that does."""
        try:
            async with aclosing(self._lead(flight, request, prepared, deadline)) as items:
                async for item in items:
                    flight.hand_to_reader()
                    yield item
                    flight.take_from_reader()
        except Exception:
            flight.has_failed = True
            raise
        finally:
            flight.end()

    def _sent_with(self, issued: StaticCredentials | None, prepared: Prepared) -> Prepared:
        """So that the key function is asked once, and the key that was looked up is the one that is sent."""
        issuer = self.info.endpoint.key_function if self.info.endpoint else None
        if issuer is None or issued is None:
            return prepared
        return replace(prepared, options=replace(prepared.options, renewed=RenewedKey(issuer, issued)))

    async def _turn_or_lead(self, key: Key, prepared: Prepared, deadline: Deadline) -> ModelResponse | Flight:
        """A turn from the file or from another request. Or else this request's flight, which it must end."""
        # With the same settings, a leader waits for nothing longer than its followers would.
        settings = (deadline.timeouts, self._route.retry, self._route.quota.limits)
        own = Flight((self._lookup.cache.path, key, settings), deadline.loop)
        failed_leaders = 0
        while failed_leaders < _MOST_FAILED_LEADERS and (leader := own.leader()) is not own:
            await leader.wait(deadline)
            if leader.answer is not None:
                return self._usable(leader.answer) or own
            if deadline.seconds_left <= 0:
                with closing(Timer(deadline)) as timer:
                    raise timer.timed_out(f"An identical request to {prepared.target}")
            if leader.has_failed:
                failed_leaders += 1

        try:
            text = await _read(self._lookup, key, prepared)
            turn = None if text is None else self._usable(text)
        except BaseException:
            own.end()
            raise
        if text is None or turn is None:
            return own
        own.share(text)
        own.end()
        return turn

    def _usable(self, text: bytes) -> ModelResponse | None:
        """This run may have stricter validators than the one that kept it."""
        turn = turns.turn_in(text)
        return turn if self._lookup.flaw_in(turn, self._run.judge) is None else None

    async def _lead(self, flight: Flight, request: bytes, prepared: Prepared, deadline: Deadline) -> Items:
        progress = None
        async with aclosing(self.adapter.send(prepared, deadline)) as items:
            async for item in items:
                if isinstance(item, Progress):
                    progress = item
                elif item[-1].type == "final":
                    # Held until the loop ends, so that the write keeps no slot of a quota.
                    ending = item
                    turn = item[-1].response
                    continue
                elif item[0].type == "retry":
                    prepared.options.renewed = None  # A key function is asked before each attempt.
                yield item

        attempt = progress.leading() if progress else None
        assert attempt is not None
        if flaw := self._lookup.flaw_in(turn, self._run.judge):
            flight.has_failed = True
            if attempt.continuation() is None:
                self._lookup.cache.note_unkept(f"the answer {flaw}")
        else:
            await self._keep(flight, self._lookup.key_with(request, attempt.key_sent()), attempt, turn)
        flight.end()
        yield ending

    async def _keep(self, flight: Flight, key: Key, attempt: Attempt, turn: ModelResponse) -> None:
        # The others are found again when a request is prepared. How a reply arrived is no part of its turn.
        lasting = [
            change
            for change in attempt.downgrades()
            if change not in attempt.prepared.downgrades and change.setting != "stream"
        ]
        try:
            text = turns.written(turn.model_copy(update={"downgrades": lasting}))
        except ValueError:  # A user's adapter may put any object into `provider_state`.
            flight.has_failed = True
            self._lookup.cache.note_unkept("the answer holds a value that JSON cannot")
            return
        flight.share(text)
        self._run.latest = key
        async with thread_slot(("writes", self._lookup.cache.path)):
            await in_thread(self._lookup.write, key, attempt.prepared, text)


async def _read(lookup: Lookup, key: Key, prepared: Prepared) -> bytes | None:
    async with thread_slot(("reads", lookup.cache.path)):
        return await in_thread(lookup.read, key, prepared)
