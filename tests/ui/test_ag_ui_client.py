"""AG-UI's own `HttpAgent`, which checks the order and the fields of every event, against uvicorn."""

import pytest

from praval import ToolPolicy
from praval.testing import Reply
from tests.ui.shop import PNG, NoDrafts, call, until
from tests.ui.test_vercel_client import delegate_to_clerk

pytestmark = pytest.mark.live


@pytest.fixture
def protocol():
    return "ag_ui"


def say(tab, content, id="m1", **parameters):
    return tab.do("add", {"id": id, "role": "user", "content": content}).do("run", parameters)


def answers(tab, status="resolved", **payload):
    entry = {"status": status, "payload": payload} if payload else {"status": status}
    return [entry | {"interruptId": interrupt["id"]} for interrupt in tab.state["interrupts"]]


def outline(tab):
    """The texts, the names of the calls, and their outcomes."""
    shown = []
    for message in tab.messages:
        if message["role"] == "tool":
            shown.append(message["metadata"]["outcome"])
        elif message.get("content"):
            shown.append(message["content"])
        shown += [made["function"]["name"] for made in message.get("toolCalls", [])]
    return shown


def custom(tab, name):
    return [event["value"] for event in tab.state["events"] if event.get("name") == name]


def test_a_reload_shows_what_the_stream_did(store, open_shop, open_tab):
    calls = [call("look_up"), call("look_up", "call_2", order="lost")]
    steps = [Reply("Looking.", calls, "Hmm."), "Found it.", "A chart."]
    shop = open_shop(*steps, store=store, tool_results=True, reasoning=True)
    tab = say(open_tab(shop), "Where?").settled()
    assert outline(tab)[:5] == ["Where?", "Hmm.", "Looking.", "look_up", "look_up"]
    assert sorted(outline(tab)[5:]) == ["Found it.", "done", "failed"]
    chart = {"type": "image", "source": {"type": "data", "value": PNG, "mimeType": "image/png"}}
    say(tab, [{"type": "text", "text": "And this?"}, chart], "m2").settled()
    assert shop.model.requests[-1].messages[-1].media[0].mime_type == "image/png"

    def by_id(tab):  # Results come in the order in which their tools end.
        return {message["id"]: message for message in tab.messages}

    assert by_id(open_tab(shop)) == by_id(tab)
    assert by_id(open_tab(shop, messages=[]).do("run").settled()) == by_id(tab)


@pytest.mark.parametrize("reloads", [False, True])
@pytest.mark.parametrize(
    ("answer", "outcome"),
    [({"approved": True}, "done"), ({"approved": False}, "rejected"), ({"status": "cancelled"}, "rejected")],
)
def test_an_interrupt(store, open_shop, open_tab, answer, outcome, reloads):
    steps = [call("look_up"), Reply("Asking.", [call("refund")], "Hmm."), "Done."]
    shop = open_shop(*steps, store=store, reasoning=True)
    tab = say(open_tab(shop, may="refund"), "Refund").settled()
    if reloads:
        tab = open_tab(shop, may="refund").do("run").settled()
    [interrupt] = tab.state["interrupts"]
    assert interrupt["toolCallId"] == "m1:call_refund"
    assert interrupt["metadata"] == {"toolName": "refund", "arguments": {"order": "B7", "amount": 5}}
    tab.do("run", {"resume": answers(tab, **answer)}).settled()
    expected = ["Refund", "look_up", "done", "Hmm.", "Asking.", "refund", outcome, "Done."]
    assert outline(tab) == outline(open_tab(shop)) == expected
    assert tab.state["interrupts"] == []
    assert len(shop.ran) == (outcome == "done")


def test_edited_arguments_are_refused(open_shop, open_tab):
    shop = open_shop(call("refund"))
    tab = say(open_tab(shop, may="refund"), "Refund").settled()
    tab.do("run", {"resume": answers(tab, approved=True, editedArgs={"order": "ALL"})}).settled("error")
    assert "HTTP 400" in tab.state["error"]
    assert list(shop.waiting()) == ["refund"]


def test_a_visitor_who_may_not_approve_sees_the_run_go_on(open_shop, open_tab):
    shop = open_shop([call("refund"), call("close_account")], "Done.")
    tab = say(open_tab(shop, may="refund"), "Go").settled()
    assert [interrupt["toolCallId"] for interrupt in tab.state["interrupts"]] == ["m1:call_refund"]
    tab.do("run", {"resume": answers(tab, approved=True)})
    tab.until(lambda tab: len(custom(tab, "tool_waiting")) == 2)
    assert custom(tab, "tool_waiting")[-1]["toolName"] == "close_account"
    shop.runtime.reject(shop.waiting()["close_account"])
    assert sorted(outline(tab.settled())) == ["Done.", "Go", "close_account", "done", "refund", "rejected"]


def test_an_interrupt_inside_a_tool(open_shop, open_tab):
    shop = open_shop(call("delegate", "call_0"), "Done.", agent_options={"tools": [delegate_to_clerk()]})
    tab = say(open_tab(shop, may="pay"), "Go").settled()
    tab.do("run", {"resume": answers(tab, approved=True)}).settled()
    assert outline(tab) == ["Go", "delegate", "pay", "done", "done", "Done."]


def test_an_interrupt_that_has_expired_is_cancelled(open_shop, open_tab):
    options = {"tool_policy": ToolPolicy(approval_timeout=0.5)}
    shop = open_shop(call("refund"), "Too late.", runtime_options=options)
    tab = say(open_tab(shop, may="refund"), "Go").shows("expiresAt").settled()
    until(lambda: shop.statuses() == ["finished"])
    tab.do("run", {"resume": answers(tab, "cancelled")}).settled()
    assert outline(tab) == ["Go", "refund", "rejected", "Too late."]


def test_a_new_message_after_a_cancel_in_a_pause(open_shop, open_tab):
    shop = open_shop(call("refund"), "Fine.")
    tab = say(open_tab(shop, may="refund"), "Refund").settled()
    say(tab, "Never mind", "m2", resume=answers(tab, "cancelled")).settled("error")
    assert "turn_unfinished" in tab.state["error"]
    assert list(shop.waiting()) == ["refund"]
    shop.cancel()
    tab.do("run", {"resume": answers(tab, "cancelled")}).settled()
    assert outline(tab)[-2:] == ["Never mind", "Fine."]


def test_another_run_rejoins_an_answer(store, open_shop, open_tab):
    steps = [Reply("Looking.", [call("look_up")]), Reply("Please wait for it.", reasoning="Hmm.")]
    shop = open_shop(*steps, store=store, reasoning=True)
    first = say(open_tab(shop), "Go").shows("Please wait").do("leave")
    first.until(lambda tab: tab.state["status"] != "streaming").do("run")
    reloaded = open_tab(shop).do("run").shows("Please wait")
    shop.gate.set()
    for tab in (first, reloaded):
        assert outline(tab.settled()) == ["Go", "Looking.", "look_up", "done", "Hmm.", "Please wait for it."]


@pytest.mark.parametrize("reasoning", [False, True])
def test_void_text_is_withdrawn(open_shop, open_tab, reasoning):
    steps = ["Hello.", call("look_up"), Reply("Draft wait more", reasoning="Bad."), "Final."]
    shop = open_shop(*steps, agent_options={"hooks": [NoDrafts()]}, reasoning=reasoning)
    tab = say(say(open_tab(shop), "Hi").settled(), "Go", "m2").shows("Draft wait")
    shop.gate.set()
    assert (
        outline(tab.settled())
        == outline(open_tab(shop))
        == ["Hi", "Hello.", "Go", "look_up", "done", "Final."]
    )


def test_progress(open_shop, open_tab):
    shop = open_shop(call("pack"), "Done.")
    tab = say(open_tab(shop), "Go").shows("packed")
    shop.gate.set()
    progress = {"toolCallId": "m1:call_pack", "toolName": "pack", "value": {"packed": 1}}
    assert custom(tab.settled(), "tool_progress")[0] == progress


def test_a_cancel_in_mid_answer_leaves_no_message_open(open_shop, open_tab):
    shop = open_shop("Please wait for it.")
    tab = say(open_tab(shop), "Go").shows("Please wait")
    shop.cancel()
    assert tab.settled().state["events"][-1]["outcome"] == {"type": "cancelled"}


def test_a_failure_and_a_second_try(open_shop, open_tab):
    shop = open_shop(Reply("Half an", cut=True), "Whole.")
    tab = say(open_tab(shop), "Go").shows("RUN_ERROR").until(lambda tab: tab.state["status"] != "streaming")
    assert tab.state["events"][-1]["code"] == "failed"
    tab.do("run").shows("Whole.")
    assert outline(tab.settled()) == ["Go", "Whole."]


def test_a_failure_after_an_approval_and_a_second_try(open_shop, open_tab):
    shop = open_shop(call("refund"), Reply("Down.", status=500), "Whole.")
    tab = say(open_tab(shop, may="refund"), "Go").settled()
    tab.do("run", {"resume": answers(tab, approved=True)}).shows("RUN_ERROR").settled()
    tab.do("run", {"resume": answers(tab, approved=True)}).shows("Whole.").settled()
    assert outline(tab) == ["Go", "refund", "done", "Whole."]
    assert len(shop.ran) == 1


def test_a_call_id_that_returns_after_a_trim_is_another_call(open_shop, open_tab):
    shop = open_shop(call("look_up", "call_0"), "One.", "Two.", call("pack", "call_0"), "Three.")
    shop.gate.set()
    tab = say(say(open_tab(shop), "A").settled(), "B", "m2").settled()
    shop.agent.for_conversation(shop.app.conversation_name("ada", "c1")).trim(1)
    say(tab, "C", "m3").settled()
    assert outline(tab) == ["A", "look_up", "done", "One.", "B", "Two.", "C", "pack", "done", "Three."]
