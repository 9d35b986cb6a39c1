"""A cost is the provider's own figure, or else the full price, or else None."""

import gc
import json
import random
import re
import time
from datetime import UTC, datetime
from decimal import Decimal

import anyio
import genai_prices
import httpx
import pytest
from genai_prices.data import providers
from genai_prices.types import TieredPrices, TimeOfDateConstraint, Usage

from praval import Budget, ModelResponse, ModelRuntime, Price, Retry, errors, tool
from praval.models import AttemptRecord
from praval.models.price_list import find_price
from praval.testing import Reply
from tests.support.interfaces import SYNC
from tests.support.recordings import ALL, PROVIDERS, names, replay
from tests.support.server import Response, as_json, sse
from tests.support.speakers import chat_chunk, gemini_chunk, say
from tests.tools.test_tools import add, call

WAV = b"RIFF1234WAVE"
TUESDAY = datetime(2027, 1, 5, tzinfo=UTC).timestamp()
HOUR = 3600


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The wall clock, on a day whose listed prices will not change."""

    class Clock:
        now = TUESDAY + 12 * HOUR + 60

    monkeypatch.setattr(time, "time", lambda: Clock.now)
    return Clock


def either(whole, events):
    def answer(request):
        streams = request.json.get("stream") or "streamGenerate" in request.path
        return Response([sse(event) for event in events]) if streams else as_json(whole)

    return answer


def chat(usage=None, message=None, **fields):
    usage = {"prompt_tokens": 10_000, "completion_tokens": 1000} | (usage or {})
    message = {"content": "Fine"} | (message or {})
    whole = {"id": "r", "choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
    first = {"id": "r", "choices": [{"delta": message, "finish_reason": "stop"}]}
    return either(whole | fields, [first | fields, {"choices": [], "usage": usage}, "[DONE]"])


def responses(usage=None, items=(), **fields):
    usage = {"input_tokens": 10_000, "output_tokens": 1000} | (usage or {})
    said = {"type": "message", "id": "m", "content": [{"type": "output_text", "text": "Fine"}]}
    whole = {"status": "completed", "output": [*items, said], "usage": usage} | fields
    created = {"type": "response.created", "response": {"service_tier": "auto"}}
    return either(whole, [created, {"type": "response.completed", "response": whole}])


def messages(usage=None, blocks=(), stop=None, **fields):
    usage = {"input_tokens": 10_000, "output_tokens": 1000} | (usage or {})
    stop = stop or {"stop_reason": "end_turn"}
    blocks = [*blocks, {"type": "text", "text": "Fine"}]
    late = {name: usage[name] for name in ("output_tokens", "iterations", "server_tool_use") if name in usage}
    early = {name: value for name, value in usage.items() if name not in late}
    events = [
        {"type": "message_start", "message": {"usage": early} | fields},
        *({"type": "content_block_start", "index": n, "content_block": b} for n, b in enumerate(blocks)),
        {"type": "message_delta", "delta": stop, "usage": late},
        {"type": "message_stop"},
    ]
    return either({"content": blocks, "usage": usage} | stop | fields, events)


def gemini(usage=None, **candidate):
    usage = {"promptTokenCount": 10_000, "candidatesTokenCount": 1000} | (usage or {})
    whole = gemini_chunk([{"text": "Fine"}], finishReason="STOP", **candidate) | {"usageMetadata": usage}
    return either(whole, [whole])


def modalities(**tokens):
    return [{"modality": name, "tokenCount": amount} for name, amount in tokens.items()]


def hour_writes(tokens):
    lifetimes = {"ephemeral_1h_input_tokens": tokens, "ephemeral_5m_input_tokens": 0}
    return {"cache_creation_input_tokens": tokens, "cache_creation": lifetimes}


def one_pass(kind, inputs, outputs, **fields):
    return {"type": kind, "input_tokens": inputs, "output_tokens": outputs, **fields}


def hosted(name):
    return {"type": "server_tool_use", "id": "s", "name": name, "input": {}}


def refused(category):
    return {"stop_reason": "refusal", "stop_details": {"type": "refusal", "category": category}}


def fell_back(category):
    passes = [
        one_pass("message", 10_000, 0, model="claude-opus-5-6"),
        one_pass("fallback_message", 10_000, 1000, model="claude-sonnet-4-5"),
    ]
    block = {"type": "fallback", "to": {"model": "claude-sonnet-4-5"}, "trigger": {"category": category}}
    return messages({"iterations": passes}, [block])


SONNET = "anthropic:claude-sonnet-4-5"  # $3 in and $15 out, so $0.045 for the usual counts.
OPUS = "anthropic:claude-opus-5-6"  # $4 and $20, so $0.06.
GPT = "openai:gpt-5.4"  # $2.50 and $15, so $0.04.
GPT_CHAT = "openai-chat:gpt-5.4"
HYDROGEN = "gemini:gemini-4-hydrogen"  # $1.50 and $7.50, so $0.0225.
ROUTED = "openrouter:openai/gpt-5.1-codex-mini"

NO_TEXT = {"input_tokens": 0, "output_tokens": 0}
SEARCH = {"type": "web_search_call", "action": {"type": "search"}}
OPENED_PAGE = {"type": "web_search_call", "action": {"type": "open_page"}}
AUDIO = {"prompt_tokens_details": {"audio_tokens": 8000}, "completion_tokens_details": {"audio_tokens": 500}}
QUERIES = {"webSearchQueries": ["", "one", "two"]}
OWN_KEY = {"cost": 0.001, "is_byok": True}
TWELVE_HOURS = {"cache_write_tokens": 8000, "cache_write_tokens_details": {"ttl_12h_tokens": 6000}}
COMPACTED = [one_pass("compaction", 150_000, 2000), one_pass("message", 100_000, 1000)]


def advised_by(model):
    passes = [one_pass("message", 10_000, 1000), one_pass("advisor_message", 5000, 100, model=model)]
    return messages({"iterations": passes})


CASES = {
    **{
        f"{tier} on {model}": (model, speak(service_tier=tier), cost)
        for model, speak in [(GPT, responses), (GPT_CHAT, chat)]
        for tier, cost in [("flex", "0.02"), ("default", "0.04"), ("priority", "0.08"), ("scale", None)]
    },
    "a tier that this model lacks": ("openai:gpt-6.2-sol", responses(service_tier="flex"), None),
    "a reseller's standard tier": ("azure:gpt-5.4", chat(service_tier="default"), "0.04"),
    "a reseller's other tier": ("azure:gpt-5.4", chat(service_tier="priority"), None),
    "Anthropic's standard": (SONNET, messages({"service_tier": "standard", "speed": "standard"}), "0.045"),
    "Anthropic's priority": (SONNET, messages({"service_tier": "priority"}), None),
    "fast mode": (OPUS, messages({"speed": "fast"}), "0.12"),
    "fast mode in the US": (OPUS, messages({"speed": "fast", "inference_geo": "us"}), "0.132"),
    "an unknown region": (OPUS, messages({"inference_geo": "moon"}), None),
    "Gemini's flex": (HYDROGEN, gemini({"serviceTier": "flex"}), "0.01125"),
    "Vertex's priority": (HYDROGEN, gemini({"trafficType": "ON_DEMAND_PRIORITY"}), "0.0405"),
    "Vertex's standard": (HYDROGEN, gemini({"trafficType": "ON_DEMAND"}), "0.0225"),
    "Groq's on demand": ("groq:openai/gpt-oss-120b", chat(service_tier="on_demand"), "0.00401"),
    "Groq's performance": ("groq:openai/gpt-oss-120b", chat(service_tier="performance"), None),
    "Mistral's priority": ("mistral:mistral-large-latest", chat({"service_tier": "priority"}), None),
    "a long prompt": (GPT, responses({"input_tokens": 300_000}), "1.5225"),
    "one-hour writes": (SONNET, messages(NO_TEXT | hour_writes(100_000)), "0.60"),
    "five-minute writes": (SONNET, messages(NO_TEXT | {"cache_creation_input_tokens": 100_000}), "0.375"),
    "twelve-hour writes": ("openai:gpt-6.2-sol", responses({"input_tokens_details": TWELVE_HOURS}), "0.043"),
    "audio": ("openai-chat:gpt-audio-1.5", chat(AUDIO), "0.298"),
    "audio with no rate": ("openai-chat:gpt-4o-audio-preview", chat(AUDIO), None),
    "audio by the second": ("mistral:voxtral-small-latest", chat({"prompt_audio_seconds": 60}), "0.0053"),
    "audio at the rate of text": (HYDROGEN, gemini({"promptTokensDetails": modalities(AUDIO=9)}), "0.0225"),
    "cached audio": (
        "gemini:gemini-3-flash-preview",
        gemini(
            {
                "promptTokensDetails": modalities(TEXT=2000, AUDIO=8000),
                "cachedContentTokenCount": 4000,
                "cacheTokensDetails": modalities(TEXT=1000, AUDIO=3000),
            }
        ),
        "0.00885",
    ),
    "a drawn image": (
        "gemini:gemini-3-pro-image-preview",
        gemini({"candidatesTokensDetails": modalities(IMAGE=900)}),
        "0.1292",
    ),
    "OpenRouter's figure": (ROUTED, chat({"cost": 0.0022, "is_byok": False}), "0.0022"),
    "OpenRouter's zero": (ROUTED, chat({"cost": 0}), "0"),
    "OpenRouter by Responses": (GPT, responses({"cost": 1.5e-05}), "0.000015"),
    "an own key": (ROUTED, chat(OWN_KEY | {"cost_details": {"upstream_inference_cost": 0.02}}), "0.021"),
    "an own key's fee alone": (ROUTED, chat(OWN_KEY), None),
    "xAI's ticks": ("xai:grok-unlisted", chat({"cost_in_usd_ticks": 37_756_000}), "0.0037756"),
    "Perplexity's figure": ("openai-compatible:sonar", chat({"cost": {"total_cost": 0.006}}), "0.006"),
    "a figure that is none": (GPT_CHAT, chat({"cost": "NaN"}), "0.04"),
    "details that cannot be read": (HYDROGEN, gemini({"promptTokensDetails": ["AUDIO"]}), None),
    "a listed model answered": (GPT_CHAT, chat(model="gpt-4o-2024-08-06"), "0.035"),
    "an unlisted model answered": (ROUTED, chat(model="acme/unlisted-9"), None),
    "an unlisted snapshot answered": (GPT_CHAT, chat(model="gpt-5.4-0999"), "0.04"),
    "searched items": (GPT, responses(items=[SEARCH, OPENED_PAGE, SEARCH]), "0.06"),
    "counted searches": (
        GPT,
        responses(items=[SEARCH], tool_usage={"web_search": {"num_requests": 3}}),
        "0.07",
    ),
    "a file search": (GPT, responses(items=[{"type": "file_search_call"}]), "0.0425"),
    "a free hosted tool": (GPT, responses(items=[{"type": "mcp_call"}]), "0.04"),
    "a code interpreter": (GPT, responses(items=[{"type": "code_interpreter_call"}]), None),
    "an image tool": (GPT, responses(items=[{"type": "image_generation_call"}]), None),
    "a search model": ("openai-chat:gpt-5-search-api", chat(), None),
    "Groq's tools": ("groq:openai/gpt-oss-120b", chat(message={"executed_tools": [{"index": 0}]}), None),
    "Anthropic's searches": (SONNET, messages({"server_tool_use": {"web_search_requests": 2}}), "0.065"),
    "Anthropic's fetch": (SONNET, messages(blocks=[hosted("web_fetch"), hosted("code_execution")]), "0.045"),
    "Anthropic's container": (SONNET, messages(blocks=[hosted("bash_code_execution")]), None),
    "Gemini's queries": (HYDROGEN, gemini(groundingMetadata=QUERIES), "0.0505"),
    "a grounded prompt": ("gemini:gemini-2.5-flash", gemini(groundingMetadata=QUERIES), "0.0405"),
    "Gemini's maps": (HYDROGEN, gemini(groundingMetadata={"groundingChunks": [{"maps": {}}]}), None),
    "compaction, each pass in its own tier": (SONNET, messages({"iterations": COMPACTED}), "0.795"),
    "an advisor": (SONNET, advised_by("claude-opus-5-6"), "0.067"),
    "an unlisted advisor": (SONNET, advised_by("unheard-of"), None),
    "a billed refusal": (OPUS, messages({"output_tokens": 0}, stop=refused("bio")), "0.04"),
    "a free refusal": (OPUS, messages({"output_tokens": 0}, stop=refused("cyber")), "0"),
    "a late refusal": (OPUS, messages(stop=refused("cyber")), "0.06"),
    "a fallback after a billed refusal": (OPUS, fell_back("bio"), "0.085"),
    "a fallback after a free refusal": (OPUS, fell_back("cyber"), "0.045"),
}


@pytest.mark.parametrize(("model", "reply", "cost"), CASES.values(), ids=CASES)
def test_cost(server, connect, model, reply, cost):
    server.default = reply
    runtime = connect(model)
    expected = cost and Decimal(cost)
    for streamed in (False, True):
        response = SYNC.answer(runtime, streamed)
        assert response.cost == expected
        assert ModelResponse.model_validate_json(response.model_dump_json()).cost == expected
        assert ModelResponse.model_validate(json.loads(json.dumps(response.model_dump()))).cost == expected
    assert runtime.cost == (expected and 2 * expected)


MAKERS = {"api.openai.com": "openai", "api.anthropic.com": "anthropic", "api.cohere.com": "cohere"}
MAKERS["generativelanguage.googleapis.com"] = "google"
PASSED_OVER = (
    r'"(advisor_message|bash_code_execution|(web_search|file_search|code_interpreter)_call|webSearchQueries)"'
    r"|GOOGLE_SEARCH_WEB|gpt-4o-audio-preview"
)
"""Signs of a charge that genai-prices does not read from a reply, or has no rate for."""
FLAVORS = {"openai-chat": "chat", "openai-responses": "responses"}


def is_a_makers_whole_answer(recording):
    answered = not recording["stream"] and recording["expect"].get("output_tokens")
    speaks_for_another = recording["protocol"] == "openai-chat" and recording["host"] != "api.openai.com"
    return answered and recording["host"] in MAKERS and not speaks_for_another


@pytest.mark.parametrize("name", names(is_a_makers_whole_answer))
def test_recorded_reply_costs_what_the_price_list_reads_in_it(server, connect, name):
    recording = ALL[name]
    body = json.loads(recording["response"]["body"])
    model = body.get("model") or body.get("modelVersion") or recording["request"]["body"]["model"]
    maker = MAKERS[recording["host"]]
    server.default = replay(recording)
    runtime = connect(f"{PROVIDERS[recording['protocol']]}:{model}", capabilities={"tasks": ["chat"]})
    try:
        [attempt] = runtime.invoke("Hi").attempts
    except errors.InvalidResponseError as error:
        [attempt] = error.partial.attempts
    flavor = FLAVORS.get(recording["protocol"], "default")
    at = datetime.fromtimestamp(attempt.started_at, UTC)
    try:
        usage = genai_prices.extract_usage(body, provider_id=maker, api_flavor=flavor).usage
        price = genai_prices.calc_price(usage, model, provider_id=maker, genai_request_timestamp=at)
    except LookupError:
        assert attempt.cost is None
        return
    if re.search(PASSED_OVER, recording["response"]["body"]):
        assert attempt.cost is None or attempt.cost > price.total_price
    else:
        assert attempt.cost == price.total_price


def test_cost_is_the_same_on_every_interface(via, server, connect, streamed):
    server.default = responses(service_tier="flex", items=[SEARCH])
    assert via.answer(connect(GPT), streamed).cost == Decimal("0.03")


def test_compaction_is_charged_but_is_not_the_answers_usage(server, connect):
    server.default = messages({"iterations": COMPACTED, "input_tokens": 100_000})
    [attempt] = connect(SONNET).invoke("Hi").attempts
    assert (attempt.usage.total_tokens, attempt.charged.total_tokens) == (101_000, 253_000)


def test_tier_that_was_asked_for_holds_unless_the_reply_names_another(server, connect):
    server.queue(chat(), chat(service_tier="default"))
    runtime = connect(GPT_CHAT)
    options = {"openai-chat": {"service_tier": "priority"}}
    costs = [runtime.invoke("Hi", provider_options=options).cost for _ in range(2)]
    assert costs == [Decimal("0.08"), Decimal("0.04")]


def test_cut_stream_is_estimated_on_its_tier(server, connect):
    server.default = Response([chat_chunk("x" * 400)], end="drop")
    runtime = connect(GPT_CHAT)
    flex = SYNC.stream(runtime, provider_options={"openai-chat": {"service_tier": "flex"}})
    standard = SYNC.stream(runtime)
    assert 0 < 2 * flex.error.partial.cost == standard.error.partial.cost


def test_long_cache_is_priced_where_a_gateway_drops_the_lifetime(server, connect):
    server.default = messages(NO_TEXT | {"cache_creation_input_tokens": 100_000})
    assert connect(SONNET).invoke("Hi", prompt_cache="long").cost == Decimal("0.60")


def test_zeros_for_counts_do_not_make_an_answer_free(server, connect, any_model, streamed):
    server.default = say(Reply("Some words", input_tokens=0, output_tokens=0))
    assert SYNC.answer(connect(any_model, price=Price(1, 1)), streamed).cost > 0


@pytest.mark.parametrize(("model", "cost"), [("gpt-5.4", "0.044"), ("gpt-4o", "0.035")])
def test_regional_host(model, cost):
    usage = {"prompt_tokens": 10_000, "completion_tokens": 1000}
    reply = {"choices": [{"message": {"content": "Fine"}, "finish_reason": "stop"}], "usage": usage}

    async def ask():
        transport = httpx.MockTransport(lambda request: httpx.Response(200, json=reply))
        async with httpx.AsyncClient(transport=transport) as client:
            options = {"base_url": "https://eu.api.openai.com/v1", "api_key": "k", "http_client": client}
            return await ModelRuntime(f"openai-chat:{model}", **options).ainvoke("Hi")

    assert anyio.run(ask).cost == Decimal(cost)


@pytest.mark.parametrize(
    ("model", "reply", "price", "cost"),
    [
        (GPT, responses(service_tier="scale"), Price(1, 2), "0.012"),
        (GPT, responses(items=[SEARCH]), Price(1, 2), "0.022"),
        ("openai:unlisted", responses(items=[SEARCH]), Price(1, 2), None),
        ("openai:unlisted", responses(items=[SEARCH]), Price(0, 0), "0"),
        (GPT_CHAT, chat(AUDIO), Price(1, 2), "0.012"),
        (GPT_CHAT, chat(AUDIO), Price(1, 2, audio_input=10, audio_output=20), "0.093"),
        (SONNET, messages(NO_TEXT | hour_writes(1000)), Price(1, 2, cache_write=3), "0.003"),
        (SONNET, messages(NO_TEXT | hour_writes(1000)), Price(1, 2, long_cache_write=4), "0.004"),
        (SONNET, advised_by("claude-opus-5-6"), Price(1, 2), "0.034"),
        (ROUTED, chat({"cost": 0.5}), Price(1, 2), "0.5"),
    ],
)
def test_own_price(server, connect, model, reply, price, cost):
    server.default = reply
    runtime = connect(model, price=price)
    assert runtime.invoke("Hi").cost == runtime.cost == (cost and Decimal(cost))


HEARD = {"type": "tokens", "input_tokens": 1000, "output_tokens": 100}


@pytest.mark.parametrize(
    ("model", "usage", "cost"),
    [
        ("openai:whisper-1", {"type": "duration", "seconds": 600}, "0.06"),
        ("openai:gpt-4o-transcribe", HEARD | {"input_token_details": {"audio_tokens": 800}}, "0.0063"),
        ("openai:gpt-4o-transcribe", None, None),
        ("openai:gpt-transcribe", HEARD, None),
    ],
)
def test_transcription(server, connect, model, usage, cost):
    server.default = as_json({"text": "Hi", "usage": usage})
    runtime = connect(model)
    assert runtime.transcribe(WAV).cost == runtime.cost == (cost and Decimal(cost))


@pytest.mark.parametrize(("model", "cost"), [("openai:tts-1", "0.015"), ("openai:gpt-4o-mini-tts", None)])
def test_speech(server, connect, model, cost):
    server.queue(as_json({"error": "busy"}, 503), Response([WAV], headers={"content-type": "audio/wav"}))
    runtime = connect(model)
    assert runtime.speak("x" * 1000).cost == runtime.cost == (cost and Decimal(cost))


def test_speech_by_chat(server, connect):
    server.default = chat(AUDIO, {"audio": {"data": "UklGRg=="}})
    assert connect("openai:gpt-audio-1.5").speak("Hi").cost == Decimal("0.298")


def test_embeddings_with_a_stated_cost(server, connect):
    server.default = as_json({"data": [{"embedding": [1.0]}], "usage": {"prompt_tokens": 5, "cost": 0.25}})
    runtime = connect("openrouter:acme/embedder", capabilities={"tasks": ["embeddings"]})
    assert runtime.embed("Hi").cost == runtime.cost == Decimal("0.25")


def test_cost_keeps_the_hour_of_its_request(server, connect, clock):
    server.default = chat()
    runtime = connect("deepseek:deepseek-flash")
    dumps = []
    for hour in (5, 7, 5.9, 6.1):
        clock.now = TUESDAY + hour * HOUR
        dumps.append(runtime.invoke("Hi").model_dump_json())
    costs = [ModelResponse.model_validate_json(dump).cost for dump in dumps]
    assert costs == [Decimal("0.0021"), Decimal("0.0042")] * 2
    assert runtime.cost == sum(costs)


def test_cost_survives_a_pause(server, connect, clock, tmp_path):
    asks = {"tool_calls": [{"id": "c", "function": {"name": "add", "arguments": '{"a": 1}'}}]}
    server.queue(chat(message=asks), chat({"cost": 1}))
    tools = [tool(add, requires_approval=True)]
    clock.now = TUESDAY + 7 * HOUR
    paused = SYNC.stream(connect("deepseek:deepseek-flash", store=tmp_path / "db"), tools=tools).response
    clock.now = TUESDAY + 12 * HOUR
    later = connect("deepseek:deepseek-flash", store=tmp_path / "db")
    later.approve(later.pending()[0].id)
    assert later.resume(paused.run_id, tools=tools).cost == Decimal("1.0042")


def test_attempt_that_was_stored_without_a_time_or_a_bill_loads():
    usage = {"input_tokens": 10_000, "output_tokens": 1000}
    attempt = {"provider": "openai", "model": "gpt-5.4", "outcome": "ok", "error": None, "seconds": 0.1}
    attempt |= {"usage": usage, "charged": usage, "tariff": {"provider": "openai", "models": ["gpt-5.4"]}}
    assert ModelResponse.model_validate({"attempts": [attempt]}).cost == Decimal("0.04")


@pytest.mark.parametrize(
    ("model", "edge"), [("xai:grok-4.6", 200_000), (GPT_CHAT, 272_000), ("deepseek:deepseek-flash", 5000)]
)
def test_runtime_cost_is_the_sum_of_its_attempts(server, connect, clock, model, edge):
    rng = random.Random(model)
    runtime = connect(model)
    costs = []
    for _ in range(150):
        inputs = edge + rng.randrange(-2, 3)
        usage = {"prompt_tokens": inputs, "completion_tokens": rng.randrange(1, 99)}
        usage["prompt_tokens_details"] = {"cached_tokens": rng.choice([0, 7, inputs])}
        tier = rng.choice(["flex", "default"]) if model == GPT_CHAT else None
        server.queue(chat(usage, service_tier=tier))
        clock.now += rng.randrange(900)
        costs.append(runtime.invoke("Hi").cost)
    assert runtime.cost == sum(costs)


@pytest.mark.slow
def test_runtime_keeps_no_more_attempts_as_time_passes(server, connect, clock):
    def alive():
        gc.collect()
        return len([one for one in gc.get_objects() if type(one) is AttemptRecord])

    server.default = chat()
    runtime = connect(GPT_CHAT)
    before = alive()
    for _ in range(1300):
        clock.now += HOUR
        runtime.invoke("Hi")
    assert alive() - before < 1100
    assert runtime.cost == 1300 * Decimal("0.04")


@pytest.mark.slow
def test_plain_text_costs_what_the_list_itself_would_say():
    ours = {}
    theirs = {}
    for provider in providers:
        for model in provider.models:
            listed = find_price(provider.id, (model.id,), {}, TUESDAY)
            for tokens in (123, 300_001):
                counts = {"input_tokens": tokens, "output_tokens": 45}
                if listed is not None and listed.premium == 1 and (cost := listed.cost(counts)) is not None:
                    key = (provider.id, model.id, tokens)
                    ours[key] = cost
                    theirs[key] = listed.found.model_price.calc_price(Usage(**counts))["total_price"]
    assert len(ours) > 1000 and ours == theirs


def test_listed_prices_change_only_where_a_runtime_total_expects_it():
    starts = set()
    minutes = set()
    ours = "openai azure anthropic google cohere groq openrouter deepseek mistral cerebras together x-ai"
    for model in (model for one in providers if one.id in ours.split() for model in one.models):
        periods = model.prices if isinstance(model.prices, list) else []
        conditional = [*periods, *(model.price_variants or ())]
        for rates in [one.prices for one in conditional] + ([] if periods else [model.prices]):
            tiered = [rate for rate in vars(rates).values() if isinstance(rate, TieredPrices)]
            starts |= {tier.start % 1000 for rate in tiered for tier in rate.tiers}
        for one in conditional:
            if isinstance(one.constraint, TimeOfDateConstraint):
                minutes |= {one.constraint.start_time.minute, one.constraint.end_time.minute}
    assert starts == {0, 999} and minutes == {0, 30}


@pytest.mark.parametrize("scope", ["run", "runtime"])
def test_budget_far_from_spent_does_not_look_up_prices_in_each_round(server, connect, monkeypatch, scope):
    lookups = []
    by_round = []
    calc_price = genai_prices.calc_price

    def counted(*args, **options):
        lookups.append(args)
        return calc_price(*args, **options)

    async def step() -> str:
        """Take a step."""
        by_round.append(len(lookups))
        lookups.clear()
        return "Done"

    monkeypatch.setattr(genai_prices, "calc_price", counted)
    server.queue(*(say(Reply(tool_calls=[call("step")])) for _ in range(30)), say("Fine"))
    runtime = connect(GPT_CHAT, budget=Budget(cost=100, tokens=10**6, scope=scope))
    runtime.invoke("Go", tools=[step], max_tool_rounds=99)
    assert sum(by_round[2:]) <= 4


def test_budget_holds_on_the_providers_figures(via, server, connect):
    server.default = chat({"cost": 0.4})
    runtime = connect("openrouter:acme/unlisted-9", budget=Budget(cost=1, scope="runtime"))
    for _ in range(3):
        via.invoke(runtime)
    with pytest.raises(errors.BudgetExceededError, match=r"\$1\.2 "):
        via.invoke(runtime)


@pytest.mark.parametrize("options", [{"service_tier": "scale"}, {"web_search_options": {}}])
def test_budget_refuses_a_request_whose_cost_will_be_unknown(server, connect, options):
    with pytest.raises(errors.ConfigurationError, match="no known price"):
        connect(GPT_CHAT, budget=Budget(cost=1)).invoke("Hi", provider_options={"openai-chat": options})
    assert not server.requests


def test_budget_stops_once_a_cost_is_unknown(server, connect):
    server.default = responses(items=[{"type": "code_interpreter_call"}])
    runtime = connect(GPT, budget=Budget(cost=1, scope="runtime"))
    runtime.invoke("Hi")
    with pytest.raises(errors.BudgetExceededError, match="unknown amount"):
        runtime.invoke("Hi")


def test_rejected_request_is_free_on_any_terms(server, connect):
    server.default = as_json({"error": "busy"}, 503)
    runtime = connect("openai-chat:gpt-5-search-api", retry=Retry(attempts=1))
    with pytest.raises(errors.ProviderUnavailableError):
        runtime.invoke("Hi", provider_options={"openai-chat": {"service_tier": "scale"}})
    assert runtime.cost == 0
