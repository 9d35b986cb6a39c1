"""Fetch the results of a provider's batch, and read each as the reply to an ordinary request."""

from collections.abc import AsyncGenerator
from contextlib import ExitStack
from dataclasses import replace

from praval._concurrency import in_thread
from praval._json import loads
from praval.errors import (
    IncompleteAnswerError,
    IncompleteStreamError,
    InvalidResponseError,
    ProviderError,
    ProviderTimeoutError,
    QuotaExceededError,
    RequestRejectedError,
)
from praval.models import ModelResponse
from praval.profiles import Target
from praval.providers.adapter import ModelInfo
from praval.providers.attempt import Attempt
from praval.providers.files import RunJob
from praval.providers.model_adapter import new_turn
from praval.providers.prepared import Prepared
from praval.providers.timing import Deadline
from praval.transport.download import Download
from praval.wire.batches import BatchProtocol, BatchResult, BatchStatus, EntryReply, Unserved
from praval.wire.codec import Job, Outgoing, recipient_for
from praval.wire.decoder import MALFORMED
from praval.wire.failures import failure_from, request_id_in
from praval.wire.stray_events import ErrorBody, unless_error
from praval.wire.turn import Turn

EXPIRED = "batch_expired"
CANCELLED = "batch_cancelled"
FAILED = "batch_failed"
"""These are the `code` of the error for an entry that was never run, and so never billed."""
LOST = "batch_result_missing"
"""That for an entry of which a completed batch says nothing. It may have been billed."""

_MOST_DOWNLOADS = 3
_MOST_PROBLEMS_SHOWN = 3
_QUEUE_IS_FULL = ("token_limit_exceeded", "RESOURCE_EXHAUSTED")


async def results_of(
    status: BatchStatus, protocol: BatchProtocol, run: RunJob
) -> AsyncGenerator[list[BatchResult], None]:
    """Nothing is given until all has arrived, so that a retry repeats no result."""
    if status.inline_results:
        yield list(status.inline_results)
        return
    if not status.result_paths and status.state != "completed":
        return  # Gemini counts the entries that had finished, and keeps none of them.
    with ExitStack() as files:
        downloads = {path: files.enter_context(Download()) for path in status.result_paths}
        await _download_all(downloads, status, protocol, run)
        for download in downloads.values():
            download.rewind()
            while lines := await download.next_lines():
                if results := await in_thread(_results_in, lines, protocol):
                    yield results


async def _download_all(
    downloads: dict[str, Download], status: BatchStatus, protocol: BatchProtocol, run: RunJob
) -> None:
    """A gateway may end a cut reply properly, and only the provider's own count shows that.

    The same shortfall twice is in the files themselves, and must not put their results out of reach.
    """
    expected = status.succeeded + status.failed
    earlier = None
    for _ in range(_MOST_DOWNLOADS):
        for path, download in downloads.items():
            await run(Job(Outgoing(path, None, headers=protocol.headers), _require_whole, into=download))
        lines = sum(download.lines for download in downloads.values())
        if lines >= expected or (lines == earlier and lines > 0):
            return
        earlier = lines
    raise IncompleteStreamError(
        f"The batch {status.id} has {expected:,} results, and only {lines:,} arrived. Try again later."
    )


def _require_whole(download: Download, turn: Turn) -> None:
    if not download.first_byte:
        return
    if download.first_byte != b"{":
        raise ValueError("the results are not lines of JSON")
    if last_line := download.unended_line():
        try:
            loads(last_line)
        except ValueError:
            raise IncompleteStreamError(f"The results from {turn.provider} were cut short.") from None


def _results_in(lines: list[bytes], protocol: BatchProtocol) -> list[BatchResult]:
    results = []
    for line in lines:
        try:
            id = protocol.id_in(loads(line))
        except MALFORMED:
            continue  # Nobody can tell whose it is, so its entry ends as one that has no result.
        if isinstance(id, str):
            results.append(BatchResult(id, line.rstrip()))
    return results


class ResultReader:
    """Reads results with the decoder of the model's protocol."""

    def __init__(self, info: ModelInfo, protocol: BatchProtocol) -> None:
        assert info.endpoint is not None
        self._info = info
        self._protocol = protocol
        self._target = info.profile.target
        self._decoder_class = info.endpoint.codec.Decoder
        self._is_vendors = info.endpoint.is_vendors
        self._tag = recipient_for(self._target, info.endpoint.service.dialect).tag

    def response(self, prepared: Prepared, raw: bytes, sent_at: float | None) -> ModelResponse:
        attempt = Attempt(prepared, new_turn(prepared, self._tag), Deadline(self._info.timeouts))
        failure = self._fill(attempt, raw)
        attempt.turn.flush()
        attempt.end("ok" if failure is None else "error", failure)
        [record] = attempt.records()
        if sent_at is not None:
            record.started_at = sent_at
        if failure is not None and failure.code in (EXPIRED, CANCELLED):
            record.charged = record.usage
        downgrades = list(dict.fromkeys(attempt.downgrades()))

        if failure is not None:
            failure.provider = self._target.provider
            failure.partial = attempt.turn.response([record], failed=True)
            failure.partial.downgrades = downgrades
            raise attempt.secrets(self._info.secrets).clean(failure)
        response = attempt.response()
        response.downgrades = downgrades
        if attempt.continuation() is not None:
            raise _paused(response)
        return response

    def _fill(self, attempt: Attempt, raw: bytes) -> ProviderError | None:
        """Gives what an ordinary request would have raised."""
        where = f"In its batch, {self._target}"
        try:
            reply = self._protocol.reply_in(loads(raw))
            if isinstance(reply, str):
                return _never_run(reply, self._target)
            self._decode(reply, attempt)
        except ErrorBody as error:
            assert isinstance(reply, EntryReply)
            return failure_from(reply.status, error.body, reply.headers, where, self._target.like)
        except ProviderError as error:
            assert isinstance(reply, EntryReply)
            error.status = error.status or reply.status
            error.request_id = error.request_id or request_id_in(reply.headers)
            return error
        except MALFORMED as error:
            return InvalidResponseError(
                f"{where} gave a result that this protocol does not allow ({type(error).__name__}: {error})."
            )
        return None

    def _decode(self, reply: EntryReply, attempt: Attempt) -> None:
        if reply.status >= 300:
            raise ErrorBody(reply.body)
        turn = attempt.turn
        assert attempt.prepared.checked is not None
        turn.reply_began(reply.headers, always_names_a_reason=self._is_vendors)
        decoder = self._decoder_class(turn, attempt.prepared.checked)
        try:
            decoder.whole(unless_error(reply.body))
            decoder.finish()
            turn.close()
        finally:
            decoder.note_bill()


def without_secrets(status: BatchStatus, info: ModelInfo) -> BatchStatus:
    """The reasons for a failure are the server's words, which will be shown and stored."""
    problems = []
    for problem in status.problems:
        cleaned = info.secrets.clean(ProviderError(problem.message, code=problem.code))
        problems.append(problem._replace(message=str(cleaned), code=cleaned.code))
    return replace(status, problems=tuple(problems))


def lack_of_a_result(status: BatchStatus, target: Target) -> ProviderError:
    if status.state == "expired" or status.state == "cancelled":
        return _never_run(status.state, target)
    if status.state != "failed":
        message = f"The batch {status.id} of {target} has ended with no readable result for this request."
        return InvalidResponseError(message, code=LOST)

    reasons = " ".join(problem.message for problem in status.problems[:_MOST_PROBLEMS_SHOWN])
    message = f"The whole batch {status.id} of {target} failed. {reasons or 'No reason is given.'}"
    if len(status.problems) > _MOST_PROBLEMS_SHOWN:
        message += f" There are {len(status.problems) - _MOST_PROBLEMS_SHOWN:,} more reasons."
    if any(problem.code in _QUEUE_IS_FULL for problem in status.problems):
        cure = "Send it again when other batches have ended, or lower the capability batch_max_requests."
        return QuotaExceededError(f"{message} {cure}", code=FAILED)
    return RequestRejectedError(message, code=FAILED)


def _never_run(reason: Unserved, target: Target) -> ProviderError:
    if reason == "expired":
        message = f"The batch expired before {target} had answered this request. Send it again."
        return ProviderTimeoutError(message, code=EXPIRED)
    return ProviderError(
        f"The batch was cancelled before {target} had answered this request.", code=CANCELLED
    )


def _paused(response: ModelResponse) -> IncompleteAnswerError:
    error = IncompleteAnswerError(
        f"{response.provider}:{response.model} paused its turn, and a batch cannot ask it to go on. "
        "Send this request without batch=True."
    )
    error.partial = response
    return error
