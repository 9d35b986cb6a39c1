"""What is reserved for a provider's batch. It cannot be stopped half-way, so all of it must fit."""

import time

from praval._json import Json
from praval.policies.budget.amounts import Charge
from praval.policies.budget.forecast import longest_answer_to
from praval.policies.budget.hosted import hosted_use_of
from praval.policies.budget.prices import rates_for
from praval.policies.budget.sizes import size_of
from praval.providers.http import Encoded
from praval.providers.prepared import Prepared

_INPUT_MARGIN = 2
"""One prompt may have more tokens than this over our count, but a batch of them seldom does."""

# As the batch APIs name them. Gemini takes both spellings, and has them in an object of their own.
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")
_CANDIDATE_FIELDS = ("n", "candidateCount", "candidate_count")
_SETTINGS_OBJECTS = ("generationConfig", "generation_config")


def most_for_an_entry(prepared: Prepared) -> Charge:
    hosted = hosted_use_of(prepared)
    inputs = size_of(prepared) * _INPUT_MARGIN + hosted.tokens
    outputs = _most_output(prepared)
    rates = rates_for(prepared.tariff(), prepared.asked_bill().terms, inputs, time.time())
    cost = 0 if rates is None else rates.cost(inputs, outputs)
    return Charge(inputs + outputs, cost + hosted.cost, requests=1)


def _most_output(prepared: Prepared) -> int:
    """By the payload, since `provider_options` can change the request's limit or ask for several answers."""
    assert isinstance(prepared.encoded, Encoded)
    payload = prepared.encoded.outgoing.payload or {}
    limit = _largest(payload, _LIMIT_FIELDS) or longest_answer_to(prepared)
    return limit * (_largest(payload, _CANDIDATE_FIELDS) or 1)


def _largest(payload: Json, fields: tuple[str, ...]) -> int:
    """It is 0 if none of the fields is set."""
    places = [payload, *map(payload.get, _SETTINGS_OBJECTS)]
    values = [place.get(field) for place in places if isinstance(place, dict) for field in fields]
    return max((value for value in values if isinstance(value, int) and value > 0), default=0)
