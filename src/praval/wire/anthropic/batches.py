"""Anthropic's Message Batches, which take their entries in the request and have no label."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from praval._json import Json
from praval.transport.body import BodyFromDisk
from praval.wire.anthropic.request import CURRENT_VERSION
from praval.wire.batches import (
    BatchOrder,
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

_BATCHES = "/messages/batches"
_UNSERVED: dict[str, Unserved] = {"expired": "expired", "canceled": "cancelled"}


class AnthropicBatches(BatchProtocol):
    """Its list has the newest batch first, which is all that tells ours from an earlier one."""

    vendor = "anthropic"
    has_labels = False
    takes_uploads = False
    opening = b'{"requests":['
    separator = b","
    closing = b"]}"
    headers = CURRENT_VERSION

    def entry(self, id: str, payload: Json) -> Json:
        return {"custom_id": id, "params": payload}

    def headers_for_both(self, one: Mapping[str, str], other: Mapping[str, str]) -> Mapping[str, str]:
        """An entry with sampling needs the older version, which takes all that the current one does."""
        return other if one == CURRENT_VERSION else one

    def creation(self, order: BatchOrder) -> Outgoing:
        assert order.file is not None
        body = BodyFromDisk([order.file], "application/json")
        return Outgoing(_BATCHES, None, headers=order.headers, body=body)

    def path_of(self, batch_id: str) -> str:
        return f"{_BATCHES}/{given_id(batch_id)}"

    def page_job(self, size: int, cursor: str | None) -> Job:
        query = {"limit": size, "after_id": cursor} if cursor else {"limit": size}
        outgoing = Outgoing(f"{_BATCHES}?{urlencode(query)}", None, headers=self.headers)
        return Job(outgoing, lambda reply, _: page_with_last_id(self, reply))

    def status_in(self, batch: Json) -> BatchStatus:
        id = plain_id(batch["id"])
        counts = batch["request_counts"]
        succeeded = count(counts, "succeeded")
        failed = sum(count(counts, kind) for kind in ("errored", *_UNSERVED))
        return BatchStatus(
            id=id,
            state=_state_of(batch),
            created_at=datetime.fromisoformat(batch["created_at"]).timestamp(),
            total=count(counts, "processing") + succeeded + failed,
            succeeded=succeeded,
            failed=failed,
            result_paths=(f"{self.path_of(id)}/results",),
        )

    def id_in(self, result: Json) -> Any:
        return result["custom_id"]

    def reply_in(self, result: Json) -> EntryReply | Unserved:
        outcome = result["result"]
        if outcome["type"] == "succeeded":
            return EntryReply(200, outcome["message"])
        if outcome["type"] in _UNSERVED:
            return _UNSERVED[outcome["type"]]
        error = outcome["error"]
        return EntryReply(status_of_error(error), error, {"request-id": str(error.get("request_id") or "")})


def _state_of(batch: Json) -> BatchState:
    if batch["processing_status"] == "canceling":
        return "cancelling"
    if batch["processing_status"] != "ended":
        return "running"
    if batch.get("cancel_initiated_at"):
        return "cancelled"
    return "expired" if count(batch["request_counts"], "expired") else "completed"
