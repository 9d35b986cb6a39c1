"""The one run loop. Every entry point drives it: streamed or not, new or resumed, sync or async."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, aclosing, nullcontext

from praval._portal import Latch
from praval._task_group import TaskGroup, task_group
from praval.errors import InterventionRequired, PravalError, RunBusyError
from praval.models import FinalEvent, ModelEvent, ModelResponse, StartEvent
from praval.run import answers
from praval.run.actions import Actions
from praval.run.agent_link import AgentLink, Ending
from praval.run.durable_run import DurableRun
from praval.run.inbox import Inbox
from praval.run.inner_run import InnerRun
from praval.run.journal import ClaimedJournal
from praval.run.line import RunLeft, RunLine
from praval.run.model_turns import Batches
from praval.run.open_run import OpenRun
from praval.run.planning import Action, next_action
from praval.run.responses import is_an_exchange, response_of
from praval.run.resuming import StoredRun
from praval.run.state import START
from praval.wire.extras import events_for

_STREAMING_ACTIONS = {
    "ask_model": Actions.ask_model,
    "run_calls": Actions.run_calls,
}
"""Those whose events come while they work."""

_BRIEF_ACTIONS = {
    "deliver": Actions.deliver,
    "review": Actions.review,
    "check_answer": Actions.check_answer,
    "open_round": Actions.open_round,
    "refuse_round": Actions.refuse_round,
    "end_round": Actions.end_round,
    "finish": Actions.finish,
    "pause": Actions.pause,
}
"""Those whose events all come at their end."""

_WAIT_FOR_HOOKS = ("review", "open_round")

_TOO_LATE_TO_SEND = ("ask_model", "check_answer", "finish", "pause")
"""A message that comes after one of these has begun misses the next step, or the run."""


class Driver:
    """Asks the run's state what to do next, and has `Actions` do it, until the run finishes or pauses."""

    def __init__(
        self,
        source: OpenRun | StoredRun | DurableRun | InnerRun,
        link: AgentLink | None,
        leave: Latch | None = None,
    ) -> None:
        """Once `leave` is set, a stored run lets its running tools finish, and raises `RunLeft`."""
        self._source = source
        self._leave = leave
        self._line: RunLine | None = None
        self._history = link.stored_history if link else None
        self._ending: Ending | None = None
        self._inner = source if isinstance(source, InnerRun) else None
        self._link = link
        self._has_begun = False
        self._run: OpenRun | None = None
        self._actions: Actions | None = None
        self._response: ModelResponse | None = None
        self._had_a_log = False
        self._had_finished = False
        self.inbox = Inbox()

    @property
    def wants_task_group(self) -> bool:
        """It may have tools to run, which can report as they finish if they are given a task group."""
        return not isinstance(self._source, OpenRun) or self._source.executor is not None

    @property
    def has_opened(self) -> bool:
        """If it has not, then its error was a refusal, which has left a stored run as it was."""
        return self._run is not None

    @property
    def has_stored_its_failure(self) -> bool:
        return self._run is not None and self._run.journal.has_stored_its_failure

    @property
    def partial(self) -> ModelResponse:
        """The run so far. Its `messages` have one result for every call, so the next turn accepts them."""
        if self._response is not None:
            return self._response.model_copy(update={"messages": list(self._response.messages)})
        if self._actions is not None:
            return self._actions.partial()
        unopened = START._replace(sent=self.inbox.waiting)
        return response_of(unopened, self._source.id, ModelResponse(finish_reason="incomplete"))

    def batches(
        self, group: TaskGroup | None = None, until_read: Callable[[], Awaitable[None]] | None = None
    ) -> Batches:
        """The run's events: one `start`, then others, then one `final`. A failure raises instead.

        `until_read` waits for a reader that lags behind, so that what it sends in reply is in time.
        """
        batches = self._batches(group, until_read)
        if not isinstance(self._source, OpenRun):
            batches = self._telling_the_line(batches)
        return self._inner.outside_the_tool(batches) if self._inner else batches

    async def _telling_the_line(self, batches: Batches) -> Batches:
        """A `cancel` from the body of the caller's own loop must not wait for that loop to go on."""
        async with aclosing(batches):
            async for events in batches:
                if self._line is not None:
                    self._line.is_being_read = False
                yield events
                if self._line is not None:
                    self._line.is_being_read = True

    async def _batches(
        self, group: TaskGroup | None, until_read: Callable[[], Awaitable[None]] | None
    ) -> Batches:
        if self._has_begun:
            raise PravalError("This run has already been started. Make another, or read `partial`.")
        self._has_begun = True
        try:
            run, actions = await self._begin(group)
            target = run.turns.route.target
            yield [StartEvent(run.id, target.provider, target.model), *_stored_text_of(run)]

            line = self._line
            last_events: list[ModelEvent] = []
            while True:
                if line is not None:
                    line.heed_news(actions)
                if (action := _next_action_of(run)) == "end":
                    break
                if until_read and action in _TOO_LATE_TO_SEND and run.journal.state.steps:
                    await until_read()
                if self.inbox.waiting or (run.nest and run.nest.spent):
                    actions.note_news()
                    continue
                if self._inner:
                    self._inner.report_usage(run)
                if action in _STREAMING_ACTIONS:
                    batches = _STREAMING_ACTIONS[action](actions)
                    if line is not None:
                        batches = line.carry(batches, runs_tools=action == "run_calls")
                    try:
                        async for events in batches:
                            yield events
                    finally:
                        await batches.aclose()
                    continue
                if line is not None and action in _WAIT_FOR_HOOKS:
                    events = await line.unless_interrupted(_BRIEF_ACTIONS[action](actions)) or []
                else:
                    events = await _BRIEF_ACTIONS[action](actions)
                if action == "pause" or run.journal.state.phase == "finished":
                    last_events = events
                    break
                if events:
                    yield events
            self.inbox.close()  # A run that had finished before has taken no action that would close it.
            response = actions.response()
            self._response = response
        except BaseException as error:
            await self._end(error if isinstance(error, Exception) else None)
            raise
        await self._end(None)
        # Only now, so that a caller who has seen the end finds the claim free and the agent's history whole.
        yield [*last_events, FinalEvent(response)]

    async def _begin(self, group: TaskGroup | None) -> tuple[OpenRun, Actions]:
        source = self._source
        link = self._link
        if source.trace:
            source.trace.start(source.id, link.origin.agent if link else None)
        run = source if isinstance(source, OpenRun) else await source.open()
        self._had_finished = run.journal.state.phase == "finished"
        self._had_a_log = run.journal.state.steps > 0
        self._run = run
        self._actions = Actions(run, self.inbox, group)
        if isinstance(run.journal, ClaimedJournal) and not self._had_finished:
            self._line = RunLine(run.journal, (run.settings.store.key, run.id))
            if self._leave is not None:
                self._leave.when_set(self._line.leave)
                run.journal.outlasts_an_outage = True
        if link:
            link.on_start()
        return run, self._actions

    async def _end(self, error: Exception | None) -> None:
        failure = error if isinstance(error, PravalError) else None
        self.inbox.close()  # Before `partial` is made, which must have every message that was taken.
        try:
            if failure is not None:
                failure.partial = self.partial
            self.report_end(failure)
            trace = self._source.trace
            if trace:
                answer = self._response or (self._run.journal.state.answer if self._run else None)
                goes_on_elsewhere = self._leave is not None and isinstance(failure, RunLeft | RunBusyError)
                trace.end(answer, type(failure).__name__ if failure and not goes_on_elsewhere else None)
        finally:
            await self._close(error)

    async def _close(self, error: Exception | None) -> None:
        try:
            if self._actions is not None:
                await self._actions.close(error)
            if self._history and self._run and self._ending:
                await self._history.take_in(self._run.settings.store, self._ending)
        finally:
            if self._inner:
                self._inner.report_end(self.partial)

    def report_end(self, failure: PravalError | None = None) -> None:
        """Tell the run's agent, once. A dropped stream calls this before its loop gets to close it."""
        self.inbox.close()
        link = self._link
        self._link = None
        if link is None:
            return
        run = self._run
        if run is None:
            link.on_end(None)
            return
        so_far = self.partial
        self._ending = Ending(
            run_id=run.id,
            sent=run.assignment.request.messages,
            origin=run.origin,
            added=so_far.messages,
            finish_reason=so_far.finish_reason,
            error=failure,
            is_whole=self._response is not None and is_an_exchange(so_far),
            was_resumed=run.journal.is_claimed or self._had_a_log,
            is_news=not self._had_finished,
            abridgement=run.journal.state.abridgement,
        )
        link.on_end(self._ending)

    async def result(self) -> ModelResponse:
        """Run to the end. A pause raises `InterventionRequired`, so that it cannot pass for an answer."""
        source = self._source
        may_start_eagerly = not isinstance(source, OpenRun) or source.turns.prefer_stream
        if may_start_eagerly:
            with self.cancellable(is_awaited=True):
                async with task_group() as group:
                    await self._drain(group)
        else:
            await self._drain(None)
        response = self._response
        assert response is not None and self._run is not None
        if self._run.journal.state.phase != "finished":
            pause = InterventionRequired(response.run_id, self._run.interventions())
            pause.partial = response
            raise pause
        return response

    def cancellable(self, *, is_awaited: bool) -> AbstractContextManager[None]:
        """The block in which one task drives the run. A cancel of the tool that it is inside ends that."""
        return self._inner.cancellable(is_awaited=is_awaited) if self._inner else nullcontext()

    async def _drain(self, group: TaskGroup | None) -> None:
        async for _ in self.batches(group):
            pass

    def whole_text(self) -> str:
        """The text of the run's response. Raises where a bare string would hide that it is not whole."""
        assert self._response is not None and self._run is not None
        return answers.whole_text(self._response, was_cut_by_own_limit=self._run.turns.was_cut_by_own_limit)


def _next_action_of(run: OpenRun) -> Action:
    return next_action(
        run.journal.state,
        runs_calls=run.step.runs_calls,
        max_rounds=run.step.request.max_tool_rounds,
        reviews=bool(run.hooks.after_step),
    )


def _stored_text_of(run: OpenRun) -> list[ModelEvent]:
    state = run.journal.state
    if not run.replays_answer or state.answer is None or state.withholds_answer:
        return []
    is_the_last = state.phase == "finished" or not state.answer.tool_calls
    return events_for(state.answer) if is_the_last else []
