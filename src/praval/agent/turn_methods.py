"""The methods of `Agent` that take a turn, or go on with a paused one.

Those that give a response have three overloads. Without a `response_schema`, the answer has the type of the
agent's own. With one that is a type, it has that type. With any other, it is `Any`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar, Unpack, overload

from praval.agent.stored_memory import StoredMemory
from praval.agent.turn_maker import TurnMaker
from praval.conversations.conversation import Conversation
from praval.models import ContentPart, ModelMessage, ModelResponse, RequestOptions, ResumeOptions
from praval.models.options import CommonOptions, CommonResumeOptions, TypedOptions, TypedResumeOptions
from praval.models.request import ToolLike
from praval.models.response import Parsed
from praval.run.driver import Driver
from praval.runtime.local_tools import remember_types_of, sync_form_with_tools
from praval.runtime.model_runtime import ModelRuntime
from praval.runtime.stream import EventStream
from praval.runtime.sync_stream import SyncEventStream

Other = TypeVar("Other")

UserInput = str | Sequence[str | ContentPart] | Sequence[ModelMessage | Mapping[str, Any]]
"""What the user says, as text or as parts; or whole messages, such as the results of your own tools."""


class TurnMethods(Generic[Parsed]):
    """Each starts a run of the runtime with the agent's history, tools and fields."""

    name: str
    runtime: ModelRuntime
    system_message: str | None
    tools: list[ToolLike]
    _conversation: Conversation | StoredMemory
    _defaults: dict[str, Any]

    async def achat(self, message: UserInput, **options: Unpack[RequestOptions]) -> str:
        """Take a turn, and return only the text of the answer.

        Args:
            message: What the user says, as text or as parts. Or whole messages, such as the results of
                calls to your own `ToolSpec`s.
            **options: Request fields for this turn, in place of the agent's. See `RequestOptions`.

        Returns:
            The text. It is whole, unless a `max_output_tokens` that you set has cut it.

        Raises:
            IncompleteAnswerError: The answer was refused, filtered or cut by another limit.
            PravalError: Any error of `generate`.

        Example:
            ```python
            print(await agent.achat("Is B7 in stock?"))
            ```
        """
        driver = self._new(message, options, stream=False)
        await driver.result()
        return driver.whole_text()

    chat = sync_form_with_tools(achat)

    @overload
    async def agenerate(
        self, message: UserInput, **options: Unpack[CommonOptions]
    ) -> ModelResponse[Parsed]: ...
    @overload
    async def agenerate(
        self, message: UserInput, **options: Unpack[TypedOptions[Other]]
    ) -> ModelResponse[Other]: ...
    @overload
    async def agenerate(self, message: UserInput, **options: Unpack[RequestOptions]) -> ModelResponse: ...
    async def agenerate(self, message: UserInput, **options: Unpack[RequestOptions]) -> ModelResponse:
        """Take a turn, and return the whole response. The turn joins `history` when it ends.

        Args:
            message: What the user says, as text or as parts. Or whole messages, such as the results of
                calls to your own `ToolSpec`s.
            **options: Request fields for this turn, in place of the agent's. See `RequestOptions`.

        Returns:
            The model's last answer, with the messages and usage of this turn. Its `parsed` has the type of
            the turn's `response_schema`, or else of the agent's.

        Raises:
            InterventionRequired: The turn has paused for a person. Decide, then `resume` it.
            PravalError: Any other error of `ModelRuntime.invoke`. The turn is then kept only if it made
                calls, so that none is made again.

        Example:
            ```python
            response = await agent.agenerate("Describe Paris.", response_schema=City)
            print(response.parsed.name)
            ```
        """
        return await self._new(message, options, stream=False).result()

    generate = sync_form_with_tools(agenerate)

    @overload
    def astream(self, message: UserInput, **options: Unpack[CommonOptions]) -> EventStream[Parsed]: ...
    @overload
    def astream(self, message: UserInput, **options: Unpack[TypedOptions[Other]]) -> EventStream[Other]: ...
    @overload
    def astream(self, message: UserInput, **options: Unpack[RequestOptions]) -> EventStream: ...
    def astream(self, message: UserInput, **options: Unpack[RequestOptions]) -> EventStream:
        """Take a turn, and read its events as they happen.

        Args:
            message: What the user says, as text or as parts. Or whole messages, such as the results of
                calls to your own `ToolSpec`s.
            **options: Request fields for this turn, in place of the agent's. See `RequestOptions`.

        Returns:
            A stream like that of `ModelRuntime.astream`. A turn that you leave early is kept only if it
            made calls.

        Raises:
            InvalidRequestError: Here, if the request is invalid or the model cannot do it.
            PravalError: From the loop, as from `generate`. A pause is an `approval_required` event instead.

        Example:
            ```python
            async for event in agent.astream("Is B7 in stock?"):
                if event.type == "delta":
                    print(event.delta, end="")
            ```
        """
        return EventStream(self._new(message, options, stream=True))

    @overload
    def stream(self, message: UserInput, **options: Unpack[CommonOptions]) -> SyncEventStream[Parsed]: ...
    @overload
    def stream(
        self, message: UserInput, **options: Unpack[TypedOptions[Other]]
    ) -> SyncEventStream[Other]: ...
    @overload
    def stream(self, message: UserInput, **options: Unpack[RequestOptions]) -> SyncEventStream: ...
    def stream(self, message: UserInput, **options: Unpack[RequestOptions]) -> SyncEventStream:
        """Take a turn from sync code, and read its events as they happen.

        Args:
            message: What the user says, as text or as parts. Or whole messages, such as the results of
                calls to your own `ToolSpec`s.
            **options: Request fields for this turn, in place of the agent's. See `RequestOptions`.

        Returns:
            A stream for `for` or `with`, which gives the events of `astream`.

        Raises:
            InvalidRequestError: Here, if the request is invalid or the model cannot do it.
            PravalError: From the loop, as from `astream`.

        Example:
            ```python
            for event in agent.stream("Is B7 in stock?"):
                if event.type == "delta":
                    print(event.delta, end="")
            ```
        """
        return SyncEventStream(self._new(message, options, stream=True))

    @overload
    async def aresume(self, run_id: str, **options: Unpack[CommonResumeOptions]) -> ModelResponse[Parsed]: ...
    @overload
    async def aresume(
        self, run_id: str, **options: Unpack[TypedResumeOptions[Other]]
    ) -> ModelResponse[Other]: ...
    @overload
    async def aresume(self, run_id: str, **options: Unpack[ResumeOptions]) -> ModelResponse: ...
    async def aresume(self, run_id: str, **options: Unpack[ResumeOptions]) -> ModelResponse:
        """Go on with a paused turn, which is then replaced in `history`.

        An agent of the same name with no history, in any process, gets the conversation back from the store.

        Args:
            run_id: From `InterventionRequired`, an `approval_required` event or `resumable()`.
            **options: As for `ModelRuntime.resume`. The agent's own tools and fields need not be passed,
                but `tools`, `response_schema` and `deps` that were given for this turn alone must be.

        Returns:
            The model's last answer, with the messages and usage of the whole turn.

        Raises:
            InterventionRequired: A call still waits for a person, or the turn has paused again.
            PravalError: Any other error of `ModelRuntime.resume`.

        Example:
            ```python
            response = await agent.aresume(run_id)
            ```
        """
        return await self._resumed(run_id, options, stream=False).result()

    resume = sync_form_with_tools(aresume)

    @overload
    def aresume_stream(self, run_id: str, **options: Unpack[CommonResumeOptions]) -> EventStream[Parsed]: ...
    @overload
    def aresume_stream(
        self, run_id: str, **options: Unpack[TypedResumeOptions[Other]]
    ) -> EventStream[Other]: ...
    @overload
    def aresume_stream(self, run_id: str, **options: Unpack[ResumeOptions]) -> EventStream: ...
    def aresume_stream(self, run_id: str, **options: Unpack[ResumeOptions]) -> EventStream:
        """Go on with a paused turn, and read its events as they happen.

        Args:
            run_id: The turn's run, as for `resume`.
            **options: Fields that replace the turn's own, as for `resume`.

        Returns:
            A stream like that of `astream`.

        Raises:
            PravalError: From the loop, as from `resume`. A pause is an `approval_required` event instead.

        Example:
            ```python
            async for event in agent.aresume_stream(run_id):
                print(event.type)
            ```
        """
        return EventStream(self._resumed(run_id, options, stream=True))

    @overload
    def resume_stream(
        self, run_id: str, **options: Unpack[CommonResumeOptions]
    ) -> SyncEventStream[Parsed]: ...
    @overload
    def resume_stream(
        self, run_id: str, **options: Unpack[TypedResumeOptions[Other]]
    ) -> SyncEventStream[Other]: ...
    @overload
    def resume_stream(self, run_id: str, **options: Unpack[ResumeOptions]) -> SyncEventStream: ...
    def resume_stream(self, run_id: str, **options: Unpack[ResumeOptions]) -> SyncEventStream:
        """Go on with a paused turn from sync code, and read its events as they happen.

        Args:
            run_id: The turn's run, as for `resume`.
            **options: Fields that replace the turn's own, as for `resume`.

        Returns:
            A stream like that of `stream`.

        Raises:
            PravalError: From the loop, as from `resume`. A pause is an `approval_required` event instead.

        Example:
            ```python
            for event in agent.resume_stream(run_id):
                print(event.type)
            ```
        """
        remember_types_of(options.get("tools", self.tools))
        return SyncEventStream(self._resumed(run_id, options, stream=True))

    @property
    def turn_maker(self) -> TurnMaker:
        """It is for Praval's own modules, and is no part of the public API."""
        return TurnMaker(self.name, self.system_message, self.tools, self._defaults, self._conversation)

    def _new(self, message: UserInput, options: Mapping[str, Any], *, stream: bool) -> Driver:
        turns = self.turn_maker
        link, messages = turns.new(message, options)
        return self.runtime.runs.new(messages, turns.fields(options), stream=stream, link=link)

    def _resumed(self, run_id: str, options: Mapping[str, Any], *, stream: bool) -> Driver:
        return self.runtime.runs.resumed(run_id, options, stream=stream, link=self.turn_maker.resumed())
