"""Gemini's resumable uploads: start a session, send the bytes in pieces, and wait for the file."""

import re
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from praval.transport.body import BodyFromDisk
from praval.transport.disk import Extent
from praval.wire.codec import Job, Outgoing
from praval.wire.turn import Turn

_UPLOADS = "^/upload/v1beta/files"
_PIECE_BYTES = 8 * 2**20
"""Each piece but the last must be a multiple of this."""
_LONGEST_NAME = 512


class HeldFile(NamedTuple):
    """A file that has arrived whole."""

    name: str
    uri: str
    state: str
    """`PROCESSING`, and then `ACTIVE` or `FAILED`."""
    problem: str


def start_job(filename: str, mime_type: str, size: int) -> Job:
    """A job that gives the path of a new session."""
    headers = {
        "x-goog-upload-protocol": "resumable",
        "x-goog-upload-command": "start",
        "x-goog-upload-header-content-length": str(size),
        "x-goog-upload-header-content-type": mime_type,
    }
    payload = {"file": {"displayName": filename[:_LONGEST_NAME]}}
    return Job(Outgoing(_UPLOADS, payload, headers=headers), _session_in, json=False)


def piece_job(session: str, file: Extent, offset: int) -> Job:
    """A job that sends the next piece. It gives the offset to go on from, or at the end a `HeldFile`."""
    piece = file.part(offset, _PIECE_BYTES)
    is_last = piece.end == file.end
    headers = {
        "x-goog-upload-command": "upload, finalize" if is_last else "upload",
        "x-goog-upload-offset": str(offset),
    }
    body = BodyFromDisk([piece], "application/octet-stream")

    def read(reply: Any, turn: Turn) -> HeldFile | int:
        return _file_in(reply["file"]) if is_last else piece.end

    return Job(Outgoing(session, None, headers=headers, body=body), read, json=is_last)


def query_job(session: str, file: Extent) -> Job:
    """A job that asks how much has arrived. It gives the same as a piece's."""
    outgoing = Outgoing(session, None, headers={"x-goog-upload-command": "query"}, method="POST")
    return Job(outgoing, partial(_progress_in, len(file)), json=False)


def state_job(file: HeldFile) -> Job:
    """A job that gives the file as it is now."""
    return Job(Outgoing(f"/{file.name}", None), lambda reply, _: _file_in(reply))


def _session_in(reply: Any, turn: Turn) -> str:
    """Only the query is taken from the URL that Gemini names, so the key and the bytes stay with its host."""
    query = urlsplit(turn.headers["x-goog-upload-url"]).query
    parameters = [(name, value) for name, value in parse_qsl(query) if name != "key"]
    if not parameters:
        raise ValueError("the upload's URL names no session")
    return f"{_UPLOADS}?{urlencode(parameters)}"


def _progress_in(size: int, reply: Any, turn: Turn) -> HeldFile | int:
    if turn.headers.get("x-goog-upload-status") == "final":
        return _file_in(reply["file"])
    received = int(turn.headers["x-goog-upload-size-received"])
    if not 0 <= received <= size:
        raise ValueError(f"it has {received} bytes of a file of {size}")
    return received


def _file_in(file: Any) -> HeldFile:
    if not re.fullmatch(r"files/[A-Za-z0-9_-]+", file["name"]) or not urlsplit(file["uri"]).path:
        raise ValueError("the file has no proper name")
    problem = (file.get("error") or {}).get("message", "it gives no reason")
    return HeldFile(file["name"], file["uri"], file.get("state", "ACTIVE"), str(problem))
