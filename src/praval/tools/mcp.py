"""Tools from an MCP server, under the same policy and approvals as any other."""

import asyncio
import hashlib
import re
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from contextvars import Context
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any, Self

from praval._background import SHARED_SERVICES
from praval._portal import Stay
from praval._task_group import TaskGroup, task_group
from praval.errors import ConfigurationError, ToolError
from praval.models import ToolSpec
from praval.models.tool_context import ToolContext
from praval.schemas.nodes import Unfit
from praval.schemas.validators import json_schema_checker
from praval.tools.mcp_results import error_text, value_of
from praval.tools.mcp_session import NOT_CONNECTED, Session, SessionExpired
from praval.tools.tool import Approval, Tool

_LONGEST_NAME = 64
_DIGEST_LENGTH = 8


class MCPServer:
    """The tools of one MCP server, which are in `tools` inside `with` or `async with`.

    The connection lives on a background loop, so the tools work from asyncio, trio and sync calls alike.
    They run under the same policy and approvals as any other tool.

    Args:
        target: An http(s) URL, or a command and its arguments as a list.
        headers: Sent with each HTTP request. Their values are redacted from errors.
        env: Variables for the command. Their values are redacted too.
        prefix: Put before each tool's name, to keep the tools of two servers apart.
        requires_approval: As for `tool`, and for every tool of the server.
        timeout: The seconds that each call may take.

    Raises:
        ConfigurationError: The `mcp` extra is missing or, on entering, the server cannot be used.

    Example:
        ```python
        async with MCPServer(["python", "shop.py"], prefix="shop_") as server:
            response = await runtime.ainvoke("What is in stock?", tools=server.tools)
        ```
    """

    tools: list[Tool[Any]]
    """The server's tools, once its block has been entered."""

    def __init__(
        self,
        target: str | Sequence[str],
        *,
        headers: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        prefix: str = "",
        requires_approval: Approval = False,
        timeout: float | None = None,
    ) -> None:
        is_other_text = isinstance(target, str) and not target.startswith(("http://", "https://"))
        if not target or is_other_text:
            raise ConfigurationError("Give MCPServer an http(s) URL, or a command as a list of arguments.")
        if not find_spec("mcp"):
            raise ConfigurationError.missing_extra("MCP", "mcp")
        self._new_session = partial(Session, target, dict(headers or {}), dict(env or {}))
        self._prefix = prefix
        self._options: dict[str, Any] = {"requires_approval": requires_approval, "timeout": timeout}
        self._stays: list[Stay[None]] = []
        """One for each block that has been entered and not left."""
        self._connections: list[_Connection] = []
        self.tools = []

    async def __aenter__(self) -> Self:
        stay = Stay(SHARED_SERVICES.portal(), self._connected(), Context())
        await stay.aenter()
        self._stays.append(stay)
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._stays:
            await self._stays.pop().aleave()

    def __enter__(self) -> Self:
        stay = Stay(SHARED_SERVICES.portal(), self._connected(), Context())
        stay.enter()
        self._stays.append(stay)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._stays:
            self._stays.pop().leave()

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[None]:
        """The block on the services loop that owns the task of each session."""
        async with task_group() as group:
            connection = _Connection(self._new_session, group)
            self._connections.append(connection)
            try:
                self.tools = self._tools_from(await connection.open())
                yield
            finally:
                self._connections.remove(connection)
                connection.close()

    def _tools_from(self, listed: list[Any]) -> list[Tool[Any]]:
        by_name = {tool.name: tool for tool in listed}
        plain = {name: _plain_name(self._prefix + name) for name in by_name}
        uses = Counter(plain.values())
        usable = _usable_names(self._prefix, plain, uses)
        return [
            RemoteTool(
                ToolSpec(usable[name], tool.description or "", tool.input_schema),
                partial(self._call, name),
                remote_name=name,
                has_namesake=uses[plain[name]] > 1,
                **self._options,
            )
            for name, tool in by_name.items()
        ]

    async def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        """A tool from an earlier block works again once the server has been entered anew."""
        if not self._connections:
            raise ToolError(NOT_CONNECTED)
        return await self._connections[-1].call(name, arguments)


class _Connection:
    """One session after another, as the server lets them expire. It lives on the services loop."""

    def __init__(self, new_session: Callable[[], Session], group: TaskGroup) -> None:
        self._new_session = new_session
        self._group = group
        self._session: Session | None = None
        self._unclosed: list[Session] = []
        """The session in use, and expired ones that still wait for an answer."""
        self._renewing = asyncio.Lock()

    async def open(self) -> list[Any]:
        """Gives the server's tools."""
        self._session = await self._start_session()
        return self._session.listed

    def close(self) -> None:
        """Tell every session to end. The group waits for them."""
        self._session = None
        for session in self._unclosed:
            session.close()

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        session = self._current_session()
        try:
            result = await session.call(name, arguments)
        except SessionExpired:
            await self._replace(session)
            result = await self._current_session().call(name, arguments)
        if result.get("isError"):
            raise ToolError(session.redact(error_text(result)))
        return value_of(result)

    def _current_session(self) -> Session:
        if self._session is None:
            raise ToolError(NOT_CONNECTED)
        return self._session

    async def _start_session(self) -> Session:
        session = self._new_session()
        self._unclosed = [other for other in self._unclosed if not other.has_ended]
        self._unclosed.append(session)
        await session.open(self._group)
        return session

    async def _replace(self, expired: Session) -> None:
        """Of the calls that find a session expired, the first opens the next one."""
        async with self._renewing:
            if self._session is not expired:
                return
            try:
                fresh = await self._start_session()
            except ConfigurationError as error:
                raise ToolError(f"The session had expired, so the call did not run. {error}") from None
            if self._session is expired:  # Or else the server was closed meanwhile.
                self._session = fresh
            expired.retire()


class RemoteTool(Tool[Any]):
    """`remote_name` is the server's. A namesake is another of its tools whose name is made into the same."""

    def __init__(
        self,
        spec: ToolSpec,
        send: Callable[[dict[str, Any]], Awaitable[Any]],
        *,
        remote_name: str,
        has_namesake: bool,
        **options: Any,
    ) -> None:
        async def call(**arguments: Any) -> Any:
            return await SHARED_SERVICES.run(partial(send, arguments))

        super().__init__(call, name=spec.name, **options)
        self.stoppable = False  # The server may go on with a call that we have cancelled.
        self.spec = spec
        self.remote_name = remote_name
        self.has_namesake = has_namesake

    @cached_property
    def _check(self) -> Callable[[Any], Any] | None:
        try:
            return json_schema_checker(self.spec.parameters)
        except (ValueError, Unfit):
            return None  # The server's schema is broken, so leave checking to the server.

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if self._check is not None:
            self._check(arguments)
        return dict(arguments)

    def bind(self, values: dict[str, Any], context: ToolContext) -> Callable[[], Any]:
        return partial(self.function, **values)


def _plain_name(name: str) -> str:
    """Providers take only letters, digits, `_` and `-`, and some want a letter or `_` first."""
    return re.sub(r"^(?=[\d-]|\Z)|[^A-Za-z0-9_-]", "_", name)[:_LONGEST_NAME]


def _usable_names(prefix: str, plain: dict[str, str], uses: Counter[str]) -> dict[str, str]:
    """For each of the server's names, one that providers take. Paused runs hold these, so they must last."""
    taken = set(uses)
    names = {}
    for name in sorted(plain):
        usable = plain[name]
        was_changed = usable != prefix + name
        if uses[usable] > 1 and was_changed:
            usable = _with_digest(usable, name)
            while usable in taken:
                usable = _with_digest(plain[name], usable)
            taken.add(usable)
        names[name] = usable
    return names


def _with_digest(name: str, source: str) -> str:
    digest = hashlib.sha256(source.encode()).hexdigest()[:_DIGEST_LENGTH]
    return f"{name[: _LONGEST_NAME - _DIGEST_LENGTH - 1]}_{digest}"
