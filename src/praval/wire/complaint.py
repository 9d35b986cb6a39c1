"""The body of an error, in whichever shape a provider or a gateway has given it."""

from collections.abc import Iterator
from typing import Any

from praval._json import Json, dumps, loads
from praval.wire.gemini.errors import is_daily_quota
from praval.wire.openai_chat.errors import names_in_metadata

_MOST_LAYERS = 4
_LABEL_FIELDS = ("code", "type", "status", "error_type")
_MESSAGE_FIELDS = ("message", "detail", "msg", "Message")


class Complaint:
    """What an error says. Gateways wrap the error that they got in their own, so it may have layers."""

    def __init__(self, body: Any) -> None:
        """`body` is bytes, text or parsed JSON."""
        self.layers = _layers_of(body)
        """The outermost comes first."""
        self.labels = [label for layer in self.layers for label in _labels_of(layer)]
        """Its codes and types, the outermost and most exact first."""
        self.details = [detail for layer in self.layers for detail in _objects(layer.get("details"))]

    @property
    def text(self) -> str:
        """The messages of all the layers, each once."""
        *outer_layers, innermost = self.layers
        # A message that is itself JSON is the next layer, where it reads better and hides no escaped key.
        messages = [_message_of(layer) for layer in outer_layers if not _is_json(layer.get("message"))]
        messages.append(_message_of(innermost))
        return ": ".join(dict.fromkeys(messages))

    def names(self) -> Iterator[str]:
        """The labels, and names for what the other fields say."""
        yield from self.labels
        for detail in self.details:
            yield str(detail.get("reason") or detail.get("error_code"))
            if any(map(is_daily_quota, _objects(detail.get("violations")))):
                yield "daily_quota"
        for layer in self.layers:
            for metadata in _objects(layer.get("metadata")):
                yield from names_in_metadata(metadata)


def _layers_of(body: Any) -> list[Json]:
    layers = [_error_object(body)]
    while len(layers) < _MOST_LAYERS:
        inner = _wrapped_in(layers[-1])
        if not inner:
            break
        layers.append(_error_object(inner))
    return layers


def _labels_of(layer: Json) -> Iterator[str]:
    for field in _LABEL_FIELDS:
        label = layer.get(field)
        if isinstance(label, str | int) and label not in ("", "error"):
            yield str(label)


def _error_object(body: Any) -> Json:
    """The object that holds the error's message and code. Where there is none, one is made."""
    if isinstance(body, bytes | str):
        body = _json_or_text(body)
    if isinstance(body, list) and body:
        body = body[0]  # Gemini's stream is a list, and so is its error.
    if not isinstance(body, dict):
        return {"message": body}

    error = body.get("error")
    if not error or error is True:
        return body
    if isinstance(error, dict):
        return error
    if isinstance(error, str) and body.get("message"):
        return {"type": error, **body}  # Beside a message, it is a name such as "Bad Request".
    return {**body, "message": error}


def _json_or_text(body: bytes | str) -> Any:
    try:
        return loads(body)
    except ValueError:
        text = body if isinstance(body, str) else body.decode(errors="replace")
        return text.strip() or "the reply was empty"


def _wrapped_in(layer: Json) -> Any:
    """OpenRouter's `metadata.raw`, an error within an error, or one that is written into the message."""
    metadata = _objects(layer.get("metadata"))
    if metadata and metadata[0].get("raw"):
        return metadata[0]["raw"]
    for field in ("error", "detail"):
        if isinstance(layer.get(field), dict):
            return layer[field]
    if layer.get("originalMessage"):  # Bedrock passes on what the model's own server said.
        return layer["originalMessage"]
    return layer["message"] if _is_json(layer.get("message")) else None


def _is_json(message: Any) -> bool:
    if not isinstance(message, str) or not message.lstrip().startswith(("{", "[")):
        return False
    try:
        loads(message)
    except ValueError:
        return False
    return True


def _message_of(layer: Json) -> str:
    """A layer that has no message is shown whole, so that nothing the server said is lost."""
    message = next(filter(None, map(layer.get, _MESSAGE_FIELDS)), layer)
    return message if isinstance(message, str) else dumps(message, str).decode()


def _objects(value: Any) -> list[Json]:
    """The objects in a list, or the one that stands in its place."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]
