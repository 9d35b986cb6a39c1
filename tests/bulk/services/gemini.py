"""Gemini's batches, after google-genai 3.12's converters and the API's reference."""

import json

from tests.bulk.services.service import BatchService, Entry, as_lines, query_of, stage, timestamp
from tests.files.services import ResumableFiles, require, require_only
from tests.support.server import Response, as_json

_STATES = {"running": "RUNNING", "cancelling": "RUNNING", "completed": "SUCCEEDED"}
_CODES = {429: 8, 500: 13, 503: 14}
_CANCELLED = 1
_INVALID_ARGUMENT = 3
_MOST_INLINE_BYTES = 20_000_000


class GeminiBatchService(BatchService):
    """Only a batch that succeeds has results. With `always_inline`, even those of a file come inline."""

    MOST_BYTES = 2_000_000_000
    ROUTES = (
        ("POST", r"/upload/v1beta/files", "upload"),
        ("DELETE", r"/v1beta/files/([^/]+)", "delete"),
        ("GET", r"/v1beta/files/[^/]+:download", "redirect"),
        ("GET", r"/download/v1beta/files/batch-([^/]+):download", "download"),
        ("POST", r"/v1beta/models/([^/]+):batchGenerateContent", "create"),
        ("GET", r"/v1beta/batches", "list"),
        ("GET", r"/v1beta/batches/([^/:]+)", "poll"),
        ("POST", r"/v1beta/batches/([^/]+):cancel", "cancel"),
    )
    always_inline = False

    def __init__(self, **options):
        super().__init__(**options)
        self._files = ResumableFiles()

    def new_id(self, number):
        return f"batches/b{number:04}"

    def upload(self, request):
        """The stage is the last piece, so that an upload counts once."""
        if "finalize" in request.headers.get("x-goog-upload-command", ""):
            return self._last_piece(request)
        size = int(request.headers.get("x-goog-upload-header-content-length", 0))
        require(size <= self.most_bytes, "The file is too large.")
        if request.headers.get("x-goog-upload-command") == "start":
            # The SDK sends more of these than Praval does.
            file = {"displayName": request.json["file"].get("displayName", "")}
            request.body = json.dumps({"file": file}).encode()
        return self._files.upload(request)

    @stage("upload")
    def _last_piece(self, request):
        response = self._files.upload(request)
        id = query_of(request)["upload_id"]
        self.uploads[f"files/{id}"] = self._files.files[id][2]
        return response

    @stage("delete")
    def delete(self, request, id):
        self.uploads.pop(f"files/{id}", None)
        return self._files.delete(request, id)

    @stage("create")
    def create(self, request, model):
        require_only(request.json, ["batch"])
        body = request.json["batch"]
        require_only(body, ["displayName", "inputConfig"])
        source = body["inputConfig"]
        require(list(source) in (["fileName"], ["requests"]), "One source is required.")
        if "requests" in source:
            require(len(request.body) <= _MOST_INLINE_BYTES, "The request is too large.")
            entries = [_inline_entry(entry) for entry in source["requests"]["requests"]]
        else:
            require(source["fileName"] in self.uploads, "The file may not exist.", 403)
            entries = [_entry_in(line) for line in self.uploads[source["fileName"]].splitlines()]
        require(len(entries) <= (self.most_entries or len(entries)), "There are too many requests.")
        facts = {"label": body.get("displayName", ""), "is_inline": "requests" in source}
        return as_json(self._described(self.make_batch("gemini", model, entries, request.headers, facts)))

    @stage("list")
    def list(self, request):
        query = query_of(request)
        require_only(query, ["pageSize", "pageToken"])
        batches, has_more = self.page(query.get("pageToken"), query.get("pageSize", 50))
        page = {"operations": [*map(self._described, batches)]} if batches else {}
        return as_json(page | {"nextPageToken": batches[-1].id} if has_more else page)

    @stage("poll")
    def poll(self, request, id):
        return as_json(self._described(self.polled(f"batches/{id}")))

    @stage("cancel")
    def cancel(self, request, id):
        batch = self.batch(f"batches/{id}")
        if not batch.has_ended:
            self.begin_to_cancel(batch)
        return as_json({})

    def redirect(self, request):
        return Response(status=302, headers={"location": f"/download{request.path}"})

    @stage("download")
    def download(self, request, id):
        require(query_of(request) == {"alt": "media"}, "alt=media is required.")
        return as_lines({"key": one.id} | _result(one) for one in self.batch(f"batches/{id}").outcomes)

    def _described(self, batch):
        counts = {"requestCount": len(batch.entries), "successfulRequestCount": batch.count(200)}
        facts = {
            "@type": "type.googleapis.com/google.ai.generativelanguage.v1main.GenerateContentBatch",
            "name": batch.id,
            "model": f"models/{batch.model}",
            "displayName": batch.facts.get("label", "other"),
            "createTime": timestamp(batch.created_at).replace("Z", "000Z"),
            "state": f"BATCH_STATE_{_STATES.get(batch.state, batch.state.upper())}",
        }
        operation = {"name": batch.id, "metadata": facts}
        if not batch.has_ended:
            counts["pendingRequestCount"] = len(batch.entries)
        elif batch.state == "completed":
            counts["failedRequestCount"] = len(batch.outcomes) - batch.count(200)
            facts["output"] = self._output(batch)
            operation |= {"done": True, "response": facts["output"]}
        else:
            code = _CANCELLED if batch.state == "cancelled" else _INVALID_ARGUMENT
            message = batch.problems[0][1] if batch.problems else f"The batch is {batch.state}."
            operation |= {"done": True, "error": {"code": code, "message": message}}
        # Protocol buffers write a large integer as a string, and leave a zero out.
        facts["batchStats"] = {name: str(count) for name, count in counts.items() if count}
        return operation

    def _output(self, batch):
        if not (self.always_inline or batch.facts.get("is_inline")):
            return {"responsesFile": batch.id.replace("batches/", "files/batch-")}
        results = [{"metadata": {"key": one.id}} | _result(one) for one in batch.outcomes]
        return {"inlinedResponses": {"inlinedResponses": results}}


def _entry_in(line):
    entry = json.loads(line)
    require(entry.keys() == {"key", "request"}, "A line has a key and a request.")
    return Entry(entry["key"], entry["request"])


def _inline_entry(entry):
    require_only(entry, ["request", "metadata"])
    return Entry(entry["metadata"]["key"], entry["request"])


def _result(outcome):
    if outcome.status == 200:
        return {"response": outcome.body}
    return {"error": {"code": _CODES.get(outcome.status, _INVALID_ARGUMENT), "message": outcome.body}}
