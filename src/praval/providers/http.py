"""The one adapter that speaks any protocol over HTTP."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from praval.errors import (
    AuthenticationError,
    CacheMissError,
    ConfigurationError,
    IncompleteStreamError,
    InvalidRequestError,
    InvalidResponseError,
    PravalError,
    ProviderError,
    ProviderTimeoutError,
)
from praval.profiles import Explanation, Target
from praval.providers.adapter import AdapterSettings
from praval.providers.attempt import Attempt
from praval.providers.capture import WireCapture
from praval.providers.clouds.google_places import in_project
from praval.providers.endpoint import Endpoint
from praval.providers.http_reply import HttpReply
from praval.providers.model_adapter import ModelAdapter, Steps
from praval.providers.prepared import JobRequest
from praval.providers.reading import decode_rest, decode_unstreamed, feed, json_values, open_body
from praval.providers.timing import Timer
from praval.schemas.nodes import Unfit
from praval.transport.body import Body, items_in
from praval.transport.clients import Clients
from praval.transport.exchange import HttpRequest
from praval.transport.framing import MAX_EVENT_BYTES, TooLarge
from praval.wire import local_servers
from praval.wire.checked import CheckedRequest
from praval.wire.codec import Job, Outgoing, recipient_for
from praval.wire.decoder import MALFORMED
from praval.wire.failures import failure_from, request_id_in
from praval.wire.openai_chat.refused_output import take_refused_output
from praval.wire.stray_events import ErrorBody, unless_error

_FAILURES = (ProviderError, TooLarge, *MALFORMED)


class Encoded(NamedTuple):
    """A request as it goes on the wire, at each of its attempts."""

    outgoing: Outgoing
    body: Body | None


class HttpAdapter(ModelAdapter):
    """Sends a request to its endpoint, cuts the reply into events, and feeds them to the decoder."""

    def __init__(
        self,
        target: Target,
        settings: AdapterSettings,
        endpoint: Endpoint,
        resolved: Explanation | None = None,
    ) -> None:
        clients = settings.clients or Clients()
        if clients.callers_own:
            endpoint = endpoint.for_callers_client()
        secrets = endpoint.credentials.secrets
        destination = endpoint.address.destination
        super().__init__(
            target, settings, secrets, destination=destination, endpoint=endpoint, resolved=resolved
        )
        if clients.callers_own:
            self.info = replace(self.info, users_client=clients.http_client)
        self._target = target
        self._endpoint = endpoint
        self._clients = clients
        if endpoint.key_function is not None:
            self._clients.keep_cookies_apart()  # Its keys may be those of several callers.
        self._recipient = recipient_for(target, endpoint.service.dialect)
        self._state_tag = self._recipient.tag
        # Only a gateway may leave out the finish reason of a whole answer.
        is_known_server = target.local_preset not in (None, "openai-compatible")
        self._always_names_a_reason = is_known_server or endpoint.is_vendors

    def _with_settings(self, settings: AdapterSettings, resolved: Explanation | None) -> "HttpAdapter":
        return HttpAdapter(self._target, settings, self._endpoint, resolved)

    def at(self, endpoint: Endpoint) -> "HttpAdapter":
        self._clients.keep_cookies_apart()
        if endpoint.address.destination == self.info.destination:
            return HttpAdapter(self._target, self._settings, endpoint, self._resolved)
        address = endpoint.address.shown("")
        self._clients.require_no_login(address)
        target = replace(self._target, address=address)
        # No profile selects by address, so the capabilities stay as they are.
        return HttpAdapter(target, self._settings, endpoint, replace(self._resolved, target=target))

    def for_model(self, model: str) -> "HttpAdapter":
        """Another model at the same endpoint. Of the overrides, all but `downgrade` describe this one."""
        override = {name: value for name, value in self._settings.override.items() if name == "downgrade"}
        settings = replace(self._settings, override=override)
        endpoint = self._endpoint.for_model(model)
        service = endpoint.service
        address = endpoint.address.shown("")
        target = replace(
            self._target, model=model, endpoint=service.protocol, table=service.table, address=address
        )
        return HttpAdapter(target, settings, endpoint)

    def for_jobs(self, model: str | None) -> "HttpAdapter":
        return self if model is None else self.for_model(model.removeprefix(f"{self.name}:"))

    async def aclose(self) -> None:
        await self._clients.aclose()

    def _encode(self, checked: CheckedRequest) -> Encoded:
        try:
            outgoing = self._endpoint.codec.encode(checked, self._recipient)
        except PravalError:
            raise
        except (*MALFORMED, Unfit) as error:
            raise _unwritable(error) from None
        options = checked.request.provider_options
        return self._with_body(outgoing, options.get(self.name) if options else None)

    def _encode_job(self, request: JobRequest) -> Encoded:
        if self._settings.never_sends:
            raise CacheMissError(
                f"A cache answers chat alone, and with only=True nothing is sent for {request.operation}. "
                "To send that, use with_options(cache=None)."
            )
        return self._with_body(request.job.outgoing, request.provider_options)

    def _with_body(self, outgoing: Outgoing, options: dict[str, Any] | None) -> Encoded:
        credentials = self._endpoint.credentials
        # The caller's own client may bring a key that we cannot see.
        if credentials.are_missing and not (self._clients.callers_own or self._settings.never_sends):
            raise ConfigurationError(credentials.advice)
        if outgoing.payload is None:
            return Encoded(outgoing, outgoing.body)
        payload = outgoing.payload
        if options:
            payload = _merged(payload, options)
            outgoing = replace(outgoing, payload=payload)
        try:
            body = Body.form(payload) if outgoing.form else Body.json(payload)
        except MALFORMED as error:
            raise _unwritable(error) from None
        return Encoded(outgoing, body)

    def _fill(self, attempt: Attempt, timer: Timer) -> Steps:
        prepared = attempt.prepared
        attempt.awaits_key = self._endpoint.key_function is not None
        if isinstance(prepared.given, JobRequest):
            return self._fill_from_job(prepared.given.job, prepared.encoded, attempt, timer)
        assert prepared.checked is not None
        return self._converse(prepared.checked, prepared.encoded, attempt, timer)

    async def _converse(
        self, checked: CheckedRequest, encoded: Encoded, attempt: Attempt, timer: Timer
    ) -> Steps:
        endpoint = self._endpoint
        turn = attempt.turn
        if attempt.awaits_key:
            await self._get_key(attempt, timer)
        if endpoint.service.local:
            await self._check_server(checked, attempt, timer)
        reply = await self._open(encoded, attempt, timer)
        turn.reply_began(reply.headers, always_names_a_reason=self._always_names_a_reason)
        decoder = endpoint.codec.Decoder(turn, checked)
        try:
            await reply.require_success()
            asked = endpoint.framing if encoded.outgoing.stream else None
            chunk, framing = await open_body(reply, timer, asked)
            if framing is None:
                whole, broke_off = await reply.read_all(chunk)
                decode_unstreamed(whole, decoder, reply, timer, broke_off)
            else:
                broke_off = None
                while chunk and not feed(framing.feed(chunk), decoder, timer):
                    if turn.events:
                        yield
                    try:
                        chunk = await reply.read()
                    except (IncompleteStreamError, ProviderTimeoutError) as error:
                        chunk = b""
                        broke_off = error
                if not chunk:
                    feed(framing.flush(), decoder, timer)
                decode_rest(framing, decoder, reply, timer, broke_off)
                if decoder.ended and not broke_off:
                    if turn.events:
                        yield  # The caller should not have to wait for the end of the body.
                    await reply.drain()
            decoder.finish()
            turn.close()
        except ErrorBody as error:
            if not take_refused_output(error.body, turn, checked):
                raise self._failure(error.body, reply) from None
            decoder.finish()
            turn.close()
        except _FAILURES as error:
            raise _typed(error, reply) from None
        finally:
            decoder.note_bill()
            await reply.aclose()

    async def _fill_from_job(self, job: Job, encoded: Encoded, attempt: Attempt, timer: Timer) -> Steps:
        if attempt.awaits_key:
            await self._get_key(attempt, timer)
        attempt.turn.finish_job(await self._result_of(job, encoded, attempt, timer))
        yield

    async def _result_of(self, job: Job, encoded: Encoded, attempt: Attempt, timer: Timer) -> Any:
        turn = attempt.turn
        reply = await self._open(encoded, attempt, timer)
        turn.reply_began(reply.headers, always_names_a_reason=False)
        try:
            await reply.require_success()
            if job.into is not None:
                await reply.save(job.into)
                return job.read(job.into, turn)
            data, broke_off = await reply.read_all()
            # Where audio was asked for, JSON is an error that came with a good status.
            if job.json or data.startswith(b"{"):
                value = json_values(data, reply, broke_off)[0]
                return job.read(value if job.reports_errors else unless_error(value), turn)
            if broke_off:
                raise broke_off
            return job.read(data, turn)
        except ErrorBody as error:
            raise self._failure(error.body, reply) from None
        except _FAILURES as error:
            raise _typed(error, reply) from None
        finally:
            await reply.aclose()

    async def _check_server(self, checked: CheckedRequest, attempt: Attempt, timer: Timer) -> None:
        """Raise if a local server says that it would ignore a part of the request."""
        job = local_servers.check_for(self._target, checked)
        if job is None:
            return
        try:
            await self._result_of(job, self._with_body(job.outgoing, None), attempt, timer)
        except ProviderError as error:
            if error.retryable:
                raise
            # Otherwise the server does not say what it can do, and the profile's word stands.
        timer.restart()

    async def _get_key(self, attempt: Attempt, timer: Timer) -> None:
        function = self._endpoint.key_function
        assert function is not None
        renewed = attempt.prepared.options.renewed
        if renewed is not None and renewed.function is function:
            attempt.credentials = renewed.credentials
        else:
            attempt.credentials = await function.ask(timer)
        attempt.awaits_key = False

    async def _open(self, encoded: Encoded, attempt: Attempt, timer: Timer) -> HttpReply:
        outgoing, body = encoded
        endpoint = self._endpoint
        use_proxy = not self._clients.callers_own
        request = endpoint.request_for(outgoing, body, timer.timeouts.connect, use_proxy=use_proxy)
        if endpoint.address.lacks_project:
            request.url = in_project(
                request.url, attempt.credentials.project if attempt.credentials else None
            )
        client = await self._clients.on(timer.loop)
        credentials = attempt.credentials or endpoint.credentials
        start_capture = partial(self._start_capture, attempt) if self._settings.captures_wire else None
        return await HttpReply.open(client, credentials, request, timer, start_capture)

    def _start_capture(
        self, attempt: Attempt, request: HttpRequest, credentials: Iterable[str]
    ) -> WireCapture:
        attempt.capture = WireCapture(request, credentials, attempt.secrets(self.info.secrets))
        return attempt.capture

    def _failure(self, body: Any, reply: HttpReply) -> ProviderError:
        """The error that a reply reports, with what we know about its cure."""
        error = failure_from(reply.status, body, reply.headers, reply.where, self._target.like)
        advice = ""
        if isinstance(error, AuthenticationError):
            advice = self._endpoint.credentials.advice
        if not advice and error.status in (404, 405):
            advice = self._endpoint.address.path_advice
        if advice:
            error.args = (f"{error} {advice}",)
        return error


def _typed(error: Exception, reply: HttpReply) -> PravalError:
    """One of our errors for whatever went wrong in reading a reply, with that reply's status and id."""
    if isinstance(error, TooLarge):
        error = reply.too_large("an event", MAX_EVENT_BYTES)
    if not isinstance(error, PravalError):
        error = InvalidResponseError(
            f"{reply.where} sent a reply that this protocol does not allow "
            f"({type(error).__name__}: {error}). If every reply is so, check base_url and the provider name."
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
            present = items_in(ours)
            merged[name] = ours + [item for item in value if item not in present]
        elif value is None:
            merged.pop(name, None)
        else:
            merged[name] = value
    return merged
