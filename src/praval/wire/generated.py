"""Media that a model has made, from the forms in which replies hold it."""

import io
import re
import wave

from pydantic import ValidationError

from praval.models import ContentPart

_USUAL_SAMPLE_RATE = 24_000


def media_from_data(data: object, declared_type: object = None) -> ContentPart | None:
    """`data` is bytes or base64. Gives `None` if it is unreadable, so that the caller can keep it as it came.

    The bytes outrank the declared type, since providers do not always send the format that they name.
    """
    return _valid_part(type="file", data=data) or _valid_part(type="file", data=data, mime_type=declared_type)


def media_from_url(url: object, kind: str, declared_type: object = None) -> ContentPart | None:
    """The same for a data URL, or for an address, which is never fetched."""
    if isinstance(url, str) and (header := re.match(r"data:([^,]*);base64,", url)):
        return media_from_data(url[header.end() :], header[1])
    return _valid_part(type=kind, url=url, mime_type=declared_type)


def _valid_part(**fields: object) -> ContentPart | None:
    try:
        return ContentPart.model_validate(fields)
    except ValidationError:
        return None


def is_bare_samples(media_type: str) -> bool:
    return bool(re.search("l16|pcm", media_type, re.IGNORECASE))


def as_wav(samples: bytes, media_type: str) -> bytes:
    """Put a header before bare 16-bit samples, which no player could open without one."""
    stated_rate = re.search(r"rate=([1-9]\d{0,5})", media_type)
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setnchannels(1)
        writer.setsampwidth(2)
        writer.setframerate(int(stated_rate[1]) if stated_rate else _USUAL_SAMPLE_RATE)
        writer.writeframes(samples)
    return file.getvalue()
