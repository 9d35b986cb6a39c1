"""A reader's place in a run. It says all that the reader has been told, so any process can go on from it."""

import re
from dataclasses import dataclass
from enum import IntEnum
from zlib import crc32

from praval.errors import InvalidRequestError

_WRITTEN = re.compile(r"([0-9a-f]{1,16}-){10}[0-9a-f]{1,8}")


class Final(IntEnum):
    """The last `final` event that a reader was given."""

    NONE = 0
    PAUSED = 1
    FINISHED = 2


def checksum(text: str, so_far: int = 0) -> int:
    return crc32(text.encode("utf-8", "surrogatepass"), so_far)


@dataclass(slots=True)
class Cursor:
    records: int = 0
    """How many records of the log have been told in full."""
    events: int = 0
    """How many events of the next record have been told, apart from text."""
    claim: int = 0
    position: int = 0
    """These two name the last piece that was told: a checksum of its claim's fence, and its position."""
    text_length: int = 0
    text_sum: int = 0
    reasoning_length: int = 0
    reasoning_sum: int = 0
    """These four stand for what has been told of a turn, until its record has been told in full."""
    pause: int = 0
    """A checksum of the calls that the last `approval_required` had."""
    final: int = Final.NONE

    @property
    def output_length(self) -> int:
        return self.text_length + self.reasoning_length

    def forget_output(self) -> None:
        self.text_length = 0
        self.text_sum = 0
        self.reasoning_length = 0
        self.reasoning_sum = 0

    def written_for(self, run_id: str) -> str:
        numbers = "-".join([f"{getattr(self, name):x}" for name in self.__slots__])
        return f"{numbers}-{checksum(run_id + numbers):x}"


def cursor_in(written: object, run_id: str) -> Cursor:
    if isinstance(written, str) and _WRITTEN.fullmatch(written):
        cursor = Cursor(*[int(number, 16) for number in written.split("-")[:-1]])
        if cursor.written_for(run_id) == written:
            return cursor
    raise not_a_cursor(run_id)


def not_a_cursor(run_id: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"That is no cursor of the run {run_id}. Give one that came with its events, or none."
    )
