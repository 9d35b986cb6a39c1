"""The methods of `ModelRuntime` that begin a run."""

from __future__ import annotations

from typing import Unpack, overload

from praval.models import ModelResponse, RequestOptions
from praval.models.options import TypedOptions
from praval.models.response import Parsed
from praval.runtime.local_tools import sync_form_with_tools
from praval.runtime.run import Run
from praval.runtime.runs import Prompt, Runs
from praval.runtime.stream import EventStream
from praval.runtime.sync_stream import SyncEventStream


class ChatMethods:
    """Each takes the same request, and they differ in how the answer is handed back."""

    runs: Runs

    @overload
    async def ainvoke(
        self, request: Prompt, **options: Unpack[TypedOptions[Parsed]]
    ) -> ModelResponse[Parsed]: ...
    @overload
    async def ainvoke(self, request: Prompt, **options: Unpack[RequestOptions]) -> ModelResponse: ...
    async def ainvoke(self, request: Prompt, **options: Unpack[RequestOptions]) -> ModelResponse:
        """Ask the model, run the tools that it calls, and return its last answer.

        Args:
            request: A user's message, a list of messages, or a `ModelRequest`.
            **options: Fields of the request, such as `tools`, `response_schema` or `max_output_tokens`.
                `RequestOptions` describes each.

        Returns:
            The last turn, with the messages and usage of the whole run. Its `finish_reason` says whether
            the answer is whole, and its `parsed` has the type of `response_schema`.

        Raises:
            InvalidRequestError: The request is invalid, or this model cannot do it. Nothing was sent.
            ProviderError: The provider failed, and retries and fallbacks did not help.
            StructuredOutputError: The answer does not fit `response_schema`, even after re-asks.
            ToolRoundLimitError: The model was still calling tools after `max_tool_rounds`.
            BudgetExceededError: The runtime's budget is used up.
            InterventionRequired: The run has paused for a person. Decide, then `resume` it.

        Example:
            ```python
            response = await runtime.ainvoke("Describe Paris.", response_schema=City)
            print(response.parsed.name, response.cost)
            ```
        """
        return await self.runs.new(request, options, stream=False).result()

    invoke = sync_form_with_tools(ainvoke)

    async def agenerate_text(self, request: Prompt, **options: Unpack[RequestOptions]) -> str:
        """Ask the model, run the tools that it calls, and return only the text of its answer.

        Args:
            request: A user's message, a list of messages, or a `ModelRequest`.
            **options: Fields of the request. `RequestOptions` describes each.

        Returns:
            The text. It is whole, unless a `max_output_tokens` that you set has cut it.

        Raises:
            IncompleteAnswerError: The answer was refused, filtered or cut by another limit, which a string
                could not show.
            PravalError: Any error of `invoke`.

        Example:
            ```python
            print(await runtime.agenerate_text("Name a river."))
            ```
        """
        driver = self.runs.new(request, options, stream=False)
        await driver.result()
        return driver.whole_text()

    generate_text = sync_form_with_tools(agenerate_text)

    @overload
    def astream(self, request: Prompt, **options: Unpack[TypedOptions[Parsed]]) -> EventStream[Parsed]: ...
    @overload
    def astream(self, request: Prompt, **options: Unpack[RequestOptions]) -> EventStream: ...
    def astream(self, request: Prompt, **options: Unpack[RequestOptions]) -> EventStream:
        """Ask the model, and read the run's events as they happen.

        Args:
            request: A user's message, a list of messages, or a `ModelRequest`.
            **options: Fields of the request. `RequestOptions` describes each.

        Returns:
            A stream for `async for` or `async with`. It gives one `start`, other events, and one `final`
            with the response. Nothing is sent until it is read, and leaving it closes the request.

        Raises:
            InvalidRequestError: Here, if the request is invalid or this model cannot do it.
            PravalError: From the loop, in place of `final`, as from `invoke`. A pause is no error here,
                but an `approval_required` event.

        Example:
            ```python
            async for event in runtime.astream("Tell a story."):
                if event.type == "delta":
                    print(event.delta, end="")
            ```
        """
        return EventStream(self.runs.new(request, options, stream=True))

    @overload
    def stream(self, request: Prompt, **options: Unpack[TypedOptions[Parsed]]) -> SyncEventStream[Parsed]: ...
    @overload
    def stream(self, request: Prompt, **options: Unpack[RequestOptions]) -> SyncEventStream: ...
    def stream(self, request: Prompt, **options: Unpack[RequestOptions]) -> SyncEventStream:
        """Ask the model from sync code, and read the run's events as they happen.

        Args:
            request: A user's message, a list of messages, or a `ModelRequest`.
            **options: Fields of the request. `RequestOptions` describes each.

        Returns:
            A stream for `for` or `with`, which gives the events of `astream`. Ctrl-C cancels it.

        Raises:
            InvalidRequestError: Here, if the request is invalid or this model cannot do it.
            PravalError: From the loop, in place of `final`, as from `astream`.

        Example:
            ```python
            for event in runtime.stream("Tell a story."):
                if event.type == "delta":
                    print(event.delta, end="")
            ```
        """
        return SyncEventStream(self.runs.new(request, options, stream=True))

    @overload
    def prepare(self, request: Prompt, **options: Unpack[TypedOptions[Parsed]]) -> Run[Parsed]: ...
    @overload
    def prepare(self, request: Prompt, **options: Unpack[RequestOptions]) -> Run: ...
    def prepare(self, request: Prompt, **options: Unpack[RequestOptions]) -> Run:
        """Do what `invoke` does in two steps, so that the run so far can be read after a cancel.

        Args:
            request: A user's message, a list of messages, or a `ModelRequest`.
            **options: Fields of the request. `RequestOptions` describes each.

        Returns:
            A run that has been validated and not yet sent. Its `aresult()` or `result()` sends it.

        Raises:
            InvalidRequestError: The request is invalid, or this model cannot do it.

        Example:
            ```python
            run = runtime.prepare(history, tools=[stock])
            with anyio.move_on_after(30):
                await run.aresult()
            history += run.partial.messages
            ```
        """
        return Run(self.runs.new(request, options, stream=False))
