"""Gemini's batch API. A batch is a long-running operation, with its own facts under `metadata`."""

from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from praval._json import Json, dumps
from praval.wire.batches import (
    BatchOrder,
    BatchProblem,
    BatchProtocol,
    BatchResult,
    BatchState,
    BatchStatus,
    EntryReply,
    Page,
    Unserved,
    given_id,
    plain_id,
)
from praval.wire.codec import Job, Outgoing
from praval.wire.decoder import count
from praval.wire.failures import status_of_error
from praval.wire.gemini.request import model_path
from praval.wire.turn import Turn

_STATES: dict[str, BatchState] = {
    "SUCCEEDED": "completed",
    "FAILED": "failed",
    "EXPIRED": "expired",
    "CANCELLED": "cancelled",
}
_CANCELLED = 1
# An entry's error has only the number of a google.rpc.Code, where an ordinary one has these two.
_ERRORS_BY_NUMBER = {
    2: (500, "UNKNOWN"),
    3: (400, "INVALID_ARGUMENT"),
    4: (504, "DEADLINE_EXCEEDED"),
    5: (404, "NOT_FOUND"),
    7: (403, "PERMISSION_DENIED"),
    8: (429, "RESOURCE_EXHAUSTED"),
    9: (400, "FAILED_PRECONDITION"),
    11: (400, "OUT_OF_RANGE"),
    12: (501, "UNIMPLEMENTED"),
    13: (500, "INTERNAL"),
    14: (503, "UNAVAILABLE"),
    16: (401, "UNAUTHENTICATED"),
}


class GeminiBatches(BatchProtocol):
    """The entries always go as a file, which holds a hundred times what the request itself could."""

    vendor = "gemini"

    def entry(self, id: str, payload: Json) -> Json:
        return {"key": id, "request": payload}

    def creation(self, order: BatchOrder) -> Outgoing:
        batch = {"displayName": order.label, "inputConfig": {"fileName": order.file_id}}
        return Outgoing(f"/{model_path(order.model)}:batchGenerateContent", {"batch": batch})

    def path_of(self, batch_id: str) -> str:
        return f"/batches/{given_id(batch_id.removeprefix('batches/'))}"

    def cancellation(self, batch_id: str) -> Outgoing:
        return Outgoing(f"{self.path_of(batch_id)}:cancel", {})

    def page_job(self, size: int, cursor: str | None) -> Job:
        query = {"pageSize": size, "pageToken": cursor} if cursor else {"pageSize": size}
        return Job(Outgoing(f"/batches?{urlencode(query)}", None), self._page_in)

    def _page_in(self, reply: Json, turn: Turn) -> Page:
        batches = [self.status_in(batch) for batch in reply.get("operations", ())]
        return Page(batches, reply.get("nextPageToken") or None)

    def status_in(self, batch: Json) -> BatchStatus:
        facts = batch["metadata"]
        counts = facts.get("batchStats")
        output = facts.get("output") or batch.get("response") or {}
        inline = output.get("inlinedResponses", {}).get("inlinedResponses", ())
        return BatchStatus(
            id=f"batches/{plain_id(batch['name'].removeprefix('batches/'))}",
            state=_state_in(facts),
            created_at=datetime.fromisoformat(facts["createTime"]).timestamp(),
            total=count(counts, "requestCount"),
            succeeded=count(counts, "successfulRequestCount"),
            failed=count(counts, "failedRequestCount"),
            label=facts.get("displayName"),
            problems=_problems_in(batch),
            result_paths=_result_paths_in(output),
            inline_results=tuple(BatchResult(str(self.id_in(result)), dumps(result)) for result in inline),
        )

    def id_in(self, result: Json) -> Any:
        """A line of a file has its key at the top, and an inline result among its `metadata`."""
        return result.get("key") or result.get("metadata", {}).get("key")

    def reply_in(self, result: Json) -> EntryReply | Unserved:
        error = result.get("error") or result.get("status")
        if not error:
            return EntryReply(200, result["response"])
        if error.get("code") == _CANCELLED:
            return "cancelled"
        if error.get("code") in _ERRORS_BY_NUMBER:
            status, name = _ERRORS_BY_NUMBER[error["code"]]
            error = error | {"code": status, "status": name}
        return EntryReply(status_of_error(error), {"error": error})


def _state_in(facts: Json) -> BatchState:
    """The API begins a state with `BATCH_STATE_`, and Google's SDK and guides with `JOB_STATE_`."""
    _, _, word = facts.get("state", "").rpartition("_STATE_")
    return _STATES.get(word, "running")


def _problems_in(batch: Json) -> tuple[BatchProblem, ...]:
    error = batch.get("error")
    if not error or error.get("code") == _CANCELLED:
        return ()
    _, name = _ERRORS_BY_NUMBER.get(error.get("code"), (None, None))
    return (BatchProblem(str(error.get("message") or name), name),)


def _result_paths_in(output: Json) -> tuple[str, ...]:
    if not output.get("responsesFile"):
        return ()
    name = plain_id(output["responsesFile"].removeprefix("files/"))
    # The path below the version only redirects to this one.
    return (f"^/download/v1beta/files/{name}:download?alt=media",)
