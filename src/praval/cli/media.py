"""Saves the media that a model has made, under names of our own."""

import tempfile
import time
from itertools import count
from pathlib import Path

import click

from praval.cli.terminal import note
from praval.models import ContentPart

# Any other type is saved as .bin, so that a model cannot make a file that a click would run.
_EXTENSIONS = {
    "application/json": "json",
    "application/pdf": "pdf",
    "audio/flac": "flac",
    "audio/mp4": "m4a",
    "audio/mpeg": "mp3",
    "audio/ogg": "ogg",
    "audio/wav": "wav",
    "image/gif": "gif",
    "image/jpeg": "jpg",
    "image/png": "png",
    "image/webp": "webp",
    "text/csv": "csv",
    "text/plain": "txt",
    "video/mp4": "mp4",
}


def prepare_folder(folder: Path) -> None:
    """A folder that is of no use must show before the answer has been paid for."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise click.ClickException(
            f"Cannot write in {folder}: {error.strerror}. Choose another --media-dir."
        ) from None


def save(media: ContentPart, folder: Path) -> Path:
    """Write a part's `data` to a new file, and give its path."""
    try:
        return _write_new_file(media, folder)
    except OSError as error:
        note(f"Cannot write in {folder.absolute()}: {error.strerror}. Trying a temporary folder.")
    try:
        return _write_new_file(media, Path(tempfile.mkdtemp(prefix="praval-")))
    except OSError as error:
        raise click.ClickException(
            f"The model's {media.type} could not be saved: {error.strerror}. Choose another --media-dir."
        ) from None


def _write_new_file(media: ContentPart, folder: Path) -> Path:
    stem = f"{media.type}-{time.strftime('%Y%m%d-%H%M%S')}"
    extension = _EXTENSIONS.get(media.mime_type or "", "bin")
    for number in count(1):
        path = folder / f"{stem}-{number}.{extension}"
        try:
            file = path.open("xb")
        except FileExistsError:
            continue
        break
    try:
        with file:
            file.write(media.data or b"")
    except BaseException:
        path.unlink()  # Half an image must not pass for a whole one.
        raise
    return path
