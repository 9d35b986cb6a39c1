"""Finish a turn that its provider has paused, for a user who calls an adapter.

A run does this itself, above its policies. A user's code knows nothing of pauses, and must get a whole turn.
"""

from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace

from praval.providers.attempt import Items, Progress, usage_events
from praval.providers.prepared import Prepared, TurnOptions

MAX_CONTINUATIONS = 16


async def whole_turn(first: Items, prepared: Prepared, go_on: Callable[[TurnOptions], Items]) -> Items:
    """`first` answers `prepared`. `go_on` sends it again, with options that hold the turn so far."""
    items = first
    continuations = 0
    while True:
        progress = None  # There is none if a policy answers by itself.
        async with aclosing(items):
            async for item in items:
                if isinstance(item, Progress):
                    progress = item
                elif item[-1].type == "final":
                    ending = item
                    answer = item[-1].response
                    continue
                yield item

        attempt = progress.leading() if progress else None
        paused = attempt.continuation() if attempt else None
        if paused is None or continuations == MAX_CONTINUATIONS:
            yield ending
            return
        if output := ending[:-1] + usage_events(answer):
            yield output
        continuations += 1
        items = go_on(replace(prepared.options, earlier=paused))
