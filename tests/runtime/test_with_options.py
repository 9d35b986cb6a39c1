"""`with_options`: what a derived runtime keeps, what it leaves behind, and what it shares."""

import gc
import random
import time
import tracemalloc
import weakref
from dataclasses import replace

import anyio
import httpx
import httpx2
import pytest

from praval import (
    Agent,
    Breaker,
    Budget,
    Compaction,
    Hooks,
    Limits,
    ModelRuntime,
    Price,
    Retry,
    Telemetry,
    Timeouts,
    _secrets,
    errors,
    providers,
    tool,
)
from praval.models import ToolCall
from praval.providers import Wrapper, model_adapter, registry
from praval.runtime.model_runtime import DerivedOptions
from praval.testing import Reply, ScriptedProvider
from tests.conftest import service
from tests.support.server import Response, as_json, sse, wait_until
from tests.support.speakers import chat_chunk, say
from tests.types.test_options import keywords

DOWN = as_json({"error": {"message": "down"}}, 503)
ONCE = Retry(attempts=1)


def key_in(request):
    return request.headers.get("authorization", "").removeprefix("Bearer ") or request.headers.get(
        "x-api-key"
    )


def keys_seen(server):
    return [key_in(request) for request in server.requests]


def slow_down(seconds):
    return as_json({"error": {"message": "slow down"}}, 429, retry_after=str(seconds))


@pytest.fixture(autouse=True)
def _answers(server):
    server.default = say("Fine")


@pytest.fixture
def other(new_server):
    second = new_server()
    second.default = say("Other")
    return second


# Connections


@pytest.mark.parametrize("count", [20, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("way", ["asyncio", "trio", "sync", httpx, httpx2])
def test_many_keys_use_one_connection(server, connect, way, count):
    keys = [f"key-{number}" for number in range(count)]

    async def ask(**options):
        runtime = connect(**options)
        for key in keys:
            async with runtime.with_options(api_key=key) as derived:
                await derived.ainvoke("Hi")

    async def ask_through_a_client():
        async with way.AsyncClient() as client:
            await ask(http_client=client)

    if way == "sync":
        runtime = connect()
        for key in keys:
            with runtime.with_options(api_key=key) as derived:
                derived.invoke("Hi")
    elif isinstance(way, str):
        anyio.run(ask, backend=way)
    else:
        anyio.run(ask_through_a_client)
    assert (keys_seen(server), server.connections) == (keys, 1)


@pytest.mark.anyio
async def test_closing_one_cuts_no_stream_of_another(server, connect):
    runtime = connect()
    server.queue(Response([chat_chunk("One"), 0.05, chat_chunk(" two", "stop"), sse("[DONE]")]))
    async with runtime.with_options(api_key="first").astream("Hi") as events:
        async for _ in events:
            await runtime.with_options(api_key="second").aclose()
    assert events.partial.content == "One two"


def test_the_first_runtime_closes_the_connections_of_all(server, other, connect):
    runtime = connect()
    runtime.with_options(api_key="second").invoke("Hi")
    runtime.with_options(model="ollama:qwen3", base_url=other.url).invoke("Hi")
    assert server.open and other.open
    runtime.close()
    assert wait_until(lambda: not server.open and not other.open)


def test_a_derived_runtime_outlives_a_first_that_is_dropped(server):
    derived = ModelRuntime("openai-chat:test", base_url=server.url).with_options(api_key="second")
    gc.collect()
    assert derived.generate_text("Hi") == "Fine"


def test_one_tenants_broken_server_costs_no_other_its_connection(server, other, connect):
    runtime = connect(retry=ONCE)
    other.default = as_json({}, 200)
    other.default.raw = True
    runtime.invoke("Hi")
    with pytest.raises(errors.ProviderUnavailableError):
        runtime.with_options(base_url=other.url).invoke("Hi")
    runtime.invoke("Hi")
    assert server.connections == 1


@pytest.mark.parametrize("anyio_backend", ["trio"])
@pytest.mark.anyio
async def test_a_connection_to_an_address_that_is_not_asked_again_ends(server, other, connect, monkeypatch):
    monkeypatch.setattr("praval.transport.idle.MAX_REST_SECONDS", 0.01)
    runtime = connect()
    await runtime.with_options(base_url=other.url).ainvoke("Hi")
    monkeypatch.setattr("praval.transport.idle.SWEEP_SECONDS", 0)
    await anyio.sleep(0.02)
    await runtime.ainvoke("Hi")
    assert wait_until(lambda: not other.open)


def test_dropping_thousands_leaks_nothing(connect):
    runtime = connect(limits=Limits(concurrency=4), fallbacks=["ollama:qwen3"])
    used = runtime.with_options(api_key="used")
    used.invoke("Hi")
    gone = weakref.ref(used)
    del used
    tracemalloc.start()
    try:
        for number in range(1000):
            runtime.with_options(api_key=f"key-{number}", tenant=f"t{number}")
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert gone() is None
    assert kept < 50_000


@pytest.mark.parametrize("library", [httpx, httpx2])
@pytest.mark.anyio
async def test_a_cookie_that_one_key_was_set_goes_with_no_other(server, connect, library):
    def with_a_session(request):
        reply = say("Fine")(request)
        reply.headers["set-cookie"] = f"session={key_in(request)}"
        return reply

    server.default = with_a_session
    async with library.AsyncClient(cookies={"gateway": "given"}) as client:
        runtime = connect(http_client=client)
        await runtime.ainvoke("Hi")
        await runtime.ainvoke("Hi")
        for asker in (runtime.with_options(api_key="first"), runtime.with_options(api_key="second"), runtime):
            await asker.ainvoke("Hi")
    cookies = [request.headers["cookie"] for request in server.requests]
    assert "session=CANARY-1" in cookies[1]
    assert cookies[2:] == ["gateway=given"] * 3


@pytest.mark.parametrize(
    "login", [{"auth": ("a", "b")}, {"headers": {"x-key": "k"}}, {"cookies": {"a": "b"}}]
)
def test_a_clients_own_login_follows_to_no_other_address(other, connect, login):
    runtime = connect(http_client=httpx.AsyncClient(**login))
    runtime.with_options(api_key="second", model="openai-chat:another")
    for move in ({"base_url": other.url}, {"model": "ollama:qwen3"}, {"fallbacks": ["ollama:qwen3"]}):
        with pytest.raises(errors.ConfigurationError, match="not meant for"):
            runtime.with_options(**move)


# Where a key goes


def test_another_model_of_the_provider_keeps_the_address_and_the_key(server, other, connect, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    runtime = connect(base_url=None, headers={"x-team": "a"})
    monkeypatch.setenv("OPENAI_BASE_URL", other.url)
    runtime.with_options(model="OpenAI-Chat:another").invoke("Hi")
    [request] = server.requests
    assert (request.json["model"], key_in(request), request.headers["x-team"]) == ("another", "CANARY-1", "a")


@pytest.mark.parametrize("model", ["anthropic:claude-sonnet-5-6", "openai:gpt-6.2-sol"])
def test_another_provider_starts_afresh(other, connect, monkeypatch, model):
    for vendor in ("ANTHROPIC", "OPENAI"):
        monkeypatch.setenv(f"{vendor}_BASE_URL", other.url)
        monkeypatch.setenv(f"{vendor}_API_KEY", "from-the-environment")
    connect(headers={"x-team": "a"}).with_options(model=model).invoke("Hi")
    assert keys_seen(other) == ["from-the-environment"]
    assert "x-team" not in other.requests[0].headers


@pytest.mark.parametrize("key", ["CANARY-1", None, lambda: "CANARY-2"])
def test_another_address_gets_no_key_and_no_headers(server, other, connect, monkeypatch, key):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "from-the-environment")
    moved = connect(api_key=key, headers={"x-team": "a"}).with_options(base_url=other.url)
    moved.invoke("Hi")
    assert (keys_seen(other), "x-team" in other.requests[0].headers) == ([None], False)
    moved.with_options(base_url=None).invoke("Hi")
    assert keys_seen(server) == ["from-the-environment"]


def test_the_same_address_keeps_the_key_and_another_path_does_not(server, connect):
    runtime = connect(base_url=f"{server.url}/acme")
    runtime.with_options(base_url=f"{server.url}/acme/").invoke("Hi")
    runtime.with_options(base_url=f"{server.url}/globex").invoke("Hi")
    assert keys_seen(server) == ["CANARY-1", None]


def test_a_new_key_replaces_one_in_the_inherited_headers(server, connect):
    headers = {"Authorization": "Bearer old", "x-team": "a"}
    runtime = connect(headers=headers)
    headers["x-team"] = "edited later"
    runtime.with_options(api_key="new").invoke("Hi")
    assert (keys_seen(server), server.requests[0].headers["x-team"]) == (["new"], "a")


@pytest.mark.parametrize(("base_url", "kept"), [(None, None), ("https://gateway.test", "old")])
def test_a_vendor_gets_no_old_key_in_another_header_and_a_gateway_keeps_its_login(base_url, kept):
    seen = []

    def refuse(request):
        seen.append((request.headers["authorization"], request.headers.get("x-api-key")))
        return httpx.Response(400)

    client = httpx.AsyncClient(transport=httpx.MockTransport(refuse))
    base = ModelRuntime("anthropic:test", base_url=base_url, headers={"X-Api-Key": "old"}, http_client=client)
    with pytest.raises(errors.PravalError):
        base.with_options(api_key="new").invoke("Hi")
    assert seen == [("Bearer new", kept)]


def test_a_related_runtime_is_refused_as_the_model(connect):
    base = connect()
    with pytest.raises(errors.ConfigurationError, match="would count twice"):
        base.with_options(model=base.with_options(api_key="another"))


def test_capture_works_out_the_written_forms_of_each_key_once(server, connect, monkeypatch):
    worked_out = []
    forms = _secrets._written_forms
    monkeypatch.setattr(_secrets, "_written_forms", lambda key: worked_out.append(key) or forms(key))
    keys = iter(f"token-{number}" for number in range(5))
    runtime = connect().with_options(api_key=lambda: next(keys), telemetry=Telemetry(capture_wire=True))
    runtime.invoke("Hi")
    worked_out.clear()
    for _ in range(4):
        runtime.invoke("Hi")
    assert "token-4" in worked_out and "token-0" not in worked_out


def test_none_gives_the_default_and_leaving_out_keeps(server, connect):
    runtime = connect(headers={"x-team": "a"}, budget=Budget(requests=0))
    with pytest.raises(errors.BudgetExceededError):
        runtime.with_options().invoke("Hi")
    runtime.with_options(budget=None, api_key=None, headers=None).invoke("Hi")
    assert (keys_seen(server), "x-team" in server.requests[0].headers) == ([None], False)


def test_no_chain_of_changes_takes_a_key_elsewhere(server, other, connect, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", other.url)
    homes = {"openai-chat": server, "anthropic": other}
    chance = random.Random(11)
    runtime = connect()
    provider, place, key, team = "openai-chat", server, "CANARY-1", None
    for step in range(80):
        before = (provider, place)
        changes = {}
        if chance.random() < 0.3:
            provider = chance.choice(list(homes))
            changes["model"] = f"{provider}:model-{step}"
            place = place if provider == before[0] else homes[provider]
        if chance.random() < 0.3:
            chosen = chance.choice([server, other, None])
            changes["base_url"] = chosen and chosen.url
            place = chosen or homes[provider]
        if (provider, place) != before:
            key, team = None, None
        if chance.random() < 0.3:
            key = f"key-{step}"
            changes["api_key"] = chance.choice([key, lambda key=key: key])
        if chance.random() < 0.3:
            team = f"team-{step}"
            changes["headers"] = {"x-team": team}
        runtime = runtime.with_options(**changes)
        runtime.invoke("Hi")
        request = place.requests.pop()
        assert (key_in(request), request.headers.get("x-team")) == (key, team)


def test_a_fallback_keeps_its_own_key_and_takes_the_new_retry(server, other, connect, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", other.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-fallbacks")
    server.default = DOWN
    other.queue(DOWN)
    runtime = connect(fallbacks=["anthropic:claude-sonnet-5-6"], retry=ONCE)
    derived = runtime.with_options(api_key="second", retry=Retry(attempts=2, initial_delay=0))
    assert derived.generate_text("Hi") == "Other"
    assert (keys_seen(server), keys_seen(other)) == (["second"] * 2, ["the-fallbacks"] * 2)
    with pytest.raises(errors.ProviderUnavailableError):
        derived.with_options(fallbacks=()).invoke("Hi")


def test_a_sibling_is_a_fallback_under_the_same_budget(server, connect):
    runtime = connect(retry=ONCE, budget=Budget(requests=2))
    server.queue(DOWN)
    runtime.with_options(fallbacks=[runtime.with_options(api_key="spare")]).invoke("Hi")
    assert keys_seen(server) == ["CANARY-1", "spare"]


def test_jobs_and_agents_use_the_new_key(via, server, connect):
    derived = connect("openai:gpt-6.2-sol").with_options(api_key="second")
    server.queue(as_json({"data": [{"index": 0, "embedding": [0.5]}]}))
    via.call(derived, "embed", "Hi", model="text-embedding-3-small")
    via.call(Agent("clerk", derived), "chat", "Hi")
    assert keys_seen(server) == ["second"] * 2


def test_each_key_is_redacted_from_its_own_errors(server, connect):
    server.default = lambda request: as_json({"error": {"message": f"No {key_in(request)}."}}, 401)
    with pytest.raises(errors.AuthenticationError, match=r"No \[redacted\]"):
        connect().with_options(api_key="CANARY-2").invoke("Hi")


# Adapters


class Counting(Wrapper):
    calls = 0

    async def ainvoke(self, request):
        self.calls += 1
        return await super().ainvoke(request)


def test_a_wrapped_adapter_takes_a_key_and_stays_wrapped(via, server):
    wrapper = Counting(providers.connect("openai-chat:test", base_url=server.url, api_key="first"))
    with ModelRuntime(wrapper) as runtime:
        via.invoke(runtime.with_options(api_key="second").with_options(timeouts=Timeouts(idle=5)))
        via.invoke(runtime)
        assert (keys_seen(server), wrapper.calls) == (["second", "first"], 2)
        with pytest.raises(errors.ConfigurationError, match="leave out the wrapper Counting"):
            runtime.with_options(model="openai-chat:another")


def test_an_adapter_from_connect_lends_its_endpoint_to_its_providers_models(server):
    adapter = providers.connect("openai-chat:test", base_url=server.url, api_key="first", price=Price(1, 1))
    with ModelRuntime(adapter) as runtime:
        response = runtime.with_options(model="openai-chat:another").invoke("Hi")
    assert (keys_seen(server), server.sent_json["model"], response.cost) == (["first"], "another", None)


def test_a_users_adapter_refuses_a_key_that_it_would_not_use():
    runtime = ModelRuntime(ScriptedProvider("One"), api_key="for-redaction")
    assert runtime.with_options(tenant="acme", price=Price(1, 1)).generate_text("Hi") == "One"
    assert runtime.with_options(model=ScriptedProvider("Two")).generate_text("Hi") == "Two"
    with pytest.raises(errors.ConfigurationError, match="api_key cannot apply to an adapter of your own"):
        runtime.with_options(api_key="second")


def test_a_registered_factory_is_called_only_for_a_new_model_key_or_address(monkeypatch):
    calls = []

    def factory(model, **access):
        calls.append((model, access))
        return ScriptedProvider()

    monkeypatch.setattr(registry, "_registered", {})
    registry.register_provider("mine", factory)
    runtime = ModelRuntime("mine:a", base_url="http://127.0.0.1:1", api_key="first")
    runtime.with_options(tenant="acme", timeouts=Timeouts(idle=5), model="mine:a")
    runtime.with_options(model="mine:b").with_options(api_key="second")
    runtime.with_options(base_url="http://127.0.0.1:2")
    assert calls[1:] == [
        ("b", {"base_url": "http://127.0.0.1:1", "api_key": "first"}),
        ("b", {"base_url": "http://127.0.0.1:1", "api_key": "second"}),
        ("a", {"base_url": "http://127.0.0.1:2"}),
    ]


# The other options


def test_capabilities_and_price_stay_with_their_model(connect):
    runtime = connect(capabilities={"context_window": 77}, price=Price(1, 2), downgrade="drop")

    def settings(**changes):
        can = runtime.with_options(**changes).capabilities
        return can.context_window == 77, can.price, can.downgrade

    assert settings(api_key="second") == settings(model="openai-chat:test") == (True, Price(1, 2), ("drop",))
    assert settings(model="openai-chat:another") == (False, None, ("drop",))
    assert settings(model="ollama:qwen3", price=Price(3, 4)) == (False, Price(3, 4), ("drop",))
    assert settings(capabilities=None, downgrade=None) == (False, Price(1, 2), ("error",))


def test_no_file_is_read_and_no_profile_resolved_again(other, connect, tmp_path, monkeypatch):
    config = tmp_path / "praval.toml"
    config.write_text('[[profile]]\nmodel = "*"\ncontext_window = 77\n')
    runtime = connect(config=config)
    config.unlink()
    assert runtime.with_options(model="ollama:qwen3").capabilities.context_window == 77
    monkeypatch.setattr(model_adapter, "resolve", pytest.fail)
    changes = {"api_key": "k", "base_url": other.url, "price": Price(1, 1), "timeouts": Timeouts(idle=5)}
    assert runtime.with_options(**changes).capabilities.context_window == 77


def test_new_timeouts_hold_for_the_derived_runtime_alone(server, connect):
    runtime = connect(retry=ONCE)
    server.default = lambda request: replace(say("Late")(request), wait=0.1)
    with pytest.raises(errors.ProviderTimeoutError):
        runtime.with_options(timeouts=Timeouts(total=0.02)).invoke("Hi")
    assert runtime.generate_text("Hi") == "Late"


def test_every_option_of_a_runtime_is_taken_or_refused_by_name():
    runtime = ModelRuntime(ScriptedProvider())
    refused = keywords(ModelRuntime) - DerivedOptions.__optional_keys__
    assert refused == {"config", "profiles", "http_client"}
    for name in refused:
        with pytest.raises(errors.ConfigurationError, match=f"cannot change {name}"):
            runtime.with_options(**{name: None})


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"apikey": "k"}, "api_key"),
        ({"temperature": 0}, "field of a request"),
        ({"model": None}, "model must be"),
        ({"model": "gpt"}, "provider:model"),
        ({"model": "openai/gpt-4.1"}, "such as 'openai:gpt-4.1'"),
        ({"api_key": 7}, "api_key must be"),
        ({"headers": ["a"]}, "headers must be"),
        ({"base_url": "nowhere"}, "base_url must"),
        ({"budget": 5}, "budget must be a Budget"),
        ({"hedge_after": -1}, "hedge_after"),
        ({"compaction": True}, "compaction must be a Compaction"),
        ({"tool_policy": {"a": 1}}, "tool_policy must be"),
        ({"tenant": ""}, "tenant"),
    ],
)
def test_a_wrong_option_is_refused_at_once(connect, options, complaint):
    with pytest.raises(errors.ConfigurationError, match=complaint):
        connect().with_options(**options)


def test_a_runtime_checks_its_compaction():
    ModelRuntime(ScriptedProvider(), compaction=Compaction())
    with pytest.raises(errors.ConfigurationError, match="compaction must be a Compaction"):
        ModelRuntime(ScriptedProvider(), compaction=True)


def test_a_tenants_runtime_is_no_way_out_of_it(server, connect, tmp_path):
    @tool(requires_approval=True)
    def refund() -> str:
        return "Done"

    runtime = connect(store=tmp_path / "runs.db")
    acme = runtime.with_options(tenant="acme", api_key="first")
    for tenant in (None, "globex"):
        with pytest.raises(errors.ConfigurationError, match="keeps it"):
            acme.with_options(tenant=tenant)
    server.queue(say(Reply(tool_calls=[ToolCall(id="c1", name="refund", arguments={})])))
    with pytest.raises(errors.InterventionRequired) as paused:
        acme.with_options(store=tmp_path / "runs.db").invoke("Hi", tools=[refund])
    assert runtime.pending() == runtime.with_options(tenant="globex").pending() == []

    # The run is bound to its address, and not to the key that it had.
    later = acme.with_options(tenant="acme", api_key=lambda: "second")
    later.approve(later.pending()[0].id, reviewer="ada")
    assert later.resume(paused.value.run_id, tools=[refund]).content == "Fine"
    assert keys_seen(server) == ["first", "second"]


# What is learned about one key


@pytest.mark.parametrize("is_limited", [False, True])
@pytest.mark.anyio
async def test_a_wait_that_one_key_is_asked_for_holds_that_key_alone(server, connect, is_limited):
    runtime = connect(limits=Limits(concurrency=2) if is_limited else None, retry=ONCE)
    for held in (runtime, runtime.with_options(api_key="held")):
        server.queue(slow_down(30.5))
        with pytest.raises(errors.RateLimitError):
            await held.ainvoke("Hi")
    server.requests.clear()
    async with anyio.create_task_group() as group:
        for key in ("CANARY-1", "held"):
            group.start_soon(runtime.with_options(api_key=key, tenant="same-key").ainvoke, "Hi")
        await anyio.sleep(0.03)
        with anyio.fail_after(5):
            await runtime.with_options(api_key="free").ainvoke("Hi")
        group.cancel_scope.cancel()
    assert keys_seen(server) == ["free"]


@pytest.mark.anyio
@pytest.mark.parametrize("on_redis", [False, pytest.param(True, marks=pytest.mark.live)])
async def test_a_key_that_is_told_to_wait_gives_up_the_front_of_the_line(server, connect, on_redis):
    shared = service("redis") if on_redis else None
    runtime = connect(limits=Limits(concurrency=1, shared=shared, name=f"keys-{server.port}"), retry=ONCE)
    refusal = slow_down(30.5)
    refusal.wait = 0.15
    server.queue(refusal)

    async def refused():
        with pytest.raises(errors.RateLimitError):
            await runtime.ainvoke("Hi")

    async with anyio.create_task_group() as group:
        group.start_soon(refused)
        while not server.requests:
            await anyio.sleep(0.005)
        group.start_soon(runtime.ainvoke, "Hi")
        await anyio.sleep(0.02)
        with anyio.fail_after(5):
            await runtime.with_options(api_key="free").ainvoke("Hi")
        group.cancel_scope.cancel()
    assert keys_seen(server) == ["CANARY-1", "free"]


@pytest.mark.anyio
async def test_limits_hold_over_all_keys(server, connect):

    def counted(request):
        time.sleep(0.01)
        return say("Fine")(request)

    server.default = counted
    runtime = connect(limits=Limits(concurrency=1))
    async with anyio.create_task_group() as group:
        for number in range(8):
            group.start_soon(runtime.with_options(api_key=f"key-{number % 3}").ainvoke, "Hi")
    gaps = [
        later.at - earlier.at for earlier, later in zip(server.requests, server.requests[1:], strict=False)
    ]
    assert len(gaps) == 7 and min(gaps) >= 0.01


def test_a_breaker_skips_the_model_for_the_failing_key_alone(server, connect):
    spare = ScriptedProvider(*["Spare"] * 3)
    runtime = connect(fallbacks=[spare], breaker=Breaker(failures=1), retry=ONCE)
    broke = runtime.with_options(api_key="broke")
    server.queue(as_json({"error": {"message": "No credit", "code": "insufficient_quota"}}, 429))
    askers = [broke, runtime.with_options(api_key="broke"), runtime.with_options(api_key="sound"), runtime]
    assert [asker.generate_text("Hi") for asker in askers] == ["Spare", "Spare", "Fine", "Fine"]
    assert keys_seen(server) == ["broke", "sound", "CANARY-1"]


# What counts together


def test_usage_and_a_runtimes_budget_count_for_the_parent_too(connect):
    runtime = connect(price=Price(1, 1), budget=Budget(requests=3, scope="runtime"))
    first = runtime.with_options(api_key="first")
    costs = [asker.invoke("Hi").cost for asker in (runtime, first, first.with_options(tenant="acme"))]
    assert (runtime.cost, first.cost) == (sum(costs), sum(costs[1:]))
    with pytest.raises(errors.BudgetExceededError):
        runtime.with_options(api_key="second").invoke("Hi")
    assert runtime.with_options(budget=Budget(requests=1, scope="runtime")).generate_text("Hi") == "Fine"


def test_a_tenants_budget_is_that_of_the_derived_runtimes_tenant(connect, tmp_path):
    runtime = connect(store=tmp_path / "runs.db")
    budget = Budget(requests=1, scope="tenant")
    runtime.with_options(tenant="acme", budget=budget).invoke("Hi")
    runtime.with_options(tenant="globex", budget=budget).invoke("Hi")
    acme = runtime.with_options(tenant="acme", budget=budget, api_key="another")
    assert acme.spent().requests == 1
    with pytest.raises(errors.BudgetExceededError):
        acme.invoke("Hi")


@pytest.mark.parametrize("scope", ["tenant", "runtime"])
def test_a_cap_for_one_run_keeps_the_wider_budget(via, tmp_path, scope):
    model = ScriptedProvider(*["Fine"] * 9)
    acme = ModelRuntime(model, store=tmp_path / "db", tenant="acme", budget=Budget(requests=1, scope=scope))
    with pytest.raises(errors.BudgetExceededError, match="The run has used"):
        via.invoke(acme.with_options(budget=Budget(requests=0)), "Hi")
    capped = acme.with_options(budget=Budget(requests=0)).with_options(budget=Budget(requests=5))
    via.invoke(capped, "Hi")
    assert (capped.spent().requests, acme.spent().requests) == (1, 1)
    with pytest.raises(errors.BudgetExceededError, match=f"The {scope}"):
        via.invoke(capped, "Hi")
    assert via.invoke(capped.with_options(budget=None), "Hi").content == "Fine"


def test_spent_reads_the_tenants_budget_before_the_runtimes(connect, tmp_path):
    acme = connect(store=tmp_path / "db", tenant="acme", budget=Budget(requests=9, scope="tenant"))
    acme.invoke("Hi")
    both = acme.with_options(budget=Budget(requests=1, scope="runtime"))
    both.invoke("Hi")
    assert both.spent().requests == 2
    with pytest.raises(errors.BudgetExceededError, match="The runtime"):
        both.invoke("Hi")


def test_a_fallback_may_have_only_budgets_that_hold_here_too(connect):
    runtime = connect(budget=Budget(requests=9, scope="runtime"))
    capped = runtime.with_options(budget=Budget(requests=5))
    assert capped.with_options(fallbacks=[runtime]).generate_text("Hi") == "Fine"
    with pytest.raises(errors.ConfigurationError, match="own budget"):
        runtime.with_options(fallbacks=[capped])


def test_hooks_add_up_and_cannot_be_shed(via, connect):
    seen = []

    class Noting(Hooks):
        def __init__(self, name):
            self.name = name

        def before_step(self, step):
            seen.append(self.name)

    runtime = connect(hooks=iter([Noting("first")]))
    via.invoke(runtime.with_options(hooks=[Noting("second")]).with_options(hooks=[]), hooks=[Noting("third")])
    via.invoke(runtime)
    assert seen == ["first", "second", "third", "first"]
    for make in (connect, runtime.with_options):
        with pytest.raises(errors.ConfigurationError, match="objects, not classes"):
            make(hooks=[Noting])


def test_a_step_on_a_derived_model_keeps_the_tenants_key(server, connect):
    acme = connect().with_options(tenant="acme", api_key="acmes")

    class Cheaper(Hooks):
        def before_step(self, step):
            return step.replace(model=acme.with_options(model="openai-chat:cheap"))

    response = acme.invoke("Hi", hooks=[Cheaper()])
    assert (server.sent_json["model"], keys_seen(server)) == ("cheap", ["acmes"])
    assert acme.usage.total_tokens == response.usage.total_tokens
