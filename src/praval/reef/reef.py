"""`Reef`: the one way that agents talk to each other."""

import os
import re
import threading
from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager
from contextvars import copy_context
from functools import partial, wraps
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

import anyio

from praval._background import SYNC_CALLS
from praval._portal import Stay
from praval.errors import ConfigurationError, HandlerError, ReefError, ReefTimeoutError, ToolError
from praval.models.settings import require_positive, require_redis
from praval.reef.answers import AgentAnswer, tool_result_of, value_of, whole_of
from praval.reef.carrier import Answer, Carrier
from praval.reef.handlers import Handler, OnFailure, Subscriber, new_spore, own_name
from praval.reef.home import Home
from praval.reef.in_process import InProcess
from praval.reef.payloads import write_payload
from praval.reef.serving import AgentSubscriber, Servable, count_for
from praval.reef.spore import Failure
from praval.run.nesting import current_outer_call
from praval.tools import Tool
from praval.tools.results import OutcomeUnknown

P = ParamSpec("P")
T = TypeVar("T")

_LONGEST_NAME = 200
_LONGEST_TOOL_NAME = 64


class Subscription:
    """A handler's place on a Reef, with its `name` and `channels`. `Reef.subscribe` gives one."""

    def __init__(self, name: str, channels: Collection[str], end: Callable[[], Awaitable[None]]) -> None:
        self.name = name
        self.channels = channels
        self._end = end

    async def cancel(self) -> None:
        """Take no more messages, and leave the channels. A handler that is running finishes."""
        await self._end()


class Reef:
    """Mailboxes for named agents, in one process or across machines.

    Use it in `async with`, which owns the handlers' tasks. Leaving the block waits for them, and an error
    cancels them. Its methods work from any loop, and `sync` has them for sync code. Outside the block, or
    while Redis is down, they raise `ReefError`.

    Args:
        url: A Redis URL, to span machines. Without one, messages stay in this process.
        mailbox_size: How many messages wait for one name before its senders must wait.
        on_failure: A function, sync or async, that gets a `Failure` whenever a handler here raises.
        namespace: On Redis, it keeps this Reef apart from others on the same server.
        takeover_after: On Redis, the seconds after which another worker takes a dead worker's message.
        max_deliveries: On Redis, how many workers may die on one message before it is set aside.

    Example:
        ```python
        async with Reef() as reef:
            await reef.serve(expert)
            print(await reef.request("expert", "Where is Lyon?"))
        ```
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        mailbox_size: int = 1000,
        on_failure: OnFailure | None = None,
        namespace: str = "default",
        takeover_after: float = 30.0,
        max_deliveries: int = 3,
    ) -> None:
        self.mailbox_size = mailbox_size
        self.takeover_after = takeover_after
        self.max_deliveries = max_deliveries
        require_positive(self, "mailbox_size", "takeover_after", "max_deliveries", optional=False)
        self._carrier: Carrier = InProcess(mailbox_size)
        if url is not None:
            require_redis(url, "Reef(url)")
            from praval.reef.on_redis import OnRedis  # It needs redis, which is an extra.

            self._carrier = OnRedis(url, _checked(namespace), mailbox_size, takeover_after, max_deliveries)
        self._on_failure = on_failure
        self._home = Home(self._carrier)
        self._block: AbstractAsyncContextManager[None] | None = None

    async def __aenter__(self) -> Self:
        if self._block is not None:
            raise ReefError("A Reef is entered once. Make another.")
        self._block = self._home.opened()
        await self._block.__aenter__()
        return self

    async def __aexit__(self, *exception: Any) -> bool | None:
        assert self._block is not None
        return await self._block.__aexit__(*exception)

    @property
    def sync(self) -> "BlockingReef":
        """The same methods for sync handlers and tools. A sync program writes `with Reef().sync as reef:`."""
        return BlockingReef(self, self._home)

    async def subscribe(
        self, name: str, handler: Handler, *, channels: Collection[str] = (), concurrency: int = 1
    ) -> Subscription:
        """Run `handler` on each message for `name`. Subscribers of one name share its messages.

        Args:
            name: The mailbox to read, in 1 to 200 printable characters.
            handler: A function, sync or async, of one `Spore`. What it returns is the reply to a request.
                If it raises, the message is set aside and not retried.
            channels: Those whose broadcasts `name` gets.
            concurrency: How many messages are handled at once. With 1, they are handled in order.

        Returns:
            The subscription, which lasts until its `cancel()` or the end of the Reef's block.
        """
        if not callable(handler):
            raise ConfigurationError("subscribe needs a function as its handler. For an agent, use serve.")
        subscriber = Subscriber(name, handler, self._carrier, self._on_failure)
        return await self._add(subscriber, channels, concurrency)

    async def serve(
        self, agent: Servable, *, channels: Collection[str] = (), concurrency: int = 1
    ) -> Subscription:
        """Subscribe an agent under its name. Each message is a turn, and the reply is its answer.

        A turn that a tool asks for is a run inside that tool. Its usage and trace join the asker's. In one
        process, the asker's budgets and cancels hold for it too, and its pause pauses the asker.

        Args:
            agent: An `Agent`.
            channels: Those whose broadcasts it gets.
            concurrency: How many turns it takes at once.

        Returns:
            The subscription, as from `subscribe`.

        Example:
            ```python
            await reef.serve(expert)
            guide = Agent("guide", runtime, tools=[reef.tool_for("expert", "Ask about places.")])
            ```
        """
        if not hasattr(agent, "agenerate"):
            raise ConfigurationError("serve needs an Agent. For a function, use subscribe.")
        return await self._add(AgentSubscriber(agent, self._carrier, self._on_failure), channels, concurrency)

    async def _add(self, subscriber: Subscriber, channels: Collection[str], concurrency: int) -> Subscription:
        name = _checked(subscriber.name)
        if concurrency < 1:
            raise ConfigurationError("A subscription needs a concurrency above zero.")
        if isinstance(channels, str):
            channels = [channels]
        channels = [_checked(channel) for channel in channels]
        await self._home.run(partial(self._home.subscribe, subscriber, channels, concurrency))
        unsubscribe = partial(self._home.unsubscribe, subscriber, channels)
        return Subscription(name, channels, partial(self._home.run, unsubscribe))

    async def send(
        self, to: str, payload: Any, *, sender: str | None = None, timeout: float | None = 300
    ) -> str:
        """Put a message in a mailbox, even before anybody has subscribed to it.

        Args:
            to: The recipient's name.
            payload: A JSON value of at most 16 MiB.
            sender: The name to send as. Inside a handler, the default is the handler's own.
            timeout: The seconds to wait for room in a full mailbox.

        Returns:
            The message's id.

        Raises:
            ReefTimeoutError: The mailbox stayed full, and the message was not sent.
            ReefError: JSON cannot hold the payload.
        """
        spore = new_spore(_checked(to), write_payload(payload), sender)
        await self._home.run(partial(self._home.deliver, [spore], timeout))
        return spore.id

    async def broadcast(
        self, channel: str, payload: Any, *, sender: str | None = None, timeout: float | None = 300
    ) -> list[str]:
        """Send to every name on `channel` but the sender. The other arguments are those of `send`.

        Returns:
            The names that got the message.

        Raises:
            ReefTimeoutError: Some mailboxes stayed full. It names them, and all others got the message.
        """
        written = write_payload(payload)
        sender = sender or own_name()
        members = await self._home.run(partial(self._carrier.members, _checked(channel)))
        recipients = [name for name in members if name != sender]
        spores = [new_spore(name, written, sender, channel=channel) for name in recipients]
        await self._home.run(partial(self._home.deliver, spores, timeout))
        return recipients

    async def request(
        self, to: str, payload: Any, *, sender: str | None = None, timeout: float | None = 60
    ) -> Any:
        """Send a message and wait up to `timeout` for its reply. The other arguments are those of `send`.

        Returns:
            What the handler returned, as a JSON value. A served agent gives its text alone.

        Raises:
            HandlerError: The handler raised, or a served agent answered with media alone, which `ask` gives.
            InterventionRequired: Only inside a tool: an agent that is served in this process has paused.
            ReefTimeoutError: No reply came in time. The handler may still run.
        """
        return value_of(await self._reply_of(to, payload, sender, timeout), to)

    async def ask(
        self, to: str, payload: Any, *, sender: str | None = None, timeout: float | None = 60
    ) -> AgentAnswer:
        """Send a served agent a request, and get all of its answer. The arguments are those of `request`.

        Returns:
            The answer's `content`, `citations`, `media` and `unknown_content`.

        Raises:
            HandlerError: The agent gave no whole answer, or one of more than 16 MiB.
            ReefTimeoutError: No reply came in time. The agent may still run.

        Example:
            ```python
            [picture] = (await reef.ask("painter", "Draw an otter.")).media
            ```
        """
        return whole_of(await self._reply_of(to, payload, sender, timeout), to)

    async def _reply_of(self, to: str, payload: Any, sender: str | None, timeout: float | None) -> Answer:
        spore = new_spore(_checked(to), write_payload(payload), sender, reply_to=os.urandom(12).hex())
        with anyio.move_on_after(timeout):
            answer = await self._home.run(partial(self._carrier.request, spore))
            if spore.sent_from is not None and "attempts" in answer:
                await count_for(spore.sent_from, answer)
            if "pause" in answer:
                raise answer["pause"]
            if "error" in answer:
                raise HandlerError(f"{to} could not answer. {answer['error']}")
            return answer
        raise ReefTimeoutError(
            f"{to} did not reply in {timeout:g} s. Check that it has subscribed, or wait longer."
        )

    async def wait_until_quiet(self, timeout: float | None = None) -> None:
        """Return once every mailbox is empty and no handler is running.

        Raises:
            ReefTimeoutError: That had not come about after `timeout` seconds.
            ReefError: A handler called this, or in one process, messages wait for a name with no subscriber.
        """
        if own_name() is not None:
            raise ReefError("A handler cannot wait until all is quiet, since it would wait for itself.")
        with anyio.move_on_after(timeout):
            return await self._home.run(self._carrier.until_quiet)
        raise ReefTimeoutError(f"Messages were still waiting or being handled after {timeout:g} s.")

    async def failures(self) -> list[Failure]:
        """List the latest messages that were set aside because they could not be handled.

        Returns:
            Each message with the reason, oldest first.
        """
        return await self._home.run(self._carrier.failures)

    def tool_for(self, agent: str, description: str, *, timeout: float | None = 300) -> Tool[Any]:
        """Make a tool, `ask_<agent>`, with which a model sends that agent a request.

        Args:
            agent: The name that the agent has subscribed to.
            description: What the model is told of the tool, such as which questions the agent can answer.
            timeout: The seconds to wait for a reply. Then the model is told that the outcome is unknown.

        Example:
            ```python
            guide = Agent("guide", runtime, tools=[reef.tool_for("expert", "Ask about places.")])
            ```
        """

        async def ask(message: str) -> Any:
            if call := current_outer_call():
                call.is_reentrant = True  # Only a served agent can pause it, and that goes on from its log.
            try:
                return tool_result_of(await self._reply_of(agent, message, None, timeout), agent)
            except ReefTimeoutError as error:
                raise OutcomeUnknown(
                    f"{agent} has not replied, and may still act: outcome unknown."
                ) from error
            except HandlerError as error:
                raise ToolError(str(error)) from error

        name = re.sub(r"[^A-Za-z0-9_-]", "_", f"ask_{agent}")[:_LONGEST_TOOL_NAME]
        return Tool(ask, name=name, description=description)


class BlockingSubscription(NamedTuple):
    """A `Subscription` for sync code."""

    name: str
    channels: Collection[str]
    cancel: Callable[[], None]


class BlockingReef:
    """A Reef's methods for sync code. Ctrl-C cancels a call, and leaves the Reef working.

    Example:
        ```python
        with Reef().sync as reef:  # This opens the Reef on the loop that runs sync calls.
            reef.subscribe("double", lambda spore: 2 * spore.payload)
            print(reef.request("double", 21))
        ```
    """

    def __init__(self, reef: Reef, home: Home) -> None:
        self._reef = reef
        self._home = home
        self._stay: Stay[Reef] | None = None
        self.send = self._blocking(reef.send)
        self.broadcast = self._blocking(reef.broadcast)
        self.request = self._blocking(reef.request)
        self.ask = self._blocking(reef.ask)
        self.wait_until_quiet = self._blocking(reef.wait_until_quiet)
        self.failures = self._blocking(reef.failures)
        self.tool_for = reef.tool_for

    def subscribe(
        self, name: str, handler: Handler, *, channels: Collection[str] = (), concurrency: int = 1
    ) -> BlockingSubscription:
        """The sync form of `Reef.subscribe`."""
        subscribe = self._blocking(self._reef.subscribe)
        return self._for_sync_code(subscribe(name, handler, channels=channels, concurrency=concurrency))

    def serve(
        self, agent: Servable, *, channels: Collection[str] = (), concurrency: int = 1
    ) -> BlockingSubscription:
        """The sync form of `Reef.serve`."""
        serve = self._blocking(self._reef.serve)
        return self._for_sync_code(serve(agent, channels=channels, concurrency=concurrency))

    def _for_sync_code(self, subscription: Subscription) -> BlockingSubscription:
        return BlockingSubscription(
            subscription.name, subscription.channels, self._blocking(subscription.cancel)
        )

    def _blocking(self, method: Callable[P, Awaitable[T]]) -> Callable[P, T]:
        @wraps(method)
        def blocking(*args: P.args, **kwargs: P.kwargs) -> T:
            portal = self._home.portal
            if portal is not None and portal.is_open and portal.thread is threading.current_thread():
                raise ReefError("reef.sync would block the Reef's own loop here. Await the method instead.")
            return SYNC_CALLS.call(partial(method, *args, **kwargs))

        return blocking

    def __enter__(self) -> Self:
        self._stay = Stay(SYNC_CALLS.portal(), self._reef, copy_context())
        self._stay.enter()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        assert self._stay is not None
        if kind is None:
            self._stay.leave()
        else:
            self._stay.cancel()


def _checked(name: str) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        raise ConfigurationError(
            f"The name of an agent or channel must be 1 to {_LONGEST_NAME} printable characters."
        )
    return name
