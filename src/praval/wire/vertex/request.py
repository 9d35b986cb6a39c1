"""Requests to Gemini and Claude on Vertex."""

from dataclasses import replace
from urllib.parse import quote

from praval.wire.anthropic import request as anthropic_request
from praval.wire.checked import CheckedRequest
from praval.wire.codec import Outgoing, Recipient
from praval.wire.gemini import request as gemini_request

_NAME_OF_VERSION = {"2023-06-01": "vertex-2023-10-16"}
"""Later versions have the same name everywhere."""


def _for_claude(checked: CheckedRequest, recipient: Recipient) -> Outgoing:
    """The model moves to the path, and the version to the body."""
    outgoing = anthropic_request.encode(checked, recipient)
    assert outgoing.payload is not None
    headers = dict(outgoing.headers)
    version = headers.pop("anthropic-version")
    payload = {name: value for name, value in outgoing.payload.items() if name != "model"}
    payload["anthropic_version"] = _NAME_OF_VERSION.get(version, version)
    method = "streamRawPredict" if outgoing.stream else "rawPredict"
    path = f"/models/{quote(recipient.model, safe='@')}:{method}"
    return replace(outgoing, path=path, payload=payload, headers=headers)


ENCODERS = {"generate_content": gemini_request.encode, "messages": _for_claude}
