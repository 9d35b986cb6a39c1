"""Making an app, mounting it, and what it keeps."""

import json
import subprocess
import sys
import threading
from datetime import timedelta
from functools import partial
from itertools import count

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from praval import Agent, ModelRuntime, ToolPolicy, Worker
from praval.durable.following import Following
from praval.errors import ConfigurationError
from praval.testing import Reply, ScriptedProvider
from praval.ui import Visitor, vercel
from tests.ui.shop import (
    PNG,
    NoDrafts,
    call,
    events_of,
    headers_of,
    identify,
    refusal_of,
    text_of,
    until,
    wait_for,
)

HELLO = {"id": "c1", "messages": [{"id": "m1", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}]}


@pytest.fixture
def agent(tmp_path):
    with ModelRuntime(ScriptedProvider("Hello."), store=tmp_path / "runs.db") as runtime:
        yield Agent("clerk", runtime)


def client_of(app):
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test", headers=headers_of())


@pytest.mark.anyio
async def test_a_mounted_app_needs_its_lifespan(agent):
    async def identify_later(request):
        return Visitor("ada")

    chat = vercel.app(agent, identify=identify_later, path="/chat")
    site = Starlette(routes=[Mount("/api", chat)], lifespan=chat.lifespan)
    async with client_of(site) as client:
        with pytest.raises(ConfigurationError, match=r"lifespan=chat\.lifespan"):
            await client.post("/api/chat", json=HELLO)
        async with site.router.lifespan_context(site):
            assert text_of(await client.post("/api/chat", json=HELLO)) == "Hello."
            assert (await client.get("/api/chat/c1/stream")).status_code == 204


@pytest.mark.anyio
async def test_a_worker_is_entered_by_its_owner(agent):
    async with Worker(agent) as worker:
        chat = vercel.app(worker, identify=identify)
        async with chat.router.lifespan_context(chat), client_of(chat) as client:
            assert text_of(await client.post("/", json=HELLO)) == "Hello."
            other = vercel.app(Worker(Agent("other", agent.runtime)), identify=identify)
        async with client_of(other) as client:
            assert (await client.get("/c1")).json()["messages"] == []


@pytest.mark.parametrize(
    "wrong",
    [
        {"identify": None},
        {"path": "chat"},
        {"tool_results": "false"},
        {"max_body_bytes": 0},
        {"keep_alive": None},
    ],
    ids=lambda wrong: next(iter(wrong)),
)
def test_a_wrong_setting_is_named(agent, wrong):
    with pytest.raises(ConfigurationError, match=next(iter(wrong))):
        vercel.app(agent, **{"identify": identify} | wrong)


def test_only_an_agent_can_be_served(agent):
    for wrong in (agent.runtime, Worker(agent.runtime)):
        with pytest.raises(ConfigurationError, match="needs an Agent"):
            vercel.app(wrong, identify=identify)


@pytest.mark.parametrize(
    "wrong", [{"user": ""}, {"user": 7}, {"tenant": ""}, {"may_approve": "refund"}, {"may_approve": ["*"]}]
)
def test_a_wrong_visitor_is_refused(wrong):
    with pytest.raises(ConfigurationError, match=next(iter(wrong))):
        Visitor(**{"user": "ada"} | wrong)


@pytest.mark.slow
def test_the_missing_extra_is_named():
    code = "import sys; sys.modules['starlette'] = None; import praval.ui.vercel"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ConfigurationError: praval.ui needs the ui extra" in done.stderr


@pytest.mark.slow
def test_a_conversation_outlives_its_runs_and_can_be_deleted(store, open_shop):
    shop = open_shop(
        call("look_up"), "Draft.", "Found.", "Anew.", store=store, agent_options={"hooks": [NoDrafts()]}
    )
    events_of(shop.say())
    before = shop.history()
    assert shop.runtime.prune(timedelta(0)) == 1
    assert shop.history() == before
    assert refusal_of(shop.say()) == (409, "cannot_edit")
    shop.runtime.delete_conversation(shop.app.conversation_name("ada", "c1"))
    assert shop.history()["messages"] == []
    assert refusal_of(shop.say()) == (409, "cannot_edit")
    assert "the same id" in shop.say().json()["message"]
    assert text_of(shop.say(id="m2")) == "Anew."


@pytest.mark.slow
def test_progress_can_be_kept_from_the_browser(open_shop):
    shop = open_shop(call("pack"), "Done.", tool_progress=False, keep_alive=0.2)
    lines = []
    with shop.http.stream("POST", shop.api, json=shop.body(shop.message()), headers=headers_of()) as answer:
        for line in answer.iter_lines():
            lines.append(line)
            if line == ": keep-alive":
                shop.gate.set()
    assert "Done." in "".join(lines)
    assert "packed" not in "".join(lines)


@pytest.mark.slow
def test_half_a_character_is_mended(open_shop):
    shop = open_shop("Hello.")
    headers = headers_of() | {"content-type": "application/json; charset=utf-8"}
    answer = shop.http.post(shop.api, content=json.dumps(shop.body(shop.message("a\ud83d"))), headers=headers)
    assert text_of(answer) == "Hello."
    assert shop.model.requests[0].messages[-1].text == "a\ufffd"


@pytest.mark.slow
def test_a_post_can_be_repeated_after_the_visitors_metadata_has_changed(open_shop):
    requests = count()
    shop = open_shop("Hello.", identify=lambda request: Visitor("ada", metadata={"request": next(requests)}))
    assert [text_of(shop.say()), text_of(shop.say())] == ["Hello.", "Hello."]


@pytest.mark.slow
def test_an_attachment_that_the_model_cannot_read_is_refused(open_shop):
    shop = open_shop("Hello.", runtime_options={"capabilities": {"image_input": False}})
    url = f"data:image/png;base64,{PNG}"
    chart = {
        "parts": [{"type": "file", "url": url}],
        "content": [{"type": "image", "source": {"type": "url", "value": url}}],
    }
    assert refusal_of(shop.post(shop.body(shop.message() | chart))) == (400, "bad_request")
    assert text_of(shop.say(id="m2")) == "Hello."


@pytest.mark.slow
def test_a_mistyped_tool_in_may_approve_is_logged_once(open_shop, caplog):
    shop = open_shop()
    for _ in range(2):
        shop.history(may="refunds close_account tool_of_an_inner_run")
    [warning] = [record.getMessage() for record in caplog.records if "may_approve" in record.msg]
    assert "'refunds', which is no tool of the agent. Did you mean 'refund'?" in warning


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["vercel"])
def test_a_body_that_is_written_by_hand(open_shop):
    shop = open_shop("Hello.")
    message = shop.message()
    wrong = {
        "`id`, which names the chat": {"messages": [message]},
        "`messages`": {"id": "c1"},
        "`parts`": {"id": "c1", "messages": [{"id": "m1", "role": "user", "content": "Hi"}]},
        "message's `id`": {"id": "c1", "messages": [message | {"id": None}]},
    }
    for field, body in wrong.items():
        assert field in shop.post(body).json()["message"]
    assert text_of(shop.post({"id": "c1", "message": message})) == "Hello."


@pytest.mark.slow
def test_a_reviewers_reason_stays_private_after_a_prune(open_shop):
    shop = open_shop(call("refund"), "Sorry.", tool_results=True)
    events_of(shop.say(may="refund"))
    shop.runtime.reject(shop.waiting()["refund"], reason="SECRET-REASON")
    until(lambda: shop.statuses() == ["finished"] and "Sorry." in json.dumps(shop.history()))
    assert until(lambda: shop.runtime.prune(timedelta(0))) == 1
    shown = json.dumps(shop.history())
    assert "The call did not succeed." in shown
    assert "SECRET" not in shown


@pytest.mark.slow
def test_calls_that_fail_do_not_make_a_stream_read_its_run_again(open_shop, monkeypatch):
    steps = [Reply(tool_calls=[call("look_up", f"call_{n}", order="lost")], delay=0.06) for n in range(4)]
    shop = open_shop(*steps, "Lost.")
    exported = []
    export = ModelRuntime.aexport_run
    monkeypatch.setattr(ModelRuntime, "aexport_run", lambda *args: exported.append(args) or export(*args))
    assert text_of(shop.say()) == "Lost."
    assert len(exported) == 1


@pytest.mark.slow
@pytest.mark.parametrize("decision", ["edit", "reject", "expire"])
def test_a_stream_that_misses_a_pause_still_shows_its_decision(open_shop, monkeypatch, decision):
    policy = ToolPolicy(approval_timeout=0.3 if decision == "expire" else None)
    steps = [call("refund", order="B7", amount=500), "Done."]
    shop = open_shop(*steps, tool_results=True, runtime_options={"tool_policy": policy})
    is_over = threading.Event()
    next_batch = Following.next_batch

    async def late_batch(following):
        await wait_for(is_over)
        return await next_batch(following)

    monkeypatch.setattr(Following, "next_batch", late_batch)
    with shop.http.stream("POST", shop.api, json=shop.body(shop.message()), headers=headers_of()) as answer:
        if decision == "edit":
            shop.runtime.approve(until(shop.waiting)["refund"], arguments={"order": "EDITED"})
        elif decision == "reject":
            shop.runtime.reject(until(shop.waiting)["refund"], reason="SECRET-REASON")
        until(lambda: shop.statuses() == ["finished"])
        is_over.set()
        answer.read()
    assert "SECRET" not in answer.text
    events = events_of(answer)
    [told] = [event.get("value", event) for event in events if "approved" in event.get("value", event)]
    assert told["approved"] == (decision == "edit")
    renewed = [event for event in events if event["type"] in ("tool-input-available", "MESSAGES_SNAPSHOT")]
    assert ("EDITED" in json.dumps(renewed)) == (decision == "edit")


def start_own_turn(host, shop):
    prompt = [{"role": "system", "content": "SECRET-NOTE"}]
    start = partial(shop.app.worker.start, prompt, conversation=shop.app.conversation_name("ada", "c1"))
    host.portal.call(start)


@pytest.mark.parametrize("holds_output", [False, True])
def test_a_guards_correction_is_not_taken_for_a_question(open_shop, host, holds_output):
    guard = NoDrafts()
    guard.holds_output = holds_output
    shop = open_shop("Draft.", "Welcome.", agent_options={"hooks": [guard]})
    start_own_turn(host, shop)
    until(lambda: shop.statuses() == ["finished"])
    before = shop.history()
    (greeting,) = before["messages"]
    assert "Welcome." in json.dumps(greeting)
    assert "Draft" not in json.dumps(greeting)
    assert shop.runtime.prune(timedelta(0)) == 1
    assert shop.history() == before


def test_a_turn_with_no_question_is_a_turn_of_its_own(open_shop, host):
    shop = open_shop("Hello.", Reply("I will refund.", [call("refund")]), "Done.")
    events_of(shop.say())
    first_turn = shop.history()["messages"]
    start_own_turn(host, shop)
    until(lambda: shop.statuses() == ["paused", "finished"])
    assert json.dumps(shop.history()).count("I will refund.") == 1
    shop.runtime.approve(shop.waiting()["refund"])
    until(lambda: shop.statuses() == ["finished", "finished"])
    messages = shop.history()["messages"]
    assert messages[:2] == first_turn
    assert "call_refund" in json.dumps(messages[2:])


def test_a_call_whose_id_a_later_turn_has_taken_is_shown(open_shop):
    shop = open_shop(
        Reply("Down.", status=400), call("look_up", "same"), "Two.", call("refund", "same"), "One."
    )
    events_of(shop.say())
    events_of(shop.say(id="m2"))
    shop.runtime.retry(shop.runtime.list_runs(status="failed")[0].id)
    shop.runtime.reject(until(shop.waiting)["refund"], reason="SECRET-REASON")
    until(lambda: shop.statuses() == ["finished", "finished"])
    shown = json.dumps(shop.history())
    assert "refund" in shown
    assert "SECRET" not in shown


def test_a_run_has_the_agents_metadata_under_the_visitors(open_shop):
    shop = open_shop("Hello.", agent_options={"metadata": {"app": "shop", "plan": "free"}})
    events_of(shop.say())
    assert shop.runtime.list_runs()[0].metadata == {"app": "shop", "plan": "pro", "user": "ada"}
