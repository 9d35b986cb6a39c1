"""What the batch APIs have in common. Each vendor's own forms are in its folder, as `batches.py`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from praval._json import Json
from praval.errors import InvalidRequestError
from praval.transport.disk import Extent
from praval.wire.codec import Job, Outgoing
from praval.wire.uploads import ID_PATTERN

BatchState = Literal["running", "cancelling", "completed", "failed", "expired", "cancelled"]


class BatchResult(NamedTuple):
    """What a provider says about one entry, still in its own words."""

    id: str
    raw: bytes
    """One JSON object, which may be stored and decoded later."""


class BatchProblem(NamedTuple):
    """One reason why a whole batch failed."""

    message: str
    code: str | None = None


@dataclass(frozen=True, slots=True)
class BatchStatus:
    """One batch at a provider, as it was when we asked."""

    id: str
    state: BatchState
    """A `completed` batch may hold failed entries, and an `expired` or `cancelled` one finished entries."""
    created_at: float
    """In seconds since the epoch, by the provider's clock."""
    total: int
    """Its entries. OpenAI says zero until it has read the file."""
    succeeded: int
    failed: int
    """Anthropic leaves both counts at zero until the end."""
    label: str | None = None
    problems: tuple[BatchProblem, ...] = ()
    result_paths: tuple[str, ...] = field(default=(), repr=False)
    """Where its results are, below our own address. A URL that the provider names is never used."""
    inline_results: tuple[BatchResult, ...] = field(default=(), repr=False)

    @property
    def has_ended(self) -> bool:
        return self.state not in ("running", "cancelling")


class Page(NamedTuple):
    """A part of the list of an account's batches."""

    batches: list[BatchStatus]
    cursor: str | None
    """What asks for the next page, if there is one."""


class EntryReply(NamedTuple):
    """What an ordinary request would have got in place of one result."""

    status: int
    body: Any
    headers: Mapping[str, str] = {}


Unserved = Literal["expired", "cancelled"]
"""Why an entry was never run."""


class BatchOrder(NamedTuple):
    """All that any of the APIs needs in order to make a batch."""

    label: str
    model: str
    file: Extent | None
    """The entries, for a provider that takes them in the request."""
    file_id: str | None
    """Their upload, for the others."""
    headers: Mapping[str, str]


class BatchProtocol(ABC):
    """One vendor's batch API. A reply of the wrong shape raises as it does in a decoder."""

    vendor: str
    """Whose API for files it goes with."""
    has_labels = True
    takes_uploads = True
    """Otherwise the file of entries is itself the body of the request that makes the batch."""
    opening = b""
    separator = b"\n"
    closing = b"\n"
    """These three go before, between and after the entries."""
    headers: Mapping[str, str] = {}
    """Those of its requests about a batch."""

    @abstractmethod
    def entry(self, id: str, payload: Json) -> Json:
        """An ordinary request's payload, in its envelope."""

    def headers_for_both(self, one: Mapping[str, str], other: Mapping[str, str]) -> Mapping[str, str]:
        """Those under which entries can share a batch that would each have been sent with their own."""
        return one

    @abstractmethod
    def creation(self, order: BatchOrder) -> Outgoing:
        """The request that makes a batch. Its reply is the batch."""

    @abstractmethod
    def path_of(self, batch_id: str) -> str:
        """Where the batch is."""

    def cancellation(self, batch_id: str) -> Outgoing:
        return Outgoing(f"{self.path_of(batch_id)}/cancel", None, headers=self.headers, method="POST")

    @abstractmethod
    def page_job(self, size: int, cursor: str | None) -> Job:
        """A job that gives a `Page`."""

    @abstractmethod
    def status_in(self, batch: Json) -> BatchStatus:
        """A state that is new to us counts as `running`, since only a known end means that it is over."""

    @abstractmethod
    def id_in(self, result: Json) -> Any:
        """That of the entry which the result is for."""

    @abstractmethod
    def reply_in(self, result: Json) -> EntryReply | Unserved:
        """What became of the entry."""


def plain_id(value: Any) -> str:
    """An id in a reply. Raises `ValueError` for one that would be more than a word of a path."""
    if not re.fullmatch(ID_PATTERN, value):
        raise ValueError(f"{value!r:.100} is not an id")
    return str(value)


def given_id(batch_id: str) -> str:
    """The same for an id that a person may have typed."""
    if not re.fullmatch(ID_PATTERN, batch_id):
        raise InvalidRequestError(
            f"{batch_id!r:.100} is not the id of a batch. Copy the id from the provider's list of batches."
        )
    return batch_id


def page_with_last_id(protocol: BatchProtocol, reply: Json) -> Page:
    """OpenAI and Anthropic both go on from the id of the last batch that they have listed."""
    batches = [protocol.status_in(batch) for batch in reply["data"]]
    return Page(batches, batches[-1].id if reply["has_more"] else None)
