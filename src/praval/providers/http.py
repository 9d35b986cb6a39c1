"""The one adapter that drives any codec over HTTP."""

from collections.abc import AsyncGenerator
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from praval.errors import (
    AuthenticationError,
    ConfigurationError,
    IncompleteStreamError,
    InvalidRequestError,
    InvalidResponseError,
    PravalError,
    ProviderError,
    ProviderTimeoutError,
)
from praval.models.bill import UNREADABLE
from praval.profiles import Target
from praval.profiles.resolution import Row
from praval.providers import local_servers
from praval.providers.address import Address
from praval.providers.base import Attempt, Waits
from praval.providers.reading import decode_whole, feed, json_values, open_body
from praval.providers.reply import Reply
from praval.providers.services import SERVICES, Service
from praval.schemas.nodes import Unfit
from praval.transport.body import Body
from praval.transport.clients import Clients
from praval.transport.exchange import HttpRequest, SecretHeaders
from praval.transport.framing import MAX_EVENT_BYTES, TooLarge
from praval.wire.checked import CheckedRequest
from praval.wire.codec import Job, Outgoing, wire_for
from praval.wire.decoder import Decoder
from praval.wire.failures import failure_from, request_id_in
from praval.wire.openai_chat.refused_output import take_refused_output
from praval.wire.protocols import CODECS
from praval.wire.stray_events import ErrorBody, unless_error
from praval.wire.turn import Turn

_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)
_FAILURES = (ProviderError, TooLarge, *_MALFORMED)
_AZURES_HOSTS = (".openai.azure.com", ".services.ai.azure.com", ".cognitiveservices.azure.com")


class HttpProvider:
    declared: Row | None = None
    has_stream_path = True

    def __init__(self, target: Target, service: Service, address: Address, clients: Clients) -> None:
        self.target, self.service, self.address, self.secrets = target, service, address, address.secrets
        self.destination = address.destination
        self._wire = wire_for(target, service.dialect)
        self.state_tag = self._wire.tag
        self._codec = CODECS[service.endpoint]
        self._clients = clients
        self._needs_reason = None
        if _always_names_a_reason(target, address.host):
            self._needs_reason = "It named no finish reason, which this server gives for every whole answer."

    def for_model(self, model: str) -> "HttpProvider":
        return HttpProvider(replace(self.target, model=model), self.service, self.address, self._clients)

    def prepare(self, call: CheckedRequest) -> Attempt:
        try:
            outgoing = self._codec.encode(call, self._wire)
        except PravalError:
            raise
        except (*_MALFORMED, Unfit) as error:
            raise _unwritable(error) from None
        options = (call.request.provider_options or {}).get(self.target.provider)
        return partial(self._converse, call, outgoing, self._body(outgoing, options))

    def prepare_job(self, job: Job, options: dict[str, Any] | None) -> Attempt:
        return partial(self._run_job, job, self._body(job.outgoing, options))

    def _body(self, outgoing: Outgoing, options: dict[str, Any] | None = None) -> Body | None:
        if self.address.lacks_key and not self._clients.callers_own:
            raise ConfigurationError(self.address.key_advice)
        if outgoing.payload is None:
            return None
        payload = _merged(outgoing.payload, options) if options else outgoing.payload
        try:
            return Body.form(payload) if outgoing.form else Body.json(payload)
        except _MALFORMED as error:
            raise _unwritable(error) from None

    async def _open(self, outgoing: Outgoing, body: Body | None, waits: Waits) -> Reply:
        address = self.address
        headers = SecretHeaders(outgoing.headers)
        headers.update(address.headers)
        if body is not None:
            headers["content-type"], headers["content-length"] = body.content_type, str(body.size)
        request = HttpRequest(
            "GET" if body is None else "POST",
            address.url(outgoing.path),
            headers,
            body,
            None if self._clients.callers_own else address.proxy,
            waits.timeouts.connect,
        )
        return await Reply.open(
            await self._clients.on(waits.loop), request, waits, address.shown(outgoing.path)
        )

    async def _converse(
        self, call: CheckedRequest, outgoing: Outgoing, body: Body | None, turn: Turn, waits: Waits
    ) -> AsyncGenerator[None, None]:
        if self.service.local and (check := local_servers.check_for(self.target, call.request)):
            await self._check_server(check, turn, waits)
        reply = await self._open(outgoing, body, waits)
        decoder = self._codec.Decoder(turn, call)
        turn.from_a_server = True
        turn.needs_reason = self._needs_reason
        try:
            await _require_success(reply, turn)
            chunk, framing = await open_body(reply, waits, self._codec.Framing if outgoing.stream else None)
            if framing is None:
                whole, broke_off = await reply.read_all(chunk)
                _decode_unstreamed(json_values(whole, reply, broke_off), decoder, reply, waits, broke_off)
            else:
                broke_off = None
                while chunk and not feed(framing.feed(chunk), decoder, waits):
                    if turn.events:
                        yield
                    try:
                        chunk = await reply.read()
                    except (IncompleteStreamError, ProviderTimeoutError) as error:
                        chunk = b""
                        broke_off = error
                if not chunk:
                    feed(framing.flush(), decoder, waits)
                if framing.foreign and decoder.started:
                    turn.note_unrecognised(framing.foreign.decode(errors="replace"))
                elif framing.foreign:
                    values = json_values(bytes(framing.foreign), reply, broke_off)
                    _decode_unstreamed(values, decoder, reply, waits, broke_off)
                if broke_off and turn.finish is None:
                    raise broke_off  # After the finish, only the usage would be missing.
                if decoder.ended and not broke_off:
                    if turn.events:
                        yield
                    await reply.drain()
            decoder.finish()
            turn.close()
        except ErrorBody as error:
            if not take_refused_output(error.body, turn, call):
                raise self._failure(error.body, reply) from None
            decoder.finish()
            turn.close()
        except _FAILURES as error:
            raise _typed(error, reply) from None
        finally:
            try:
                decoder.count_usage()
            except _MALFORMED:
                turn.bill = UNREADABLE
            await reply.aclose()

    async def _run_job(
        self, job: Job, body: Body | None, turn: Turn, waits: Waits
    ) -> AsyncGenerator[None, None]:
        reply = await self._open(job.outgoing, body, waits)
        try:
            await _require_success(reply, turn)
            data, broke_off = await reply.read_all()
            if job.json or data.startswith(b"{"):
                turn.result = job.read(unless_error(json_values(data, reply, broke_off)[0]), turn)
            elif broke_off:
                raise broke_off
            else:
                turn.result = job.read(data, turn)
        except ErrorBody as error:
            raise self._failure(error.body, reply) from None
        except _FAILURES as error:
            raise _typed(error, reply) from None
        finally:
            await reply.aclose()
        yield

    def _failure(self, body: Any, reply: Reply) -> ProviderError:
        error = failure_from(reply.status, body, reply.headers, reply.where, self.target.like)
        if isinstance(error, AuthenticationError) and self.address.key_advice:
            error.args = (f"{error} {self.address.key_advice}",)
        elif error.status in (404, 405) and self.address.path_advice:
            error.args = (f"{error} {self.address.path_advice}",)
        return error

    async def _check_server(self, job: Job, turn: Turn, waits: Waits) -> None:
        try:
            async for _ in self._run_job(job, self._body(job.outgoing), turn, waits):
                pass
        except ProviderError as error:
            if error.retryable:
                raise
            # Otherwise the server does not say what it can do, and the profile's word stands.
        waits.restart()


def _always_names_a_reason(target: Target, host: str) -> bool:
    """The vendors' own hosts and the well-known local servers do. Only a gateway may leave it out."""
    if target.local_preset not in (None, "openai-compatible"):
        return True
    vendors = [service for service in SERVICES.values() if service.base_url and not service.local]
    hosts = [f".{urlsplit(service.base_url or '').hostname}" for service in vendors]
    return f".{host}".endswith((*hosts, *_AZURES_HOSTS))


async def _require_success(reply: Reply, turn: Turn) -> None:
    turn.headers = reply.headers
    if reply.status >= 300:
        raise ErrorBody(await reply.read_error())


def _decode_unstreamed(
    values: list[Any], decoder: Decoder, reply: Reply, waits: Waits, broke_off: ProviderError | None
) -> None:
    decode_whole(values, decoder, waits)
    if broke_off and decoder.turn.raw_finish is None:
        raise broke_off  # What looks like a whole answer with no reason may be the first piece of one.
    call = decoder.checked
    if not call.promised_stream or decoder.turn.finish is None:
        return
    if "emulate" not in call.capabilities.downgrade:
        decoder.turn.events.clear()
        raise InvalidResponseError(
            f"{reply.where} sent a whole answer, now in `partial`, instead of a stream. Call ainvoke, or "
            "set downgrade='emulate'."
        )
    decoder.turn.unstreamed = True


def _typed(error: Exception, reply: Reply) -> PravalError:
    if isinstance(error, TooLarge):
        error = reply.too_large("an event", MAX_EVENT_BYTES)
    if not isinstance(error, PravalError):
        error = InvalidResponseError(
            f"{reply.where} sent a reply that this protocol does not allow "
            f"({type(error).__name__}: {error}). Check base_url and the provider name."
        )
    if isinstance(error, ProviderError):
        error.status = error.status or reply.status
        error.request_id = error.request_id or request_id_in(reply.headers)
    return error


def _unwritable(error: Exception) -> InvalidRequestError:
    return InvalidRequestError(
        f"The request cannot be written as JSON ({error}); check its schemas, calls and provider_options."
    )


def _merged(payload: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Tables merge and lists join, so that an option adds a server-side tool without removing ours."""
    merged = dict(payload)
    for name, value in options.items():
        ours = merged.get(name)
        if isinstance(ours, dict) and isinstance(value, dict):
            merged[name] = _merged(ours, value)
        elif isinstance(ours, list) and isinstance(value, list):
            merged[name] = ours + [item for item in value if item not in ours]
        elif value is None:
            merged.pop(name, None)
        else:
            merged[name] = value
    return merged
