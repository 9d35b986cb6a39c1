"""The base of each protocol's decoder, which reads the JSON of one reply into a turn."""

from typing import Any

from praval._json import Json, mend
from praval.models import Downgrade
from praval.wire.checked import CheckedRequest
from praval.wire.turn import Turn

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)
"""What a decoder raises for a reply of the wrong shape, and an encoder for a value that JSON cannot hold."""


class Decoder:
    """Reads one reply. Whoever holds the bytes calls it in this order:

    1. `event` for each event of a stream and `saw_end_marker` for its `[DONE]`, or else `whole` once;
    2. `finish`, unless the reply failed;
    3. `note_bill`, however the reply ended.

    A decoder indexes into the JSON without checking its shape first. The `KeyError` or `TypeError` that a
    malformed reply then raises is reported to the user as an `InvalidResponseError`.
    """

    linger = 5.0
    """The seconds to wait, once the answer is finished, for usage that may still follow."""

    def __init__(self, turn: Turn, checked: CheckedRequest) -> None:
        self.turn = turn
        self.checked = checked
        self.started = False
        """An event other than a ping has arrived."""
        self.ended = False
        """Nothing more is expected, so reading can stop."""

    def event(self, data: Json) -> None:
        """Read one event of a stream. This runs for every token, so its usual path must stay short."""
        raise NotImplementedError

    def whole(self, data: Json) -> None:
        """Read a reply that did not stream."""
        self.event(data)

    def saw_end_marker(self) -> None:
        """The server has said that the reply is over, whether or not it named a finish reason."""
        self.ended = True

    def finish(self) -> None:
        """Complete the turn's `items`, and find the failures that show only in the whole reply."""

    def count_usage(self) -> None:
        """Work out the bill, and the usage of a protocol that repeats it in every event."""

    def note_bill(self) -> None:
        """A usage that cannot be read makes the cost unknown, and leaves the answer as it is."""
        try:
            self.count_usage()
        except MALFORMED:
            self.turn.lose_bill()

    def note_identity(self, id: Any, model: Any) -> None:
        """Note the id of the reply and the model that wrote it, each only if it is there."""
        if id and isinstance(id, str):
            self.turn.id = mend(id)
        if model and isinstance(model, str):
            self.turn.model = mend(model)

    def note_missing_logprobs(self) -> None:
        """Some hosts take `logprobs` for every model, and give them only for some."""
        turn = self.turn
        if self.checked.request.logprobs and turn.text.parts and not turn.extras.logprobs:
            turn.note_downgrade(Downgrade(setting="logprobs", action="drop", reason="The reply had none."))

    def finish_without_reason(self) -> None:
        """Let the turn judge from what it holds whether it is whole."""
        self.turn.finished_without_reason(self.checked.request.max_output_tokens)


def count(table: Json | None, *names: str) -> int:
    """The first of these token counts that is there, or else zero."""
    if not table:
        return 0
    for name in names:
        value = table.get(name)
        if not value:
            continue
        if type(value) is int and value > 0:
            return value
        return max(int(float(value)), 0)  # Gateways write floats, strings and -1.
    return 0
