"""A file in which tools and callers say what they do. It is apart from the store, and outlasts a kill."""

import json
import os
import time
from typing import NamedTuple


class Entry(NamedTuple):
    kind: str
    """`entered`, `left`, `unsaved` (it was running with no start in the store), or `answered`."""
    label: str
    """A call's place in its task, which stays the same if its turn is requested again. Or a task's name."""
    pid: int
    at: float
    facts: dict


class Ledger:
    def __init__(self, path):
        self._path = path
        self._entries = []
        self._read_to = 0
        path.touch()

    def add(self, kind, label, **facts):
        line = json.dumps([kind, label, os.getpid(), time.time(), facts]) + "\n"
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(descriptor, line.encode())
        finally:
            os.close(descriptor)

    def entries(self, *kinds):
        with self._path.open("rb") as file:
            file.seek(self._read_to)
            whole_lines = [line for line in file if line.endswith(b"\n")]
        self._read_to += sum(map(len, whole_lines))
        self._entries += [Entry(*json.loads(line)) for line in whole_lines]
        return [entry for entry in self._entries if entry.kind in kinds]

    def calls_running_in(self, pid):
        running = set()
        for entry in self.entries("entered", "left"):
            if entry.pid != pid:
                continue
            if entry.kind == "entered":
                running.add(entry.label)
            else:
                running.discard(entry.label)
        return running
