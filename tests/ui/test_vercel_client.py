"""The AI SDK's own chat, which is `useChat` without React, against uvicorn."""

import json

import pytest

from praval import Hooks, ModelRuntime, ToolPolicy, tool
from praval.testing import Reply, ScriptedProvider
from tests.ui.shop import PNG, NoDrafts, call, until

pytestmark = pytest.mark.live


@pytest.fixture
def protocol():
    return "vercel"


def outline(tab):
    """The texts, and the state of each call."""
    parts = [part for message in tab.messages for part in message["parts"]]
    return [part.get("text") or part["state"] for part in parts if "text" in part or "state" in part]


def calls_in(tab):
    return [part for part in tab.messages[-1]["parts"] if "toolCallId" in part]


def decide(tab, position=0, **decision):
    return tab.do("decide", {"id": calls_in(tab)[position]["approval"]["id"]} | decision)


def test_a_reload_shows_what_the_stream_did(store, open_shop, open_tab):
    calls = [call("look_up"), call("look_up", "call_2", order="lost")]
    steps = [Reply("Looking.", calls, "Hmm."), Reply("Found it.", reasoning="So."), "Bye."]
    shop = open_shop(*steps, store=store, tool_results=True, reasoning=True)
    chart = {
        "type": "file",
        "mediaType": "image/png",
        "url": f"data:image/png;base64,{PNG}",
        "filename": "a.png",
    }
    tab = open_tab(shop).do("send", {"text": "Where?", "files": [chart]}).shows("Found it.").settled()
    tab.do("send", {"text": "Thanks"}).shows("Bye.").settled().do("validate")
    expected = ["Where?", "Hmm.", "Looking.", "output-available", "output-error", "So.", "Found it."]
    assert outline(tab) == [*expected, "Thanks", "Bye."]
    assert open_tab(shop).do("resumeToTheEnd").settled().messages == tab.messages


@pytest.mark.parametrize("reloads", [False, True])
@pytest.mark.parametrize(("approved", "state"), [(True, "output-available"), (False, "output-denied")])
def test_an_approval(store, open_shop, open_tab, approved, state, reloads):
    shop = open_shop(call("look_up"), Reply("Asking.", [call("refund")]), "Done.", store=store)
    tab = open_tab(shop, may="refund").do("send", {"text": "Refund"}).shows("approval-requested").settled()
    if reloads:
        loaded = open_tab(shop, may="refund")
        assert loaded.messages == tab.messages
        assert loaded.do("resumeToTheEnd").settled().messages == tab.messages
        tab = loaded
    assert calls_in(tab)[1]["input"] == {"order": "B7", "amount": 5}
    decide(tab, 1, approved=approved, reason="No receipt.").shows("Done.").settled().do("validate")
    expected = ["Refund", "output-available", "Asking.", state, "Done."]
    assert outline(tab) == outline(open_tab(shop).do("validate")) == expected
    assert len(shop.ran) == approved
    assert ("No receipt." in shop.model.requests[-1].messages[-1].text) != approved


def test_two_pauses_in_one_answer(open_shop, open_tab):
    steps = [Reply("One.", [call("refund")]), Reply("Two.", [call("refund", "call_2", order="C2")]), "Done."]
    tab = open_tab(open_shop(*steps), may="refund").do("send", {"text": "Go"}).shows("approval-requested")
    decide(tab.settled(), approved=True).shows("C2").settled()
    decide(tab, 1, approved=False).shows("Done.").settled().do("validate")
    assert outline(tab) == ["Go", "One.", "output-available", "Two.", "output-denied", "Done."]


@pytest.mark.parametrize(("action", "state"), [("approve", "output-available"), ("reject", "output-denied")])
def test_a_visitor_who_may_not_approve_sees_the_run_go_on(store, open_shop, open_tab, action, state):
    shop = open_shop(Reply("Asking.", [call("refund")]), "Done.", store=store)
    first = open_tab(shop).do("send", {"text": "Refund"}).shows("waits for someone else")
    assert calls_in(first)[0]["approval"]["descriptor"] == {"mayApprove": False}
    reloaded = open_tab(shop).do("resume").shows('"running"').shows("waits for someone else")
    with ModelRuntime(ScriptedProvider(), store=store) as elsewhere:
        getattr(elsewhere, action)(shop.waiting()["refund"], reviewer="supervisor")
    for tab in (first, reloaded):
        assert outline(tab.shows("Done.").settled().do("validate")) == ["Refund", "Asking.", state, "Done."]


@pytest.mark.parametrize("supervisor_is_first", [False, True])
def test_a_round_with_calls_for_the_visitor_and_for_a_supervisor(open_shop, open_tab, supervisor_is_first):
    shop = open_shop([call("refund"), call("close_account")], "Done.")
    tab = open_tab(shop, may="refund", sharedApprovals=True).do("send", {"text": "Go"})
    tab.shows("someone else").settled()
    waiting = shop.waiting()
    if supervisor_is_first:
        shop.runtime.reject(waiting["close_account"])
    decide(tab, approved=True)
    if not supervisor_is_first:
        until(lambda: "refund" not in shop.waiting())
        shop.runtime.reject(waiting["close_account"])
    tab.shows("Done.").settled().do("validate")
    assert outline(tab) == ["Go", "output-available", "output-denied", "Done."]


def test_an_approval_that_times_out(open_shop, open_tab):
    options = {"tool_policy": ToolPolicy(approval_timeout=0.5)}
    shop = open_shop(call("refund"), "Too late.", runtime_options=options)
    tab = open_tab(shop).do("send", {"text": "Go"}).shows("expiresAt").shows("Too late.").settled()
    assert outline(tab) == ["Go", "output-denied", "Too late."]


def test_an_approval_inside_a_tool(open_shop, open_tab):
    shop = open_shop(call("delegate", "call_0"), "Done.", agent_options={"tools": [delegate_to_clerk()]})
    tab = open_tab(shop, may="pay").do("send", {"text": "Go"}).shows("approval-requested").settled()
    assert [part["type"] for part in calls_in(tab)] == ["tool-delegate", "tool-pay"]
    assert open_tab(shop, may="pay").messages == tab.messages
    decide(tab, 1, approved=True).do("send").shows("Done.").settled().do("validate")
    assert outline(tab) == ["Go", "output-available", "output-available", "Done."]


def delegate_to_clerk(*calls):
    inner = ModelRuntime(ScriptedProvider(list(calls) or call("pay", "call_0"), "Paid."))

    @tool(requires_approval=True)
    def pay(order: str) -> str:
        """Pay."""
        return "Paid."

    @tool(requires_approval=True)
    def sign(order: str) -> str:
        """Sign."""
        return "Signed."

    @tool(idempotent=True)
    async def delegate(order: str) -> str:
        """Ask a clerk."""
        return (await inner.ainvoke(order, tools=[pay, sign])).content

    return delegate


def test_a_reload_in_mid_answer_shows_everything_once(store, open_shop, open_tab):
    shop = open_shop("Hello.", call("look_up"), "Please wait for it.", store=store)
    first = open_tab(shop).do("send", {"text": "Hi"}).shows("Hello.").settled()
    first.do("send", {"text": "More"}).shows("Please wait").do("leave")
    stock = open_tab(shop).do("resume").shows("Please wait")
    late = open_tab(shop, namesItsTurn=True)
    first.do("resume").until(lambda tab: tab.state["status"] == "streaming")
    shop.gate.set()
    until(lambda: shop.statuses() == ["finished", "finished"])
    for tab in (first, stock, late.do("resume")):
        tab.shows("for it.").settled()
        assert outline(tab) == ["Hi", "Hello.", "More", "output-available", "Please wait for it."]
        assert tab.messages == open_tab(shop).messages


def test_void_text_is_withdrawn(open_shop, open_tab):
    steps = [Reply("Looking.", [call("look_up")]), Reply("Draft wait more", reasoning="Bad."), "Final."]
    shop = open_shop(*steps, agent_options={"hooks": [NoDrafts()]}, reasoning=True)
    tab = open_tab(shop).do("send", {"text": "Go"}).shows("Draft wait")
    shop.gate.set()
    assert outline(tab.shows("Final.").settled()) == ["Go", "Looking.", "output-available", "Final."]
    assert open_tab(shop).messages == tab.messages


def test_text_that_a_restart_has_lost_is_withdrawn(store, open_shop, open_tab):
    shop = open_shop(Reply("Looking.", [call("look_up")]), "Lost wait more", "Anew.", store=store)
    tab = open_tab(shop).do("send", {"text": "Go"}).shows("Lost wait")
    shop.restart_worker()
    assert outline(tab.shows("Anew.").settled()) == ["Go", "Looking.", "output-available", "Anew."]


def test_a_reply_that_a_sent_message_follows_stands(open_shop, open_tab):
    shop = open_shop("Please wait here.", "Also this.")
    tab = open_tab(shop).do("send", {"text": "Go"}).shows("Please wait")
    shop.runtime.send(shop.runtime.list_runs()[0].id, "SECRET-NOTE")
    shop.gate.set()
    assert outline(tab.shows("Also this.").settled()) == ["Go", "Please wait here.", "Also this."]
    assert open_tab(shop).messages == tab.messages


def test_a_reply_that_a_hook_held_back_takes_no_other_with_it(open_shop, open_tab):
    guard = NoDrafts()
    guard.holds_output = True
    steps = [Reply("Looking.", [call("look_up", order="lost")]), "Draft.", "Final."]
    shop = open_shop(*steps, agent_options={"hooks": [guard]})
    tab = open_tab(shop).do("send", {"text": "Go"}).shows("Final.").settled()
    assert outline(tab) == ["Go", "Looking.", "output-error", "Final."]
    assert open_tab(shop).messages == tab.messages


def test_a_void_reply_with_calls_before_a_pause(open_shop, open_tab):
    steps = [Reply("Draft.", [call("close_account")]), Reply("Asking.", [call("refund")]), "Done."]
    shop = open_shop(*steps, agent_options={"hooks": [NoDrafts()]})
    tab = open_tab(shop, may="refund").do("send", {"text": "Go"}).shows("approval-requested").settled()
    assert open_tab(shop, may="refund").messages == tab.messages
    decide(tab, approved=True).shows("Done.").settled()
    assert outline(tab) == outline(open_tab(shop)) == ["Go", "Asking.", "output-available", "Done."]


def test_progress_and_a_cancel(open_shop, open_tab):
    shop = open_shop(call("pack"), "Please wait for it.")
    tab = open_tab(shop).do("send", {"text": "Go"}).shows("packed")
    progress = {"toolCallId": "call_pack", "toolName": "pack", "value": {"packed": 1}}
    assert tab.messages[-1]["parts"][-1] == {
        "type": "data-tool-progress",
        "id": "call_pack",
        "data": progress,
    }
    shop.gate.set()
    tab.shows("for it.").settled()
    shop.model.steps.append(call("refund"))
    tab.do("send", {"text": "Refund"}).shows("someone else")
    assert shop.cancel().status_code == 204
    assert tab.settled().messages[-1]["metadata"] == {"status": "cancelled"}
    for shown in (tab, open_tab(shop)):
        assert calls_in(shown)[-1]["errorText"] == "The turn ended before this call did."


def test_regenerating_only_retries_a_failure(open_shop, open_tab):
    shop = open_shop(Reply("Half an", cut=True), "Whole.")
    tab = open_tab(shop).do("send", {"text": "Go"}).shows("could not answer").settled("error")
    assert outline(tab.do("regenerate").shows("Whole.").settled()) == ["Go", "Whole."]
    edit = {"text": "Other", "messageId": tab.messages[0]["id"]}
    for command, argument in (("regenerate", None), ("send", edit)):
        refused = open_tab(shop).do(command, argument).shows("cannot_edit").settled("error")
        assert "cannot be edited or regenerated" in json.loads(refused.state["error"])["message"]


def test_a_stale_tab_that_decides_gets_the_rest_of_its_own_answer(open_shop, open_tab):
    shop = open_shop(call("refund"), "One.", "Two.")
    stale = open_tab(shop, may="refund").do("send", {"text": "Go"}).shows("approval-requested").settled()
    other = decide(open_tab(shop, may="refund"), approved=True).shows("One.").settled()
    other.do("send", {"text": "More"}).shows("Two.").settled()
    decide(stale, approved=True).shows("One.").settled().do("validate")
    assert outline(stale) == ["Go", "output-available", "One."]


def test_a_cancel_after_a_hook_has_voided_an_approval(open_shop, open_tab):
    class Pricing(Hooks):
        amount = 1

        def before_call(self, call, context):
            return call.arguments | {"amount": self.amount}

    pricing = Pricing()
    shop = open_shop(call("refund"), agent_options={"hooks": [pricing]})
    tab = open_tab(shop).do("send", {"text": "Go"}).shows("someone else")
    first = shop.waiting()["refund"]
    pricing.amount = 9
    shop.runtime.approve(first)
    tab.until(lambda tab: calls_in(tab)[0]["approval"]["id"] != first)
    shop.cancel()
    assert tab.settled().messages[-1]["metadata"] == {"status": "cancelled"}
    assert outline(tab) == outline(open_tab(shop).do("validate")) == ["Go", "output-error"]


def test_an_inner_call_that_a_supervisor_decided_first_is_ended(open_shop, open_tab):
    delegate = delegate_to_clerk(call("pay"), call("sign"))
    shop = open_shop(call("delegate"), "Done.", agent_options={"tools": [delegate]})
    tab = open_tab(shop, may="pay", sharedApprovals=True).do("send", {"text": "Go"})
    tab.shows("someone else").settled()
    shop.runtime.reject(shop.waiting()["sign"])
    decide(tab, 1, approved=True).shows("Done.").settled().do("validate")
    assert outline(tab) == ["Go", "output-available", "output-available", "output-denied", "Done."]
