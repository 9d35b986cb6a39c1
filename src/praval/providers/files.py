"""A provider's API for files, whatever they are for."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import anyio

from praval.errors import InvalidRequestError, ProviderError, ProviderTimeoutError
from praval.providers.adapter import ModelInfo
from praval.providers.timing import Deadline
from praval.transport.body import Upload
from praval.transport.disk import Extent
from praval.wire import uploads
from praval.wire.codec import Job
from praval.wire.gemini import files as gemini
from praval.wire.gemini.files import HeldFile

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
_SECONDS_TO_CLEAN_UP = 5.0

RunJob = Callable[[Job], Awaitable[Any]]
Backoff = Callable[[ProviderError], float | None]
"""Takes each failure of one request, and gives the seconds until another attempt, or `None` to give up."""


class JobRunner(Protocol):
    """Sends jobs through the policies above this layer. `runtime/errands.py` implements it."""

    async def run(self, job: Job) -> Any:
        """Gives the job's result, with retries."""

    async def run_once(self, job: Job) -> Any:
        """For a job that must not be repeated until its caller knows what became of it."""

    def backoff(self) -> Backoff:
        """The runtime's `Retry`, for such a caller."""


class Uploaded(NamedTuple):
    """The two names of a file, which differ only on Gemini."""

    in_a_message: str
    in_a_batch: str


class FileApi:
    """Puts files from disk at one provider, and removes them."""

    def __init__(self, service: uploads.FileService, info: ModelInfo, runner: JobRunner) -> None:
        self._service = service
        self._info = info
        self._runner = runner
        self._run = runner.run

    async def upload(
        self, file: Extent, name: str, mime_type: str, *, purpose: str, lifetime: int | None = None
    ) -> Uploaded:
        """Only OpenAI asks for a `purpose`. Gemini takes no `lifetime`, and keeps a file for 48 hours."""
        if self._service.vendor == "gemini":
            held = await self._upload_to_gemini(file, name, mime_type)
            return Uploaded(held.uri, held.name)
        job = uploads.form_job(self._service, Upload(name, mime_type, file), lifetime, purpose)
        file_id = await self._run(job)
        return Uploaded(file_id, file_id)

    async def delete(self, file_id: str) -> bool:
        """Gives `False` if there is no such file."""
        try:
            await self._run(uploads.deletion_job(self._service, file_id))
        except ProviderError as error:
            if uploads.is_no_such_file(error):
                return False
            raise
        return True

    async def _upload_to_gemini(self, file: Extent, name: str, mime_type: str) -> HeldFile:
        session = await self._run(gemini.start_job(name, mime_type, len(file)))
        progress: HeldFile | int = 0
        while isinstance(progress, int):
            progress = await self._send_piece(session, file, progress)
        try:
            await self._wait_until_active(progress)
        except ProviderError:
            # The caller never learns its id, so nobody else could remove it.
            with anyio.move_on_after(_SECONDS_TO_CLEAN_UP), suppress(ProviderError, InvalidRequestError):
                await self.delete(progress.uri)
            raise
        return progress

    async def _send_piece(self, session: str, file: Extent, offset: int) -> HeldFile | int:
        """A piece that has arrived, whole or in part, is refused a second time. A query says how much has."""
        backoff = self._runner.backoff()
        progress: HeldFile | int = offset
        while True:
            try:
                progress = await self._runner.run_once(gemini.piece_job(session, file, offset))
                break
            except ProviderError as error:
                delay = backoff(error)
                await anyio.sleep(delay or 0)
                # After a 400, an earlier attempt may have arrived since the last query.
                if delay is not None or error.status == 400:
                    with suppress(ProviderError):
                        progress = await self._run(gemini.query_job(session, file))
                if isinstance(progress, HeldFile) or progress > offset:
                    break
                if delay is None:
                    raise
        return progress

    async def _wait_until_active(self, file: HeldFile) -> None:
        deadline = Deadline(self._info.timeouts)
        pause = _FIRST_PAUSE
        with anyio.move_on_after(deadline.seconds_left):
            while file.state == "PROCESSING":
                await anyio.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)
                file = await self._run(gemini.state_job(file))
        if file.state == "ACTIVE":
            return
        provider = self._info.profile.target.provider
        error: ProviderError
        if file.state == "PROCESSING":
            message = f"{provider} is still processing the file. To wait longer, raise Timeouts(total=)."
            error = ProviderTimeoutError(message, code="total", retryable=False)
        else:
            message = f"{provider} could not process the file: {file.problem}. Check its content and type."
            error = ProviderError(message, code=file.state)
        error.provider = provider
        raise self._info.secrets.clean(error)
