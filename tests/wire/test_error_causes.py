"""Each service's errors, in its own words, get the class of their cause however they arrive."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from praval import Breaker, ModelRuntime, Retry, errors
from praval.errors import AuthenticationError as Auth
from praval.errors import ContextWindowError as Overflow
from praval.errors import ProviderUnavailableError as Unavailable
from praval.errors import QuotaExceededError as Quota
from praval.errors import RateLimitError as RateLimit
from praval.errors import RequestRejectedError as Rejected
from praval.errors import TooLargeForRateLimitError as TooLarge
from praval.testing import Reply, ScriptedProvider
from tests.support.interfaces import SYNC
from tests.support.server import Response, as_json, sse
from tests.support.speakers import chat_chunk, say

ONCE = Retry(attempts=1)


def error(message, **fields):
    return {"error": {"message": message, **fields}}


def google_quota(*ids):
    details = [{"violations": [{"quotaId": id} for id in ids]}]
    message = "You exceeded your current quota, please check your plan and billing details."
    return error(message, code=429, status="RESOURCE_EXHAUSTED", details=details)


def relayed(status, raw):
    return error("Provider returned error", code=status, metadata={"raw": raw, "provider_name": "Acme"})


GROQ_DAILY = error("Rate limit reached on tokens per day (TPD): Limit 100000", code="rate_limit_exceeded")
GROQ_413 = error(
    "Request too large for model `m` on tokens per minute (TPM): Limit 6000, Requested 7000",
    code="rate_limit_exceeded",
)
OVERFLOWS = [
    (400, "This model's maximum context length is 65536 tokens. However, you requested 70000 tokens."),
    (400, "Your input exceeds the context window of this model."),
    (400, "Input tokens exceed the configured limit of 272000 tokens."),
    (400, "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000"),
    (400, "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)."),
    (400, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4097."),
    (403, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4097."),
    (403, "Input token count + max_tokens parameter must be less than the context length of the model"),
    (400, "The input (9000 tokens) is longer than the model's context length (8192 tokens)."),
    (400, "The decoder prompt (length 5000) is longer than the maximum model length of 4096."),
    (400, "The prompt (total length 25938) is too long to fit into the model (context length 4096)."),
    (400, "max_tokens must be at least 1, got -7584."),
    (400, "Prompt contains 40000 tokens, too large for model with 32768 maximum context length"),
    (400, "Please reduce the length of the messages or completion. Current length is 9 while limit is 8"),
    (400, "The number of tokens to keep from the initial prompt is greater than the context length."),
    (400, "Trying to keep the first 6000 tokens when context the overflows."),
    (400, "the input length exceeds the context length"),
    (400, "prompt too long; exceeded max context length by 12 tokens"),
    (500, "Context size has been exceeded."),
    (400, "too many tokens: size limit exceeded by 11326 tokens."),
    (400, "This model's maximum prompt length is 131072 but the request contains 537812 tokens."),
]
OVER_QUOTA = "You exceeded your current quota, please check your plan and billing details."
CASES = [
    (
        402,
        error("Retry after they settle", code=402, metadata={"reason": "in_flight_budget_exhausted"}),
        RateLimit,
    ),
    (429, error(f"litellm.RateLimitError: OpenAIException - {OVER_QUOTA}", code="429"), Quota),
    (429, error(f"{OVER_QUOTA} Read the docs: https://platform.openai.com/docs/guides/error-codes"), Quota),
    (
        429,
        error(f"OpenAIException - {OVER_QUOTA} See https://ai.google.dev/gemini-api/docs", code="429"),
        RateLimit,
    ),
    (429, error(OVER_QUOTA, code=429), RateLimit),
    (500, {"error": "image: unknown format"}, Rejected),
    (500, error("Failed to load image or audio file", code=500, type="server_error"), Rejected),
    *((status, error(message), Overflow) for status, message in OVERFLOWS),
    (400, {"object": "error", "message": "No", "type": "invalid_request_prompt_too_long"}, Overflow),
    (400, relayed(400, json.dumps(error("No", code="context_length_exceeded"))), Overflow),
    (502, relayed(502, "prompt is too long: 9 tokens > 8 maximum"), Overflow),
    (413, GROQ_413, TooLarge),
    (429, error("Request too large for gpt-4o on tokens per min (TPM)"), TooLarge),
    (400, error("You have reached your specified workspace API usage limits."), Quota),
    (
        429,
        error("No", type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}),
        Quota,
    ),
    (429, google_quota("RequestsPerMinutePerProject", "RequestsPerDayPerProject-FreeTier"), Quota),
    (429, [google_quota("RequestsPerDayPerProject")], Quota),
    (429, error(json.dumps(google_quota("RequestsPerDayPerProject"))), Quota),
    (429, error("Your project has exceeded its monthly spending cap.", code=429), Quota),
    (429, error("Your prepayment credits are depleted.", code=429), Quota),
    (400, error("Please enable billing on your project.", status="FAILED_PRECONDITION"), Quota),
    (429, {"code": "Exhausted", "error": "Your team has either used all available credits or ..."}, Quota),
    (403, {"error": "Your newly created team doesn't have any credits or licenses yet."}, Quota),
    (429, GROQ_DAILY, Quota),
    (400, error("No", type="invalid_request_error", code="blocked_api_access"), Quota),
    (429, error("Tokens per day limit exceeded - too many tokens processed."), Quota),
    (429, error("Rate limit exceeded: free-models-per-day.", code=429), Quota),
    (403, error("Key limit exceeded (total limit).", code=403), Quota),
    (429, error("You are using a Trial key, which is limited to 1000 API calls / month."), Quota),
    (429, {"error": "you have reached your weekly usage limit, upgrade for higher limits"}, Quota),
    (402, error("Insufficient Balance"), Quota),
    (400, error("Budget has been exceeded!", type="budget_exceeded"), Quota),
    (400, {"code": "Invalid argument", "error": "Incorrect API key provided: xa***"}, Auth),
    (400, error("API key expired. Please renew the API key.", status="INVALID_ARGUMENT"), Auth),
    (
        403,
        error("Flagged", code=403, metadata={"reasons": ["x"], "flagged_input": "out of credits"}),
        Rejected,
    ),
    (403, {"error": "Content violates usage guidelines."}, Rejected),
    (400, error("The response was filtered", code="content_filter"), Rejected),
    (498, error("The flex tier is full.", code="capacity_exceeded"), Unavailable),
    (503, error("The model is overloaded.", status="UNAVAILABLE"), Unavailable),
    (500, {"error": "an error was encountered while running the model: unexpected EOF"}, Unavailable),
    # These only sound like one of the causes above.
    (429, google_quota("RequestsPerMinutePerProject"), RateLimit),
    (429, error("Tokens per minute limit exceeded - too many tokens processed."), RateLimit),
    (429, error("Too many tokens, please wait before trying again."), RateLimit),
    (429, error("Trial key, limited to 10 API calls / minute. Upgrade for higher rate limits."), RateLimit),
    (429, relayed(429, "acme/big is temporarily rate-limited upstream."), RateLimit),
    (400, error("too many tokens: max tokens must be less than or equal to 4096", code=400), Rejected),
    (400, error("Invalid value for context size: expected an integer", code=400), Rejected),
    (400, error("[{'msg': 'Field required', 'input': 'my prompt is too long'}]", code=400), Rejected),
    (413, error("Request Entity Too Large", code="request_too_large"), Rejected),
    (500, error("out of memory while allocating a context size of 8192", code=500), Unavailable),
    (503, error("The credit balance is too low service is down", code=503), Unavailable),
]


def case_id(value):
    return value.__name__ if isinstance(value, type) else str(value)[-40:]


@pytest.mark.parametrize(("status", "body", "kind"), CASES, ids=case_id)
def test_cause_decides_the_class_however_the_error_arrives(server, connect, status, body, kind):
    runtime = connect(retry=ONCE)
    event = body[0] if isinstance(body, list) else body
    arrivals = [
        (False, as_json(body, status)),
        (False, as_json(body)),
        (True, as_json(body)),
        (True, Response([chat_chunk("So far"), sse(event, "error")])),
    ]
    for streamed, reply in arrivals:
        server.queue(reply)
        with pytest.raises(errors.ProviderError) as raised:
            SYNC.answer(runtime, streamed)
        assert type(raised.value) is kind
        assert raised.value.retryable == (kind in (RateLimit, Unavailable))
        assert raised.value.status >= 400


def test_498_is_a_bad_key_on_cohere(server, connect):
    server.default = as_json({"message": "No"}, 498)
    with pytest.raises(Auth):
        connect("cohere:test").invoke("Hi")


def test_daily_allowance_that_refills_in_a_moment_is_waited_for(server, connect):
    server.queue(as_json(GROQ_DAILY, 429, retry_after="0.01"), say("Fine"))
    assert connect().generate_text("Hi") == "Fine"


@pytest.mark.parametrize(
    ("tokens_left", "requests_left", "kind"), [(500, 9, TooLarge), (20, 9, RateLimit), (500, 0, RateLimit)]
)
def test_mistral_refuses_a_prompt_above_its_whole_allowance(
    server, connect, tokens_left, requests_left, kind
):
    server.default = as_json(
        {"message": "Rate limit exceeded", "code": "1300"},
        429,
        x_ratelimit_limit_tokens_minute=500,
        x_ratelimit_remaining_tokens_minute=tokens_left,
        x_ratelimit_remaining_req_minute=requests_left,
    )
    with pytest.raises(RateLimit) as raised:
        connect("mistral:test", retry=ONCE).invoke("Hi")
    assert type(raised.value) is kind


def test_mistral_account_that_may_send_no_request(server, connect):
    server.default = as_json({"message": "Rate limit exceeded"}, 429, x_ratelimit_limit_req_minute=0)
    with pytest.raises(Quota):
        connect("mistral:test").invoke("Hi")


@pytest.mark.parametrize("key", ["CANARY/1+2", 'CANARY"1\\2'])
@pytest.mark.parametrize("as_header", [False, True])
def test_wrapped_error_is_shown_without_the_key_that_it_echoes(server, connect, key, as_header):
    inner = json.dumps(error(f"Acme refuses {key}")).replace("/", "\\/")
    options = {"headers": {"authorization": f"Bearer {key}"}} if as_header else {"api_key": key}
    runtime = connect(**options)
    for body in (relayed(400, inner), relayed(400, f"Upstream said {inner}"), error(inner), {"x": [key]}):
        server.queue(as_json(body, 400))
        with pytest.raises(Rejected, match="redacted") as raised:
            runtime.invoke("Hi")
        assert "CANARY" not in str(raised.value)


FIELDS = ["error", "message", "code", "type", "details", "metadata", "raw", "violations", "detail", "reason"]
BODIES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "429", "{", '{"error": 1}', "\ud83c"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS), inner, max_size=4),
    max_leaves=12,
)


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(body=BODIES)
def test_body_of_any_shape_keeps_the_class_of_its_status(body):
    runtime = ModelRuntime(ScriptedProvider(Reply(json.dumps(body), status=503)), retry=ONCE)
    with pytest.raises(Unavailable):
        runtime.invoke("Hi")


def test_sdk_errors_of_an_adapter_are_classed_alike():
    from google.genai.errors import ClientError

    daily = ClientError(429, google_quota("RequestsPerDayPerProject"))
    with pytest.raises(Quota):
        ModelRuntime(ScriptedProvider(daily)).invoke("Hi")


@pytest.mark.parametrize(
    ("reply", "requests"),
    [
        (Response([chat_chunk("", role="assistant")]), 2),
        (Response([chat_chunk("", role="assistant")], end="reset"), 2),
        (Response(), 2),
        (Response([b"<html>Down for maintenance</html>"]), 1),
        (as_json({"error": "Something odd"}), 1),
        (as_json({"error": "Upstream timed out"}), 2),
        (as_json(error("The flex tier is full."), 498), 2),
        (as_json(GROQ_DAILY, 429), 1),
    ],
)
def test_providers_failure_before_output_falls_back_and_opens_the_breaker(
    via, server, connect, streamed, reply, requests
):
    server.default = reply
    runtime = connect(
        retry=Retry(attempts=2, initial_delay=0),
        breaker=Breaker(failures=requests),
        fallbacks=[ScriptedProvider("Spare", "Spare")],
    )
    assert [via.answer(runtime, streamed).content for _ in range(2)] == ["Spare", "Spare"]
    assert len(server.requests) == requests


def test_request_above_the_rate_limit_falls_back_at_once(server, connect):
    server.default = as_json(GROQ_413, 413)
    assert connect(fallbacks=[ScriptedProvider("Spare")]).generate_text("Hi") == "Spare"
    assert len(server.requests) == 1


def test_cut_after_output_does_not_fall_back(via, server, connect):
    server.default = say(Reply("Begun", cut=True))
    streamed = via.stream(connect(fallbacks=[ScriptedProvider()]))
    assert isinstance(streamed.error, errors.IncompleteStreamError)


def test_closing_the_runtime_does_not_fall_back(server, connect):
    runtime = connect(fallbacks=[ScriptedProvider()])
    server.queue(lambda _: runtime.close() or Response(wait=30))
    with pytest.raises(errors.IncompleteStreamError, match="closed"):
        runtime.invoke("Hi")


def test_mistral_without_capacity_is_not_too_large(server, connect):
    server.default = as_json(
        {"object": "error", "message": "Service tier capacity exceeded for this model.", "code": "3505"},
        429,
        x_ratelimit_limit_tokens_minute=500,
        x_ratelimit_remaining_tokens_minute=500,
    )
    with pytest.raises(RateLimit) as raised:
        connect("mistral:test", retry=ONCE).invoke("Hi")
    assert raised.value.retryable and not isinstance(raised.value, TooLarge)
