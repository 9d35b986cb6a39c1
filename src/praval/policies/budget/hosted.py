"""What the tools that a provider runs may add to a request: input that they bring in, and their fees."""

from praval.models import HostedTool
from praval.policies.budget.amounts import Amount
from praval.providers.prepared import Prepared

_CENT = 10_000_000
"""In nanodollars."""

_ONE_USE = {
    "web_search": Amount(15_000, 3 * _CENT // 2),
    "web_fetch": Amount(25_000),
    "file_search": Amount(15_000, _CENT // 4),
    "code_execution": Amount(5_000, _CENT),
    "image_generation": Amount(5_000, 25 * _CENT),
}
"""The fees are about the highest that any provider lists."""
_USUAL_USES = 5
_USUAL_IMAGES = 1
_NOTHING = Amount()


def hosted_use_of(prepared: Prepared) -> Amount:
    """A generous guess. It is nothing for a request that offers no such tool."""
    checked = prepared.checked
    if checked is None or not checked.hosted_tools:
        return _NOTHING
    tokens = 0
    cost = 0
    for tool in checked.hosted_tools:
        uses = _uses_of(tool)
        tokens += uses * _ONE_USE[tool.name].tokens
        cost += uses * _ONE_USE[tool.name].cost
    return Amount(tokens, cost)


def _uses_of(tool: HostedTool) -> int:
    usual = _USUAL_IMAGES if tool.name == "image_generation" else _USUAL_USES
    return int(tool.options.get("max_uses", usual))
