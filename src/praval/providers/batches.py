"""A provider's batch API, one step at a time. Whoever calls it stores what each step gives.

prepare, entry    for each request, with no I/O; the entries go into a `BatchFile`
stage             all that can be done again for free, such as the upload
submit            the one request that costs money; after `SubmissionInDoubt` or a crash, `find`
status            until the batch has ended
results, decode   and `missing` for each entry that has no result
delete_upload
"""

import os
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from praval.errors import (
    AuthenticationError,
    CapabilityError,
    InvalidRequestError,
    InvalidResponseError,
    ProviderError,
)
from praval.models import ModelRequest, ModelResponse
from praval.providers.adapter import BaseAdapter
from praval.providers.batches_entries import BatchEntry, BatchFile, size_when_empty
from praval.providers.batches_results import ResultReader, lack_of_a_result, results_of, without_secrets
from praval.providers.files import Backoff, FileApi, JobRunner
from praval.providers.http import HttpAdapter
from praval.providers.prepared import Prepared, TurnOptions
from praval.transport.body import Body
from praval.transport.disk import whole_file
from praval.wire.anthropic.batches import AnthropicBatches
from praval.wire.batches import BatchOrder, BatchProtocol, BatchResult, BatchStatus
from praval.wire.codec import Job, Outgoing
from praval.wire.gemini.batches import GeminiBatches
from praval.wire.openai_chat.batches import OpenAIBatches
from praval.wire.turn import Turn
from praval.wire.uploads import FILE_SERVICES

_PROTOCOLS: dict[str, BatchProtocol] = {
    "responses": OpenAIBatches("/v1/responses"),
    "chat": OpenAIBatches("/v1/chat/completions"),
    "messages": AnthropicBatches(),
    "generate_content": GeminiBatches(),
}
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
"""What every provider takes as an entry's id and as a label."""
_PAGE_SIZE = 100
_UPLOAD_SECONDS = 3 * 24 * 3600
"""It outlasts the batch. An upload whose id a kill or a lost reply kept from us is removed by this alone."""
_MAY_HAVE_BEEN_SERVED = (408, 409, 499)
"""A gateway answers so when it has given up waiting, or has itself sent the request twice."""


class SubmissionInDoubt(ProviderError):
    """The provider may have made the batch, and may not have. Look for it before submitting again."""


class StagedBatch(NamedTuple):
    """What must be stored before `submit`, so that the batch can be found. All of it is plain JSON."""

    label: str
    entries: int
    file_id: str | None
    """The upload, on OpenAI and Gemini."""
    newer_than: float | None
    """On Anthropic, when the account's newest batch was made, by its own clock."""
    account: str | None
    """A salted digest of the credentials, unless a function or the user's own client brings them."""


class BatchApi:
    """The batch API of one model, at one address. It holds no state. `runtime/errands.py` makes it.

    Args:
        adapter: The model's own, with no policy around it.
        runner: Sends its requests.

    Raises:
        CapabilityError: The model has no batch API that Praval speaks.
    """

    def __init__(self, adapter: BaseAdapter, runner: JobRunner) -> None:
        self._protocol = _protocol_of(adapter)
        self._adapter = adapter
        self._info = adapter.info
        self._target = adapter.info.profile.target
        self._runner = runner
        self._run = runner.run
        self._files = FileApi(FILE_SERVICES[self._protocol.vendor], adapter.info, runner)
        self._reader = ResultReader(adapter.info, self._protocol)

    @property
    def has_labels(self) -> bool:
        """Whether what `find` gives is surely ours. If not, only `holds` can tell."""
        return self._protocol.has_labels

    def prepare(self, request: ModelRequest) -> Prepared:
        """Validate and encode a request as for an ordinary call, but at the batch price.

        Its tools must be `ToolSpec`s or hosted, and its `response_schema` a JSON Schema.
        """
        return self._adapter.prepare(request, TurnOptions(for_batch_api=True))

    def entry(self, id: str, prepared: Prepared) -> BatchEntry:
        """`id` has up to 64 of `A-Za-z0-9_-`. Raises `InvalidRequestError` if no batch can hold it."""
        _require_name(id)
        outgoing: Outgoing = prepared.encoded.outgoing
        assert outgoing.payload is not None
        # A long answer from Anthropic must be streamed, except here.
        payload = {name: value for name, value in outgoing.payload.items() if name != "stream"}
        body = Body.json(self._protocol.entry(id, payload))
        limit = self._adapter.capabilities.batch_max_bytes
        if body.size + size_when_empty(self._protocol) > limit:
            raise CapabilityError(
                f"The request has {body.size:,} bytes, and a whole batch of {self._target} at most "
                f"{limit:,}. Shrink it, or upload its files first."
            )
        return BatchEntry(id, prepared, body.whole or b"".join(body.slices()), outgoing.headers)

    def new_file(self, path: str | os.PathLike[str]) -> BatchFile:
        """An empty batch, for a `with` block. Any file at `path` is replaced."""
        return BatchFile(Path(path), self._protocol, self._adapter.capabilities)

    async def stage(self, file: BatchFile, label: str) -> StagedBatch:
        """Do all that comes before `submit`. It is free, so it may be done again.

        `label` has the form of an entry's id, and no other batch of the account may have it.
        """
        _require_name(label)
        file.finish()
        account = self._account_mark(label)
        if not self._protocol.takes_uploads:
            page = await self._run(self._protocol.page_job(1, None))
            newest = max((batch.created_at for batch in page.batches), default=0.0)
            return StagedBatch(label, file.entries, None, newest, account)
        entries = await whole_file(file.path)
        uploaded = await self._files.upload(
            entries, f"{label}.jsonl", "application/jsonl", purpose="batch", lifetime=_UPLOAD_SECONDS
        )
        return StagedBatch(label, file.entries, uploaded.in_a_batch, None, account)

    def is_in_the_account_of(self, staged: StagedBatch) -> bool:
        """Whether that is sure. If not, a list that lacks the batch proves nothing."""
        return staged.account is not None and staged.account == self._account_mark(staged.label)

    def backoff(self) -> Backoff:
        """For the refusals of one submission."""
        return self._runner.backoff()

    async def submit(self, file: BatchFile, staged: StagedBatch) -> BatchStatus:
        """Make the batch, in one attempt. After a cancel its outcome is in doubt too.

        Raises:
            SubmissionInDoubt: The batch may have been made.
            PravalError: Any other says that it was not. If it is `retryable`, this may be called again.
        """
        entries = None if self._protocol.takes_uploads else await whole_file(file.path)
        order = BatchOrder(staged.label, self._target.model, entries, staged.file_id, file.headers)
        job = self._status_job(self._protocol.creation(order))
        try:
            status: BatchStatus = await self._runner.run_once(job)
        except ProviderError as error:
            if _made_nothing(error):
                raise
            doubt = SubmissionInDoubt(
                f"{self._target.provider} may or may not have made the batch. {error}",
                status=error.status,
                code=error.code,
                request_id=error.request_id,
            )
            doubt.provider = error.provider
            raise doubt from None
        return status

    async def find(self, staged: StagedBatch) -> list[BatchStatus]:
        """The batch with its label or, without `has_labels`, every later one with as many entries.

        A request that was cut off may still be at work, so an empty list just after it proves nothing.
        """
        found = []
        async with aclosing(self._listed()) as batches:
            async for batch in batches:
                if staged.newer_than is None:
                    if batch.label == staged.label:
                        return [batch]
                elif batch.created_at <= staged.newer_than:
                    break
                elif batch.total == staged.entries:
                    found.append(batch)
        return found

    async def holds(self, status: BatchStatus, is_ours: Callable[[str], bool]) -> bool:
        """Whether a batch that has ended is ours, by the ids of its first results.

        That is proof only if the ids of our entries have a random part which no other batch shares.
        """
        async with aclosing(self.results(status)) as parts:
            async for results in parts:
                return any(is_ours(result.id) for result in results)
        return False

    async def status(self, batch_id: str) -> BatchStatus:
        """The batch as it is now. For an id that the provider does not know, the error's `status` is 404."""
        outgoing = Outgoing(self._protocol.path_of(batch_id), None, headers=self._protocol.headers)
        status: BatchStatus = await self._run(self._status_job(outgoing))
        return status

    def results(self, status: BatchStatus) -> AsyncGenerator[list[BatchResult], None]:
        """Those of a batch that has ended, in any order, about half a MiB at a time. Use `aclosing`.

        They are downloaded to a temporary file first, so a cut download raises before any is given.
        """
        if not status.has_ended:
            raise InvalidRequestError(f"The batch {status.id} has no results yet. Wait until it has ended.")
        return results_of(status, self._protocol, self._run)

    def decode(self, prepared: Prepared, raw: bytes, sent_at: float | None = None) -> ModelResponse:
        """The turn in a result, as an adapter's `ainvoke` would give it. It needs a running loop, and no I/O.

        Args:
            prepared: What `prepare` gives for the entry's request, in this process or another.
            raw: The result.
            sent_at: When the batch was submitted, since prices change. The default is now.

        Raises:
            PravalError: The entry failed, and `partial.attempts` has its record. If it was never run, the
                `code` is `batch_expired` or `batch_cancelled`.
        """
        return self._reader.response(prepared, raw, sent_at)

    def missing(self, status: BatchStatus) -> ProviderError:
        """The error of each entry that has no result in a batch that has ended. It has no `partial`.

        Its `code` is `batch_failed`, `batch_expired`, `batch_cancelled` or `batch_result_missing`.
        """
        error = lack_of_a_result(status, self._target)
        error.provider = self._target.provider
        return error

    async def cancel(self, batch_id: str) -> BatchStatus:
        """Ask for a batch to be stopped, unless it has been. It may take minutes to end."""
        try:
            await self._run(Job(self._protocol.cancellation(batch_id), _ignore, reports_errors=True))
        except ProviderError as error:
            if error.status not in (400, 409):
                raise
            status = await self.status(batch_id)
            if status.state == "running":
                raise
            return status
        return await self.status(batch_id)

    async def delete_upload(self, staged: StagedBatch) -> None:
        """Remove the file of entries from the provider, if it is there. The batch must not be running."""
        if staged.file_id is not None:
            await self._files.delete(staged.file_id)

    def _account_mark(self, label: str) -> str | None:
        info = self._info
        assert info.endpoint is not None
        if info.has_key_function or info.users_client is not None:
            return None
        return sha256(ascii((label, info.endpoint.credentials.identity)).encode()).hexdigest()

    def _status_job(self, outgoing: Outgoing) -> Job:
        def read(reply: Any, turn: Turn) -> BatchStatus:
            return without_secrets(self._protocol.status_in(reply), self._info)

        return Job(outgoing, read, reports_errors=True)

    async def _listed(self) -> AsyncGenerator[BatchStatus, None]:
        """Every batch of the account."""
        cursors: set[str | None] = set()
        cursor = None
        while cursor not in cursors:
            cursors.add(cursor)
            page = await self._run(self._protocol.page_job(_PAGE_SIZE, cursor))
            for batch in page.batches:
                yield without_secrets(batch, self._info)
            if page.cursor is None:
                return
            cursor = page.cursor
        raise InvalidResponseError(
            f"The list of batches at {self._target.provider} repeats a page. Check that base_url passes "
            "the query on."
        )


def _protocol_of(adapter: BaseAdapter) -> BatchProtocol:
    target = adapter.info.profile.target
    endpoint = adapter.info.endpoint
    if not isinstance(adapter, HttpAdapter) and endpoint is not None:
        raise CapabilityError(
            f"A batch would pass by the wrapper around {target}. Use a runtime without it, or remove "
            "batch=True."
        )
    if endpoint is None or endpoint.service.cloud is not None or target.endpoint not in _PROTOCOLS:
        raise CapabilityError(
            f"{target} has no batch API that Praval speaks. Use the provider openai, openai-chat, anthropic "
            "or gemini, or remove batch=True."
        )
    if not adapter.capabilities.batch:
        raise CapabilityError(
            f"{target} is not known to have a batch API. Remove batch=True or, if it has one like that of "
            "OpenAI, Anthropic or Gemini, pass capabilities={'batch': True}."
        )
    return _PROTOCOLS[target.endpoint]


def _made_nothing(error: ProviderError) -> bool:
    """Whether the request was never sent, or was refused outright."""
    if error.status is None:  # The key function may have failed.
        return error.code == "connect" or isinstance(error, AuthenticationError)
    return 400 <= error.status < 500 and error.status not in _MAY_HAVE_BEEN_SERVED


def _require_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidRequestError(f"{name!r:.100} must be from 1 to 64 letters, digits, `_` and `-`.")


def _ignore(reply: Any, turn: Turn) -> None:
    """Gemini says nothing in answer to a cancel, so the batch is asked for afterwards."""
