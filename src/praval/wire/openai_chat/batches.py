"""OpenAI's batch API, which serves Chat Completions and Responses alike."""

from typing import Any
from urllib.parse import urlencode

from praval._json import Json
from praval.wire.batches import (
    BatchOrder,
    BatchProblem,
    BatchProtocol,
    BatchState,
    BatchStatus,
    EntryReply,
    Unserved,
    given_id,
    page_with_last_id,
    plain_id,
)
from praval.wire.codec import Job, Outgoing
from praval.wire.decoder import count
from praval.wire.failures import status_of_error

_LABEL = "praval"
"""Our key in a batch's `metadata`."""
_STATES: dict[str, BatchState] = {
    "cancelling": "cancelling",
    "completed": "completed",
    "failed": "failed",
    "expired": "expired",
    "cancelled": "cancelled",
}
_UNSERVED: dict[str, Unserved] = {"batch_expired": "expired", "batch_cancelled": "cancelled"}


class OpenAIBatches(BatchProtocol):
    """`endpoint` is the path that the entries would have been sent to."""

    vendor = "openai"

    def __init__(self, endpoint: str) -> None:
        self._endpoint = endpoint

    def entry(self, id: str, payload: Json) -> Json:
        return {"custom_id": id, "method": "POST", "url": self._endpoint, "body": payload}

    def creation(self, order: BatchOrder) -> Outgoing:
        payload = {
            "input_file_id": order.file_id,
            "endpoint": self._endpoint,
            "completion_window": "24h",
            "metadata": {_LABEL: order.label},
        }
        return Outgoing("/batches", payload)

    def path_of(self, batch_id: str) -> str:
        return f"/batches/{given_id(batch_id)}"

    def page_job(self, size: int, cursor: str | None) -> Job:
        query = {"limit": size, "after": cursor} if cursor else {"limit": size}
        outgoing = Outgoing(f"/batches?{urlencode(query)}", None)
        return Job(outgoing, lambda reply, _: page_with_last_id(self, reply))

    def status_in(self, batch: Json) -> BatchStatus:
        counts = batch.get("request_counts")
        errors = (batch.get("errors") or {}).get("data") or ()
        files = [batch.get("output_file_id"), batch.get("error_file_id")]
        return BatchStatus(
            id=plain_id(batch["id"]),
            state=_STATES.get(batch["status"], "running"),
            created_at=float(batch["created_at"]),
            total=count(counts, "total"),
            succeeded=count(counts, "completed"),
            failed=count(counts, "failed"),
            label=(batch.get("metadata") or {}).get(_LABEL),
            problems=tuple(map(_problem_in, errors)),
            result_paths=tuple(f"/files/{plain_id(file)}/content" for file in files if file),
        )

    def id_in(self, result: Json) -> Any:
        return result["custom_id"]

    def reply_in(self, result: Json) -> EntryReply | Unserved:
        if error := result.get("error"):
            return _UNSERVED.get(error.get("code")) or EntryReply(status_of_error(error), {"error": error})
        response = result["response"]
        headers = {"x-request-id": str(response.get("request_id") or "")}
        return EntryReply(int(response["status_code"]), response["body"], headers)


def _problem_in(error: Json) -> BatchProblem:
    message = str(error.get("message") or error.get("code"))
    if error.get("line"):
        message = f"Entry {error['line']}: {message}"
    return BatchProblem(message, error.get("code"))
