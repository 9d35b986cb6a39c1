"""Reads the JSON of a POST, within the app's limit of size."""

from collections.abc import AsyncIterator, Awaitable, Callable

import anyio
from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request

from praval._json import MAX_DEPTH, Json, loads
from praval.ui.refusals import RequestRefused
from praval.ui.submissions import Question, is_id, malformed

EchoedBytes = Callable[[str], Awaitable[int]]
"""From a chat's id to the size of the generated media that its browser was sent, and may post back."""

_OPENING_BYTES = 2**14
_SECONDS_FOR_THE_OPENING = 2


def require_json(request: Request) -> None:
    """A form on another site cannot send this type, so a cookie alone starts and cancels nothing."""
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise RequestRefused("not_json", "Send the request with Content-Type: application/json.")


async def read_body(request: Request, max_bytes: int, echoed_bytes: EchoedBytes | None) -> Json:
    require_json(request)
    try:
        data = await _limited_bytes(request, max_bytes, echoed_bytes)
    except ClientDisconnect:
        raise malformed("The body ended early.") from None
    try:
        body = loads(data)
    except ValueError:
        raise malformed(f"The body must be JSON with at most {MAX_DEPTH} levels of nesting.") from None
    if not isinstance(body, dict):
        raise malformed("The body must be a JSON object.")
    return body


def require_within(question: Question, max_bytes: int) -> None:
    """The room that generated media gets is not for a new message."""
    message = question.message
    base64_bytes = sum(len(part.data or b"") for part in message.media) * 4 // 3
    if len(message.text.encode()) + base64_bytes > max_bytes:
        raise _too_large(max_bytes)


async def _limited_bytes(request: Request, max_bytes: int, echoed_bytes: EchoedBytes | None) -> bytes:
    length = request.headers.get("content-length", "")
    declared = float(length) if length.isdecimal() else 0
    chunks = request.stream()
    data = bytearray()
    limit = max_bytes
    # A few generated images would otherwise use the limit up, and end the chat for good.
    if declared > limit and echoed_bytes is not None:
        data = await _opening_of(chunks)
        if chat_id := _chat_id_in(data):
            limit += await echoed_bytes(chat_id)
    if declared > limit:
        raise _too_large(max_bytes)
    async for chunk in chunks:
        data += chunk
        if len(data) > limit:
            raise _too_large(max_bytes)
    return bytes(data)


async def _opening_of(chunks: AsyncIterator[bytes]) -> bytearray:
    """It is empty if the sender waits to hear whether the body is welcome."""
    opening = bytearray()
    with anyio.move_on_after(_SECONDS_FOR_THE_OPENING):
        while len(opening) < _OPENING_BYTES and (chunk := await anext(chunks, b"")):
            opening += chunk
        return opening
    return bytearray()


def _chat_id_in(opening: bytearray) -> str | None:
    """`useChat` writes it ahead of the messages."""
    try:
        fields = from_json(opening[:_OPENING_BYTES].decode(errors="ignore"), allow_partial=True)
    except ValueError:
        return None
    return fields["id"] if isinstance(fields, dict) and is_id(fields.get("id")) else None


def _too_large(max_bytes: int) -> RequestRefused:
    return RequestRefused("too_large", f"The request is over the limit of {max_bytes:,} bytes.")
