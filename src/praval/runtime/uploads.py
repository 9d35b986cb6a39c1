"""Put a file from disk at the runtime's provider, and remove it again."""

import os
from datetime import timedelta

from praval.errors import CapabilityError, InvalidRequestError
from praval.models import ContentPart
from praval.policies.route import Setup
from praval.profiles.media import holder_of
from praval.providers.files import FileApi
from praval.runtime.errands import Errands
from praval.transport.disk import whole_file
from praval.wire import uploads

_SIGNATURE_BYTES = 16


class Uploads:
    """The files of one provider, at one address."""

    def __init__(self, setup: Setup, operation: str) -> None:
        errands = Errands(setup, operation)
        self._target = errands.route.target
        service = uploads.file_service_of(self._target)
        if service is None:
            raise CapabilityError(
                f"{self._target} takes no uploads, which need the provider openai, anthropic or gemini. "
                "Attach the file with ContentPart.file(Path(...))."
            )
        self._service = service
        self._files = FileApi(service, errands.route.adapter.info, errands)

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
        uploaded = await self._files.upload(
            file, name, part.mime_type, purpose="user_data", lifetime=lifetime
        )
        file_id = uploaded.in_a_message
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
        return await self._files.delete(part.file_id)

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
