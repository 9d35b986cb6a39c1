"""What makes two calls ask for the same run."""

from hashlib import sha256
from typing import Any

from praval._json import dumps
from praval.models import ModelMessage, ModelRequest
from praval.run.agent_link import Origin


def essence_of(request: ModelRequest, origin: Origin) -> bytes:
    """Without an agent's history, which may differ by the next call, if only by this very turn."""
    said = request.messages[origin.history_span[1] :]
    return dumps([origin.agent, *map(_essence, said)], repr)


def digest_of(request: ModelRequest, origin: Origin) -> str:
    return sha256(essence_of(request, origin)).hexdigest()


def _essence(message: ModelMessage) -> list[Any]:
    media = [part.url or part.file_id or sha256(part.data or b"").hexdigest() for part in message.media]
    return [message.role, message.text, message.tool_calls, message.tool_call_id, media]
