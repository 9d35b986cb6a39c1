"""Anthropic's Message Batches, after anthropic 2.25's types."""

import re

from tests.bulk.services.service import BatchService, Entry, as_lines, query_of, stage, timestamp
from tests.files.services import require, require_only
from tests.support.server import as_json

_ERROR_TYPES = {429: "rate_limit_error", 500: "api_error", 529: "overloaded_error"}
_KINDS = {200: "succeeded", "expired": "expired", "cancelled": "canceled"}
_STATUSES = {"running": "in_progress", "cancelling": "canceling"}


class AnthropicBatchService(BatchService):
    """Set `named_host` to have each `results_url` name another server."""

    MOST_ENTRIES = 100_000
    MOST_BYTES = 256_000_000
    ROUTES = (
        ("POST", r"/v1/messages/batches", "create"),
        ("GET", r"/v1/messages/batches", "list"),
        ("GET", r"/v1/messages/batches/([^/]+)", "poll"),
        ("POST", r"/v1/messages/batches/([^/]+)/cancel", "cancel"),
        ("GET", r"/v1/messages/batches/([^/]+)/results", "download"),
    )
    named_host = None

    def new_id(self, number):
        return f"msgbatch_{number:04}"

    @stage("create")
    def create(self, request):
        _require_version(request)
        require(len(request.body) <= self.most_bytes, "Request exceeds the maximum size.", 413)
        body = request.json
        require_only(body, ["requests"])
        require(1 <= len(body["requests"]) <= self.most_entries, "requests: too many or too few items")
        entries = []
        for entry in body["requests"]:
            require(entry.keys() == {"custom_id", "params"}, "A request has custom_id and params.")
            require(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", entry["custom_id"]), "custom_id: wrong pattern")
            entries.append(Entry(entry["custom_id"], entry["params"]))
        require(len({entry.id for entry in entries}) == len(entries), "custom_ids must be unique")
        batch = self.make_batch("anthropic", entries[0].body["model"], entries, request.headers, {})
        return as_json(self._described(batch, request))

    @stage("list")
    def list(self, request):
        _require_version(request)
        query = query_of(request)
        require_only(query, ["after_id", "limit"])
        require(1 <= int(query.get("limit", 20)) <= 1000, "Invalid limit.")
        batches, has_more = self.page(query.get("after_id"), query.get("limit", 20))
        data = [self._described(batch, request) for batch in batches]
        ends = {"first_id": data[0]["id"], "last_id": data[-1]["id"]} if data else {}
        return as_json({"data": data, "has_more": has_more, "first_id": None, "last_id": None} | ends)

    @stage("poll")
    def poll(self, request, id):
        _require_version(request)
        return as_json(self._described(self.polled(id), request))

    @stage("cancel")
    def cancel(self, request, id):
        _require_version(request)
        batch = self.batch(id)
        require(not batch.has_ended, "The batch has already finished processing.")
        self.begin_to_cancel(batch)
        return as_json(self._described(batch, request))

    @stage("download")
    def download(self, request, id):
        _require_version(request)
        batch = self.batch(id)
        require(batch.has_ended, "The batch has no available results.", 404)
        return as_lines({"custom_id": one.id, "result": _result(one, batch)} for one in batch.outcomes)

    def _described(self, batch, request):
        counts = dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
        for outcome in batch.outcomes:
            counts[_KINDS.get(outcome.status, "errored")] += 1
        results_url = None
        if batch.has_ended:
            host = self.named_host or f"http://{request.headers['host']}"
            results_url = f"{host}/v1/messages/batches/{batch.id}/results"
        else:
            counts["processing"] = len(batch.entries)
        return {
            "id": batch.id,
            "type": "message_batch",
            "processing_status": _STATUSES.get(batch.state, "ended"),
            "request_counts": counts,
            "created_at": timestamp(batch.created_at),
            "expires_at": timestamp(batch.created_at + 24 * 3600),
            "ended_at": timestamp(batch.created_at) if batch.has_ended else None,
            "archived_at": None,
            "cancel_initiated_at": timestamp(batch.created_at) if batch.ending == "cancelled" else None,
            "results_url": results_url,
        }


def _require_version(request):
    require("anthropic-version" in request.headers, "anthropic-version: header is required")


def _result(outcome, batch):
    kind = _KINDS.get(outcome.status, "errored")
    if kind == "succeeded":
        usage = outcome.body.get("usage", {}) | {"service_tier": "batch"}
        return {"type": kind, "message": outcome.body | {"usage": usage}}
    if kind != "errored":
        return {"type": kind}
    message = batch.problems[0][1] if outcome.status == "failed" else outcome.body
    error = {"type": _ERROR_TYPES.get(outcome.status, "invalid_request_error"), "message": message}
    return {"type": kind, "error": {"type": "error", "error": error, "request_id": "req_1"}}
