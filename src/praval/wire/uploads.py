"""The jobs that put a file at a provider and remove it. Gemini's many steps are in gemini/files.py."""

import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from praval._json import Json
from praval.errors import InvalidRequestError, ProviderError
from praval.profiles import Target
from praval.transport.body import Upload
from praval.wire.anthropic.request import CURRENT_VERSION
from praval.wire.codec import Job, Outgoing
from praval.wire.turn import Turn

_HOUR = 3600
_DAY = 24 * _HOUR
ID_PATTERN = r"[A-Za-z0-9_-]{1,256}"
_REFUSED_BY_ANTHROPIC_IN_A_NAME = r'[<>:"|?*\\/\x00-\x1f]'
_LONGEST_NAME = 255


class FileService(NamedTuple):
    """One vendor's API for files."""

    vendor: str
    most_bytes: int
    lifetimes: range | None
    """The seconds after which it can be told to delete a file."""


_OPENAI = FileService("openai", 512 * 2**20, range(_HOUR, 30 * _DAY + 1))
FILE_SERVICES = {
    "openai": _OPENAI,
    "openai-chat": _OPENAI,
    "anthropic": FileService("anthropic", 500 * 2**20, range(_HOUR, 90 * _DAY + 1)),
    "gemini": FileService("gemini", 2 * 2**30, None),
}


def file_service_of(target: Target) -> FileService | None:
    return None if target.address is None else FILE_SERVICES.get(target.like or target.provider)


def form_job(service: FileService, file: Upload, expires_in: int | None, purpose: str) -> Job:
    """A job that sends the whole file to OpenAI or Anthropic, and gives its id."""
    fields: Json = {}
    if service.vendor == "openai":
        fields["purpose"] = purpose
        if expires_in is not None:
            fields["expires_after[anchor]"] = "created_at"
            fields["expires_after[seconds]"] = expires_in
        fields["file"] = file
    else:
        if expires_in is not None:
            fields["expires_in_seconds"] = expires_in
        name = re.sub(_REFUSED_BY_ANTHROPIC_IN_A_NAME, "_", file.filename)[-_LONGEST_NAME:]
        fields["file"] = Upload(name, file.mime_type, file.data)
    return Job(Outgoing("/files", fields, form=True, headers=_headers_for(service)), _id_in)


def deletion_job(service: FileService, file_id: str) -> Job:
    # Gemini's id is a URL, of which only the last word is used.
    name = urlsplit(file_id).path.rpartition("/")[2] if service.vendor == "gemini" else file_id
    if not re.fullmatch(ID_PATTERN, name):
        raise InvalidRequestError("That is not the id of an upload. Pass the part that `upload` gave.")
    outgoing = Outgoing(f"/files/{name}", None, headers=_headers_for(service), method="DELETE")
    return Job(outgoing, _require_deleted, json=False)


def is_no_such_file(error: ProviderError) -> bool:
    """Gemini does not tell a file that is gone from one that is somebody else's."""
    return error.status == 404 or (error.status == 403 and "may not exist" in str(error))


def _headers_for(service: FileService) -> dict[str, str]:
    return CURRENT_VERSION if service.vendor == "anthropic" else {}


def _id_in(reply: Any, turn: Turn) -> str:
    if not re.fullmatch(ID_PATTERN, reply["id"]):
        raise ValueError("`id` is not the id of a file")
    return str(reply["id"])


def _require_deleted(reply: Any, turn: Turn) -> None:
    if isinstance(reply, dict) and reply.get("deleted") is False:
        raise ProviderError(f"{turn.provider} says that it has not deleted the file. Try again later.")
