"""A cache as one model and one tenant use it."""

import logging
from contextlib import closing
from dataclasses import replace

from praval._concurrency import in_thread
from praval.cache import keys, turns, users_code
from praval.cache.cache import Cache
from praval.cache.keys import Key
from praval.cache.outlines import RequestOutline
from praval.errors import CacheError, CacheMissError
from praval.models import ModelRequest, ModelResponse
from praval.providers.adapter import BaseAdapter
from praval.providers.credentials import StaticCredentials
from praval.providers.http import Encoded
from praval.providers.prepared import Prepared
from praval.providers.timing import Deadline, Timer
from praval.providers.wrapper import Wrapper

log = logging.getLogger("praval")

_HASHED_ON_THE_LOOP = 2**20
"""The bytes of a payload. A larger one would hold up the loop for over a millisecond."""


class Lookup:
    """`adapter` is a route's, without its policies. The methods that are not async block."""

    def __init__(self, cache: Cache, tenant: str | None, adapter: BaseAdapter) -> None:
        self.cache = cache
        self._tenant = tenant
        self._adapter = adapter
        self._info = adapter.info
        # A recording is shared with others, so it has no trace of a key.
        self._ignores_credentials = cache.only or cache.is_recording

    async def key_for(self, prepared: Prepared) -> Key | None:
        """`None` if the request bypasses the cache."""
        if self.is_bypassed_by(prepared):
            return None
        issued = await self.issued_credentials(Deadline(self._info.timeouts))
        return self.key_with(await self.request_digest(prepared), issued)

    def is_bypassed_by(self, prepared: Prepared) -> bool:
        """With `only=True`, this raises instead."""
        cache = self.cache
        reason = keys.reason_to_bypass(self._info, prepared, trusts_urls=cache.only or cache.is_recording)
        reason = reason or self._reason_to_distrust()
        if reason is None:
            return False
        if cache.only:
            raise CacheMissError(
                f"{cache.path} cannot answer, since {reason}. Nothing was sent. To send this one request, "
                "use with_options(cache=None)."
            )
        cache.note_unkept(reason)
        return True

    def _reason_to_distrust(self) -> str | None:
        users_objects = list(self._info.users_adapters)
        if self._info.users_client is not None and not self._ignores_credentials:
            users_objects.append(self._info.users_client)
        reason = users_code.reason_to_distrust(users_objects)
        if reason is not None and not self.cache.only:
            users_code.warn_once(reason)
        return reason

    async def issued_credentials(self, deadline: Deadline) -> StaticCredentials | None:
        """What a key function or a cloud's login gives now. One function may serve many callers."""
        issuer = self._info.endpoint.key_function if self._info.endpoint else None
        if issuer is None or self.cache.only:
            return None
        with closing(Timer(deadline)) as timer:
            return await issuer.ask(timer)

    async def request_digest(self, prepared: Prepared) -> bytes:
        """That of the turn's first request, as it would be without a stream."""
        options = prepared.options
        assert prepared.checked is not None
        around = keys.surroundings(self._info, self._tenant, prepared.checked.request)
        if any(isinstance(adapter, Wrapper) for adapter in self._info.users_adapters):
            assert isinstance(prepared.given, ModelRequest)
            around["settings"] = keys.settings_of(prepared.given)  # It also sees those that are not sent.
            around["stream"] = options.stream  # It may have changed only one of `ainvoke` and `astream`.
        if options.stream or options.prefer_stream or options.earlier:
            whole = replace(options, stream=False, prefer_stream=False, earlier=None)
            prepared = self._adapter.prepare(prepared.given, whole)
        body = prepared.encoded.body if isinstance(prepared.encoded, Encoded) else None
        if body is not None and body.size > _HASHED_ON_THE_LOOP:
            return await in_thread(keys.request_digest, around, prepared)
        return keys.request_digest(around, prepared)

    def key_with(self, request: bytes, issued: StaticCredentials | None) -> Key:
        if self._ignores_credentials:
            return Key(request, b"")
        return Key(request, keys.caller_digest(self._info, request, issued))

    def find(self, key: Key, prepared: Prepared) -> ModelResponse | None:
        """The turn that was kept. With `only=True`, this raises if there is none."""
        text = self.read(key, prepared)
        return None if text is None else turns.turn_in(text)

    def flaw_in(self, turn: ModelResponse, judge: turns.Judge) -> str | None:
        """Why the turn is neither kept nor given. A recording and its replay take the model's mistakes."""
        if self.cache.is_recording or self.cache.only:
            return turns.reason_not_to_record(turn)
        return turns.flaw_of(turn) or judge(turn)

    def keep(self, key: Key, prepared: Prepared, turn: ModelResponse) -> None:
        """For a turn that has no flaw."""
        self.write(key, prepared, turns.written(turn))

    def read(self, key: Key, prepared: Prepared) -> bytes | None:
        """As `find`, in the stored form."""
        file = self.cache.file
        if not self.cache.only:
            return file.find(key.request, key.caller)
        text = file.find_any(key.request)
        if text is None:
            raise CacheMissError(
                f"{self.cache.path} has no answer to this request to {prepared.target}, and nothing was "
                f"sent. If the request is right, record it again. "
                f"{self._outline_of(prepared).compared_with(file.outlines())}"
            )
        return text

    def write(self, key: Key, prepared: Prepared, text: bytes) -> None:
        """The answer has been paid for, so a failure to keep it is only reported."""
        outline = self._outline_of(prepared).written(with_texts=self.cache.is_recording)
        try:
            self.cache.file.keep(key.request, key.caller, outline, text)
        except CacheError as error:
            log.warning("An answer was not cached. %s", error)
            self.cache.note_unkept("the file could not be written")

    def _outline_of(self, prepared: Prepared) -> RequestOutline:
        assert prepared.checked is not None
        return RequestOutline(self._info, self._tenant, prepared.checked.request)
