"""Tools from an MCP server, under the same policy and approvals as any other."""

import asyncio
import re
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cached_property, partial
from importlib.util import find_spec
from typing import IO, Any, Self

import anyio

from praval._background import SERVICES
from praval._concurrency import first_error
from praval._secrets import Secrets
from praval.errors import ConfigurationError, InvalidRequestError, ToolError
from praval.models import ContentPart, ToolSpec
from praval.profiles.schemas import Unfit
from praval.profiles.typed import json_schema_checker
from praval.tools.context import ToolContext
from praval.tools.executor import OutcomeUnknown
from praval.tools.tool import Approval, Tool

_CONNECT_SECONDS = 60
_MOST_PAGES = 1000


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
        self._target, self._headers, self._env = target, dict(headers or {}), dict(env or {})
        self._name = (
            re.sub(r"//[^/]*@|\?.*", lambda m: m[0][:2].strip("?"), target)
            if isinstance(target, str)
            else target[0]
        )
        self._secrets = Secrets([*self._headers.values(), *self._env.values()])
        self._make_tool = partial(
            _RemoteTool, self, prefix, requires_approval=requires_approval, timeout=timeout
        )
        self._client: Any = None
        self._holder: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()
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
        opened: Future[None] = Future()
        self._closing = asyncio.Event()
        self._holder = asyncio.create_task(self._hold(opened))
        try:
            await asyncio.wait_for(asyncio.wrap_future(opened), _CONNECT_SECONDS)
        except BaseException as error:
            self._holder.cancel()
            if isinstance(error, TimeoutError):
                raise ConfigurationError(
                    f"The MCP server {self._name} did not answer in {_CONNECT_SECONDS} s."
                ) from None
            raise

    async def _close(self) -> None:
        self._closing.set()
        if self._holder is not None:
            await asyncio.wait([self._holder])

    async def _hold(self, opened: Future[None]) -> None:
        """The SDK's client must be entered and left by one task."""
        with tempfile.TemporaryFile("w+", errors="replace") as complaints:
            try:
                async with self._connected(complaints) as client:
                    self.tools = [self._make_tool(listed) for listed in await _all_tools(client)]
                    self._client = client
                    opened.set_result(None)
                    await self._closing.wait()
            except Exception as errors:
                error = first_error(errors)
                complaints.seek(0)
                cause = (
                    f"{type(error).__name__}: {error} {self._secrets.redact(complaints.read(2**20))[-500:]}"
                )
                failure = ConfigurationError(f"Cannot use the MCP server {self._name}. {cause.strip()}")
                if not opened.done():
                    opened.set_exception(self._secrets.clean(failure))
            finally:
                self._client = None

    @asynccontextmanager
    async def _connected(self, complaints: IO[str]) -> AsyncIterator[Any]:
        import httpx2
        from mcp import Client, StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        async with AsyncExitStack() as stack:
            if isinstance(self._target, str):
                http = httpx2.AsyncClient(headers=self._headers, timeout=httpx2.Timeout(30, read=None))
                await stack.enter_async_context(http)
                transport = streamable_http_client(
                    self._target, http_client=http, keep_open_on_network_error=True
                )
            else:
                command, *arguments = map(str, self._target)
                process = StdioServerParameters(command=command, args=arguments, env=self._env or None)
                transport = stdio_client(process, complaints)  # type: ignore[arg-type]
            yield await stack.enter_async_context(Client(transport))

    async def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        from mcp import MCPError
        from mcp.types import CONNECTION_CLOSED, REQUEST_TIMEOUT

        if self._client is None:
            raise ToolError("The MCP server is not connected. The call did not run.")
        try:
            result = await self._client.call_tool(name, arguments)
        except Exception as error:
            if isinstance(error, MCPError) and error.code not in (CONNECTION_CLOSED, REQUEST_TIMEOUT):
                raise ToolError(self._secrets.redact(str(error))) from None
            raise OutcomeUnknown(f"The MCP call failed ({type(error).__name__}): outcome unknown.") from None
        parts = [_part(block) for block in result.content]
        text = "\n".join(part.text for part in parts if part.text)
        if result.is_error:
            raise ToolError(self._secrets.redact(text) or "The tool failed.")
        if not parts:
            return result.structured_content
        return text if all(part.type == "text" for part in parts) else parts


class _RemoteTool(Tool[Any]):
    def __init__(self, server: MCPServer, prefix: str, listed: Any, **options: Any) -> None:
        async def call(**arguments: Any) -> Any:
            return await SERVICES.run(server._call(listed.name, arguments))

        name = re.sub(r"^(?=[\d-])|[^A-Za-z0-9_-]", "_", prefix + listed.name)[:64]
        super().__init__(call, name=name, **options)
        self.stoppable = False  # The server may go on with a call that we have cancelled.
        self.spec = ToolSpec(name, listed.description or "", listed.input_schema)

    @cached_property
    def _check(self) -> Callable[[Any], Any]:
        try:
            return json_schema_checker(self.spec.parameters)
        except (ValueError, Unfit):
            return lambda arguments: (
                arguments
            )  # The server's schema is broken, so leave checking to the server.

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return dict(self._check(arguments))

    def bind(self, values: dict[str, Any], context: ToolContext) -> Callable[[], Any]:
        return partial(self.function, **values)


async def _all_tools(client: Any) -> list[Any]:
    tools, cursor = [], None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise ValueError(f"its list of tools has more than {_MOST_PAGES} pages")


def _part(block: Any) -> ContentPart:
    source = block.resource if block.type == "resource" else block
    if (text := getattr(source, "text", None)) is not None:
        return ContentPart.from_text(text)
    if data := getattr(source, "data", None) or getattr(source, "blob", None):
        kind = str(source.mime_type).partition("/")[0]
        make: Any = {"image": ContentPart.image, "audio": ContentPart.audio}.get(kind, ContentPart.file)
        for declared in (source.mime_type or "", ""):  # Servers mislabel their images; the content decides.
            with suppress(InvalidRequestError):
                return make(f"data:{declared};base64,{data}")  # type: ignore[no-any-return]
    return ContentPart.from_text(block.model_dump_json(exclude_none=True))
