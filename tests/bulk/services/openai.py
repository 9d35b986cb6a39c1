"""OpenAI's batches, after openai 3.77's types, its guide to batches, and recordings of the API."""

import json
import re

from tests.bulk.services.service import BatchService, Entry, as_lines, query_of, stage
from tests.files.services import require, require_only
from tests.support.server import as_json

_SERVICES = {"/v1/responses": "openai", "/v1/chat/completions": "openai-chat"}
_STATUSES = {"running": "in_progress"}
_ERROR_TYPES = {429: "rate_limit_exceeded", 500: "server_error"}
_LONGEST_LIFETIME = 30 * 24 * 3600
_FIELD = rb'name="([^"]+)"(?:; filename="([^"]*)")?'


class OpenAIBatchService(BatchService):
    """A file is judged after its batch has been made, which then fails."""

    MOST_ENTRIES = 50_000
    MOST_BYTES = 200_000_000
    ROUTES = (
        ("POST", r"(?:/v1)?/files", "upload"),
        ("DELETE", r"(?:/v1)?/files/([^/]+)", "delete"),
        ("GET", r"(?:/v1)?/files/file-(output|errors)-([^/]+)/content", "download"),
        ("POST", r"(?:/v1)?/batches", "create"),
        ("GET", r"(?:/v1)?/batches", "list"),
        ("GET", r"(?:/v1)?/batches/([^/]+)", "poll"),
        ("POST", r"(?:/v1)?/batches/([^/]+)/cancel", "cancel"),
    )

    def __init__(self, **options):
        super().__init__(**options)
        self.lifetimes = {}

    def new_id(self, number):
        return f"batch_{number:04}"

    @stage("upload")
    def upload(self, request):
        fields, filename = _form_in(request)
        require_only(fields, ["purpose", "file", "expires_after[anchor]", "expires_after[seconds]"])
        require({"purpose", "file"} <= fields.keys(), "A file and its purpose are required.")
        lifetime = int(fields.get("expires_after[seconds]", _LONGEST_LIFETIME))
        require(3600 <= lifetime <= _LONGEST_LIFETIME, "Invalid expires_after.")
        require(fields["purpose"] == b"batch", "Invalid purpose.")
        require(filename.endswith(".jsonl"), "Invalid file format for Batch API. Must be .jsonl")
        require(len(fields["file"]) <= self.most_bytes, "The file is too large.", 413)
        id = f"file-{self.calls['upload']}"
        self.uploads[id] = fields["file"]
        facts = {"bytes": len(fields["file"]), "created_at": 1, "filename": filename, "status": "processed"}
        self.lifetimes[id] = lifetime
        return as_json({"object": "file", "id": id, "purpose": "batch", **facts})

    @stage("delete")
    def delete(self, request, id):
        require(self.uploads.pop(id, None), f"No such File object: {id}", 404)
        return as_json({"object": "file", "id": id, "deleted": True})

    @stage("create")
    def create(self, request):
        body = request.json
        required = {"input_file_id", "endpoint", "completion_window"}
        require_only(body, [*required, "metadata", "output_expires_after"])
        require(required <= body.keys(), "Missing required parameter.")
        require(body["completion_window"] == "24h" and body["endpoint"] in _SERVICES, "Invalid value.")
        require(body["input_file_id"] in self.uploads, "Cannot find file.")
        for key, value in body.get("metadata", {}).items():
            require(len(key) <= 64 and isinstance(value, str) and len(value) <= 512, "Invalid metadata.")

        lines = [json.loads(line) for line in self.uploads[body["input_file_id"]].splitlines()]
        entries = [Entry(line["custom_id"], line["body"]) for line in lines]
        problems = list(self._problems_in(lines, body["endpoint"]))
        model = entries[0].body["model"]
        batch = self.make_batch(_SERVICES[body["endpoint"]], model, entries, request.headers, body, problems)
        unread = {"status": "validating", "request_counts": {"total": 0, "completed": 0, "failed": 0}}
        return as_json(_described(batch) | unread)

    def _problems_in(self, lines, endpoint):
        if len(lines) > self.most_entries:
            yield "maximum_requests_exceeded", "The batch input file has too many requests.", None
        seen = set()
        for number, line in enumerate(lines, 1):
            if line.keys() != {"custom_id", "method", "url", "body"} or line["method"] != "POST":
                yield "invalid_request", "The line is not a request.", number
            elif line["url"] != endpoint:
                yield "mismatched_url", "The URL does not match the batch's endpoint.", number
            elif line["body"]["model"] != lines[0]["body"]["model"]:
                yield "mismatched_model", "Each batch must contain requests for a single model.", number
            elif line["custom_id"] in seen:
                yield "duplicate_custom_id", "The custom_id is a duplicate of another request.", number
            seen.add(line["custom_id"])

    @stage("list")
    def list(self, request):
        query = query_of(request)
        require_only(query, ["after", "limit"])
        require(1 <= int(query.get("limit", 20)) <= 100, "Invalid limit.")
        batches, has_more = self.page(query.get("after"), query.get("limit", 20))
        return as_json({"object": "list", "data": [*map(_described, batches)], "has_more": has_more})

    @stage("poll")
    def poll(self, request, id):
        return as_json(_described(self.polled(id)))

    @stage("cancel")
    def cancel(self, request, id):
        batch = self.batch(id)
        require(not batch.has_ended, f"Cannot cancel a batch with status '{batch.state}'.", 409)
        self.begin_to_cancel(batch)
        return as_json(_described(batch))

    @stage("download")
    def download(self, request, kind, id):
        outcomes = self.batch(id).outcomes
        return as_lines(_result(one) for one in outcomes if (one.status == 200) == (kind == "output"))


def _form_in(request):
    """The fields and the name of the file. The parser of `email` takes a minute over 200 MB."""
    boundary = request.headers["content-type"].partition("boundary=")[2].encode()
    _, *parts, end = (b"\r\n" + request.body).split(b"\r\n--" + boundary)
    require(end.strip() == b"--", "The form has no end.")
    fields = {}
    filename = ""
    for part in parts:
        head, _, value = part.partition(b"\r\n\r\n")
        name, of_the_file = re.search(_FIELD, head).groups()
        fields[name.decode()] = value
        filename = of_the_file.decode() if of_the_file else filename
    return fields, filename


def _described(batch):
    has_failed = batch.state == "failed"
    completed = batch.count(200)
    failed = 0 if has_failed else len(batch.outcomes) - completed
    errors = [
        {"code": code, "message": text, "param": None, "line": line} for code, text, line in batch.problems
    ]
    return {
        "id": batch.id,
        "object": "batch",
        "endpoint": batch.facts.get("endpoint", "/v1/embeddings"),
        "errors": {"object": "list", "data": errors} if has_failed else None,
        "input_file_id": batch.facts.get("input_file_id", "file-other"),
        "completion_window": "24h",
        "status": _STATUSES.get(batch.state, batch.state),
        "output_file_id": f"file-output-{batch.id}" if completed else None,
        "error_file_id": f"file-errors-{batch.id}" if failed else None,
        "created_at": int(batch.created_at),
        "request_counts": {
            "total": 0 if has_failed else len(batch.entries),
            "completed": completed,
            "failed": failed,
        },
        "metadata": batch.facts.get("metadata"),
    }


def _result(outcome):
    result = {"id": f"batch_req_{outcome.id}", "custom_id": outcome.id, "response": None, "error": None}
    if isinstance(outcome.status, str):
        error = {"code": f"batch_{outcome.status}", "message": "This request could not be executed."}
        return result | {"error": error}
    body = outcome.body
    if outcome.status != 200:
        kind = _ERROR_TYPES.get(outcome.status, "invalid_request_error")
        body = {"error": {"message": body, "type": kind, "param": None, "code": None}}
    return result | {"response": {"status_code": outcome.status, "request_id": "req_1", "body": body}}
