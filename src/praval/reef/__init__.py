"""Messages between named agents, in one process or across machines."""

from praval.reef.answers import AgentAnswer
from praval.reef.reef import Reef, Subscription
from praval.reef.spore import Failure, Spore

__all__ = [
    "AgentAnswer",
    "Failure",
    "Reef",
    "Spore",
    "Subscription",
]
