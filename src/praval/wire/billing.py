"""What every protocol's `billing.py` shares in reading a reply's usage and bill.

Usage and bills are extras. When one cannot be read the answer still stands, and its cost is unknown.
"""

from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from functools import wraps
from typing import Any, ParamSpec

from praval._json import Json
from praval.models import Usage
from praval.models.bill import PLAIN, UNREADABLE, Bill, ModelPass, Terms, Units
from praval.wire.decoder import count
from praval.wire.turn import Turn

P = ParamSpec("P")

_TICKS_PER_DOLLAR = 10**10
_LARGEST_AMOUNT = 10**9
_SIGNS_OF_HOSTED_TOOLS = ("num_sources_used", "num_server_side_tools_used", "server_tool_use_details")


def note_usage(turn: Turn, read: Callable[[Json], Usage], reported: Any, *, is_final: bool = True) -> None:
    """Set the turn's usage from what a server `reported`, which `read` turns into our terms."""
    try:
        usage = read(reported)
        if not (usage.input_tokens or usage.output_tokens):
            turn.reported_total = count(reported, "total_tokens", "totalTokenCount")
            if turn.usage.total_tokens:
                return  # Gateways write zero for what they do not know, so the earlier counts stand.
    except (ValueError, TypeError, AttributeError, OverflowError):
        return
    turn.usage = usage if is_final else usage.model_copy(update={"complete": False})


def unknown_if_malformed(read: Callable[P, Bill]) -> Callable[P, Bill]:
    """Decorate a reader of bills, so that a malformed one neither raises nor passes for a plain one."""

    @wraps(read)
    def read_or_give_up(*args: P.args, **kwargs: P.kwargs) -> Bill:
        try:
            return read(*args, **kwargs)
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
            return UNREADABLE

    return read_or_give_up


def make_bill(
    *,
    stated: str | None = None,
    terms: Terms,
    units: Units,
    fees: Units | None = None,
    passes: tuple[ModelPass, ...] = (),
    unpriced: str | None = None,
) -> Bill:
    """A bill with these fields. All the bills that say nothing are one object, `PLAIN`."""
    if stated or terms or units or fees or passes or unpriced:
        return Bill(stated, terms, units, fees or {}, passes, unpriced)
    return PLAIN


def units_used(**amounts: float) -> Units:
    """The amounts that are not zero. A unit that was not used needs no price."""
    return {name: amount for name, amount in amounts.items() if amount}


def amount_in(value: Any) -> Decimal | None:
    """A number of dollars or seconds, or `None` if `value` is no believable amount."""
    if value is None:
        return None
    try:
        amount = Decimal(str(value))
        return amount if 0 <= amount < _LARGEST_AMOUNT else None
    except InvalidOperation:
        return None


def stated_cost(usage: Json) -> str | None:
    """The cost in dollars that a host writes into the usage, on whichever protocol it serves."""
    ticks = count(usage, "cost_in_usd_ticks")  # xAI
    if ticks > 0:
        return str(Decimal(ticks) / _TICKS_PER_DOLLAR)

    cost = usage.get("cost", usage.get("estimated_cost"))  # OpenRouter and those that copy it; DeepInfra
    if isinstance(cost, dict):
        cost = cost.get("total_cost")  # Perplexity
    amount = amount_in(cost)
    if amount is None:
        return None
    if not usage.get("is_byok"):
        return str(amount)

    # With the user's own key, `cost` is only the router's fee, and the model's host bills the rest.
    details = usage.get("cost_details") or {}
    upstream = amount_in(details.get("upstream_inference_cost"))
    return None if upstream is None else str(amount + upstream)


def unpriced_in(usage: Json) -> str | None:
    """The name of something that the usage shows was billed, and that no price list covers."""
    if usage.get("is_byok"):
        return "the user's own key"
    for name in _SIGNS_OF_HOSTED_TOOLS:
        if usage.get(name):
            return name
    return None
