"""The model's side of a run: one finished turn at a time, from the top of the stack of policies."""

import logging
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from praval.cache.policy import RunCache
from praval.cache.turns import Judge
from praval.errors import CapabilityError, PravalError, RequestRejectedError
from praval.models import (
    AttemptRecord,
    Downgrade,
    FinalEvent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    RetryEvent,
)
from praval.models.lender import Lender
from praval.policies.budget import Account
from praval.policies.fallback import Candidate, FallbackEvent, FallbackPolicy
from praval.policies.route import Route, Setup
from praval.policies.tracing import RunTrace
from praval.providers.adapter import BaseAdapter
from praval.providers.attempt import (
    Attempt,
    Batch,
    Progress,
    Tally,
    downgrade_events,
    downgrade_in,
    usage_events,
)
from praval.providers.continuations import MAX_CONTINUATIONS
from praval.providers.prepared import Prepared, TurnOptions
from praval.providers.timing import Deadline
from praval.run.answers import require_choice
from praval.run.repairs import Repairs
from praval.wire.turn import Turn

log = logging.getLogger("praval")

_SMALLEST_WINDOW = 256

Batches = AsyncGenerator[Batch, None]


@dataclass(slots=True)
class Models:
    """A model and its fallbacks, as one run asks them."""

    routes: tuple[Route, ...]
    route: Route
    """A run stays with the model that last answered it, whose signatures its history holds."""
    stacks: Mapping[Route, BaseAdapter]

    @property
    def stack(self) -> BaseAdapter:
        return self.stacks[self.route]

    def with_fallbacks(self) -> BaseAdapter:
        if len(self.routes) == 1:
            return self.stack
        others = [route for route in self.routes if route is not self.route]
        return FallbackPolicy(
            [Candidate(self.stacks[route], route.circuit) for route in [self.route, *others]]
        )

    def stay_with(self, stack: BaseAdapter | None) -> None:
        self.route = next(route for route in self.routes if self.stacks[route] is stack)


class ModelTurns:
    """Asks the model for the turns of one run.

    The arguments from `routes` on tell where a resumed run had got to.
    """

    def __init__(
        self,
        setup: Setup,
        accounts: Sequence[Account],
        *,
        stream: bool,
        prefer_stream: bool,
        trace: RunTrace | None,
        reserve_id: Callable[[str], bool] | None,
        cache: RunCache | None,
        routes: tuple[Route, ...] | None = None,
        current: Route | None = None,
        spent: Sequence[AttemptRecord] = (),
        downgrades: Sequence[Downgrade] = (),
        turns_taken: int = 0,
        was_reasked: bool = False,
    ) -> None:
        self.stream = stream
        self.prefer_stream = prefer_stream
        self.cache = cache
        self._accounts = accounts
        self._trace = trace
        routes = routes or setup.routes
        self.own = Models(routes, current or routes[0], self._stacks_of(setup))
        self._asked = self.own
        """The run's own, unless another runtime has lent its models."""
        self.was_cut_by_own_limit = False
        """What cut the last finished turn, if anything did, was the caller's own output limit."""

        self._loan: tuple[Setup, Models] | None = None
        self._ledger = setup.ledger
        self.reserve_id = reserve_id
        self._repairs = Repairs()
        self._checked: tuple[ModelRequest, Prepared] | None = None
        self._turns_taken = turns_taken
        self._must_answer = turns_taken > 1 and was_reasked
        self._reported = set(downgrades)
        self._earlier_attempts = len(spent)
        # These two are of the current turn alone.
        self._tally = Tally()
        self._downgrades: list[Downgrade] = []

    @property
    def route(self) -> Route:
        """That which the next turn goes to, or which the last one came from."""
        return self._asked.route

    def borrow(self, lender: Lender | None) -> None:
        """Ask that runtime's models from now on, under the run's own budgets. `None` goes back."""
        if lender is None:
            self._asked = self.own
            return
        setup: Setup = lender.assembly.setup
        if self._loan is None or self._loan[0] is not setup:
            self._loan = (setup, Models(setup.routes, setup.routes[0], self._stacks_of(setup)))
        self._asked = self._loan[1]
        self._checked = None

    def _stacks_of(self, setup: Setup) -> Mapping[Route, BaseAdapter]:
        stacks = setup.stacks(self._accounts, self._trace)
        return stacks if self.cache is None else self.cache.around(stacks)

    def judge_by(self, judge: Judge, said: Sequence[ModelMessage] = ()) -> None:
        """From now on, a cache keeps and gives only the turns in which `judge` finds no flaw.

        Nor does it give a call that the run has `said` already.
        """
        if self.cache is not None:
            self.cache.begin_turn(judge, said)

    def begin_afresh(self) -> None:
        """The model is asked for something new, so its next turn may call tools, like a run's first."""
        self._turns_taken = 0
        self._must_answer = False

    def check(self, request: ModelRequest) -> None:
        """Validate and encode a request now, or raise. The next `take` of it does not do so again."""
        self._checked = (request, self._prepare(request))

    def unfinished(self) -> ModelResponse:
        """The current turn as far as it has got, with its attempts and its new downgrades."""
        return self._tally.unfinished().model_copy(update={"downgrades": list(self._downgrades)})

    async def take(self, request: ModelRequest) -> Batches:
        """The events of one turn, which may take several requests.

        The last batch holds no output. It ends with the turn, which keeps to the request's tool choice.
        """
        prepared = self._begin_turn(request)
        tally = self._tally
        continuations = 0
        while True:
            changes = [*self._repairs.downgrades, *prepared.downgrades]
            if changes and (events := self._report(changes)):
                yield events
            # Another model could not go on from half of this one's turn.
            adapter = self._asked.stack if continuations else self._asked.with_fallbacks()
            seen_before = len(tally)
            try:
                items = adapter.send(prepared, Deadline(adapter.info.timeouts))
                try:
                    async for item in items:
                        if isinstance(item, Progress):
                            tally.append(item)
                        elif item[-1].type == "final":
                            # Held until the loop ends, so that a slow caller keeps no slot of a quota.
                            last_output = item[:-1]
                            answer = item[-1].response
                        elif item[0].type == "retry":
                            yield self._as_news_of_the_run(item[0], item[1:])
                        else:
                            yield item
                finally:
                    await items.aclose()
            except (RequestRejectedError, CapabilityError) as refusal:
                if not self._add_repair_for(refusal, request):
                    raise
                prepared = self._prepare(request)
                continue
            finally:
                for progress in tally[seen_before:]:
                    self._ledger.add(progress.records())

            if last_output and (self.stream or self.prefer_stream):
                yield last_output
            attempt = tally.leading()  # There is none if a policy has answered by itself.
            continuation = attempt.continuation() if attempt else None
            if continuation is None or continuations == MAX_CONTINUATIONS:
                break
            continuations += 1
            if usage := usage_events(answer):
                yield usage
            prepared = self._prepare(request, continuation)

        yield usage_events(answer) + self._end_turn(prepared, attempt, answer)

    def _begin_turn(self, request: ModelRequest) -> Prepared:
        if self._tally:
            self._earlier_attempts += len(self._tally.records())
            self._tally = Tally()
        self._downgrades = []
        checked = self._checked
        self._checked = None
        if checked is not None and checked[0] is request:
            return checked[1]
        return self._prepare(request)

    def _end_turn(self, prepared: Prepared, attempt: Attempt | None, answer: ModelResponse) -> Batch:
        held_to = attempt.held_to() if attempt else prepared
        checked = held_to.checked
        assert checked is not None
        self._turns_taken += 1
        # A first turn without calls may be "Let me look that up". Under a grammar it would invent the rest.
        self._must_answer = self._turns_taken > 1 and not answer.tool_calls
        self.was_cut_by_own_limit = met_limit(checked.request.max_output_tokens, answer)
        require_choice(checked.request.tool_choice, answer)

        downgrades = attempt.downgrades() if attempt else answer.downgrades
        late_changes = self._report(downgrades) if downgrades else []
        records = self._tally.records()
        if self._downgrades or answer.downgrades or len(records) != len(answer.attempts):
            answer = answer.model_copy(update={"attempts": records, "downgrades": self._downgrades})
        return [*late_changes, FinalEvent(answer)]

    def _prepare(self, request: ModelRequest, earlier: Turn | None = None) -> Prepared:
        options = TurnOptions(self.stream, self.prefer_stream, self.reserve_id, self._must_answer, earlier)
        return self._asked.stack.prepare(self._repairs.applied_to(request), options)

    def _add_repair_for(self, refusal: PravalError, request: ModelRequest) -> bool:
        """Whether the request is worth sending again, without something that its history holds."""
        attempt = self._tally.leading()
        if attempt is not None and attempt.turn.size > 0:
            return False  # The model has begun to answer, so it was not the history that was refused.
        return self._repairs.add_for(refusal, request)

    def _as_news_of_the_run(self, event: RetryEvent, downgrades: Batch) -> Batch:
        """A policy knows only its own attempts, and nothing of the downgrades that were reported before."""
        if isinstance(event, FallbackEvent):
            self._asked.stay_with(event.adapter)
        begun = self._earlier_attempts + len(self._tally.records())
        number = begun if event.kind == "hedge" else begun + 1  # A twin is announced once it has run.
        renumbered = RetryEvent(event.kind, number, event.delay, event.error, event.provider, event.model)
        changes = [downgrade_in(one) for one in downgrades if one.type == "downgrade"]
        return [renumbered, *self._report(changes)]

    def _report(self, changes: Iterable[Downgrade]) -> Batch:
        """Events for those that are new to the run. Most would otherwise come again in every round."""
        new = [change for change in dict.fromkeys(changes) if change not in self._reported]
        self._reported.update(new)
        self._downgrades += new
        for change in new:
            log.info("Downgrade (%s %s): %s", change.action, change.setting, change.reason)
        return downgrade_events(new)


def met_limit(limit: int | None, answer: ModelResponse) -> bool:
    """Most providers say `length` for a full context window too. Stopping well short of the limit tells."""
    if limit is None or "context" in (answer.raw_finish_reason or ""):
        return False
    fits_any_window = answer.usage.total_tokens < _SMALLEST_WINDOW
    # A server's count may fall a little short of the limit that it stopped at.
    came_close = answer.usage.output_tokens >= limit * 0.9 - 8
    return fits_any_window or came_close
