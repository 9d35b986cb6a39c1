"""One name for each media type, whatever a file, an extension or a user calls it."""

import mimetypes
import re

_ALIASES = {
    "image/jpg": "image/jpeg",
    "image/heif": "image/heic",
    "audio/mp3": "audio/mpeg",
    "audio/x-wav": "audio/wav",
    "audio/wave": "audio/wav",
    "audio/vnd.wave": "audio/wav",
    "audio/x-flac": "audio/flac",
    "audio/m4a": "audio/mp4",
    "audio/x-m4a": "audio/mp4",
    "audio/opus": "audio/ogg",
    "audio/x-aiff": "audio/aiff",
}

_SIGNATURES = (
    (rb"\x89PNG", "image/png"),
    (rb"\xff\xd8\xff", "image/jpeg"),
    (rb"GIF8[79]a", "image/gif"),
    (rb"RIFF....WEBP", "image/webp"),
    (rb"BM....\x00\x00\x00\x00", "image/bmp"),
    (rb"....ftyp(heic|heix)", "image/heic"),
    (rb"....ftypavif", "image/avif"),
    (rb"%PDF-", "application/pdf"),
    (rb"RIFF....WAVE", "audio/wav"),
    (rb"ID3[\x02-\x04]|\xff[\xfb\xfa\xf3\xf2\xe3]", "audio/mpeg"),
    (rb"fLaC", "audio/flac"),
    (rb"OggS", "audio/ogg"),
)
# These containers also hold video, so they decide only for a part that is said to be audio.
_AUDIO_CONTAINERS = ((rb"....ftyp", "audio/mp4"), (rb"\x1a\x45\xdf\xa3", "audio/webm"))

# `mimetypes` lacks these, or has another answer on each system.
_EXTENSIONS = {"md": "text/markdown", "csv": "text/csv", "webp": "image/webp", "log": "text/plain"}


def canonical_type(mime_type: str) -> str:
    """The usual name of a type, without parameters. Raises `ValueError` for what is no media type."""
    bare = mime_type.partition(";")[0].strip().lower()
    if not re.fullmatch(r"[a-z0-9.+-]+/[a-z0-9.+_-]+", bare):
        raise ValueError("`mime_type` must look like 'image/png'")
    return _ALIASES.get(bare, bare)


def type_from_signature(data: bytes, kind: str) -> str | None:
    """The type that a file's first bytes show, for a part of this `kind`."""
    signatures = _SIGNATURES + _AUDIO_CONTAINERS if kind == "audio" else _SIGNATURES
    for pattern, mime_type in signatures:
        if re.match(pattern, data[:16], re.DOTALL):
            return mime_type
    return None


def type_from_name(name: str, kind: str) -> str | None:
    """The type that a file's extension suggests, for a part of this `kind`."""
    if "." not in name:
        return None
    extension = name.rpartition(".")[2].lower()
    guess = _EXTENSIONS.get(extension) or mimetypes.guess_type(f"a.{extension}")[0]
    if guess and kind == "audio":
        guess = guess.replace("video/", "audio/")
    return canonical_type(guess) if guess else None
