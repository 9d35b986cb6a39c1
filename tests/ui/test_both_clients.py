"""Turns that go wrong or are changed from outside, as both real clients show them, live and on reload."""

import json

import pytest
from pydantic import BaseModel

from praval import Hooks, Reask, Stop, ToolSpec
from praval.errors import InterventionRequired
from praval.testing import Reply
from tests.ui import test_ag_ui_client as ag_ui
from tests.ui import test_vercel_client as vercel
from tests.ui.shop import NoDrafts, call, until

pytestmark = pytest.mark.live


class Page:
    """The same few actions on either client."""

    def __init__(self, tab, protocol):
        self.tab = tab
        self.is_vercel = protocol == "vercel"

    def say(self, text):
        if self.is_vercel:
            self.tab.do("send", {"id": text, "role": "user", "parts": [{"type": "text", "text": text}]})
        else:
            ag_ui.say(self.tab, text, text)
        return self

    def try_again(self):
        self.tab.do("regenerate" if self.is_vercel else "run")
        return self

    def approve(self):
        if self.is_vercel:
            vercel.decide(self.tab, -1, approved=True)
        else:
            if not self.tab.state["interrupts"]:  # A page that has just loaded must rejoin first.
                self.tab.do("run").settled()
            self.tab.do("run", {"resume": ag_ui.answers(self.tab, approved=True)})
        return self

    def after(self, text):
        self.tab.shows(text).until(lambda tab: tab.state["status"] in ("ready", "error"))
        return self

    def outline(self):
        if not self.is_vercel:
            calls = {"look_up", "refund", "outside"}
            return [shown for shown in ag_ui.outline(self.tab) if shown not in calls]
        outcomes = {"output-available": "done", "output-error": "failed"}
        return [outcomes.get(shown, shown) for shown in vercel.outline(self.tab)]


@pytest.fixture
def load(open_tab):
    return lambda shop, **options: Page(open_tab(shop, **options), shop.protocol)


class Count(BaseModel):
    count: int


@pytest.mark.parametrize(
    ("replies", "options"),
    [
        ([Reply("Half an", cut=True, delay=0.1)], {}),
        (["Draft one", "Draft two"], {"hooks": [NoDrafts()]}),
        (["Draft one", Reply("Draft two", [call("refund")])], {"hooks": [NoDrafts()]}),
        (["No JSON", "None again"], {"response_schema": Count}),
        ([Reply("Once more", [call("look_up", "call_2")])], {"max_tool_rounds": 1}),
    ],
    ids=["cut", "guard", "guard_and_call", "schema", "rounds"],
)
def test_the_reply_that_a_turn_fails_on_is_withdrawn_and_asked_for_again(open_shop, load, replies, options):
    shop = open_shop(call("look_up"), *replies, '{"count":1}', agent_options=options)
    page = load(shop).say("Go").after("could not answer")
    assert page.outline() == load(shop).outline() == ["Go", "done"]
    assert page.try_again().after("count").outline() == ["Go", "done", '{"count":1}']


def test_a_reply_that_was_accepted_before_a_failure_stands(open_shop, load):
    shop = open_shop(call("look_up"), "Please wait here.", Reply("Down.", status=400))
    page = load(shop).say("Go")
    page.tab.shows("Please wait")
    shop.runtime.send(shop.runtime.list_runs()[0].id, "SECRET-NOTE")
    shop.gate.set()
    page.after("could not answer")
    assert page.outline() == load(shop).outline() == ["Go", "done", "Please wait here."]


def test_the_calls_of_a_reply_that_a_hook_stopped_are_not_shown(open_shop, load):
    class Stopper(Hooks):
        def after_step(self, step, response):
            raise Stop("SECRET-STOP")

    shop = open_shop(Reply("Paying.", [call("refund")]), agent_options={"hooks": [Stopper()]})
    assert load(shop).say("Go").after("Paying.").outline() == load(shop).outline() == ["Go", "Paying."]


def test_a_call_that_nobody_answered_never_becomes_a_success(open_shop, load):
    outside = ToolSpec(name="outside", description="Elsewhere.", parameters={"type": "object"})
    shop = open_shop(call("outside"), "Next.", agent_options={"tools": [outside]})
    page = load(shop).say("Go").after("turn ended").say("More").after("Next.")
    assert page.outline() == load(shop).outline() == ["Go", "failed", "More", "Next."]


@pytest.mark.parametrize("stream_is_open", [True, False])
def test_a_supervisors_edit_is_shown(open_shop, load, stream_is_open):
    others = [] if stream_is_open else [call("close_account")]
    shop = open_shop([call("refund", order="WRITTEN"), *others], "Done.")
    page = load(shop, may="close_account", sharedApprovals=True).say("Go")
    page.tab.shows("mayApprove")
    if not stream_is_open:
        page.tab.settled()
    shop.runtime.approve(shop.waiting()["refund"], arguments={"order": "EDITED"})
    if not stream_is_open:
        page.approve()
    for tab in (page.after("Done.").tab, load(shop).tab):
        assert "EDITED" in json.dumps(tab.messages)
        assert "WRITTEN" not in json.dumps(tab.messages)
        if page.is_vercel:
            tab.do("validate")


def test_an_earlier_turn_that_retry_has_revived_can_be_approved(open_shop, load, host):
    shop = open_shop(call("look_up"), Reply("Down.", status=400), "Two.", call("refund"), "Late.")
    load(shop).say("A").after("could not answer").say("B").after("Two.")
    host.portal.call(shop.app.worker.retry, shop.runtime.list_runs(status="failed")[0].id)
    until(lambda: shop.statuses() == ["finished", "paused"])
    assert shop.say("C", "C").json()["code"] == "turn_unfinished"
    page = load(shop, may="refund").approve().after("Late.")
    assert page.outline() == ["B", "Two.", "A", "done", "done", "Late."]


def test_a_greeting_and_a_turn_that_the_apps_own_code_began(open_shop, load):
    shop = open_shop(call("refund"), "Done.", "Bye.")
    agent = shop.agent.for_conversation(shop.app.conversation_name("ada", "c1"))
    agent.history = [{"role": "assistant", "content": "Welcome."}]
    prompt = [{"role": "system", "content": "SECRET-NOTE"}, {"role": "user", "content": "Go"}]
    run_id = "SECRET:" + "x" * 70
    with pytest.raises(InterventionRequired):
        agent.generate(prompt, run_id=run_id)
    assert "SECRET" not in json.dumps(shop.history())
    page = load(shop, may="refund").approve()
    until(lambda: not shop.waiting())
    agent.resume(run_id)
    page.after("Done.").say("Thanks").after("Bye.")
    assert page.outline() == load(shop).outline() == ["Welcome.", "Go", "done", "Done.", "Thanks", "Bye."]


def test_replies_that_show_no_text_between_reasks(open_shop, load):
    class Picky(Hooks):
        def after_step(self, step, response):
            if response.reasoning == "Bad.":
                raise Reask("Again.")
            if not response.content:
                shop.runtime.send(shop.runtime.list_runs()[0].id, "Go on.")

    steps = [Reply(reasoning="Bad."), Reply(""), Reply(reasoning="Good."), "Done."]
    shop = open_shop(*steps, agent_options={"hooks": [Picky()]}, reasoning=True)
    page = load(shop).say("Go").after("Done.")
    assert page.outline() == ["Go", "Good.", "Done."]
    assert page.tab.messages == load(shop).tab.messages
