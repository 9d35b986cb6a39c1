"""The parts of a message: text, media, and what else a model gave with its text."""

import base64
import os
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import unquote_to_bytes, urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_serializer, model_validator

from praval.errors import InvalidRequestError
from praval.models._foreign_parts import fields_of, own_part
from praval.models._media_types import canonical_type, type_from_name, type_from_signature
from praval.models._pickles import with_newer_fields
from praval.models._validation import describe
from praval.models.outputs import Citation, HostedCall, Logprob, UnknownContent

MAX_PART_BYTES = 128 * 2**20

MediaSource = bytes | bytearray | memoryview | os.PathLike[str] | str
"""Bytes, a `pathlib.Path`, or a string that is a URL or a data URL. A string is never a path."""

MEDIA_TYPES = ("image", "file", "audio")
_BUCKET_SCHEMES = ("gs", "s3")
OUTPUT_TYPES = ("citation", "hosted_call", "logprobs", "unknown_content")
"""Only an assistant's message has these. Each holds its value in the field of the same name."""


def _left_out_if_unset() -> Any:
    """A part of text or media is dumped without these fields, which say nothing about it."""
    return Field(default=None, exclude_if=lambda value: value is None)


class ContentPart(BaseModel):
    """One part of a message: text, an image, a file or audio. Make one with `image`, `file` or `audio`.

    Media has `data`, which is base64 in JSON, or a `url`, or the `file_id` of an upload. One part may hold
    128 MiB. An assistant's message may also have parts of the types `citation`, `hosted_call`, `logprobs`
    and `unknown_content`, each with its value in the field of that name.

    Example:
        ```python
        content = ["What does this show?", ContentPart.image(Path("chart.png"))]
        response = runtime.invoke([{"role": "user", "content": content}])
        ```
    """

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    type: Literal["text", "image", "file", "audio", "citation", "hosted_call", "logprobs", "unknown_content"]
    text: str | None = None
    data: bytes | None = Field(default=None, repr=False)
    """The bytes of media that the part itself holds."""
    url: str | None = None
    """Where the provider finds the media. Praval never downloads it."""
    mime_type: str | None = None
    filename: str | None = None
    detail: str | None = None
    """How finely OpenAI should look at an image."""
    file_id: str | None = _left_out_if_unset()
    """The provider's name for a file that was uploaded to it."""
    held_by: str | None = _left_out_if_unset()
    """Who holds that file. Nobody else is sent its id."""
    citation: Citation | None = _left_out_if_unset()
    hosted_call: HostedCall | None = _left_out_if_unset()
    logprobs: tuple[Logprob, ...] | None = _left_out_if_unset()
    unknown_content: UnknownContent | None = _left_out_if_unset()

    def __setstate__(self, state: dict[Any, Any]) -> None:
        super().__setstate__(with_newer_fields(self, state))

    @property
    def bucket_scheme(self) -> str | None:
        """`"gs"` or `"s3"`, for media that lies in cloud storage."""
        return _bucket_scheme(self.url)

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Make a text part. In a message's list of parts, a plain string does the same.

        Args:
            text: What it says.

        Returns:
            A part of the type `text`.

        Example:
            ```python
            caption = ContentPart.from_text("Sales by month")
            ```
        """
        return cls(type="text", text=text)

    @classmethod
    def image(cls, source: MediaSource, mime_type: str | None = None) -> Self:
        """Make an image part.

        Args:
            source: Bytes, a `pathlib.Path`, a URL or a data URL. A string is never read as a path.
            mime_type: Such as `"image/png"`. By default it is told from the data, or else from the name.

        Returns:
            A part of the type `image`. A path is read now, and a URL is left for the provider to fetch.

        Raises:
            InvalidRequestError: The source cannot be read, is empty or too large, or is not an image.

        Example:
            ```python
            chart = ContentPart.image(Path("chart.png"))
            ```
        """
        return cls._media("image", source, mime_type, None)

    @classmethod
    def audio(cls, source: MediaSource, mime_type: str | None = None) -> Self:
        """Make an audio part.

        Args:
            source: Bytes, a `pathlib.Path`, a URL or a data URL. A string is never read as a path.
            mime_type: Such as `"audio/wav"`. By default it is told from the data, or else from the name.

        Returns:
            A part of the type `audio`.

        Raises:
            InvalidRequestError: The source cannot be read, is empty or too large, or is not audio.

        Example:
            ```python
            question = ContentPart.audio(Path("question.wav"))
            ```
        """
        return cls._media("audio", source, mime_type, None)

    @classmethod
    def file(cls, source: MediaSource, mime_type: str | None = None, *, filename: str | None = None) -> Self:
        """Make a part of a document, such as a PDF or a text file.

        Args:
            source: Bytes, a `pathlib.Path`, a URL or a data URL. A string is never read as a path.
            mime_type: Such as `"text/csv"`. By default it is told from the data, or else from the name.
            filename: The name that the model is shown. The default is that of the path.

        Returns:
            A part of the type `file`, or `image` or `audio` if the file turns out to be one.

        Raises:
            InvalidRequestError: The source cannot be read, is empty or too large, or is of no known type.

        Example:
            ```python
            report = ContentPart.file(Path("report.pdf"))
            ```
        """
        return cls._media("file", source, mime_type, filename)

    @classmethod
    def _media(cls, kind: str, source: MediaSource, mime_type: str | None, filename: str | None) -> Self:
        fields: dict[str, Any] = {"type": kind, "mime_type": mime_type, "filename": filename}
        if isinstance(source, os.PathLike):
            path = Path(source)
            fields.update(data=read_file(path), filename=filename or path.name)
        elif isinstance(source, bytes | bytearray | memoryview):
            fields["data"] = bytes(source)
        else:
            fields["url"] = source
        try:
            return cls(**fields)
        except ValidationError as error:
            raise InvalidRequestError(describe(error)) from None

    def decoded(self) -> str:
        """Read the data of a text file.

        Returns:
            The data as text, or `""` for a part that has none.

        Raises:
            InvalidRequestError: The data is not UTF-8.

        Example:
            ```python
            print(ContentPart.file(Path("notes.md")).decoded())
            ```
        """
        try:
            return (self.data or b"").decode("utf-8-sig")
        except UnicodeDecodeError:
            name = self.filename or "A text file"
            raise InvalidRequestError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None

    @model_validator(mode="before")
    @classmethod
    def _settle(cls, given: Any) -> Any:
        """Accept a string or another client's shape, and work out the data and the type of media."""
        if isinstance(given, str):
            return {"type": "text", "text": given}
        if isinstance(given, ContentPart):
            return given
        written = fields_of(given)
        if written is None:
            return given  # Pydantic says what is wrong with it.
        fields = own_part(written)
        if fields.get("type") == "text":
            if fields.get("text") is None or fields.get("data") or fields.get("url"):
                raise ValueError("a text part needs `text` and takes no `data` or `url`")
        elif fields.get("type") in MEDIA_TYPES:
            _settle_source(fields)
            _settle_type(fields)
        elif fields.get("type") in OUTPUT_TYPES and fields.keys() != {"type", fields["type"]}:
            raise ValueError(f"a part of type {fields['type']!r} needs `{fields['type']}`, and nothing else")
        return fields

    @field_serializer("data")
    def _data_as_base64(self, data: bytes | None) -> str | None:
        return None if data is None else base64.b64encode(data).decode()


def read_file(path: Path) -> bytes:
    """Raises `InvalidRequestError` for a file that cannot be read, or is too large for a part."""
    try:
        with path.open("rb") as file:
            # Reading to the limit outright would reserve that much memory for the smallest file.
            size = os.fstat(file.fileno()).st_size or MAX_PART_BYTES  # A pipe tells no size.
            data = file.read(min(size, MAX_PART_BYTES) + 1)
    except OSError as error:
        raise InvalidRequestError(f"Cannot read {str(path)!r}: {error.strerror}. Check the path.") from None
    if len(data) > MAX_PART_BYTES:
        raise InvalidRequestError(f"{path} is over the limit of {MAX_PART_BYTES >> 20} MiB. Shrink it.")
    return data


def _settle_source(fields: dict[str, Any]) -> None:
    """Leave media with bytes in `data`, an address in `url`, or the id of an upload."""
    url = fields.get("url")
    sources = [name for name in ("data", "url", "file_id") if fields.get(name) is not None]
    if len(sources) != 1 or fields.get("text") is not None:
        raise ValueError(f"a part of type {fields['type']!r} needs either `data` or `url`, and no `text`")
    if sources == ["file_id"]:
        if not (fields["file_id"] and fields.get("held_by")):
            raise ValueError("a `file_id` needs `held_by`; use the part that `upload` gave")
    elif sources == ["data"]:
        fields["data"] = _as_bytes(fields["data"])
    elif not isinstance(url, str):
        raise ValueError(f"give bytes, a Path or a URL, not {type(url).__name__}")
    elif url[:5].lower() == "data:":
        _unpack_data_url(fields, url)
    elif scheme := _bucket_scheme(url):
        bucket, _, name = url.partition("://")[2].partition("/")
        if not (bucket and name) or name.endswith("/"):
            raise ValueError(f"the URL must name one object, as in {scheme}://bucket/report.pdf")
    else:
        address = urlsplit(url)
        if address.scheme not in ("http", "https") or not address.netloc:
            raise ValueError(
                "a string must be an http(s), gs or s3 URL or a data URL, and is never read as a path; "
                "for a local file pass pathlib.Path(...)"
            )


def _bucket_scheme(url: str | None) -> str | None:
    scheme, is_url, _ = (url or "").partition("://")
    return scheme if is_url and scheme in _BUCKET_SCHEMES else None


def _unpack_data_url(fields: dict[str, Any], url: str) -> None:
    header, _, payload = url[len("data:") :].partition(",")
    is_base64 = header.lower().endswith(";base64")
    fields["data"] = _as_bytes(payload if is_base64 else unquote_to_bytes(payload))
    fields["url"] = None
    fields["mime_type"] = fields.get("mime_type") or header.partition(";")[0] or None


def _as_bytes(data: Any) -> bytes:
    """A string is taken for base64, in either of its alphabets."""
    if isinstance(data, str):
        try:
            data = base64.b64decode("".join(data.split()), altchars=b"-_", validate=True)
        except ValueError:
            raise ValueError("the data is not valid base64; pass bytes, or encode it again") from None
    if not isinstance(data, bytes) or not data:
        raise ValueError("the data is empty or is not bytes")
    if len(data) > MAX_PART_BYTES:
        raise ValueError(f"one part may hold at most {MAX_PART_BYTES >> 20} MiB; shrink or split it")
    return data


def _settle_type(fields: dict[str, Any]) -> None:
    """Set `mime_type` from what was declared, the data or the name, and check that it suits the part."""
    kind = fields["type"]
    data = fields.get("data")
    declared = canonical_type(str(fields["mime_type"])) if fields.get("mime_type") else None
    found = type_from_signature(data, kind) if data else None
    # Text may begin like any other file, and video has the same containers as audio.
    if declared and found and declared != found and not declared.startswith(("text/", "video/")):
        raise ValueError(f"the data is {found}, not {declared}; correct `mime_type` or leave it out")

    # Content outranks the name, since files are often saved under the wrong extension.
    url = fields.get("url") or ""
    is_in_a_bucket = _bucket_scheme(url) is not None
    path = url if is_in_a_bucket else urlsplit(url).path  # An object's name may hold "?" and "#".
    mime_type = declared or found or type_from_name(str(fields.get("filename") or path), kind)
    fields["mime_type"] = mime_type
    needs_a_type = bool(data) or is_in_a_bucket  # A web server tells the type itself, and a bucket does not.
    if mime_type is None:
        if needs_a_type:
            raise ValueError(f"cannot tell what kind of {kind} this is; pass `mime_type`")
        return

    family = mime_type.partition("/")[0]
    if kind == "file":
        if family in ("image", "audio"):
            fields["type"] = family
    elif family != kind:
        if needs_a_type or declared:
            raise ValueError(f"{mime_type} is not {kind}; use ContentPart.file or correct `mime_type`")
        fields["mime_type"] = None  # The URL of an image may well end in .php.
