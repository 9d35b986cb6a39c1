"""`Agent`: a name, a system message, tools and a history. The runtime does everything else."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self, Unpack, cast, overload

from pydantic import BaseModel

from praval._forms import async_form
from praval.agent.options import AgentOptions, TypedAgentOptions
from praval.agent.stored_memory import StoredMemory
from praval.agent.turn_methods import TurnMethods
from praval.approvals.forwarding import HasApprovals
from praval.conversations.conversation import Conversation
from praval.conversations.saved import HistoryFiles
from praval.durable.methods import DurableMethods
from praval.errors import ConfigurationError
from praval.models import Adapter, ModelMessage, ModelRequest
from praval.models.any_hooks import checked_hooks
from praval.models.names import checked_name
from praval.models.response import Parsed
from praval.runtime.model_runtime import ModelRuntime

Model = str | Adapter | ModelRuntime


class Agent(TurnMethods[Parsed], DurableMethods, HasApprovals):
    """A conversation with a model: a name, a system message, tools and a history around a runtime.

    With `response_schema=City` it is an `Agent[City]`, and its answers have that type.

    Args:
        name: It names the agent in traces, and in the store, where its paused turns belong to it.
        model: `"provider:model"`, an adapter, or a runtime that it shares with others.
        system_message: It goes before the history in every turn.
        conversation: The name under which the store keeps its history, within the runtime's tenant. Each
            turn is then a durable run. By default the history is in memory.
        **options: `tools` and other request fields for every turn, which `RequestOptions` describes. Unless
            `model` is a runtime, also any option of `ModelRuntime`. A `cache` goes with either.

    Raises:
        ConfigurationError: An option is wrong, or is for a runtime that exists already.

    Example:
        ```python
        agent = Agent("clerk", "anthropic:claude-sonnet-5-6", system_message="Be brief.", tools=[stock])
        print(agent.chat("Is B7 in stock?"))
        print(agent.chat("And C2?"))
        ```
    """

    @overload
    def __init__(
        self,
        name: str,
        model: Model,
        *,
        system_message: str | None = None,
        conversation: str | None = None,
        **options: Unpack[TypedAgentOptions[Parsed]],
    ) -> None: ...
    @overload
    def __init__(
        self: Agent[Any],
        name: str,
        model: Model,
        *,
        system_message: str | None = None,
        conversation: str | None = None,
        **options: Unpack[AgentOptions],
    ) -> None: ...
    def __init__(
        self,
        name: str,
        model: Model,
        *,
        system_message: str | None = None,
        conversation: str | None = None,
        **options: Any,
    ) -> None:
        for keyword in ("messages", "history"):
            if keyword in options:
                raise ConfigurationError(
                    f"An agent takes no `{keyword}`. Assign earlier turns to agent.history."
                )
        if options.get("run_id") is not None:
            raise ConfigurationError(
                "A run_id names one turn. Pass it to that turn, or pass conversation= here."
            )
        self.name = name
        self.conversation = conversation
        """The name under which the store has its history, if it does. `for_conversation` gives another."""
        self.system_message = system_message
        self.tools = list(options.pop("tools", ()))
        """The tools of each turn that names none of its own."""

        if "hooks" in options:
            options["hooks"] = checked_hooks(options["hooks"])

        self._owns_runtime = not isinstance(model, ModelRuntime)
        request_fields = set(ModelRequest.model_fields)
        if self._owns_runtime:
            request_fields.remove("capabilities")  # It is also a runtime's option, and means that here.
        if not isinstance(options.get("cache"), bool | None):
            request_fields.remove("cache")
        self._defaults = {key: value for key, value in options.items() if key in request_fields}
        for_runtime = {key: value for key, value in options.items() if key not in request_fields}
        self.runtime = _runtime_for(model, for_runtime)
        """The `ModelRuntime` that the agent asks."""

        self.approvals = self.runtime.approvals
        self.store_location = self.runtime.store_location
        if conversation is None:
            self._conversation = Conversation()
        else:
            self._conversation = StoredMemory(self.store_location, checked_name("conversation", conversation))
        self._files = HistoryFiles()
        # These never touch the history, so they are the runtime's own.
        self.transcribe = self.runtime.transcribe
        self.atranscribe = self.runtime.atranscribe
        self.speak = self.runtime.speak
        self.aspeak = self.runtime.aspeak

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, {self.runtime!r})"

    @property
    def history(self) -> list[ModelMessage]:
        """The conversation, without the system message. Assign to it to begin with earlier turns.

        A turn joins it in one piece, when it ends. With a stored conversation this asks the store and
        gives a copy, so async code should use `ahistory`.
        """
        return self._conversation.history

    @history.setter
    def history(self, messages: Sequence[ModelMessage | Mapping[str, Any] | BaseModel]) -> None:
        # Other shapes are converted at the next use.
        self._conversation.history = cast("list[ModelMessage]", messages)

    async def ahistory(self) -> list[ModelMessage]:
        """Read the history without holding up the event loop.

        Returns:
            What `history` has. With a stored conversation, that includes the turns of other processes.

        Example:
            ```python
            print(len(await agent.ahistory()))
            ```
        """
        if isinstance(self._conversation, Conversation):
            return self.history
        return await self.store_location.call(lambda: self.history)

    def trim(self, keep_turns: int) -> None:
        """Drop the oldest turns, and any summary of them. Nothing else ever shortens the history.

        Args:
            keep_turns: How many of the latest turns stay, each with all its calls and results.

        Example:
            ```python
            agent.trim(keep_turns=10)
            ```
        """
        self._conversation.trim(keep_turns)

    atrim = async_form(trim)

    def for_conversation(self, name: str, *, tenant: str | None = None) -> Self:
        """Make an agent like this one for a stored conversation. It is cheap enough for each request.

        Args:
            name: The conversation, which begins with its first turn.
            tenant: Whose conversation it is. The default is the tenant of this agent's runtime.

        Returns:
            An agent with the same name, system message, tools and options. It never closes the runtime.

        Example:
            ```python
            print(agent.for_conversation("chat-42", tenant="acme").chat("Who am I?"))
            ```
        """
        runtime = self.runtime if tenant is None else self.runtime.with_options(tenant=tenant)
        return self._like_this(runtime, checked_name("conversation", name))

    def without_history(self) -> Self:
        """Make an agent like this one, with a new conversation of its own in memory.

        Returns:
            An agent with the same name, system message, tools and options. It shares the runtime, and
            never closes it.

        Example:
            ```python
            print(agent.without_history().chat("Who am I?"))
            ```
        """
        return self._like_this(self.runtime, None)

    def _like_this(self, runtime: ModelRuntime, conversation: str | None) -> Self:
        other = copy.copy(self)  # A copy, so that it keeps what a subclass has added.
        fields: dict[str, Any] = {
            "system_message": self.system_message,
            "tools": self.tools,
            **self._defaults,
        }
        Agent.__init__(other, self.name, runtime, conversation=conversation, **fields)
        return other

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the history and any summary of it, all or nothing, as JSON that only its owner can read.

        Args:
            path: The file.
            overwrite: Write even if that erases turns that another agent has saved there in the meantime.

        Raises:
            ConfigurationError: Such turns would be erased, or the file cannot be written.

        Example:
            ```python
            agent.save("history.json")
            ```
        """
        self._files.save(self._conversation.as_it_stands, path, overwrite=overwrite)

    asave = async_form(save)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Replace the history with a saved one.

        Args:
            path: A file that `save` wrote.

        Raises:
            ConfigurationError: The file cannot be read, or holds no history. The agent keeps its own.

        Example:
            ```python
            agent.load("history.json")
            ```
        """
        self._conversation.replace(*self._files.load(path))

    aload = async_form(load)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._owns_runtime:
            await self.runtime.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._owns_runtime:
            self.runtime.close()


def _runtime_for(model: Model, options: dict[str, Any]) -> ModelRuntime:
    if not isinstance(model, ModelRuntime):
        return ModelRuntime(model, **options)
    if others := [name for name in options if name != "cache"]:
        raise ConfigurationError(
            f"{', '.join(others)} is no request field. Set it on the runtime, or pass "
            "runtime.with_options(...) as the model."
        )
    return model.with_options(**options) if options else model
