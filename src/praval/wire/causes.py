"""What providers' errors mean, as rows of data. The first row that fits an error gives its class.

A status alone misleads: services send an empty account as 400, 403 and 429, and a long prompt as 400, 403
and 500. Words alone mislead too, so each row keeps to the statuses that its service uses for that cause.

The rows of all the vendors are in one table, because their order matters and because a gateway passes on
its upstream's words over any protocol.
"""

import re
from collections.abc import Container
from typing import NamedTuple

from praval.errors import (
    AuthenticationError,
    ContextWindowError,
    InvalidResponseError,
    ProviderError,
    ProviderTimeoutError,
    ProviderUnavailableError,
    QuotaExceededError,
    RateLimitError,
    RequestRejectedError,
    TooLargeForRateLimitError,
)

UNSTATED = 200
"""The status of an error that came inside a good reply, and does not say which it would have had."""

# The statuses that a row may keep to.
_ANY = range(1000)
_REFUSED = (UNSTATED, 400, 403, 429)
_LIMITED = (UNSTATED, 429)
# Local servers and gateways pass on an engine's refusal as a failure of their own.
_BAD_INPUT = (UNSTATED, 400, 403, 413, 422, 424, 500, 502)


class Cause(NamedTuple):
    """Fits an error with one of the `statuses` and, if the row gives any, one of its names or its words."""

    kind: type[ProviderError]
    source: str
    """Who sends it, and how we know."""
    statuses: Container[int] = _ANY
    names: tuple[str, ...] = ()
    """Codes, types and reasons, in lower case."""
    words: str = ""
    """A pattern that is looked for in the message, in lower case. Its gaps are bounded, to keep it linear."""
    provider: str | None = None
    """Set if the row holds for this provider alone."""
    rolling: bool = False
    """The allowance refills all the time, so a short wait hint makes this an ordinary rate limit."""
    retryable: bool | None = None
    """Set where it differs from what is usual for the `kind`."""

    def describes(self, names: set[str], words: str) -> bool:
        """Whether an error with these names and words has any that this row asks for."""
        if not self.names and not self.words:
            return True
        if not names.isdisjoint(self.names):
            return True
        return bool(self.words) and re.search(self.words, words) is not None


_OUT_OF_QUOTA = (
    Cause(
        RateLimitError,
        "OpenRouter holds credit for the requests in flight, and frees it as they end",
        (UNSTATED, 402),
        names=("in_flight_budget_exhausted",),
    ),
    Cause(QuotaExceededError, "HTTP; DeepSeek, OpenRouter, Together and Cohere use it so", (402,)),
    Cause(
        QuotaExceededError,
        "OpenAI, guide to error codes",
        names=(
            "insufficient_quota",
            "billing_hard_limit_reached",
            "billing_not_active",
            "credit_balance_exhausted",
            "organization_spend_limit_exceeded",
            "organization_usage_limit_exceeded",
            "project_spend_limit_exceeded",
            "usage_limit_reached",
        ),
    ),
    Cause(
        QuotaExceededError,
        "OpenAI, through gateways that drop its code. Gemini has the same sentence for a minute's limit",
        _LIMITED,
        words=r"openaiexception - you exceeded your current quota(?![\s\S]{0,300}(gemini|google))"
        r"|exceeded your current quota.{0,200}platform\.openai\.com",
    ),
    Cause(
        QuotaExceededError,
        "Anthropic, guide to rate limits",
        names=("billing_error", "enforced_spend_limit_reached"),
    ),
    Cause(
        QuotaExceededError,
        "Anthropic, as read by pydantic-ai 2.85",
        _REFUSED,
        words=r"credit balance is too low|reached your (specified )?(workspace )?api usage limits",
    ),
    Cause(
        QuotaExceededError,
        "Gemini: a quota id in the details, as read by pydantic-ai 2.85; the words, from users' reports",
        _REFUSED,
        names=("daily_quota", "billing_disabled"),
        words=r"(enable|requires) billing|exceeded its (monthly )?spend(ing)? cap|credits are depleted",
    ),
    Cause(
        QuotaExceededError,
        "xAI, from users' reports",
        _REFUSED,
        words=r"used all available credits|monthly spending limit|have any credits|out of credits",
    ),
    Cause(QuotaExceededError, "Mistral's headers, from users' reports", (429,), names=("no_allowance",)),
    Cause(QuotaExceededError, "Groq, guide to spend limits", names=("blocked_api_access",)),
    Cause(
        QuotaExceededError,
        "OpenRouter, from users' reports",
        _REFUSED,
        words=r"^key limit exceeded|free-models-per-day|insufficient credits",
    ),
    Cause(
        QuotaExceededError,
        "Cohere's trial keys, from users' reports",
        _LIMITED,
        words=r"api calls / month|per-month request limit",
    ),
    Cause(
        QuotaExceededError,
        "Ollama's cloud, from users' reports",
        _LIMITED,
        words=r"reached your (session|hourly|daily|weekly|monthly) usage limit",
    ),
    Cause(
        QuotaExceededError,
        "Moonshot and Z.ai, as read by pydantic-ai 2.85",
        _REFUSED,
        names=("exceeded_current_quota_error", "1113", "1308", "1309", "1310"),
        words=r"insufficient balance",
    ),
    Cause(
        QuotaExceededError,
        "LiteLLM's proxy",
        _REFUSED,
        names=("budget_exceeded",),
        words=r"budget has been exceeded",
    ),
    Cause(
        QuotaExceededError,
        "Groq, OpenAI, Cerebras, Anthropic and Bedrock, from users' reports",
        _LIMITED,
        words=r"(tokens|requests|seconds of audio) per (day|month)|daily rate limit",
        rolling=True,
    ),
)

# Who says so, and in which words.
_WORDS_FOR_A_LONG_PROMPT = (
    ("OpenAI, DeepSeek, OpenRouter, vLLM, xAI", r"maximum (context|input|prompt) (length|limit)"),
    ("OpenAI, Groq", r"reduce the length of the (input )?(messages|prompt)"),
    ("OpenAI", r"input tokens exceed"),
    ("Gateways that quote another's code", r"context_length_exceeded|contextwindowexceeded"),
    ("Anthropic, Bedrock, Ollama", r"(prompt|input) (is )?too long|too many input tokens"),
    (
        "OpenAI, Anthropic, Ollama, llama-server, LM Studio, SGLang, vLLM",
        r"(exceed\w*|(greater|longer|larger) than|too (long|large) (for|to fit))"
        r" [^.]{0,50}context (length|window|size|limit)",
    ),
    (
        "llama-server, MiniMax, LM Studio",
        r"context (length|window|size|limit) (has been |was |is )?(exceed|reached)"
        r"|context (the )?overflow|reached context length",
    ),
    ("llama-server, of an embedding input", r"too large to process"),
    ("Gemini; Together, which sends it as 403", r"input token count|number of tokens allowed"),
    ("Together and TGI", r"inputs.? tokens (\+|and) .?max_new_tokens|inputs.? must have less than"),
    ("vLLM", r"longer than the maximum model length|context length is only"),
    ("vLLM, which subtracts the prompt from the window", r"max_tokens must be at least 1, got -"),
    (
        "Bedrock, of an embedding input",
        r"(input request|inputtext|texts/\d+): expected maxlength: \d+, actual",
    ),
    ("Cerebras", r"current length is \d+ while limit is"),
    ("Cohere", r"too many tokens(?!,? please wait| processed)"),
    ("Mistral, of an embedding input", r"tokens, exceeding max \d+ tokens"),
    ("Moonshot, GitHub Copilot", r"exceeded model token limit|prompt token count of \d+ exceeds"),
)

_TOO_LONG = (
    Cause(
        TooLargeForRateLimitError,
        "OpenAI (429) and Groq (413), from users' reports",
        (UNSTATED, 413, 429),
        words=r"request too large for ",
    ),
    Cause(
        TooLargeForRateLimitError,
        "Mistral's headers, as read by pydantic-ai 2.85",
        (429,),
        names=("token_allowance_untouched",),
    ),
    Cause(
        RequestRejectedError,
        "Cohere begins so for an output limit that is too high, which no shorter prompt would cure",
        _BAD_INPUT,
        words=r"too many tokens: max tokens must be",
    ),
    Cause(
        ContextWindowError,
        "OpenAI, Azure, Groq and Cerebras; llama-server; Mistral, as read by pydantic-ai 2.85",
        names=("context_length_exceeded", "exceed_context_size_error", "invalid_request_prompt_too_long"),
    ),
    *(
        Cause(ContextWindowError, source, _BAD_INPUT, words=words)
        for source, words in _WORDS_FOR_A_LONG_PROMPT
    ),
)

_OTHERS = (
    Cause(
        InvalidResponseError,
        "Groq refuses what the model wrote, and another sample may do",
        names=("tool_use_failed", "json_validate_failed", "output_parse_failed"),
        retryable=True,
    ),
    Cause(
        RequestRejectedError,
        "Moderation: OpenRouter's guide to errors; xAI, from users' reports",
        (UNSTATED, 403),
        names=("flagged_input",),
        words=r"content violates|requires moderation",
    ),
    Cause(
        AuthenticationError,
        "Gemini and xAI send a bad key as 400",
        (UNSTATED, 400),
        names=("api_key_invalid", "invalid_api_key"),
        words=r"api key (not valid|expired)|(incorrect|invalid) api key",
    ),
    Cause(
        ProviderUnavailableError,
        "botocore 1.45: the model is still being loaded, or has failed on this request",
        names=("modelnotreadyexception", "modelerrorexception", "modelstreamerrorexception"),
    ),
    Cause(ProviderUnavailableError, "botocore 1.45, ModelErrorException", (424,), provider="bedrock"),
    Cause(
        RateLimitError,
        "botocore 1.45: it comes as 400, and the request may be sent again later",
        names=("servicequotaexceededexception",),
    ),
    Cause(AuthenticationError, "cohere 7.4, InvalidTokenError", (498,), provider="cohere"),
    Cause(ProviderUnavailableError, "Groq's flex tier is full; Gemini gave the request up", (498, 499)),
    Cause(
        ProviderUnavailableError,
        "Capacity, whatever the status: Anthropic, OpenAI, Moonshot, TGI",
        names=("overloaded", "overloaded_error", "server_is_overloaded", "engine_overloaded_error"),
    ),
    Cause(
        RequestRejectedError,
        "llama-server and Ollama send these as 500",
        (UNSTATED, 500),
        words=r"input is not supported|does not support|image: unknown format"
        r"|(failed|unable) to (load|decode) (the )?image",
    ),
)

# With no status to go by, looser words have to do.
_UNSTATED_CAUSES = (
    Cause(RateLimitError, "Gateways", (UNSTATED,), words=r"rate.?limit|too many (requests|tokens)"),
    Cause(ProviderTimeoutError, "Gateways", (UNSTATED,), words=r"timed out|\btimeout\b|deadline exceeded"),
    Cause(
        ProviderUnavailableError,
        "Gateways; OpenAI and Ollama, in a stream",
        (UNSTATED,),
        words=r"overloaded|over.capacity|internal (server )?error|(service|temporarily) unavailable"
        r"|bad gateway|server had an error|while running the model|runner has unexpectedly stopped",
    ),
)

_BY_STATUS = (
    Cause(AuthenticationError, "HTTP", (401, 403, 407)),
    Cause(RateLimitError, "HTTP", (429,)),
    Cause(ProviderTimeoutError, "HTTP; Cloudflare's 524", (408, 504, 524)),
    Cause(RequestRejectedError, "HTTP", (501,)),
    Cause(ProviderUnavailableError, "The vendors' SDKs retry 409 too", (409, *range(500, 1000))),
    Cause(RequestRejectedError, "HTTP", range(300, 500)),
    Cause(ProviderError, "Nothing says what went wrong"),
)

CAUSES = (*_OUT_OF_QUOTA, *_TOO_LONG, *_OTHERS, *_UNSTATED_CAUSES, *_BY_STATUS)

_NAMES_BY_STATUS = {
    400: "invalid_request_error invalid_argument failed_precondition badrequesterror invalid_prompt "
    "content_filter content_policy_violation validationexception",
    401: "authentication_error invalid_api_key unauthenticated",
    403: "permission_error permission_denied accessdeniedexception",
    404: "not_found_error model_not_found not_found resourcenotfoundexception",
    408: "modeltimeoutexception",
    413: "request_too_large",
    424: "modelerrorexception modelstreamerrorexception",
    429: "rate_limit_error rate_limit_exceeded rate_limit_reached_error too_many_requests "
    "too_many_requests_error resource_exhausted throttlingexception modelnotreadyexception",
    498: "capacity_exceeded",
    500: "api_error server_error internal internal_error internal_server_error internalservererror "
    "internalserverexception internalfailure internalerror",
    503: "service_unavailable service_unavailable_error server_is_overloaded unavailable unavailable_error "
    "serviceunavailableexception",
    504: "timeout_error deadline_exceeded",
    529: "overloaded overloaded_error",
}
STATUS_OF_NAME = {name: status for status, names in _NAMES_BY_STATUS.items() for name in names.split()}
"""The status that an error of each name would have had, for those that arrive inside a good reply."""

STATUS_OF_KIND = {
    AuthenticationError: 401,
    ContextWindowError: 400,
    ProviderTimeoutError: 504,
    ProviderUnavailableError: 503,
    QuotaExceededError: 429,
    RateLimitError: 429,
    RequestRejectedError: 400,
    TooLargeForRateLimitError: 429,
}
"""The same, for an error that only its words explain."""

_MODERATION = r"content.(filter|policy|management|violates)|moderation|flagged|invalid_prompt|safety system"
_SIZE = (
    r"(string|text|content|message|body|request|payload|image|file)\b.{0,40}(too (long|large|big)|exceeds)"
)


def is_moderation(error: ProviderError) -> bool:
    """Whether a filter refused the request. That has no status of its own, and so no class."""
    return bool(re.search(_MODERATION, f"{error.code} {error}", re.IGNORECASE))


def is_about_size(error: ProviderError) -> bool:
    """Whether the request passed the context window, or a limit in bytes on itself or on one of its texts."""
    if isinstance(error, ContextWindowError) or error.status == 413:
        return True
    return bool(re.search(_SIZE, f"{error.code} {error}", re.IGNORECASE))
