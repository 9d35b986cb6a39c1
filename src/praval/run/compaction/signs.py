"""How an answer shows that the window was too small, where the server has sent no error."""

import re
from itertools import accumulate

from praval.models import ModelRequest, ModelResponse
from praval.models.compaction import Measure
from praval.policies.route import Route
from praval.profiles.sections import Messages
from praval.run.compaction.sizes import (
    estimate_of_definitions,
    estimate_of_message,
    estimate_of_messages,
    estimate_of_text,
)
from praval.run.compaction.windows import SMALLEST_WINDOW, Window

_MAY_CUT_SILENTLY = ("ollama", "lmstudio")
_NEVER_CUT_SILENTLY = ("vllm", "llama-cpp", "embedded")
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_LEAST_TELLING_ESTIMATE = 16
_RULE = re.compile(r"(.)\1{3,}", re.DOTALL)


def was_cut_silently(
    sent: ModelRequest, answer: ModelResponse, route: Route, earlier: Measure | None
) -> bool:
    """Whether the server counted too few tokens to have read all of `sent`. It gives no other sign.

    `earlier` is the measure of the prompt before.
    """
    counted = answer.usage.input_tokens
    if not _may_cut_silently(route) or counted < SMALLEST_WINDOW:
        return False
    if any(message.media or message.hosted_calls for message in sent.messages):
        return False  # What these count for differs too much between models.
    if _are_too_few(counted, sent.messages, share=0.4):
        return True
    # A prompt can also shrink because a template drops old reasoning, or tools give way to a schema.
    has_reasoning = any(message.reasoning for message in sent.messages)
    may_shrink = has_reasoning or bool(sent.response_schema and sent.tools)
    if may_shrink or earlier is None or earlier.model != str(route.target):
        return False
    return _are_too_few(counted - earlier.tokens, _added_since(earlier, sent), share=0.25)


def _may_cut_silently(route: Route) -> bool:
    preset = route.target.local_preset
    if preset in _MAY_CUT_SILENTLY:
        return True
    endpoint = route.adapter.info.endpoint
    if endpoint is None or preset in _NEVER_CUT_SILENTLY or endpoint.address.host not in _THIS_MACHINE:
        return False
    # It may be one of those servers under another provider's name.
    return preset is not None or endpoint.credentials.is_anonymous


def _are_too_few(tokens: int, messages: Messages, share: float) -> bool:
    """Whether `tokens` are less than this share of our estimate, which no tokenizer would explain."""
    estimate = estimate_of_messages(messages)
    if tokens >= estimate * share:
        return False
    # A long run of one character, as in a table or an indent, can be a single token.
    for message in messages:
        estimate -= estimate_of_text(message.text) - estimate_of_text(_RULE.sub(r"\1", message.text))
    return estimate >= _LEAST_TELLING_ESTIMATE and tokens < estimate * share


def _added_since(earlier: Measure, sent: ModelRequest) -> Messages:
    """Nothing if `sent` does not begin with that prompt, as after a compaction, a hook or an edit."""
    totals = list(accumulate(map(estimate_of_message, sent.messages), initial=estimate_of_definitions(sent)))
    return sent.messages[totals.index(earlier.estimate) :] if earlier.estimate in totals else []


def filled_the_window(answer: ModelResponse, route: Route, window: Window) -> bool:
    """For an answer that ended with `length`, short of any limit that the request has set."""
    usage = answer.usage
    if usage.total_tokens < SMALLEST_WINDOW:
        return False
    if "context" in (answer.raw_finish_reason or ""):
        return True
    if answer.hosted_calls:
        return False  # Its usage is the sum of several passes.
    if window.tokens and usage.total_tokens >= window.tokens * 0.98:
        return True
    if route.target.local_preset is None and not _may_cut_silently(route):
        return False
    # A local server may have an output limit of its own, and that would be a round number.
    is_round = usage.output_tokens % 64 == 0 or usage.output_tokens % 100 == 0
    return window.output_limit is not None or not is_round
