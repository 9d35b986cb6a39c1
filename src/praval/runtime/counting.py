"""Count a request's tokens at its provider, or estimate them."""

from praval._json import dumps
from praval.errors import ProviderError
from praval.models import ModelRequest, TokenCount
from praval.policies.budget.sizes import size_of
from praval.policies.route import Setup
from praval.providers.http import Encoded
from praval.providers.prepared import Prepared, TurnOptions
from praval.runtime.errands import Errands
from praval.wire.codec import Job
from praval.wire.counting import Counting, cannot_count, counting_for
from praval.wire.turn import BYTES_PER_TOKEN


async def count_tokens(setup: Setup, request: ModelRequest) -> TokenCount:
    """The request is validated, fitted and encoded as for a run's first turn."""
    errands = Errands(setup, "count_tokens")
    prepared = errands.route.adapter.prepare(request, TurnOptions())
    counting = _counting_of(prepared)
    if counting is None:
        return TokenCount(size_of(prepared), False, f"{prepared.target} has no way to count this request.")

    result: Job | int = counting.job
    try:
        while isinstance(result, Job):
            result = await errands.run(result)
    except ProviderError as error:
        if not cannot_count(error, prepared.target):
            raise
        return TokenCount(size_of(prepared), False, str(error))

    if not counting.left_out:
        return TokenCount(result, True)
    uncounted = len(dumps(counting.left_out)) // BYTES_PER_TOKEN
    reason = f"{prepared.target} does not count {', '.join(counting.left_out)}."
    return TokenCount(result + uncounted, False, reason)


def _counting_of(prepared: Prepared) -> Counting | None:
    if not isinstance(prepared.encoded, Encoded):
        return None
    assert prepared.checked is not None
    has_media = any(message.media for message in prepared.checked.request.messages)
    return counting_for(prepared.encoded.outgoing, prepared.target, has_media=has_media)
