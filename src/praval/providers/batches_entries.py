"""The entries of a provider's batch, and the file that they are gathered in."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

from praval.profiles import Capabilities
from praval.providers.prepared import Prepared
from praval.transport.download import on_disk
from praval.wire.batches import BatchProtocol


@dataclass(frozen=True, slots=True, repr=False)
class BatchEntry:
    """One request as a batch holds it."""

    id: str
    prepared: Prepared
    written: bytes
    """Its JSON, in the provider's envelope."""
    headers: Mapping[str, str]
    """Those that it would have been sent with by itself."""


class BatchFile:
    """The entries of one batch, written to disk as they come, in the form that their provider takes.

    Leaving its `with` block removes the file, which holds prompts and is readable by its owner alone.
    """

    def __init__(self, path: Path, protocol: BatchProtocol, capabilities: Capabilities) -> None:
        self.path = path
        self.entries = 0
        self.size = size_when_empty(protocol)
        """The bytes that the provider will count."""
        self.headers = protocol.headers
        self._protocol = protocol
        self._capabilities = capabilities
        self._file = on_disk(_open_for_its_owner, path)
        self._write(protocol.opening)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.path.unlink(missing_ok=True)
        on_disk(self._file.close)

    def has_room_for(self, entry: BatchEntry) -> bool:
        """An empty file has room for any entry that `BatchApi.entry` gives."""
        is_full = self.entries >= self._capabilities.batch_max_requests
        return not is_full and self.size + len(self._addition(entry)) <= self._capabilities.batch_max_bytes

    def add(self, entry: BatchEntry) -> None:
        addition = self._addition(entry)
        self._write(addition)
        self.entries += 1
        self.size += len(addition)
        self.headers = self._protocol.headers_for_both(self.headers, entry.headers)

    def finish(self) -> None:
        """Complete the file, if that has not been done."""
        if not self._file.closed:
            self._write(self._protocol.closing)
            on_disk(self._file.close)

    def _addition(self, entry: BatchEntry) -> bytes:
        return self._protocol.separator + entry.written if self.entries else entry.written

    def _write(self, data: bytes) -> None:
        on_disk(self._file.write, data)


def size_when_empty(protocol: BatchProtocol) -> int:
    return len(protocol.opening) + len(protocol.closing)


def _open_for_its_owner(path: Path) -> BinaryIO:
    """A file that a killed process has left is replaced, and a link in its place is not followed."""
    path.unlink(missing_ok=True)
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))
