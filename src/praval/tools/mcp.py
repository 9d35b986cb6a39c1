"""Tools from an MCP server, under the same policy and approvals as any other."""

import asyncio
import hashlib
import re
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any, Self

import anyio

from praval._background import SERVICES
from praval.errors import ConfigurationError, ToolError
from praval.models import ToolSpec
from praval.schemas.nodes import Unfit
from praval.schemas.typed import json_schema_checker
from praval.tools.context import ToolContext
from praval.tools.mcp_results import error_text, value_of
from praval.tools.mcp_session import NOT_CONNECTED, Session, SessionExpired
from praval.tools.tool import Approval, Tool

_LONGEST_NAME = 64
_DIGEST_LENGTH = 8


class MCPServer:
    """A URL, or a command and its arguments. Inside `with` or `async with`, `tools` has its tools.

    The connection lives on a background loop, so the tools work from asyncio, trio and sync calls alike.
    """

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
        if not target or (isinstance(target, str) and not target.startswith(("http://", "https://"))):
            raise ConfigurationError("Give MCPServer an http(s) URL, or a command as a list of arguments.")
        if not find_spec("mcp"):
            raise ConfigurationError.missing_extra("MCP", "mcp")
        self._new_session = partial(Session, target, dict(headers or {}), dict(env or {}))
        self._prefix = prefix
        self._options: dict[str, Any] = {"requires_approval": requires_approval, "timeout": timeout}
        self._session: Session | None = None
        self._unclosed: list[Session] = []
        """The session in use, and expired ones that still wait for an answer."""
        self._renewing = asyncio.Lock()
        self.tools: list[Tool[Any]] = []

    async def __aenter__(self) -> Self:
        await SERVICES.run(self._open())
        return self

    async def __aexit__(self, *outcome: object) -> None:
        with anyio.CancelScope(shield=True):
            await SERVICES.run(self._close())

    def __enter__(self) -> Self:
        SERVICES.call(self._open)
        return self

    def __exit__(self, *outcome: object) -> None:
        SERVICES.call(self._close)

    async def _open(self) -> None:
        session = await self._start_session()
        listed = {tool.name: tool for tool in session.listed}
        plain = {name: _plain_name(self._prefix + name) for name in listed}
        uses = Counter(plain.values())
        names = _usable_names(self._prefix, plain, uses)
        try:
            self.tools = [
                RemoteTool(
                    ToolSpec(names[name], tool.description or "", tool.input_schema),
                    partial(self._call, name),
                    remote_name=name,
                    has_namesake=uses[plain[name]] > 1,
                    **self._options,
                )
                for name, tool in listed.items()
            ]
        except ConfigurationError:
            await self._close()
            raise
        self._session = session
        self._renewing = asyncio.Lock()

    async def _start_session(self) -> Session:
        session = self._new_session()
        self._unclosed = [*(other for other in self._unclosed if not other.is_closed), session]
        await session.open()
        return session

    async def _close(self) -> None:
        self._session = None
        await asyncio.gather(*(session.close() for session in self._unclosed))

    async def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        session = self._connected()
        try:
            result = await session.call(name, arguments)
        except SessionExpired:
            await self._replace(session)
            result = await self._connected().call(name, arguments)
        if result.get("isError"):
            raise ToolError(session.redact(error_text(result)))
        return value_of(result)

    def _connected(self) -> Session:
        if self._session is None:
            raise ToolError(NOT_CONNECTED)
        return self._session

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
        send: Callable[[dict[str, Any]], Coroutine[Any, Any, Any]],
        *,
        remote_name: str,
        has_namesake: bool,
        **options: Any,
    ) -> None:
        async def call(**arguments: Any) -> Any:
            return await SERVICES.run(send(arguments))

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
    return re.sub(r"^(?=[\d-]|\Z)|[^A-Za-z0-9_-]", "_", name)[:_LONGEST_NAME]


def _usable_names(prefix: str, plain: dict[str, str], uses: Counter[str]) -> dict[str, str]:
    """For each of the server's names, one that providers take. Paused runs hold these, so they must last."""
    taken = set(uses)
    names = {}
    for name in sorted(plain):
        usable = plain[name]
        if uses[usable] > 1 and usable != prefix + name:
            usable = _with_digest(usable, name)
            while usable in taken:
                usable = _with_digest(plain[name], usable)
            taken.add(usable)
        names[name] = usable
    return names


def _with_digest(name: str, source: str) -> str:
    digest = hashlib.sha256(source.encode()).hexdigest()[:_DIGEST_LENGTH]
    return f"{name[: _LONGEST_NAME - _DIGEST_LENGTH - 1]}_{digest}"
