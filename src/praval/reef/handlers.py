"""Run a subscription's handler on each message, and make the messages that handlers and others send."""

import inspect
import logging
import os
from collections.abc import Callable
from contextvars import ContextVar
from hashlib import sha256
from typing import Any

from praval._concurrency import in_thread, is_own_failure
from praval._json import mend
from praval._task_group import TaskGroup
from praval.errors import InterventionRequired, ReefError, ToolError
from praval.reef.carrier import Answer, Carrier, HandlerTask
from praval.reef.payloads import read_payload, write_payload
from praval.reef.spore import Failure, Spore
from praval.reef.tracing import continuing_trace, current_trace
from praval.run.nesting import current_outer_call, outer_call
from praval.tools.callables import underlying
from praval.tools.key_source import KeySource, key_source

log = logging.getLogger("praval")

Handler = Callable[[Spore], Any]
OnFailure = Callable[[Failure], object]

_handling: ContextVar[Spore | None] = ContextVar("praval_handling", default=None)


class Subscriber:
    """The workers of one subscription. They live on the Reef's own loop."""

    def __init__(self, name: str, handler: Handler, carrier: Carrier, on_failure: OnFailure | None) -> None:
        self.name = name
        self._handler = handler
        self._is_async = inspect.iscoroutinefunction(underlying(handler))
        self._carrier = carrier
        self._on_failure = on_failure
        self._workers: list[HandlerTask] = []

    def start(self, group: TaskGroup, concurrency: int) -> None:
        self._workers = [HandlerTask(self.name) for _ in range(concurrency)]
        for worker in self._workers:
            group.start_soon(self._work, worker)

    def stop(self) -> None:
        """Take no more messages. Handlers that are running finish."""
        for worker in self._workers:
            worker.stop()

    async def _work(self, worker: HandlerTask) -> None:
        while (spore := await self._carrier.take(worker)) is not None:
            answer: Answer | None = None
            failure = None
            try:
                value = await self._handle(spore)
                if spore.reply_to:
                    answer = self.answer_with(value)
            except BaseException as error:
                if not is_own_failure(error):
                    self._carrier.abandon(worker)
                    raise
                failure = Failure(spore, _reason(error), error)
                answer = {"error": failure.reason, **self.details_of(spore, error)}
                await self._report(failure)
            try:
                await self._carrier.finish(worker, spore, answer, failure)
            except ReefError as error:
                log.warning("Message %s was handled, but will be delivered again. %s", spore.id, error)

    def answer_with(self, value: Any) -> Answer:
        """What a requester gets when the handler has returned this."""
        return {"value": read_payload(write_payload(value))}

    def details_of(self, spore: Spore, error: BaseException) -> Answer:
        """What a requester gets beside the reason, when the handler has raised."""
        return {}

    async def _handle(self, spore: Spore) -> Any:
        handling_token = _handling.set(spore)
        keys_token = key_source.set(KeySource(spore.id))
        call_token = outer_call.set(None)  # The subscription may have been made inside a tool.
        try:
            with continuing_trace(spore):
                if self._is_async:
                    value = self._handler(spore)
                else:
                    value = await in_thread(self._handler, spore)
                # A lambda around an async call is sync, and returns something to await.
                return await value if inspect.isawaitable(value) else value
        finally:
            _handling.reset(handling_token)
            key_source.reset(keys_token)
            outer_call.reset(call_token)

    async def _report(self, failure: Failure) -> None:
        spore = failure.spore
        log.error("%s failed on message %s.", spore.recipient, spore.id, exc_info=failure.error)
        if self._on_failure is None:
            return
        try:
            returned = self._on_failure(failure)
            if inspect.isawaitable(returned):
                await returned
        except Exception:
            log.exception("on_failure itself failed.")


def _reason(error: BaseException) -> str:
    """What others are told. The text of most exceptions may hold secrets."""
    if isinstance(error, InterventionRequired):
        return f"It has paused for approval, as {error.run_id}."
    if isinstance(error, ToolError):
        return mend(str(error))
    return f"Its handler raised {type(error).__name__}."


def own_name() -> str | None:
    """The name whose handler is running here, if any."""
    spore = _handling.get()
    return None if spore is None else spore.recipient


def new_spore(
    to: str, written: bytes, sender: str | None, *, channel: str | None = None, reply_to: str | None = None
) -> Spore:
    keys = key_source.get()
    if keys:
        # When its cause is delivered again, the message has the same id, and so on all along a chain.
        id = keys.next_key(f"message {(to, channel)} {sha256(written).hexdigest()}")
    else:
        id = os.urandom(16).hex()
    payload = read_payload(written)
    spore = Spore(id, sender or own_name(), to, payload, channel, reply_to=reply_to, trace=current_trace())
    spore.sent_from = current_outer_call()
    return spore
