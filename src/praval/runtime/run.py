"""The run loop. Every entry point, streamed or not, sync or async, drives this one generator."""

import os
from collections.abc import AsyncGenerator
from contextlib import aclosing

from praval.errors import (
    IncompleteAnswerError,
    InvalidResponseError,
    PravalError,
    StructuredOutputError,
    ToolChoiceError,
)
from praval.models import (
    Downgrade,
    DowngradeEvent,
    FinalEvent,
    ModelEvent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    RetryEvent,
    StartEvent,
    ToolCallEvent,
    UsageEvent,
)
from praval.runtime.attempts import Attempts, log
from praval.runtime.route import Plan, Route
from praval.runtime.structured import Partials, output_for

MAX_CONTINUATIONS = 16

Batches = AsyncGenerator[list[ModelEvent], None]


class Run:
    """Creating a run validates its request. Nothing is sent until `batches` is iterated."""

    def __init__(self, route: Route, request: ModelRequest, *, stream: bool) -> None:
        self.id = f"run_{os.urandom(12).hex()}"
        self.stream = stream
        self._route = route
        self._output = None
        if request.response_schema is not None:
            self._output = output_for(request.response_schema)
            request = request.model_copy(update={"response_schema": self._output.schema})
        self._request = request
        self.plan = route.plan(request, stream=stream)
        self._attempts = Attempts(visible=stream)
        self._messages: list[ModelMessage] = []
        self._downgrades: list[Downgrade] = []
        self._answer: ModelResponse | None = None
        """The latest finished turn; unset while the next one is being written."""
        self._reasks = 0

    def so_far(self) -> ModelResponse:
        """The run as it stands, with a history that the next turn accepts."""
        turn = self._attempts.turn
        if self._answer is not None:
            return self._totalled(self._answer.model_copy())
        return self._totalled(
            turn.response(failed=True) if turn else ModelResponse(finish_reason="incomplete")
        )

    async def result(self) -> ModelResponse:
        async for _ in self.batches():
            pass
        assert self._answer is not None
        return self._answer

    def whole_text(self) -> str:
        """The finished run's answer. Raises where a bare string would hide that it is not whole."""
        response, call = self.so_far(), self.plan.call
        reason, raw = response.finish_reason, response.raw_finish_reason
        limited = call and call.request.max_output_tokens and "context" not in str(raw)
        if reason == "stop" or (reason == "length" and limited):
            return response.content
        cure = (
            " Shorten the prompt, or set max_output_tokens to accept a cut answer."
            if reason == "length"
            else ""
        )
        error = IncompleteAnswerError(
            f"{response.provider}:{response.model} gave no whole answer: it ended with {reason!r} "
            f"({response.refusal or raw}).{cure}"
        )
        error.partial = response
        raise error

    async def batches(self) -> Batches:
        """Events come in batches, so that a burst of tokens passes each layer once."""
        target = self._route.provider.target
        yield [StartEvent(self.id, target.provider, target.model)]
        try:
            while True:
                async with aclosing(self._model_turn()) as turn:
                    async for events in turn:
                        yield events
                assert self._answer is not None
                if (reask := self._check_output(self._answer)) is None:
                    break
                yield [reask]
                self.plan = self._route.plan(self._next_request(), stream=self.stream)
        except PravalError as error:
            error.partial = self.so_far()
            raise
        yield [FinalEvent(self._totalled(self._answer))]

    async def _model_turn(self) -> Batches:
        self._answer = None
        partials = Partials(self._output) if self._output and self.stream else None
        if changes := self._new_downgrades(self.plan):
            yield changes
        for leg in range(MAX_CONTINUATIONS + 1):
            async with aclosing(self._attempts.call(self.plan)) as call:
                async for events in call:
                    if partials:
                        partials.add_to(events)
                    yield events
            turn = self._attempts.turn
            assert turn is not None
            events = [UsageEvent(turn.usage, turn.provider, turn.model)] if turn.usage.total_tokens else []
            if not turn.continuation:
                break
            if leg < MAX_CONTINUATIONS:
                yield events
                self.plan = self._route.plan(self._next_request(), stream=self.stream, earlier=turn)
            else:
                turn.finish = "other"

        assert turn is not None
        answer = turn.response()
        self._check_calls(answer)
        self._answer = answer
        self._messages += answer.messages
        if turn.unstreamed:
            change = Downgrade(setting="stream", action="emulate", reason="The server did not stream.")
            events += self._report([change])
        if partials:
            partials.flush_to(events)
        yield [*map(ToolCallEvent, answer.tool_calls), *events]

    def _next_request(self) -> ModelRequest:
        return self._request.model_copy(update={"messages": self._request.messages + self._messages})

    def _new_downgrades(self, plan: Plan) -> list[ModelEvent]:
        return self._report(list(plan.downgrades)) if plan.downgrades else []

    def _report(self, changes: list[Downgrade]) -> list[ModelEvent]:
        new = [change for change in changes if change not in self._downgrades]
        self._downgrades += new
        for change in new:
            log.info("Downgrade (%s %s): %s", change.action, change.setting, change.reason)
        return [DowngradeEvent(change.setting, change.action, change.reason) for change in new]

    def _check_calls(self, answer: ModelResponse) -> None:
        assert self.plan.call is not None
        choice, called = self.plan.call.request.tool_choice, [call.name for call in answer.tool_calls]
        if choice and choice != "auto" and answer.finish_reason not in ("refusal", "content_filter"):
            kept = (
                not called
                if choice == "none"
                else called and (choice == "required" or set(called) == {choice})
            )
            if not kept:
                did = f"called {', '.join(called)}" if called else f"made no call ({answer.finish_reason})"
                raise ToolChoiceError(
                    f"tool_choice was {choice!r}, but {answer.provider}:{answer.model} {did}. "
                    "Use a model and server that enforce it."
                )
        for call in answer.tool_calls:
            if call.malformed_arguments is not None:
                raise InvalidResponseError(f"The arguments of a call to {call.name!r} are not a JSON object.")

    def _check_output(self, answer: ModelResponse) -> RetryEvent | None:
        """Parse the answer. If it is invalid and may be asked for again, add that turn and say so."""
        if self._output is None or answer.tool_calls:
            return None
        if answer.finish_reason != "stop":
            cure = " Raise max_output_tokens." if answer.finish_reason == "length" else ""
            raise StructuredOutputError(
                f"The answer ended with {answer.finish_reason!r}, so it is not whole.{cure}"
            )
        try:
            answer.parsed = self._output.parse(answer.content)
        except ValueError as error:
            problem = str(error)
        else:
            return None
        if self._reasks >= self._request.max_reasks:
            raise StructuredOutputError(f"The answer does not fit response_schema: {problem}")
        self._reasks += 1
        correction = f"That answer does not fit the schema: {problem}\nReply with the corrected JSON alone."
        self._messages.append(ModelMessage(role="user", content=correction))
        return RetryEvent("reask", self._reasks + 1, 0.0, problem, answer.provider, answer.model)

    def _totalled(self, response: ModelResponse) -> ModelResponse:
        # Through __dict__, since pydantic's __setattr__ is slow enough to show in a small call.
        totals = {"usage": self._attempts.usage, "run_id": self.id, "messages": list(self._messages)}
        response.__dict__.update(totals, downgrades=list(self._downgrades))
        response.model_fields_set.update(totals, ("downgrades",))
        return response
