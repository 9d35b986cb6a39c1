"""A resumed run goes only to the models and addresses that it had."""

import socket
from pathlib import Path

import pytest

from praval import Agent, ModelRuntime, Retry, errors, register_provider
from praval.testing import Reply, ScriptedProvider
from tests.approvals.test_approvals import Shop
from tests.support.speakers import say
from tests.tools.test_tools import call

ONCE = Retry(attempts=1)
DOWN = say(Reply("Down", status=503))


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def elsewhere(new_server):
    other = new_server()
    other.default = say("From elsewhere")
    return other


def pause(runtime, server, shop):
    server.queue(say(Reply(tool_calls=[call("refund", amount=1)])))
    with pytest.raises(errors.InterventionRequired) as raised:
        runtime.invoke("Private", tools=shop.tools)
    runtime.approve(raised.value.interventions[0].id)
    return raised.value.run_id


@pytest.mark.parametrize("change", ["provider", "model", "port", "path"])
def test_another_destination_is_refused_unless_accepted(via, server, elsewhere, connect, store, shop, change):
    run_id = pause(connect(store=store), server, shop)
    other = {
        "provider": lambda: connect("anthropic:test", store=store),
        "model": lambda: connect("openai-chat:other", store=store),
        "port": lambda: connect(base_url=elsewhere.url, store=store),
        "path": lambda: connect(base_url=f"{server.url}/tenant-b/v1", store=store),
    }[change]()
    with pytest.raises(errors.InvalidRequestError, match="accept_changed_model=True"):
        via.call(other, "resume", run_id, tools=shop.tools)
    streamed = via.stream(other, run_id, "resume_stream", tools=shop.tools)
    assert isinstance(streamed.error, errors.InvalidRequestError) and streamed.events == []
    assert (len(server.requests), elsewhere.requests, shop.log) == (1, [], [])
    assert other.resumable() == [run_id]

    server.default = elsewhere.default
    response = via.call(other, "resume", run_id, tools=shop.tools, accept_changed_model=True)
    assert (response.content, shop.log) == ("From elsewhere", [1])


@pytest.mark.parametrize(
    ("then", "now", "is_same"),
    [
        ("{}?tenant=SECRET-a", "{}?tenant=SECRET-b", False),
        ("{}?tenant=SECRET-a", "{}", False),
        ("{}?project_key=SECRET-a", "{}?project_key=SECRET-b", False),
        ("ann:SECRET-1@{}", "bob:SECRET-1@{}", False),
        ("{}?tenant=a&zone=b", "{}/?zone=b&tenant=%61", True),
        ("{}?tenant=a&key=SECRET-1", "{}?tenant=a&key=SECRET-2", True),
        ("{}?api-key=SECRET-1&code=SECRET-1", "{}?access_token=SECRET-2", True),
        ("{}?api-version=2025-01-01", "{}?api-version=2026-01-01", True),
        ("ann:SECRET-1@{}", "ann:SECRET-2@{}", True),
        ("SECRET-1@{}", "SECRET-2@{}", True),
    ],
)
def test_query_and_user_belong_to_the_address_and_credentials_do_not(
    server, connect, tmp_path, shop, then, now, is_same
):
    store = tmp_path / "runs.db"
    place = f"127.0.0.1:{server.port}/SECRET-PATH/v1"
    run_id = pause(connect(base_url=f"http://{then.format(place)}", store=store), server, shop)
    server.queue(say("Done"))
    later = connect(base_url=f"http://{now.format(place)}", api_key="new", store=store)
    if is_same:
        assert later.resume(run_id, tools=shop.tools).content == "Done"
    else:
        with pytest.raises(errors.InvalidRequestError, match="another address"):
            later.resume(run_id, tools=shop.tools)
        assert (len(server.requests), shop.log) == (1, [])
    stored = [file.read_bytes() for file in Path(tmp_path).glob("runs.db*") if file.is_file()]
    assert stored and not any(b"SECRET" in content for content in stored)


def test_a_registered_provider_is_held_to_its_base_url(tmp_path, shop):
    model = ScriptedProvider(call("refund", amount=1), "Done")
    register_provider("hosted", lambda name, base_url: model)

    def at(base_url):
        return ModelRuntime("hosted:test", base_url=base_url, store=tmp_path / "runs.db")

    first = at("grpc://a.example?key=1")
    with pytest.raises(errors.InterventionRequired) as raised:
        first.invoke("Private", tools=shop.tools)
    first.approve(raised.value.interventions[0].id)
    with pytest.raises(errors.InvalidRequestError, match="another address"):
        at("grpc://b.example?key=1").resume(raised.value.run_id, tools=shop.tools)
    assert at("grpc://a.example?key=2").resume(raised.value.run_id, tools=shop.tools).content == "Done"


def test_an_agent_is_refused_with_its_history_untouched(via, server, elsewhere, connect, store, shop):
    first = Agent("shop", connect(store=store), tools=shop.tools)
    server.queue(say(Reply(tool_calls=[call("refund", amount=1)])))
    with pytest.raises(errors.InterventionRequired) as raised:
        first.chat("Private")
    first.approve(raised.value.interventions[0].id)
    second = Agent("shop", connect(base_url=elsewhere.url, store=store), tools=shop.tools)
    with pytest.raises(errors.InvalidRequestError, match="another address"):
        via.call(second, "resume", raised.value.run_id)
    assert (second.history, elsewhere.requests) == ([], [])
    assert (
        via.call(second, "resume", raised.value.run_id, accept_changed_model=True).content == "From elsewhere"
    )


def test_a_run_paused_on_a_fallback_of_the_same_name_stays_there(server, elsewhere, connect, store, shop):
    runtime = connect(store=store, retry=ONCE, fallbacks=[connect(base_url=elsewhere.url)])
    server.queue(DOWN)
    run_id = pause(runtime, elsewhere, shop)
    with pytest.raises(errors.InvalidRequestError, match="another address"):
        connect(store=store).resume(run_id, tools=shop.tools)
    assert runtime.resume(run_id, tools=shop.tools).content == "From elsewhere"
    assert len(server.requests) == 1


@pytest.mark.parametrize("had_it", [False, True])
def test_only_the_runs_own_fallbacks_are_used(server, elsewhere, connect, store, shop, caplog, had_it):
    with_fallback = connect(store=store, retry=ONCE, fallbacks=[connect(base_url=elsewhere.url)])
    run_id = pause(with_fallback if had_it else connect(store=store), server, shop)
    server.default = DOWN
    if not had_it:
        with pytest.raises(errors.ProviderUnavailableError):
            with_fallback.resume(run_id, tools=shop.tools)
        assert elsewhere.requests == [] and "accept_changed_model" in caplog.text
    response = with_fallback.resume(run_id, tools=shop.tools, accept_changed_model=not had_it)
    assert (response.content, shop.log) == ("From elsewhere", [1])


def test_an_accepted_model_becomes_the_runs_own(server, elsewhere, connect, store, shop):
    home = connect(store=store)
    moved = connect(base_url=elsewhere.url, store=store)
    run_id = pause(home, server, shop)
    elsewhere.queue(say(Reply(tool_calls=[call("refund", amount=2)])))
    with pytest.raises(errors.InterventionRequired) as raised:
        moved.resume(run_id, tools=shop.tools, accept_changed_model=True)
    moved.approve(raised.value.interventions[0].id)
    with pytest.raises(errors.InvalidRequestError):
        home.resume(run_id, tools=shop.tools)
    assert moved.resume(run_id, tools=shop.tools).content == "From elsewhere"
    # Once it has finished, it sends nothing, so any runtime may read its answer.
    assert home.resume(run_id).content == "From elsewhere" and len(server.requests) == 1


@pytest.mark.parametrize(("key_then", "key_now"), [(None, None), ("a", None), (None, "b"), ("a", "a")])
def test_a_local_server_may_come_back_on_another_port(
    server, elsewhere, connect, store, shop, key_then, key_now
):
    run_id = pause(connect("ollama:test", store=store, api_key=key_then), server, shop)
    moved = connect("ollama:test", base_url=elsewhere.url, store=store, api_key=key_now)
    with pytest.raises(errors.InvalidRequestError, match="another address"):
        moved.resume(run_id, tools=shop.tools)

    server.close()
    with socket.socket() as reserved:  # Bound and not listening, so that no other program gets the port.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", server.port))
        if key_then or key_now:
            with pytest.raises(errors.InvalidRequestError, match="another address"):
                moved.resume(run_id, tools=shop.tools)
        else:
            assert moved.resume(run_id, tools=shop.tools).content == "From elsewhere"
