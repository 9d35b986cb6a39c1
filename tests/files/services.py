"""Strict mocks of the endpoints that count tokens and hold files.

The fields that each takes come from its vendor's SDK, and never from Praval's own tables. Words in quotation
marks are a service's own error. Any other request goes on to `chat`.
"""

import email.parser
import email.policy
import json
import re
from itertools import count
from urllib.parse import parse_qs, unquote, urlsplit

from tests.support.server import Response, as_json

PIECE_BYTES = 8 * 2**20
_PROMPT_FIELDS = ("tools", "toolConfig", "system", "systemInstruction", "messages", "input", "contents")


class Refusal(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def require(holds, message, status=400):
    if not holds:
        raise Refusal(message, status)


def require_only(body, names):
    require(body.keys() <= set(names), f"Extra inputs are not permitted: {sorted(body.keys() - set(names))}")


def prompt_in(body):
    return {name: body[name] for name in _PROMPT_FIELDS if name in body}


def tokens_in(body):
    """A tokenizer that Praval's estimate does not match."""
    return len(json.dumps(prompt_in(body))) // 3


class StrictEndpoints:
    """A server step. `ROUTES` has a method, a pattern for the path, and the name of what answers."""

    ROUTES = ()

    def __init__(self, chat=None):
        self.chat = chat
        self.refused = []

    def __call__(self, request):
        path = request.path.partition("?")[0]
        for method, pattern, name in self.ROUTES:
            if request.method == method and (found := re.fullmatch(pattern, path)):
                try:
                    return getattr(self, name)(request, *map(unquote, found.groups()))
                except Refusal as refusal:
                    self.refused.append(str(refusal))
                    return as_json({"error": {"message": str(refusal)}}, refusal.status)
        return self.chat(request) if self.chat else None


class Counter(StrictEndpoints):
    """`counted` has the body of each chat request that it was asked about."""

    ROUTES = (
        ("POST", r".*/responses/input_tokens", "responses"),
        ("POST", r".*/v1/messages/count_tokens", "messages"),
        ("POST", r"/v1/projects/.*/publishers/anthropic/models/count-tokens:rawPredict", "vertex_claude"),
        ("POST", r"/v1\w*/projects/.*/publishers/google/models/[^/]+:countTokens", "vertex_gemini"),
        ("POST", r"/v1beta/(models/[^/]+):countTokens", "gemini"),
        ("POST", r"/model/([^/]+)/count-tokens", "bedrock"),
        ("POST", r"/apply-template", "template"),
        ("POST", r"/tokenize", "tokenize"),
    )

    def __init__(self, chat=None):
        super().__init__(chat)
        self.counted = []

    def _count(self, body, field):
        self.counted.append(body)
        return as_json({field: tokens_in(body)})

    def responses(self, request):
        from openai.types.responses.input_token_count_params import InputTokenCountParams

        require_only(request.json, InputTokenCountParams.__annotations__)
        require({"model", "input"} <= request.json.keys(), "model and input are required")
        return self._count(request.json, "input_tokens")

    def messages(self, request):
        require("anthropic-version" in request.headers, "anthropic-version: header is required")
        return self._claude(request.json)

    def vertex_claude(self, request):
        body = request.json
        require(body.pop("anthropic_version", None), "anthropic_version: Field required")
        return self._claude(body)

    def _claude(self, body):
        from anthropic.types.message_count_tokens_params import MessageCountTokensParams

        require_only(body, MessageCountTokensParams.__annotations__)
        require({"model", "messages"} <= body.keys(), "model and messages are required")
        has_upload = '"type": "file"' in json.dumps(body["messages"])
        require(not has_upload, "File sources are not supported in the token counting endpoint.")
        return self._count(body, "input_tokens")

    def gemini(self, request, model):
        """The system text and the tools have a place only inside `generateContentRequest`."""
        require(list(request.json) in (["contents"], ["generateContentRequest"]), "Unknown name")
        body = request.json.get("generateContentRequest") or request.json | {"model": model}
        require(body.get("model") == model, "generate_content_request.model: model is not specified")
        return self._count(body, "totalTokens")

    def vertex_gemini(self, request):
        require_only(request.json, ["contents", "systemInstruction", "tools", "generationConfig"])
        return self._count(request.json, "totalTokens")

    def bedrock(self, request, model):
        import botocore.session
        from botocore.validate import ParamValidator

        service = botocore.session.get_session().get_service_model("bedrock-runtime")
        shape = service.operation_model("CountTokens").input_shape
        report = ParamValidator().validate({"modelId": model, **request.json}, shape)
        require(not report.has_errors(), report.generate_report())
        require(model.startswith("anthropic."), "The provided model doesn't support counting tokens.")
        return self._count(request.json["input"]["converse"], "inputTokens")

    def template(self, request):
        self.counted.append(request.json)
        return as_json({"prompt": json.dumps(prompt_in(request.json))})

    def tokenize(self, request):
        """A chat's prompt is tokenized with its special tokens, which this endpoint leaves out by default."""
        tokens = len(request.json["content"]) // 3 - (0 if request.json.get("add_special") else 1)
        return as_json({"tokens": [7] * tokens})


class FormFiles(StrictEndpoints):
    """OpenAI's and Anthropic's. `files` has the name, the type, the bytes and the other fields, by id."""

    ROUTES = (("POST", r"(?:/v1)?/files", "create"), ("DELETE", r"(?:/v1)?/files/([^/]+)", "delete"))

    def __init__(self, chat=None):
        super().__init__(chat)
        self.files = {}
        self._numbers = count(1)

    def create(self, request):
        head = f"content-type: {request.headers['content-type']}\r\n\r\n".encode()
        form = email.parser.BytesParser(policy=email.policy.HTTP).parsebytes(head + request.body)
        require(form.is_multipart() and not form.defects, "The body is no form.")
        parts = {part.get_param("name", header="content-disposition"): part for part in form.iter_parts()}
        require("file" in parts, "file is required")
        file = parts.pop("file")
        require(set(map(str.lower, file.keys())) == {"content-disposition", "content-type"}, "Odd headers.")
        fields = {name: part.get_payload() for name, part in parts.items()}
        if "x-api-key" in request.headers or "anthropic-version" in request.headers:
            id = f"file_{next(self._numbers)}"
            require("anthropic-version" in request.headers, "anthropic-version: header is required")
            require_only(fields, ["expires_in_seconds"])
            require(3600 <= int(fields.get("expires_in_seconds", 3600)) <= 7_776_000, "Invalid expiry.")
            require(re.fullmatch(r'[^<>:"|?*\\/]{1,255}', file.get_filename()), "Invalid filename.")
        else:
            id = f"file-{next(self._numbers)}"
            require_only(fields, ["purpose", "expires_after[anchor]", "expires_after[seconds]"])
            require(fields.get("purpose") == "user_data", "Invalid purpose.")
            if len(fields) > 1:
                require(fields.get("expires_after[anchor]") == "created_at", "Invalid anchor.")
                require(3600 <= int(fields["expires_after[seconds]"]) <= 2_592_000, "Invalid expiry.")
        self.files[id] = (file.get_filename(), file.get_content_type(), file.get_payload(decode=True), fields)
        return as_json({"id": id})

    def delete(self, request, id):
        require(self.files.pop(id, None), f"No such File object: {id}", 404)
        return as_json({"id": id, "deleted": True})


class ResumableFiles(StrictEndpoints):
    """Gemini's. A new file goes through `states`, one for each look at it."""

    ROUTES = (
        ("POST", r"/upload/v1beta/files", "upload"),
        ("GET", r"/v1beta/files/([^/]+)", "get"),
        ("DELETE", r"/v1beta/files/([^/]+)", "delete"),
    )
    HOME = "https://generativelanguage.googleapis.com"

    def __init__(self, chat=None, *, states=("ACTIVE",), named_host=None, piece_bytes=PIECE_BYTES):
        super().__init__(chat)
        self.states = list(states)
        self.named_host = named_host
        self.piece_bytes = piece_bytes
        self.sessions = {}
        self.files = {}

    def upload(self, request):
        command = request.headers.get("x-goog-upload-command")
        if command == "start":
            return self._start(request)
        [id] = parse_qs(urlsplit(request.path).query)["upload_id"]
        require(id in self.sessions, "No such upload.", 404)
        name, mime_type, size, data = self.sessions[id]
        if command != "query":
            require(command in ("upload", "upload, finalize"), "Unknown command.")
            require(id not in self.files, "Upload has already been terminated.")
            offset = int(request.headers["x-goog-upload-offset"])
            require(offset == len(data), f"Client uploaded to the wrong offset ({offset}).")
            if command == "upload":
                require(len(request.body) % self.piece_bytes == 0, "Not a multiple of the granularity.")
            else:
                require(len(data) + len(request.body) == size, "The size is not the one that was declared.")
                self.files[id] = (name, mime_type, bytes(data + request.body), {})
            data += request.body
        if id in self.files:
            return as_json({"file": self._described(id)}, x_goog_upload_status="final")
        received = {"x-goog-upload-status": "active", "x-goog-upload-size-received": str(len(data))}
        return Response(headers={"content-type": "text/plain", **received})

    def _start(self, request):
        require(request.headers.get("x-goog-upload-protocol") == "resumable", "Unknown protocol.")
        require_only(request.json["file"], ["name", "displayName"])
        id = f"up{len(self.sessions) + 1}"
        size = int(request.headers["x-goog-upload-header-content-length"])
        mime_type = request.headers["x-goog-upload-header-content-type"]
        self.sessions[id] = (request.json["file"]["displayName"], mime_type, size, bytearray())
        host = self.named_host or f"http://{request.headers['host']}"
        url = f"{host}/upload/v1beta/files?upload_id={id}&upload_protocol=resumable"
        return Response(headers={"content-type": "text/plain", "X-Goog-Upload-URL": url})

    def get(self, request, id):
        self._require_file(id)
        return as_json(self._described(id))

    def delete(self, request, id):
        self._require_file(id)
        del self.files[id]
        return as_json({})

    def _require_file(self, id):
        require(id in self.files, f"You do not have permission to access {id} or it may not exist.", 403)

    def _described(self, id):
        state = self.states.pop(0) if len(self.states) > 1 else self.states[0]
        file = {"name": f"files/{id}", "uri": f"{self.HOME}/v1beta/files/{id}", "state": state}
        return file | ({"error": {"message": "The video is broken"}} if state == "FAILED" else {})


_FOR_THE_MANUAL = Counter(FormFiles(ResumableFiles()))


def obliging_answer(request):
    """The answer to a count or to a request about a file, and `None` for any other request."""
    return _FOR_THE_MANUAL(request)
