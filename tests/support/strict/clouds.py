"""The clouds' front doors: each verifies who calls and at which path, and then asks the vendor's own mock.

Paths and bodies follow google-genai 3.12, anthropic 2.25 and openai 3.77. Signatures follow AWS's description
of Signature Version 4, and owe nothing to botocore.
"""

import calendar
import hashlib
import hmac
import json
import re
import time
from dataclasses import replace
from urllib.parse import quote, unquote

from tests.support.server import as_json
from tests.support.strict.service import StrictService

_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(?P<key>\w+)/(?P<scope>\d{8}/[^/]+/[^/]+/aws4_request), "
    r"SignedHeaders=(?P<names>[a-z0-9;-]+), Signature=(?P<signature>[0-9a-f]{64})"
)
_VERTEX_PATH = re.compile(
    r"/(?P<version>v1|v1beta1)/projects/(?P<project>[^/]+)/locations/(?P<location>[^/]+)"
    r"/publishers/(?P<publisher>google|anthropic)/models/(?P<model>[^/:]+):(?P<method>\w+)(\?alt=sse)?"
)
_VERSIONS_ON_VERTEX = {"vertex-2023-10-16": "2023-06-01", "2026-10-21": "2026-10-21"}


class AwsDoor:
    """`keys` maps each access key to its secret key and its session token. `callers` lists who got in."""

    def __init__(self, behind, name, keys, region="us-east-1", bearer=None):
        self.behind = behind
        self.name = name
        self.keys = keys
        self.region = region
        self.bearer = bearer
        self.callers = []

    def __call__(self, request):
        authorization = request.headers.get("authorization", "")
        if self.bearer and authorization == f"Bearer {self.bearer}":
            self.callers.append(self.bearer)
            return self.behind(request)
        signed = _AUTHORIZATION.fullmatch(authorization)
        if signed is None:
            return _aws_error("MissingAuthenticationTokenException", "Missing Authentication Token")
        secret, token = self.keys.get(signed["key"], (None, None))
        if secret is None or request.headers.get("x-amz-security-token") != token:
            message = "The security token included in the request is invalid."
            return _aws_error("UnrecognizedClientException", message)
        if not self._is_valid(request, signed, secret):
            message = "The request signature we calculated does not match the signature you provided."
            return _aws_error("InvalidSignatureException", message)
        self.callers.append(signed["key"])
        return self.behind(request)

    def _is_valid(self, request, signed, secret):
        names = signed["names"].split(";")
        stamp = request.headers["x-amz-date"]
        must_be_signed = {"host", *(name for name in request.headers if name.startswith("x-amz-"))}
        age = time.time() - calendar.timegm(time.strptime(stamp, "%Y%m%dT%H%M%SZ"))
        scope = f"{stamp[:8]}/{self.region}/{self.name}/aws4_request"
        if not must_be_signed <= set(names) or abs(age) > 300 or signed["scope"] != scope:
            return False
        path, _, query = request.path.partition("?")
        lines = [request.method, quote(path, safe="/~"), "&".join(sorted(filter(None, query.split("&"))))]
        lines += [f"{name}:{' '.join(request.headers[name].split())}" for name in names]
        lines += ["", signed["names"], hashlib.sha256(request.body).hexdigest()]
        digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()
        key = f"AWS4{secret}".encode()
        for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n{digest}"):
            key = hmac.digest(key, part.encode(), "sha256")
        return key.hex() == signed["signature"]


def _aws_error(name, message):
    return as_json({"message": message}, 403, x_amzn_errortype=name)


class TokenDoor:
    """Takes the bearer tokens for which `is_valid` holds, and no key beside one."""

    def __init__(self, behind, is_valid):
        self.behind = behind
        self.is_valid = is_valid
        self.callers = []

    def __call__(self, request):
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme != "Bearer" or "api-key" in request.headers or not self.is_valid(token):
            error = {"code": 401, "status": "UNAUTHENTICATED", "message": f"The token {token} is invalid."}
            return as_json({"error": error}, 401)
        self.callers.append(token)
        return self.behind(request)


class _Reseller:
    """Serves several vendors' protocols. Their mocks share the `replies`, and `accepted` and `refused`."""

    def __init__(self, vendors, replies):
        self._mocks = {vendor: StrictService(vendor) for vendor in vendors}
        first, *others = self._mocks.values()
        first.replies.extend(replies)
        self.accepted = first.accepted
        self.refused = first.refused
        for other in others:
            other.replies = first.replies
            other.accepted = first.accepted
            other.refused = first.refused

    def _ask(self, vendor, request, body, **changes):
        return self._mocks[vendor](replace(request, body=json.dumps(body).encode(), **changes))

    def _refuse(self, request, message, status=400):
        self.refused.append((request, [message]))
        return as_json({"error": {"code": status, "message": message}}, status)


class Vertex(_Reseller):
    def __init__(self, *replies, project="acme", location="global"):
        super().__init__(("gemini", "anthropic"), replies)
        self.place = (project, location)

    def __call__(self, request):
        path = _VERTEX_PATH.fullmatch(request.path)
        if path is None or (path["publisher"] == "anthropic") != path["model"].startswith("claude"):
            return self._refuse(request, "The publisher's model was not found.", 404)
        if (path["project"], path["location"]) != self.place:
            return self._refuse(request, "Permission denied on the resource.", 403)
        if path["publisher"] == "anthropic":
            return self._for_claude(request, path)
        if any({"fileSearch", "mcpServers"} & tool.keys() for tool in request.json.get("tools", ())):
            return self._refuse(request, "That tool is not supported.")
        return self._ask("gemini", request, request.json)

    def _for_claude(self, request, path):
        body = request.json
        version = _VERSIONS_ON_VERTEX.get(body.pop("anthropic_version", None))
        method = "streamRawPredict" if body.get("stream") else "rawPredict"
        if version is None or "model" in body or path["method"] != method:
            return self._refuse(request, "The version, the model or the method is out of place.")
        if _has_own_tools(body, but=("web_search_20250305",)) or _has_sources_by_reference(body):
            return self._refuse(request, "That tool or source is not supported.")
        body["model"] = unquote(path["model"]).replace("@", "-")
        headers = {**request.headers, "anthropic-version": version}
        return self._ask("anthropic", request, body, path="/v1/messages", headers=headers)


class Mantle(_Reseller):
    def __init__(self, *replies):
        super().__init__(("anthropic", "openai", "vllm"), replies)

    def __call__(self, request):
        body = request.json
        maker, _, model = body["model"].partition(".")
        if maker == "anthropic":
            vendor, path = "anthropic", "/anthropic/v1/messages"
        elif maker != "openai" or "safeguard" in model:
            vendor, path = "vllm", "/v1/chat/completions"
        else:
            vendor, path = "openai", "/v1/responses" if "gpt-oss" in model else "/openai/v1/responses"
        if request.path != path:
            return self._refuse(request, "The model does not exist at this path.", 404)
        if _has_own_tools(body, but=("function",)) or _has_sources_by_reference(body):
            return self._refuse(request, "That tool or source is not supported.")
        if path == "/v1/responses" and body.get("tool_choice", "auto") != "auto":
            return self._refuse(request, 'Supported options: ["auto"]')
        return self._ask(vendor, request, body | {"model": model})


def _has_own_tools(body, but):
    return any(tool.get("type", "custom") not in ("custom", *but) for tool in body.get("tools", ()))


def _has_sources_by_reference(body):
    contents = [message["content"] for message in body.get("messages", ())]
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    return any(block.get("source", {}).get("type") in ("url", "file") for block in blocks)
