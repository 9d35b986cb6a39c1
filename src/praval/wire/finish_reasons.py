"""Why a turn ended. Gateways pass on their upstream's word, so all protocols share a table."""

from praval.errors import (
    InvalidResponseError,
    ProviderError,
    ProviderTimeoutError,
    ProviderUnavailableError,
)
from praval.models import FinishReason

# Each word is written as `plain_word` gives it. One that is in no list means "other".
CALLING = ("tool_calls", "tool_call", "tool_use", "function_call")
_STOPPED = ("stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed", "finished")
_CUT = (
    *("length", "max_tokens", "max_output_tokens", "max_completion_tokens", "token_limit"),
    *("model_length", "model_context_window_exceeded", "error_limit"),
)
_GEMINI_FILTERS = (
    *("safety", "recitation", "blocklist", "prohibited_content", "spii", "model_armor", "language"),
    *("image_safety", "image_recitation", "image_prohibited_content"),
)
_FILTERED = ("content_filter", "content_filtered", "guardrail_intervened", "sensitive", "error_toxic")

# These mean that the turn failed: what the model wrote cannot be used, or the server broke down.
_UNUSABLE = (
    *("malformed_function_call", "unexpected_tool_call", "too_many_tool_calls"),
    *("missing_thought_signature", "malformed_response", "schema_enforcement_failed"),
    *("malformed_model_output", "malformed_tool_use"),
)
_BROKEN = ("error", "failed", "abort", "network_error", "insufficient_system_resource")
_FAILURES: dict[str, type[ProviderError]] = {
    **dict.fromkeys(_UNUSABLE, InvalidResponseError),
    **dict.fromkeys(_BROKEN, ProviderUnavailableError),
    "timeout": ProviderTimeoutError,
}

# Calls count as "stop" here. The turn makes that "tool_calls" once it knows that it holds any.
_REASONS: dict[str, FinishReason] = {
    **dict.fromkeys((*_STOPPED, *CALLING), "stop"),
    **dict.fromkeys(_CUT, "length"),
    **dict.fromkeys((*_FILTERED, *_GEMINI_FILTERS), "content_filter"),
    **dict.fromkeys((*_FAILURES, "other", "incomplete", "pause_turn"), "other"),
    "refusal": "refusal",
}
_NOT_YET = ("null", "none", "finish_reason_unspecified")


def plain_word(raw: str) -> str:
    """A reason without the differences of spelling, so that `END-TURN` is `end_turn`."""
    return raw.strip().lower().replace("-", "_")


def finish_reason_of(raw: str) -> FinishReason:
    return _REASONS.get(raw) or _REASONS.get(plain_word(raw), "other")


def says_calls_follow(raw: str | None) -> bool:
    return plain_word(raw or "") in CALLING


def says_unfinished(raw: str) -> bool:
    """Whether this is a word that is known, and known not to mean a whole answer."""
    return _REASONS.get(plain_word(raw), "stop") != "stop"


def failure_meant_by(raw: str, provider: str, details: object) -> ProviderError | None:
    """The error for a reason that means failure. `details` is what the provider says about it."""
    kind = _FAILURES.get(plain_word(raw))
    if kind is None:
        return None
    cure = "Try again."
    if kind is InvalidResponseError:
        cure = "Try again, or simplify the tools and the schema."
    return kind(f"{provider} stopped with {raw}, so no call ran. {details or cure}", code=raw)


def is_named(raw: object) -> bool:
    """Whether `raw` is a reason. Some servers write a word where they mean that there is none yet."""
    if not raw:
        return False
    return raw == "stop" or plain_word(str(raw)) not in _NOT_YET
