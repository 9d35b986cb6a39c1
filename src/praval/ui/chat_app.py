"""The ASGI app that both protocols share: its routes, its lifespan, and who may ask."""

import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from difflib import get_close_matches
from functools import partial
from typing import Any, NamedTuple

import anyio
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from praval._json import Json, dumps
from praval.agent import Agent
from praval.errors import ConfigurationError, StoreError
from praval.ui.bodies import read_body, require_json, require_within
from praval.ui.chats import Chat, Watch
from praval.ui.refusals import RequestRefused
from praval.ui.relay import TurnRelay, TurnWriter
from praval.ui.shown import Disclosure, ShownTurn
from praval.ui.sse import ServerEvents
from praval.ui.submissions import Submission, checked_id
from praval.ui.visitors import Visitor, stored_name
from praval.workers import Worker

log = logging.getLogger("praval")

Identify = Callable[[Request], Visitor | Awaitable[Visitor | None] | None]

MAX_BODY_BYTES = 8 * 2**20
KEEP_ALIVE = 15.0

# Each answer is one user's, and says what is true only now.
_NOT_CACHED = {"cache-control": "no-store"}


class FrontEnd(NamedTuple):
    """All that differs between the protocols."""

    read: Callable[[Json], Submission]
    writer_for: Callable[[Chat, Watch, Json], TurnWriter]
    """It also gets the body of the request, which is empty for a GET."""
    messages_of: Callable[[ShownTurn], list[Json]]
    has_stream_route: bool
    echoes_media: bool
    """Whether the client posts generated media back with each request."""
    stream_headers: Mapping[str, str]
    closing: bytes


class ChatApp(Starlette):
    """An ASGI app that serves an agent. `praval.ui.vercel.app` and `praval.ui.ag_ui.app` make one.

    Example:
        ```python
        chat = vercel.app(agent, identify=identify, path="/chat")
        site = FastAPI(lifespan=chat.lifespan)
        site.mount("/api", chat)
        ```
    """

    worker: Worker
    """It does the runs. `worker.runtime_of(tenant)` lists, approves and deletes them."""

    def __init__(
        self,
        front_end: FrontEnd,
        agent: Agent[Any] | Worker,
        *,
        identify: Identify,
        path: str,
        disclosure: Disclosure,
        max_body_bytes: int,
        keep_alive: float,
    ) -> None:
        _check_settings(identify, path, disclosure, max_body_bytes, keep_alive)
        self._owns_worker = isinstance(agent, Agent)
        self.worker = Worker(agent) if isinstance(agent, Agent) else agent
        if not isinstance(self.worker, Worker) or self.worker.agent is None:
            raise ConfigurationError("A chat needs an Agent, or a Worker of one. Pass Agent(name, runtime).")
        self._agent_name = self.worker.agent.name
        self._tool_names = [_name_of(tool) for tool in self.worker.agent.tools]
        self._names_checked = set(self._tool_names)
        self._front_end = front_end
        self._identify = identify
        self._disclosure = disclosure
        self._max_body_bytes = max_body_bytes
        self._keep_alive = keep_alive
        self._is_in_lifespan = False
        self._submitting: dict[tuple[str | None, str], anyio.Event] = {}
        super().__init__(
            routes=self._routes(path.rstrip("/")),
            lifespan=self.lifespan,
            exception_handlers={RequestRefused: _refusal, StoreError: _store_failure},
        )

    def _routes(self, base: str) -> list[Route]:
        routes = [
            Route(base or "/", self._post, methods=["POST"]),
            Route(base + "/{chat_id}", self._history, methods=["GET"]),
            Route(base + "/{chat_id}/cancel", self._cancel, methods=["POST"]),
        ]
        if self._front_end.has_stream_route:
            routes.append(Route(base + "/{chat_id}/stream", self._rejoin, methods=["GET"]))
        return routes

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Run the app's own worker for the length of a block. A worker that you passed is left to you.

        A server does this by itself, unless the app is mounted in another, which must then do it.

        Args:
            app: It is ignored, and lets this method be the `lifespan=` of another app.

        Returns:
            An async context manager.

        Example:
            ```python
            site = FastAPI(lifespan=chat.lifespan)
            ```
        """
        if not self._owns_worker:
            yield
            return
        async with self.worker:
            self._is_in_lifespan = True
            try:
                yield
            finally:
                self._is_in_lifespan = False

    def conversation_name(self, user: str, chat_id: str) -> str:
        """Give the name under which the store keeps one of a user's conversations, within their tenant.

        Args:
            user: The `user` of a `Visitor`.
            chat_id: The browser's id for the chat or thread.

        Returns:
            A name for `export_conversation`, `delete_conversation` and `list_runs`.

        Raises:
            ConfigurationError: `user` is not text, or is empty.

        Example:
            ```python
            runtime.delete_conversation(chat.conversation_name("ada", "chat-42"))
            ```
        """
        return stored_name(self._agent_name, user, chat_id)

    async def _post(self, request: Request) -> Response:
        visitor = await self._visitor_of(request)
        echoed_bytes = partial(self._media_bytes_in, visitor) if self._front_end.echoes_media else None
        body = await read_body(request, self._max_body_bytes, echoed_bytes)
        submission = self._front_end.read(body)
        if submission.question is not None:
            require_within(submission.question, self._max_body_bytes)
        chat = self._chat(visitor, submission.chat_id)
        async with self._alone_in(chat):
            watch = await chat.submit(submission)
        return self._stream(chat, watch, body)

    async def _media_bytes_in(self, visitor: Visitor, chat_id: str) -> int:
        turns = await self._chat(visitor, chat_id).history()
        outputs = [output for turn in turns for step in turn.steps for output in step.outputs]
        return sum(len(output.fields["url"]) for output in outputs if output.kind == "media")

    async def _history(self, request: Request) -> Response:
        chat = await self._chat_in_path(request)
        turns = await chat.history()
        unfinished = [turn.id for turn in turns if turn.status in ("running", "paused")]
        body = {
            "messages": [message for turn in turns for message in self._front_end.messages_of(turn)],
            "unfinished": unfinished[-1] if unfinished else None,
        }
        return Response(dumps(body), media_type="application/json", headers=_NOT_CACHED)

    async def _rejoin(self, request: Request) -> Response:
        chat = await self._chat_in_path(request)
        turn = request.query_params.get("turn")
        watch = await chat.rejoin(None if turn is None else checked_id(turn, "`turn`"))
        if watch is None:
            return Response(status_code=204, headers=_NOT_CACHED)
        return self._stream(chat, watch, {})

    async def _cancel(self, request: Request) -> Response:
        chat = await self._chat_in_path(request)
        require_json(request)
        await chat.cancel()
        return Response(status_code=204)

    def _stream(self, chat: Chat, watch: Watch, body: Json) -> Response:
        front_end = self._front_end
        relay = TurnRelay(chat, watch, front_end.writer_for(chat, watch, body))
        return ServerEvents(relay.run, self._keep_alive, front_end.stream_headers, front_end.closing)

    async def _visitor_of(self, request: Request) -> Visitor:
        if self._owns_worker and not self._is_in_lifespan:
            raise ConfigurationError(
                "The chat app's lifespan has not begun, so nothing would do its runs. A mounted app gets "
                "none: pass lifespan=chat.lifespan to the app that it is mounted in."
            )
        found: object
        if inspect.iscoroutinefunction(self._identify):
            found = self._identify(request)
        else:
            # In a list, since trio refuses a function that returns a coroutine.
            [found] = await run_in_threadpool(lambda: [self._identify(request)])
        visitor = await found if inspect.isawaitable(found) else found
        if visitor is None:
            raise RequestRefused("unauthorized", "Sign in first.")
        if not isinstance(visitor, Visitor):
            raise ConfigurationError(f"identify must return a Visitor or None, not {type(visitor).__name__}.")
        self._warn_of_typos(visitor)
        return visitor

    def _warn_of_typos(self, visitor: Visitor) -> None:
        """A name that is like none of the agent's may be that of an MCP tool, or of an inner run's."""
        for name in set(visitor.may_approve) - self._names_checked:
            self._names_checked.add(name)
            if like := get_close_matches(name, self._tool_names, n=1, cutoff=0.8):
                log.warning(
                    "may_approve has %r, which is no tool of the agent. Did you mean %r?", name, *like
                )

    async def _chat_in_path(self, request: Request) -> Chat:
        visitor = await self._visitor_of(request)
        return self._chat(visitor, checked_id(request.path_params["chat_id"], "The chat's id"))

    def _chat(self, visitor: Visitor, chat_id: str) -> Chat:
        return Chat(self.worker, visitor, self.conversation_name(visitor.user, chat_id), self._disclosure)

    @asynccontextmanager
    async def _alone_in(self, chat: Chat) -> AsyncIterator[None]:
        """Two messages that came at once would otherwise both find the conversation idle."""
        key = (chat.visitor.tenant, chat.name)
        while other := self._submitting.get(key):
            await other.wait()
        self._submitting[key] = anyio.Event()
        try:
            yield
        finally:
            self._submitting.pop(key).set()


def _name_of(tool: object) -> str:
    return str(getattr(tool, "name", None) or getattr(tool, "__name__", ""))


def _check_settings(
    identify: Identify, path: str, disclosure: Disclosure, max_body_bytes: int, keep_alive: float
) -> None:
    if not callable(identify):
        raise ConfigurationError("identify must be a function that takes a request and gives a Visitor.")
    if not isinstance(path, str) or not path.startswith("/"):
        raise ConfigurationError('path must begin with a slash, as "/chat" does.')
    for name, flag in vars(disclosure).items():
        # A value such as "false" from a configuration file must not show what it was to hide.
        if not isinstance(flag, bool):
            raise ConfigurationError(f"{name} must be True or False, not {type(flag).__name__}.")
    for name, limit in {"max_body_bytes": max_body_bytes, "keep_alive": keep_alive}.items():
        if not isinstance(limit, int | float) or not limit > 0:
            raise ConfigurationError(f"{name} must be a number above 0.")


async def _refusal(request: Request, refused: Exception) -> Response:
    assert isinstance(refused, RequestRefused)
    body = {"code": refused.code, "message": refused.message}
    return JSONResponse(body, refused.status, headers=_NOT_CACHED)


async def _store_failure(request: Request, error: Exception) -> Response:
    log.error("A chat request has failed in the store.", exc_info=error)
    return await _refusal(request, RequestRefused("unavailable", "The chat is unavailable. Try again."))
