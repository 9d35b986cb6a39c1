"""What goes down through the adapters: a request that has been validated and encoded, once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from praval._json import dumps
from praval.models import Downgrade, ModelMessage, ModelRequest, ToolSpec
from praval.models.bill import Bill
from praval.models.costs import Tariff
from praval.profiles import Capabilities, Target
from praval.providers.credentials import StaticCredentials
from praval.providers.key_function import KeyIssuer
from praval.wire.checked import CheckedRequest
from praval.wire.codec import Job
from praval.wire.pricing import in_a_batch, request_bill
from praval.wire.turn import BYTES_PER_TOKEN, Turn

_TOKENS_PER_MESSAGE = 3
_TOKENS_PER_MEDIA_PART = 1000

_tariff = lru_cache(maxsize=256)(Tariff)
"""Records share their tariffs, which saves making one for each and comparing them in the ledger."""


@dataclass(slots=True)
class TurnOptions:
    """How a run wants one turn to be taken, beyond what its request says."""

    stream: bool = False
    """The caller reads the events, so output that has gone up must never be repeated."""
    prefer_stream: bool = False
    """Stream on the wire even if the caller does not, so that eager tools can start early."""
    reserve_id: Callable[[str], bool] | None = None
    """Says whether a call's id is free among the turns that run beside this one, and reserves it."""
    must_answer: bool = False
    """The model has had its chance to call tools, so they give way if they cannot go with the schema."""
    earlier: Turn | None = None
    """The turn so far, if its provider has paused it and this request is to finish it."""
    renewed: "RenewedKey | None" = None
    """What a key function gave after a 401, so that the next attempt does not ask a third time."""
    for_batch_api: bool = False
    """The request is an entry of a provider's batch, which has prices of its own."""


class RenewedKey(NamedTuple):
    """Credentials, with the function that they came from. No other endpoint may use them."""

    function: KeyIssuer
    credentials: StaticCredentials


class JobRequest(NamedTuple):
    """A request that is not chat. What its job reads from the reply comes back as the response's `parsed`."""

    job: Job
    operation: str
    """`embeddings`, `transcription`, `speech`, or `probe` for a question about the server itself."""
    provider_options: dict[str, Any] | None = None
    input_tokens: int = 0
    """An estimate."""


@dataclass(slots=True)
class Prepared:
    """A request that is ready for any number of attempts on one model."""

    given: ModelRequest | JobRequest
    options: TurnOptions
    target: Target
    capabilities: Capabilities
    checked: CheckedRequest | None = None
    """The request as it was fitted to the model. A job has none."""
    downgrades: Sequence[Downgrade] = ()
    encoded: Any = None
    """Whatever the adapter that prepared the request needs in order to send it."""

    @property
    def operation(self) -> str:
        return self.given.operation if isinstance(self.given, JobRequest) else "chat"

    def input_tokens(self) -> int:
        """An estimate. It is remembered with the history, so only new messages are measured."""
        if isinstance(self.given, JobRequest):
            return self.given.input_tokens
        assert self.checked is not None
        dialogue = self.checked.dialogue
        size = sum(dialogue.map(_size_of_messages))
        size += dialogue.tools.once(_size_of_tools)
        size += len(dumps(self.checked.request.response_schema, repr))
        return size // BYTES_PER_TOKEN

    def output_limit(self) -> int | None:
        return 1 if self.checked is None else self.checked.request.max_output_tokens

    def tariff(self, answered_by: str | None = None) -> Tariff:
        """Whose rates apply. `answered_by` is the model that the reply named."""
        target = self.target
        models: tuple[str, ...] = (target.model,)
        if answered_by is not None and answered_by != target.model:
            models = (answered_by, target.model)
        # A local model of the same name is not the vendor's, and neither is an adapter's.
        is_listed = target.table not in (None, "local")
        vendor = target.like or target.provider
        return _tariff(vendor if is_listed else None, models, self.capabilities.price)

    def asked_bill(self) -> Bill:
        """What the request alone says about its price."""
        options = self.checked.request.provider_options if self.checked else None
        bill = request_bill(self.target, options.get(self.target.provider) if options else None)
        return in_a_batch(bill) if self.options.for_batch_api else bill


def _size_of_messages(messages: Sequence[ModelMessage]) -> int:
    """In bytes, with what is not text counted as the bytes of as many tokens."""
    written: list[object] = [[m.text, m.tool_calls] if m.tool_calls else m.text for m in messages]
    for message in messages:
        if message.provider_state and message.hosted_calls:
            written.append(message.provider_state.items)  # The results of those calls are replayed from it.
    media = sum(len(message.media) for message in messages)
    other_tokens = len(messages) * _TOKENS_PER_MESSAGE + media * _TOKENS_PER_MEDIA_PART
    return len(dumps(written, repr)) + other_tokens * BYTES_PER_TOKEN


def _size_of_tools(tools: Sequence[ToolSpec]) -> int:
    return len(dumps(tools, repr))
