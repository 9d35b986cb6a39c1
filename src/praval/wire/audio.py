"""What every protocol's `audio.py` is given, and what they share."""

from typing import NamedTuple

from praval.errors import InvalidResponseError

Audio = tuple[bytes, str]
"""What a speech job gives: the audio and its media type."""

UPLOAD_EXTENSIONS = {
    "audio/mpeg": "mp3",
    "audio/wav": "wav",
    "audio/flac": "flac",
    "audio/ogg": "ogg",
    "audio/mp4": "m4a",
    "audio/webm": "webm",
}
"""The media types that can be transcribed. Servers tell an upload's format by the extension of its name."""


class SpeechOrder(NamedTuple):
    """The text that one request speaks, and how."""

    model: str
    text: str
    voice: str
    format: str
    instructions: str | None


def unfinished_speech(reason: str | None) -> InvalidResponseError:
    """The error for speech that was cut or refused. Half a sentence of audio must not pass for the whole."""
    return InvalidResponseError(
        f"The speech is not whole ({reason}). Shorten or reword the text.", code=reason
    )
