"""One session with an MCP server. It tells a call that was refused from one that may have run."""

import re
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from contextvars import Context, ContextVar
from dataclasses import dataclass
from typing import IO, Any

import anyio
from pydantic import ValidationError

from praval._secrets import Secrets
from praval._task_group import TaskGroup, first_error
from praval.errors import ConfigurationError, ToolError
from praval.models.content import MAX_PART_BYTES
from praval.tools.results import OutcomeUnknown

NOT_CONNECTED = "The MCP server is not connected. The call did not run."

_CONNECT_SECONDS = 60
_MOST_PAGES = 1000
_MOST_COMPLAINT_CHARACTERS = 2**20
_LONGEST_QUOTE = 500
_LONGEST_EVENT = 2 * MAX_PART_BYTES  # The SDK's own limit, 1 MiB, is less than a screenshot.


class SessionExpired(ToolError):
    """The server no longer knows the session, and so did not run the call."""


@dataclass(slots=True)
class _Observed:
    """What the SDK sees of a call and does not pass on."""

    response: Any = None
    """The HTTP response to the call itself."""
    result: dict[str, Any] | None = None


_observed: ContextVar[_Observed | None] = ContextVar("praval_mcp_call", default=None)


class Session:
    """It is opened once. All of its methods run on the services loop."""

    def __init__(self, target: str | Sequence[str], headers: dict[str, str], env: dict[str, str]) -> None:
        self._target = target
        self._headers = headers
        self._env = env
        self._secrets = Secrets([*headers.values(), *env.values()])
        self._client: Any = None
        self._pipe: Any = None
        self._scope = anyio.CancelScope()
        self._opened = anyio.Event()
        """Set once the session is open, or has failed to open."""
        self._failure_to_open: Exception | None = None
        self._closing = anyio.Event()
        self._calls = 0
        self._retired = False
        self._latest_status = 0
        self.has_ended = False
        self.listed: list[Any] = []

    async def open(self, group: TaskGroup) -> None:
        """The SDK's client must be entered and left by one task, which this starts in `group`."""
        # In an empty context, since that of a call would mark the session's own requests as the call's.
        Context().run(group.start_soon, self._hold)
        try:
            with anyio.move_on_after(_CONNECT_SECONDS):
                await self._opened.wait()
        finally:
            if not self._opened.is_set():
                self._scope.cancel()
        if self._failure_to_open is not None:
            raise self._failure_to_open
        if self._client is None:
            raise ConfigurationError(f"The MCP server {self._name} did not answer in {_CONNECT_SECONDS} s.")

    def close(self) -> None:
        """Tell the session's task to take its leave of the server."""
        self._closing.set()

    def retire(self) -> None:
        """Close once the calls in flight are answered, or their outcome would be unknown."""
        self._retired = True
        if self._calls == 0:
            self.close()

    async def call(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """The result as the server wrote it. Any failure is a `ToolError`."""
        process_has_ended = self._pipe is not None and not self._pipe.statistics().open_send_streams
        if self._client is None or self._closing.is_set() or process_has_ended:
            raise ToolError(NOT_CONNECTED)
        observed = _Observed()
        _observed.set(observed)
        self._calls += 1
        try:
            await self._client.call_tool(name, arguments)
        except Exception as error:
            # The SDK refuses a result that is not quite to the protocol, but the tool has run all the same.
            is_only_odd = isinstance(error, ValidationError) and observed.result is not None
            if not is_only_odd:
                raise self._failure(error, observed.response) from None
        finally:
            self._calls -= 1
            if self._retired:
                self.retire()
        assert observed.result is not None
        return observed.result

    def redact(self, text: str) -> str:
        return self._secrets.redact(text)

    def _failure(self, error: Exception, response: Any) -> ToolError:
        """What the model is told of a call that failed: that it did not run, or that it may have."""
        # These come with the extra.
        import httpx2
        from mcp import MCPError
        from mcp.types import CONNECTION_CLOSED, PARSE_ERROR, REQUEST_TIMEOUT

        said = self.redact(str(error))
        if response is None:
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout):
                return ToolError("The MCP server cannot be reached. The call did not run.")
        elif _has_lost_the_session(response, said):
            return SessionExpired("The MCP server keeps ending its session. The call did not run.")
        elif response.is_client_error or response.is_redirect:
            return ToolError(f"The MCP server refused the call (HTTP {response.status_code}): {said}")
        elif not _is_an_answer(response):
            # A gateway answers 502 or 504 while the server behind it goes on with the call.
            return OutcomeUnknown(
                f"The MCP call got HTTP {response.status_code} and no result: outcome unknown."
            )
        no_answer_codes = (CONNECTION_CLOSED, REQUEST_TIMEOUT, PARSE_ERROR)
        if isinstance(error, MCPError) and error.code not in no_answer_codes:
            return ToolError(said)
        return OutcomeUnknown(f"The MCP call failed ({type(error).__name__}): outcome unknown.")

    @property
    def _name(self) -> str:
        """Without a URL's password and query, or a command's arguments, any of which may hold a key."""
        if not isinstance(self._target, str):
            return self._target[0]
        return re.sub(r"//[^/]*@", "//", self._target.partition("?")[0])

    async def _hold(self) -> None:
        with self._scope, tempfile.TemporaryFile("w+", errors="replace") as complaints:
            try:
                await self._stay_connected(complaints)
            except Exception as errors:
                if not self._opened.is_set():
                    self._failure_to_open = self._cannot_use(first_error(errors), complaints)
            finally:
                self._client = None
                self.has_ended = True
                self._opened.set()

    async def _stay_connected(self, complaints: IO[str]) -> None:
        from mcp import Client  # It is an extra.

        transport = self._over_http() if isinstance(self._target, str) else self._over_pipes(complaints)
        # The SDK would discard a result that misses its outputSchema, though the tool has run.
        async with Client(transport, validate_tool_results=False, middleware=[_note_result]) as client:
            self.listed = await _all_tools(client)
            self._client = client
            self._opened.set()
            await self._closing.wait()

    def _cannot_use(self, error: BaseException, complaints: IO[str]) -> Exception:
        """`complaints` is the standard error of a server that was started from a command."""
        complaints.seek(0)
        # It is redacted before it is cut, since half of a key would not be recognised.
        redacted = self.redact(complaints.read(_MOST_COMPLAINT_CHARACTERS))
        last_words = redacted[-_LONGEST_QUOTE:]
        cause = f"{type(error).__name__}: {error} {last_words}".strip()
        failure = ConfigurationError(f"Cannot use the MCP server {self._name}. {self._refusal()}{cause}")
        return self._secrets.clean(failure)

    async def _note_status(self, response: Any) -> None:
        if response.request.method == "POST":
            self._latest_status = response.status_code

    def _refusal(self) -> str:
        """The SDK words every status alike."""
        status = self._latest_status
        if status in (401, 403):
            return f"It answered HTTP {status}. Check the credentials in headers=. "
        return f"It answered HTTP {status}. " if status >= 400 else ""

    @asynccontextmanager
    async def _over_http(self) -> AsyncIterator[Any]:
        # These come with the extra.
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        http = httpx2.AsyncClient(
            headers=self._headers,
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"response": [_note_response, self._note_status]},
        )
        transport = streamable_http_client(
            str(self._target),
            http_client=http,
            max_sse_event_size=_LONGEST_EVENT,
            keep_open_on_network_error=True,
        )
        async with http, transport as streams:
            yield streams

    @asynccontextmanager
    async def _over_pipes(self, complaints: IO[str]) -> AsyncIterator[Any]:
        from mcp import StdioServerParameters, stdio_client  # It is an extra.

        command, *arguments = map(str, self._target)
        process = StdioServerParameters(command=command, args=arguments, env=self._env or None)
        async with stdio_client(process, complaints) as streams:  # type: ignore[arg-type]
            self._pipe = streams[0]
            yield streams


async def _note_result(message: Any, call_next: Any) -> Any:
    """Middleware that keeps a call's result as it came, before the SDK validates it."""
    observed = _observed.get()
    if observed is None or message.method != "tools/call":
        return await call_next(message)
    # The SDK sends a call again when the server asks for that.
    observed.response = None
    observed.result = None
    observed.result = await call_next(message)
    return observed.result


async def _note_response(response: Any) -> None:
    """Only the first counts. Later ones answer what the SDK sends while the call runs."""
    observed = _observed.get()
    if observed is not None and (observed.response is None or observed.response.is_redirect):
        observed.response = response


def _has_lost_the_session(response: Any, said: str) -> bool:
    if "mcp-session-id" not in response.request.headers:
        return False
    # The protocol asks for 404. Servers that follow the TypeScript SDK's examples answer 400.
    if response.status_code == 400:
        return "session id" in said.lower()
    return bool(response.status_code == 404)


def _is_an_answer(response: Any) -> bool:
    kind = response.headers.get("content-type", "").lower()
    return bool(response.status_code == 200 and kind.startswith(("application/json", "text/event-stream")))


async def _all_tools(client: Any) -> list[Any]:
    tools = []
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        cursor = page.next_cursor
        if not cursor:
            return tools
    raise ValueError(f"its list of tools has more than {_MOST_PAGES} pages")
