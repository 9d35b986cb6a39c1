"""What is reserved for a provider's batch. It cannot be stopped half-way, so all of it must fit."""

import time

from praval.policies.budget.amounts import Charge
from praval.policies.budget.forecast import longest_answer_to
from praval.policies.budget.hosted import hosted_use_of
from praval.policies.budget.prices import rates_for
from praval.policies.budget.sizes import size_of
from praval.providers.prepared import Prepared

_INPUT_MARGIN = 2
"""One prompt may have more tokens than this over our count, but a batch of them seldom does."""


def most_for_an_entry(prepared: Prepared) -> Charge:
    hosted = hosted_use_of(prepared)
    inputs = size_of(prepared) * _INPUT_MARGIN + hosted.tokens
    outputs = prepared.output_limit() or longest_answer_to(prepared)
    rates = rates_for(prepared.tariff(), prepared.asked_bill().terms, inputs, time.time())
    cost = 0 if rates is None else rates.cost(inputs, outputs)
    return Charge(inputs + outputs, cost + hosted.cost, requests=1)
