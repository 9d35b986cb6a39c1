"""How the hosts of Chat Completions differ."""

from typing import Literal, NamedTuple


class ChatDialect(NamedTuple):
    """Where a host's Chat Completions differs from the most common form."""

    max_tokens_field: str = "max_tokens"
    seed_field: str = "seed"
    asks_for_usage: bool = True
    """A stream reports its usage only if asked. A host that always reports it may refuse the question."""
    call_id_pattern: str = r".+"
    """An id that does not match is sent as a short hash."""
    reasoning_form: Literal["effort", "object", "switch"] = "effort"
    """`object` puts the effort under `reasoning`. `switch` has only on and off there."""
    calls_need_reasoning: bool = False
    """A turn with calls must have `reasoning_content`, even if another model wrote it."""
    dimensions_field: str = "dimensions"
