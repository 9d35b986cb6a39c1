"""The run loop. Every entry point, streamed or not, new or resumed, sync or async, drives this generator."""

import os
from collections.abc import AsyncGenerator, Callable, Collection
from contextlib import aclosing
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from praval._concurrency import task_group
from praval._forms import sync_form
from praval._json import MAX_ARGUMENT_DEPTH
from praval.errors import (
    IncompleteAnswerError,
    InterventionRequired,
    InvalidResponseError,
    PravalError,
    StructuredOutputError,
    ToolRoundLimitError,
)
from praval.models import (
    ApprovalRequiredEvent,
    FinalEvent,
    Intervention,
    ModelEvent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    RetryEvent,
    StartEvent,
    ToolCall,
    ToolCallEvent,
    Usage,
)
from praval.policies.route import Route, Setup
from praval.policies.tracing import trace_for
from praval.run import writable
from praval.run.model_turns import Batches, ModelTurns
from praval.wire.openai_chat.refused_output import check_handed_over

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

    from praval.run.journal import Journal
    from praval.run.structured import Output
    from praval.runtime.sync_stream import SyncEventStream
    from praval.tools.eager import EagerCalls
    from praval.tools.executor import Executor
    from praval.tools.round import Round


class Ending(NamedTuple):
    added: list[ModelMessage]
    finished: bool
    error: PravalError | None


class Run:
    """One request, with all its rounds. Creating it validates the request, and sends nothing."""

    output: "Output | None" = None
    executor: "Executor | None" = None
    journal: "Journal | None" = None
    """Set once the run is in the store, which only a pause brings about."""
    lent: "TaskGroup | None" = None
    """A task group that the caller's block owns, for work that outlives one step."""
    answer: ModelResponse | None = None
    """The latest finished turn; unset while the next one is being written."""
    round: "Round | None" = None
    """The calls of `answer`, until their results have joined `messages`."""
    interventions: list[Intervention] | None = None
    agent: str | None = None
    history_span: tuple[int, int] = (0, 0)
    """Where the agent's earlier turns lie in the request's messages."""
    own_fields: Collection[str] = ()
    """Those that the turn set itself, and that the agent's defaults may not replace at a resume."""
    on_start: Callable[[], None] | None = None
    """Told before anything is sent. It may refuse the run by raising."""
    on_end: "Callable[[Run, Ending], None] | None" = None
    """Told once, however the run ends."""
    rounds = reasks = 0
    _begun = False

    def __init__(
        self, setup: Setup, request: ModelRequest | None, *, stream: bool, id: str | None = None
    ) -> None:
        self.id = id or f"run_{os.urandom(12).hex()}"
        self.setup = setup
        self.messages: list[ModelMessage] = []
        self.turns = ModelTurns(setup, stream=stream)
        self.trace = self.turns.attempts.trace = trace_for(setup.telemetry)
        if request is not None:
            self.adopt(request)
            if self.executor is not None and self.executor.may_pause:
                writable.require_storable(request)
            self.turns.plan_first(self._next_request())

    def keep_to(self, routes: tuple[Route, ...]) -> None:
        """Use only these of the runtime's routes. It must be called before the first turn."""
        self.setup = replace(self.setup, routes=routes)
        self.turns = ModelTurns(self.setup, stream=self.turns.stream)
        self.turns.attempts.trace = self.trace

    def adopt(self, request: ModelRequest) -> None:
        """Keep the request with its tools as specs and its response schema as a JSON Schema."""
        if request.provider_options:
            writable.require_sendable_options(request.provider_options)
        if request.response_schema is not None:
            self.output = writable.sendable_output(request.response_schema)
            request = request.model_copy(update={"response_schema": self.output.schema})
        if request.tools:
            from praval.tools.executor import Executor

            executor = Executor(request, self.setup.policy, self.id)
            executor.specs = [writable.sendable_spec(spec) for spec in executor.specs]
            # With only ToolSpecs, all of them permitted, every call is the caller's business.
            self.executor = executor if executor.tools or len(executor.specs) < len(request.tools) else None
            self.turns.prefer_stream = any(tool.eager for tool in executor.tools.values())
            request = request.model_copy(update={"tools": executor.specs})
        self.request = request

    @property
    def wants_task_group(self) -> bool:
        return self.executor is not None or self.journal is not None

    @property
    def partial(self) -> ModelResponse:
        """The run so far. Its `messages` have one result for every call, so the next turn accepts them."""
        response = self.without_stand_ins()
        if self.round is not None:
            response.messages += self.round.results(interrupted=True)
        return response

    def without_stand_ins(self) -> ModelResponse:
        response = self.answer.model_copy() if self.answer else self.turns.unfinished()
        self._total(response)
        return response

    async def aresult(self) -> ModelResponse:
        """Run to the end. A pause raises `InterventionRequired`, so that it cannot pass for an answer."""
        if self.turns.prefer_stream or self.journal:
            async with task_group() as self.lent:
                await self._drain()
        else:
            await self._drain()
        assert self.answer is not None
        if self.interventions:
            pause = InterventionRequired(self.id, self.interventions)
            pause.partial = self.answer
            raise pause
        return self.answer

    result = sync_form(aresult)

    def sync_events(self) -> "SyncEventStream":
        from praval.runtime.sync_stream import SyncEventStream

        return SyncEventStream(self)

    def report_end(self, *, finished: bool = False, error: PravalError | None = None) -> None:
        on_end, self.on_end = self.on_end, None
        if on_end is not None:
            added = list(self.messages) if finished else self.partial.messages
            on_end(self, Ending(added, finished, error))

    async def _drain(self) -> None:
        async for _ in self.batches():
            pass

    def whole_text(self) -> str:
        """The finished run's answer. Raises where a bare string would hide that it is not whole."""
        response = self.answer
        assert response is not None
        reason, raw = response.finish_reason, response.raw_finish_reason
        if reason == "stop" or (reason == "length" and self.turns.limited):
            return response.content
        cure = ""
        if reason == "length":
            cure = " Shorten the prompt, or set max_output_tokens to accept a cut answer."
        elif response.tool_calls:
            cure = " Use `invoke`, or an agent's `generate`, and answer the response's `tool_calls`."
        error = IncompleteAnswerError(
            f"{response.provider}:{response.model} gave no whole answer: it ended with {reason!r} "
            f"({response.refusal or raw}).{cure}"
        )
        error.partial = response
        raise error

    async def batches(self) -> Batches:
        """Events come in batches, so that a burst of tokens passes each layer once."""
        if self._begun:
            raise PravalError("This run has already been started. Make another, or read `partial`.")
        self._begun = True
        eager: EagerCalls | None = None
        failure: str | None = None
        if self.trace:
            self.trace.start(self.id, self.agent)
        try:
            if self.on_start is not None:
                self.on_start()
            finished = await self.journal.open(self) if self.journal else False
            if self.trace and self.executor:
                self.executor.observe = self.trace.tool
            target = self.turns.route.provider.target
            yield [StartEvent(self.id, target.provider, target.model)]
            while not finished:
                if self.round is None:
                    self.answer, eager = None, self._watch_for_eager_calls()
                    async with aclosing(self.turns.next(self._next_request(), self.output)) as turn:
                        async for events in turn:
                            if eager is not None:
                                eager.watch(events)
                            yield events
                    events, finished = await self._accept(self.turns.answer, eager)
                    yield events
                else:
                    async with aclosing(self._run_round(self.round)) as results:
                        async for events in results:
                            yield events
                    finished = await self._end_round(self.round)
            assert self.answer is not None
            self._total(self.answer)
            if self.journal and not self.interventions:
                await self.journal.finish(self)
            self.report_end(finished=True)
        except PravalError as error:
            error.partial = self.partial
            failure = type(error).__name__
            self.report_end(error=error)
            raise
        finally:
            self.report_end()
            if self.trace:
                self.trace.end(self.answer, failure)
            if eager is not None:
                eager.discard()
            if self.journal:
                await self.journal.close(self)
        pause = [ApprovalRequiredEvent(self.id, self.interventions)] if self.interventions else []
        yield [*pause, FinalEvent(self.answer)]

    def _next_request(self) -> ModelRequest:
        history = self.request.messages + self.messages if self.messages else self.request.messages
        history = writable.sendable_history(history)
        if history is self.request.messages:
            return self.request
        changes: dict[str, object] = {"messages": history}
        if self.rounds and self.request.tool_choice != "none":
            changes["tool_choice"] = None  # A choice that stayed forced would never let the model answer.
        return self.request.model_copy(update=changes)

    def _watch_for_eager_calls(self) -> "EagerCalls | None":
        if not (self.turns.prefer_stream and self.lent and self.executor):
            return None
        from praval.tools.eager import EagerCalls

        may_call = self.rounds < self.request.max_tool_rounds and self.request.tool_choice != "none"
        return EagerCalls(self.executor, self.lent) if may_call else None

    async def _accept(
        self, answer: ModelResponse, eager: "EagerCalls | None"
    ) -> tuple[list[ModelEvent], bool]:
        """Add a finished turn to the history. Gives its last events, and whether it ends the run."""
        calls, events = answer.tool_calls, self.turns.closing_events
        if self.executor is None:
            _require_whole_arguments(calls)
        if calls:
            check_handed_over(answer, self.request.tools, self.executor.tools if self.executor else ())
        self.answer = answer
        self.messages += answer.messages
        if not calls:
            if eager is not None:
                eager.discard()
            reask = self._check_output(answer) if self.output else None
            return [*events, reask] if reask else events, reask is None
        if self.executor is not None:
            from praval.tools.round import Round

            self.round = Round.of(calls, self.executor, eager)
            if self.rounds >= self.request.max_tool_rounds:
                raise ToolRoundLimitError(
                    f"The model still calls tools after {self.rounds} rounds; those calls did not run. "
                    "Raise max_tool_rounds, or go on from `partial.messages`."
                )
            self.rounds += 1
            if self.journal:
                for record in self.round.records:
                    self.executor.write_values_down(record)
                await self.journal.add_round(self)
            elif self.round.waiting:
                from praval.run.journal import prepare_store

                await prepare_store(self)  # A store that does not work should fail before any tool runs.
        return [*map(ToolCallEvent, calls), *events], self.executor is None

    async def _run_round(self, round: "Round") -> AsyncGenerator[list[ModelEvent], None]:
        if not (self.journal and self.journal.undecided(round)):
            async with aclosing(
                round.run(self.lent, self.journal.record if self.journal else None)
            ) as results:
                async for events in results:
                    yield events

    async def _end_round(self, round: "Round") -> bool:
        assert self.answer is not None
        if round.waiting:
            if self.journal is None:
                from praval.run.journal import save_first_pause

                await save_first_pause(self)
            self.interventions = [Intervention(**vars(record)) for record in round.waiting]
            self.answer.finish_reason = "paused"
        self.messages += round.results(interrupted=bool(round.waiting))
        self.round = None
        self.answer.tool_calls = [record.tool_call for record in round.records if record.state == "external"]
        return bool(round.waiting or self.answer.tool_calls)

    def _check_output(self, answer: ModelResponse) -> RetryEvent | None:
        """Parse the answer. If it is invalid and may be asked for again, add that turn and say so."""
        assert self.output is not None
        if answer.finish_reason != "stop":
            cure = " Raise max_output_tokens." * (answer.finish_reason == "length")
            raise StructuredOutputError(
                f"The answer ended with {answer.finish_reason!r}, so it is not whole.{cure}"
            )
        try:
            answer.parsed = self.output.parse(answer.content)
        except ValueError as error:
            problem = str(error)
        else:
            return None
        if self.reasks >= self.request.max_reasks:
            raise StructuredOutputError(f"The answer does not fit response_schema: {problem}")
        self.reasks += 1
        correction = f"That answer does not fit the schema: {problem}\nReply with the corrected JSON alone."
        self.messages.append(ModelMessage(role="user", content=correction))
        return RetryEvent("reask", self.reasks + 1, 0.0, problem, answer.provider, answer.model)

    def _total(self, response: ModelResponse) -> None:
        # Through __dict__, since pydantic's __setattr__ is slow enough to show in a small call.
        attempts = self.turns.attempts.records
        totals = {
            "usage": attempts[0].usage if len(attempts) == 1 else Usage.sum(one.usage for one in attempts),
            "attempts": attempts,
            "run_id": self.id,
            "messages": list(self.messages),
            "downgrades": list(self.turns.downgrades),
        }
        response.__dict__.update(totals)
        response.model_fields_set.update(totals)


def _require_whole_arguments(calls: list[ToolCall]) -> None:
    """For calls that go back to the caller, where no round could tell the model of its mistake."""
    for call in calls:
        if call.malformed_arguments is not None:
            raise InvalidResponseError(
                f"The arguments of a call to {call.name!r} are not a JSON object, or hold a number that is "
                f"not finite or more than {MAX_ARGUMENT_DEPTH} levels of nesting."
            )
