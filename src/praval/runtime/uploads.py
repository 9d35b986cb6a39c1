"""Put a file from disk at the runtime's provider, and remove it again."""

import os
from contextlib import suppress
from datetime import timedelta

import anyio

from praval.errors import CapabilityError, InvalidRequestError, ProviderError, ProviderTimeoutError
from praval.models import ContentPart
from praval.policies.route import Setup
from praval.profiles.media import holder_of
from praval.providers.timing import Deadline
from praval.runtime.errands import Errands
from praval.transport.body import Upload
from praval.transport.disk import Extent, whole_file
from praval.wire import uploads
from praval.wire.gemini import files as gemini
from praval.wire.gemini.files import HeldFile

_SIGNATURE_BYTES = 16
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
_SECONDS_TO_CLEAN_UP = 5.0


class Uploads:
    """The files of one provider, at one address."""

    def __init__(self, setup: Setup, operation: str) -> None:
        self._errands = Errands(setup, operation)
        self._target = self._errands.route.target
        service = uploads.file_service_of(self._target)
        if service is None:
            raise CapabilityError(
                f"{self._target} takes no uploads, which need the provider openai, anthropic or gemini. "
                "Attach the file with ContentPart.file(Path(...))."
            )
        self._service = service

    async def upload(
        self,
        path: str | os.PathLike[str],
        mime_type: str | None,
        filename: str | None,
        expires_in: float | timedelta | None,
    ) -> ContentPart:
        if not isinstance(path, str | os.PathLike):
            raise InvalidRequestError(
                f"upload takes the path of a file, not {type(path).__name__}. Write the data to a file."
            )
        lifetime = self._lifetime(expires_in)
        file = await whole_file(path)
        if len(file) > self._service.most_bytes:
            raise CapabilityError(
                f"{file.path.name!r} has {len(file):,} bytes, and {self._target.provider} takes at most "
                f"{self._service.most_bytes >> 20} MiB. Shrink or split it."
            )
        # A name on disk need not be Unicode.
        name = str(filename or file.path.name).encode(errors="replace").decode()
        part = ContentPart.file(await file.part(0, _SIGNATURE_BYTES).read(), mime_type, filename=name)
        assert part.mime_type is not None
        if self._service.vendor == "gemini":
            file_id = await self._upload_to_gemini(file, name, part.mime_type)
        else:
            job = uploads.form_job(self._service, Upload(name, part.mime_type, file), lifetime)
            file_id = await self._errands.run(job)
        return part.model_copy(update={"data": None, "file_id": file_id, "held_by": holder_of(self._target)})

    async def delete(self, part: ContentPart) -> bool:
        if not isinstance(part, ContentPart) or part.file_id is None:
            raise InvalidRequestError("That is no upload. Pass the part that `upload` gave.")
        holder = holder_of(self._target)
        if part.held_by != holder:
            raise CapabilityError(
                f"The file was uploaded to {part.held_by!r}, and its id is not sent to {holder!r}. "
                "Delete it through a runtime of the provider that holds it."
            )
        try:
            await self._errands.run(uploads.deletion_job(self._service, part.file_id))
        except ProviderError as error:
            if uploads.is_no_such_file(error):
                return False
            raise
        return True

    def _lifetime(self, expires_in: float | timedelta | None) -> int | None:
        """In whole seconds."""
        if expires_in is None:
            return None
        provider = self._target.provider
        allowed = self._service.lifetimes
        if allowed is None:
            raise CapabilityError(f"{provider} keeps every file for 48 hours; remove `expires_in`.")
        seconds = expires_in.total_seconds() if isinstance(expires_in, timedelta) else expires_in
        if not isinstance(seconds, int | float) or not allowed[0] <= seconds <= allowed[-1]:
            raise InvalidRequestError(
                f"On {provider}, expires_in must be from {allowed[0]:,} to {allowed[-1]:,} seconds."
            )
        return int(seconds)

    async def _upload_to_gemini(self, file: Extent, name: str, mime_type: str) -> str:
        session = await self._errands.run(gemini.start_job(name, mime_type, len(file)))
        progress: HeldFile | int = 0
        while isinstance(progress, int):
            progress = await self._send_piece(session, file, progress)
        try:
            await self._wait_until_active(progress)
        except ProviderError:
            # The caller never learns its id, so nobody else could remove it.
            with anyio.move_on_after(_SECONDS_TO_CLEAN_UP), suppress(ProviderError, InvalidRequestError):
                await self._errands.run(uploads.deletion_job(self._service, progress.uri))
            raise
        return progress.uri

    async def _send_piece(self, session: str, file: Extent, offset: int) -> HeldFile | int:
        """A retry is refused if the attempt before it arrived, whole or in part. A query says how much."""
        progress: HeldFile | int = offset
        try:
            progress = await self._errands.run(gemini.piece_job(session, file, offset))
        except ProviderError as error:
            if error.status == 400:
                with suppress(ProviderError):
                    progress = await self._errands.run(gemini.query_job(session, file))
            if isinstance(progress, int) and progress <= offset:
                raise
        return progress

    async def _wait_until_active(self, file: HeldFile) -> None:
        deadline = Deadline(self._errands.route.adapter.info.timeouts)
        pause = _FIRST_PAUSE
        with anyio.move_on_after(deadline.seconds_left):
            while file.state == "PROCESSING":
                await anyio.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)
                file = await self._errands.run(gemini.state_job(file))
        if file.state == "ACTIVE":
            return
        provider = self._target.provider
        error: ProviderError
        if file.state == "PROCESSING":
            message = f"{provider} is still processing the file. To wait longer, raise Timeouts(total=)."
            error = ProviderTimeoutError(message, code="total", retryable=False)
        else:
            message = f"{provider} could not process the file: {file.problem}. Check its content and type."
            error = ProviderError(message, code=file.state)
        error.provider = provider
        raise self._errands.route.adapter.info.secrets.clean(error)
