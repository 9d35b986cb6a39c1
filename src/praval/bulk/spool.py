"""A job's input. All of it must be read before anything is paid for, and each result gives its row back."""

import io
import pickle
from array import array
from collections.abc import Iterator
from typing import Any

from praval.models import ContentPart, ModelMessage, ModelRequest, ToolCall, ToolSpec
from praval.transport.download import on_disk, unnamed_file

_PLAIN_TYPES = frozenset((str, bytes, int, float, bool, list, tuple, dict, set))
_OUR_DATA = (ModelRequest, ModelMessage, ContentPart, ToolCall, ToolSpec)


class Spool:
    """Keeps the data of each row in a temporary file. Tools, `deps` and other objects stay as they are."""

    def __init__(self, source: object) -> None:
        """`source` is what the rows come from. Those of a list are in memory anyway, and are not copied."""
        self._copies = not isinstance(source, list | tuple)
        self._listed: list[Any] = []
        self._file = unnamed_file()
        self._ends = array("Q", [0])
        self._objects: dict[int, object] = {}
        """By their identity, so that one which every row has is held once."""

    def add(self, given: Any) -> None:
        if isinstance(given, Iterator):
            given = list(given)  # Its messages are read more than once.
        if not self._copies:
            self._listed.append(given)
            return
        # A tool may change its `deps`, so a copy of those would not do even if they are plain data.
        pickler = _RowPickler(self._file, self._objects, getattr(given, "deps", None))
        on_disk(pickler.dump, given)
        self._ends.append(self._file.tell())

    def __len__(self) -> int:
        return len(self._ends) - 1 if self._copies else len(self._listed)

    def __getitem__(self, position: int) -> Any:
        """Only once every row has been added."""
        if not self._copies:
            return self._listed[position]
        start = self._ends[position]
        on_disk(self._file.seek, start)
        data = self._file.read(self._ends[position + 1] - start)
        return _RowUnpickler(data, self._objects).load()

    def close(self) -> None:
        on_disk(self._file.close)


class _RowPickler(pickle.Pickler):
    def __init__(self, file: Any, objects: dict[int, object], uncopied: object) -> None:
        super().__init__(file)
        self._objects = objects
        self._uncopied = uncopied

    def persistent_id(self, value: Any) -> int | None:
        is_data = type(value) in _PLAIN_TYPES or isinstance(value, _OUR_DATA)
        if value is None or (is_data and value is not self._uncopied):
            return None
        self._objects[id(value)] = value
        return id(value)


class _RowUnpickler(pickle.Unpickler):
    def __init__(self, data: bytes, objects: dict[int, object]) -> None:
        super().__init__(io.BytesIO(data))
        self._objects = objects

    def persistent_load(self, identity: int) -> object:
        return self._objects[identity]
