"""Write a tool's result as JSON. Pydantic does the walking, so a model's exclusions and serializers hold."""

from collections import Counter
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

from pydantic_core import PydanticSerializationError, SchemaSerializer, core_schema, to_jsonable_python

from praval._json import dumps, flaw_in, loads_whole, mend, spelled
from praval.models import ContentPart
from praval.tools.iterators import IteratorReader

_SERIALIZER = SchemaSerializer(core_schema.any_schema(), {"ser_json_inf_nan": "constants"})
_FIELDS_OF_EVERY_PART = frozenset(ContentPart.from_text("").model_dump())


def as_text(value: Any, reader: IteratorReader, media: list[ContentPart]) -> str:
    """Content parts inside the value join `media`, and the text names them by their number there."""
    if isinstance(value, str):
        return mend(str.__str__(value))
    written = _as_json(value, reader)
    # A search of the bytes spares the usual result a walk in Python. A false alarm only costs that walk.
    if b"NaN" in written or b"Infinity" in written or b'"mime_type":' in written:
        written = dumps(spelled(_without_media(loads_whole(written), media)))
    return written.decode()


def _as_json(value: Any, reader: IteratorReader) -> bytes:
    """It may still hold a bare NaN or Infinity. Raises `ValueError` or `TypeError` if it has no JSON form."""
    fallback = partial(_as_plain, reader)
    try:
        # An error in an iterator that is one type of a union is only a warning to pydantic.
        return _SERIALIZER.to_json(value, by_alias=True, fallback=fallback, warnings="error")
    except PydanticSerializationError as error:
        may_be_mended = "surrogates not allowed" in str(error) or "serializer warnings" in str(error)
        if not may_be_mended:
            raise
        # A second try would find an iterator partly read, and would succeed without those items.
        unread = _SERIALIZER.to_python(value, fallback=fallback, warnings=False)
        if reader.failure or flaw_in(unread, allow_inf_nan=True):
            raise
    return dumps(spelled(to_jsonable_python(mend(value), fallback=fallback)))


def _without_media(plain: Any, media: list[ContentPart]) -> Any:
    """The JSON value, with each dumped content part moved to `media` and a note left in its place."""
    if isinstance(plain, list):
        return [_without_media(item, media) for item in plain]
    if not isinstance(plain, dict):
        return plain
    if plain.keys() >= _FIELDS_OF_EVERY_PART and (plain["data"] or plain.get("file_id")):
        with suppress(ValueError):
            media.append(ContentPart.model_validate(plain))
            return f"[attachment {len(media)}]"
    return {key: _without_media(item, media) for key, item in plain.items()}


def _as_plain(reader: IteratorReader, value: Any) -> Any:
    """For the types that pydantic does not know. They are told by their methods, so none is imported."""
    kind = type(value)  # A proxy object would claim to have any attribute.
    if hasattr(kind, "to_csv"):  # A pandas table. Its dict and list forms lose the index or repeated labels.
        return value.to_csv()
    if hasattr(kind, "tolist"):
        return _array_as_plain(value)
    if isinstance(value, SimpleNamespace):
        return {name: item for name, item in vars(value).items() if not name.startswith("_")}
    if hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in value.__attrs_attrs__ if field.repr]
        return {name: getattr(value, name) for name in names if not name.startswith("_")}
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__"):
        return _row_as_dict(value)
    if hasattr(kind, "__iter__"):
        return reader.read(value)
    raise TypeError(f"{kind.__name__} cannot be written as JSON")


def _array_as_plain(array: Any) -> Any:
    """Of numpy, torch or the `array` module."""
    dtype = getattr(array, "dtype", None)
    if dtype is not None and getattr(dtype, "names", None):  # Records, whose `tolist` drops the field names.
        return list(array) if array.ndim else {name: array[name] for name in dtype.names}
    if getattr(dtype, "kind", None) in ("M", "m"):
        array = array.astype(str)  # Or a time in nanoseconds would become a bare integer.
    return array.tolist()


def _row_as_dict(row: Any) -> dict[Any, Any]:
    """Any mapping, and a database's row. A join may give several columns one name."""
    names = list(row.keys())
    if len(set(names)) == len(names):
        return dict(row)
    uses: Counter[Any] = Counter()
    columns = {}
    pairs = row.items() if hasattr(row, "items") else zip(names, row, strict=True)
    for name, item in pairs:
        uses[name] += 1
        label = name if uses[name] == 1 else f"{name} ({uses[name]})"
        columns[label] = item
    return columns
