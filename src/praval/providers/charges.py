"""What an attempt is charged: the counts that its provider reported, and estimates for those it did not."""

import math
from dataclasses import replace

from praval.errors import PravalError, ProviderError
from praval.models import Usage
from praval.models.bill import PLAIN, Bill
from praval.providers.faults import STALE_CONNECTION
from praval.providers.prepared import Prepared
from praval.wire.pricing import states_its_costs
from praval.wire.turn import BYTES_PER_TOKEN, Turn

_FEW_TOKENS = 16
"""An estimate this small is too rough to contradict a count."""


def reported_usage(prepared: Prepared, turn: Turn) -> Usage:
    """Some servers write zero for what they did not count, which would make that part seem free."""
    usage = turn.usage
    has_both_counts = usage.input_tokens and usage.output_tokens
    if has_both_counts or not usage.complete or prepared.checked is None or turn.bill.passes:
        return usage
    lacks_input = not usage.input_tokens and prepared.input_tokens() > _FEW_TOKENS
    lacks_output = not usage.output_tokens and _estimated_output(prepared, turn) > _FEW_TOKENS
    lacks_both = turn.size and not usage.total_tokens
    if lacks_input or lacks_output or lacks_both:
        return usage.model_copy(update={"complete": False})
    return usage


def charged_usage(prepared: Prepared, turn: Turn, reported: Usage, error: PravalError | None) -> Usage:
    """What was reported stands. The input and the output are each estimated if they were not."""
    if reported.complete or _was_never_served(turn, error):
        return reported
    outputs = reported.output_tokens
    output_is_final = turn.usage.complete and outputs > 0
    if not output_is_final:
        outputs = max(outputs, _estimated_output(prepared, turn))
    rest_of_the_total = max(turn.reported_total - outputs, 0)
    inputs = reported.input_tokens or rest_of_the_total or prepared.input_tokens()
    return reported.model_copy(
        update={
            "input_tokens": inputs,
            "output_tokens": outputs,
            "billed_input_tokens": None,
            "billed_output_tokens": None,
        }
    )


def bill_of(prepared: Prepared, turn: Turn, charged: Usage, *, is_estimate: bool, succeeded: bool) -> Bill:
    """What the reply said about its price, with what only the request can tell."""
    bill = turn.bill
    asked = prepared.asked_bill()
    if asked is not PLAIN and (succeeded or charged.total_tokens):
        bill = replace(bill, terms=asked.terms | bill.terms, unpriced=bill.unpriced or asked.unpriced)
    if is_estimate and prepared.operation in ("transcription", "speech") and not bill.units:
        bill = replace(bill, unpriced="audio")  # Only text can be estimated.
    if not succeeded and bill.stated is None and states_its_costs(prepared.target):
        bill = replace(bill, figure_is_lost=True)
    return bill


def _estimated_output(prepared: Prepared, turn: Turn) -> int:
    earlier = prepared.options.earlier
    already_charged = earlier.size if earlier else 0
    return math.ceil((turn.size - already_charged) / BYTES_PER_TOKEN)


def _was_never_served(turn: Turn, error: PravalError | None) -> bool:
    if not isinstance(error, ProviderError):
        return error is not None  # Any other error is a refusal of our own.
    was_rejected = (error.status or 0) >= 300 and not turn.size
    return was_rejected or error.code in ("connect", STALE_CONNECTION)
