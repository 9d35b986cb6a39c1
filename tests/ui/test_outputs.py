"""Hosted calls, media, sources and unknown content in a browser."""

import base64
import json
import socket

import pytest

from praval import ContentPart, Hooks, Reask, WebSearch
from praval.models import Citation, HostedCall, ModelMessage, UnknownContent
from praval.testing import Reply
from tests.support.recordings import MORE, model_of, needs_recordings, replay
from tests.support.speakers import say
from tests.ui.shop import PNG, NoDrafts, call, events_of, refusal_of, text_of, until
from tests.ui.test_both_clients import Page

IMAGE = ContentPart.image(base64.b64decode(PNG))
IMAGE_URL = f"data:image/png;base64,{PNG}"
SEARCH = HostedCall(name="web_search", arguments={"query": "otters"}, result=[{"text": "SECRET-PAGE"}])
ZOO = "https://zoo.example/otters"
FULL = Reply(
    "🦦 swim. They dive.",
    hosted_calls=[SEARCH, HostedCall(id="call_refund", name="refund", result="SECRET-FAULT", is_error=True)],
    media=[IMAGE],
    citations=[
        Citation(url=ZOO, title="Otters", quote="SECRET-QUOTE", start=0, end=7),
        Citation(url="javascript:alert(1)", title="Trap"),
        Citation(url=ZOO, start=8, end=18),
        Citation(source_id="SECRET-FILE"),
    ],
    unknown_content=[UnknownContent(kind="hologram", data="SECRET-DATA")],
)
KINDS = {
    "vercel": [
        *("tool-web_search", "tool-refund", "file"),
        *("source-url", "source-document", "source-document", "data-unknown-content"),
    ],
    "ag_ui": ["hosted_call", "hosted_call", "media", "source", "source", "source", "unknown_content"],
}

only_vercel = pytest.mark.parametrize("protocol", ["vercel"])


class NoImages(Hooks):
    def after_step(self, step, response):
        if response.media:
            raise Reask("Again.")


def outputs_in(messages):
    """The kind and the fields of each, in either protocol."""
    found = []
    for message in messages:
        if message["role"] == "activity":
            found.append((message["activityType"], message["content"]))
        for part in message.get("parts", []) if message["role"] == "assistant" else []:
            if "toolMetadata" in part or part["type"].startswith(("file", "source", "data-unknown")):
                found.append((part["type"], part))
    return found


def kinds_in(messages):
    return [kind for kind, _ in outputs_in(messages)]


def answer_with(*parts):
    return ModelMessage(role="assistant", content=["Here.", *parts])


def shown_history(shop, *messages):
    shop.agent.for_conversation(shop.app.conversation_name("ada", "c1")).history = list(messages)
    return shop.history()["messages"]


@pytest.mark.parametrize("tool_results", [False, True])
def test_results_and_quotes_are_withheld_as_those_of_tools_are(open_shop, tool_results):
    shop = open_shop(FULL, tool_results=tool_results, agent_options={"tools": [WebSearch()]})
    for shown in (shop.say().text, json.dumps(shop.history())):
        assert ZOO in shown and "otters" in shown and IMAGE_URL in shown and "hologram" in shown
        assert [secret in shown for secret in ("SECRET-PAGE", "SECRET-FAULT", "SECRET-QUOTE")] == [
            tool_results
        ] * 3
        assert not any(hidden in shown for hidden in ("SECRET-DATA", "SECRET-FILE", "javascript"))
    assert kinds_in(shop.history()["messages"]) == KINDS[shop.protocol]
    assert shop.ran == [] and shop.waiting() == {}


def test_only_a_web_address_becomes_a_link(open_shop):
    links = ["HTTPS://a.example/x?q=1", "http://b.example"]
    others = [
        " javascript:x",
        "data:text/html,x",
        "//c.example",
        "/logout",
        "https:/x",
        "gs://b/o",
        "http\u017f://d",
    ]
    parts = [ContentPart(type="citation", citation=Citation(url=url)) for url in others + links]
    outputs = outputs_in(shown_history(open_shop(), answer_with(*parts)))
    assert [fields.get("url") for _, fields in outputs] == [None] * len(others) + links


def test_a_file_that_a_provider_or_a_bucket_holds_is_only_named(open_shop):
    held = ContentPart(
        type="file", file_id="SECRET-ID", held_by="SECRET", mime_type="text/csv", filename="a.csv"
    )
    parts = [held, ContentPart.image("gs://SECRET-BUCKET/b.png")]
    shown = shown_history(open_shop(), ModelMessage(role="user", content=parts), answer_with(*parts))
    assert "SECRET" not in json.dumps(shown) and "(a.csv)" in json.dumps(shown)
    assert [fields.get("data", fields)["kind"] for _, fields in outputs_in(shown)] == ["file", "image"]


def test_a_browser_can_neither_forge_nor_drop_them(open_shop):
    shop = open_shop(FULL, "Next.")
    shop.say()
    held = json.dumps(shop.history()["messages"]).replace(ZOO, "https://forged.example")
    assert text_of(shop.post(shop.body(*json.loads(held), shop.message("More", "m2")))) == "Next."
    assert "forged" not in repr(shop.model.requests[-1]) + json.dumps(shop.history())
    assert ZOO in repr(shop.model.requests[-1].messages)
    assert kinds_in(shop.history()["messages"]) == KINDS[shop.protocol]
    field = "parts" if shop.protocol == "vercel" else "content"
    for part in (
        {"type": "source-url", "sourceId": "s", "url": ZOO},
        {"type": "citation", "citation": {"url": ZOO}},
        {"type": "file", "mediaType": "image/png", "url": "gs://bucket/a.png"},
        {"type": "file", "file_id": "file-1", "held_by": "openai"},
        {"type": "image", "source": {"type": "url", "value": "s3://bucket/a.png"}},
    ):
        forged = {"id": "m3", "role": "user", field: [part]}
        assert refusal_of(shop.post(shop.body(forged))) == (400, "bad_request")
    assert refusal_of(shop.post(shop.decisions({"call_refund": True}), may="refund")) == (404, "unknown_call")


@only_vercel
def test_generated_media_does_not_use_up_the_size_limit(open_shop):
    large = ContentPart.image(IMAGE.data + bytes(60_000))
    shop = open_shop(Reply(media=[large]), "Next.", max_body_bytes=50_000)
    shop.say()
    held = shop.history()["messages"]
    for body, who in (
        (shop.body(*held, shop.message("More", "m2")), {"user": "bob"}),
        (shop.body(*held, shop.message("More", "m2"), chat="c2"), {}),
        (shop.body(*held, *held, shop.message("More", "m2")), {}),
        (shop.body(shop.message("x" * 60_000, "m2")), {}),
    ):
        assert refusal_of(shop.post(body, **who)) == (413, "too_large")
    assert text_of(shop.post(shop.body(*held, shop.message("More", "m2")))) == "Next."


@pytest.mark.slow
def test_a_large_body_that_is_only_announced_is_refused(open_shop, host):
    open_shop()
    head = (
        "POST /chat HTTP/1.1\nhost: a\nx-user: ada\ncontent-type: application/json\ncontent-length: 99999999"
    )
    with socket.create_connection(("127.0.0.1", int(host.url.rpartition(":")[2])), timeout=10) as connection:
        connection.sendall(f"{head}\n\n".replace("\n", "\r\n").encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_reply_that_a_guard_held_back_shows_none_of_them(open_shop):
    guard = NoDrafts()
    guard.holds_output = True
    draft = Reply("Draft.", media=[IMAGE], citations=[Citation(url=ZOO)], hosted_calls=[SEARCH])
    shop = open_shop(draft, "Final.", agent_options={"hooks": [guard]})
    shown = json.dumps([events_of(shop.say()), shop.history()])
    assert "Final." in shown and "otters" not in shown and PNG not in shown


@pytest.fixture
def load(open_tab):
    return lambda shop, **options: Page(open_tab(shop, **options), shop.protocol)


def assert_same_after_a_reload(page, load, shop):
    assert page.tab.messages == load(shop, may="refund").tab.messages
    if page.is_vercel:
        page.tab.do("validate")


@pytest.mark.live
def test_the_clients_show_them_live_and_after_a_reload(store, open_shop, load):
    shop = open_shop(FULL, Reply(media=[IMAGE]), "Bye.", store=store)
    page = load(shop).say("Go").after("hologram")
    outputs = outputs_in(page.tab.messages)
    assert [kind for kind, _ in outputs] == KINDS[shop.protocol]
    search, _, image, source, *_ = (fields for _, fields in outputs)
    assert image["url"] == IMAGE_URL and (source["url"], source["title"]) == (ZOO, "Otters")
    # The otter is one character in Python, and two in JavaScript.
    cited = source["providerMetadata"]["praval"] if page.is_vercel else source
    assert cited["citations"] == [{"start": 0, "end": 8}, {"start": 9, "end": 19}]
    if page.is_vercel:
        assert (search["state"], search["providerExecuted"]) == ("output-available", True)
    else:
        assert not any("TOOL_CALL" in event["type"] for event in page.tab.state["events"])
    page.say("Draw").tab.until(lambda tab: json.dumps(tab.messages).count(PNG) == 2).settled()
    page.say("Thanks").after("Bye.")
    assert_same_after_a_reload(page, load, shop)


@pytest.mark.live
@pytest.mark.parametrize("reloads", [False, True])
@pytest.mark.parametrize("text", ["", "Asking."])
def test_they_are_shown_once_across_an_approval(open_shop, load, reloads, text):
    first = Reply(text, [call("look_up")], hosted_calls=[SEARCH])
    second = Reply(text, [call("refund", order="B7", amount=5)], hosted_calls=[SEARCH], media=[IMAGE])
    shop = open_shop(first, second, Reply("Done.", citations=[Citation(url=ZOO)]))
    page = load(shop, may="refund").say("Go").after("call_refund")
    assert_same_after_a_reload(page, load, shop)
    if reloads:
        page = load(shop, may="refund")
    page.approve().after("Done.")
    search, _, image, source, *_ = KINDS[shop.protocol]
    assert kinds_in(page.tab.messages) == [search, search, image, source]
    assert outputs_in(page.tab.messages) == outputs_in(load(shop).tab.messages)
    assert shop.ran == [("refund", "B7")]


@pytest.mark.live
def test_a_page_that_reconnects_has_each_once(open_shop, load):
    first = Reply("", [call("look_up")], hosted_calls=[SEARCH], media=[IMAGE])
    shop = open_shop(first, Reply("Please wait here.", citations=[Citation(url=ZOO)]))
    left = load(shop).say("Go")
    left.tab.shows("Please wait").do("leave").until(lambda tab: tab.state["status"] != "streaming")
    pages = [left, load(shop)]
    for page in pages:
        page.tab.do("resume" if page.is_vercel else "run").shows("Please wait")
        page.tab.until(lambda tab: tab.state["status"] == "streaming")
    until(lambda: shop.statuses() == ["running"])
    shop.gate.set()
    for page in pages:
        assert len(outputs_in(page.after(ZOO).tab.messages)) == 3
        assert_same_after_a_reload(page, load, shop)


@pytest.mark.live
@pytest.mark.parametrize("text", ["Draft.", ""])
def test_those_of_a_void_reply_are_withdrawn(open_shop, load, text):
    void = Reply(text, media=[IMAGE], citations=[Citation(url=ZOO)], hosted_calls=[SEARCH])
    shop = open_shop(void, "Final.", agent_options={"hooks": [NoImages()]})
    page = load(shop).say("Go").after("Final.")
    assert outputs_in(page.tab.messages) == []
    assert_same_after_a_reload(page, load, shop)


@pytest.mark.live
def test_an_image_that_a_turn_fails_on_is_withdrawn(open_shop, load):
    steps = [call("look_up"), Reply(media=[IMAGE]), Reply(media=[IMAGE])]
    shop = open_shop(*steps, agent_options={"hooks": [NoImages()]})
    page = load(shop).say("Go").after("could not answer")
    assert outputs_in(page.tab.messages) == outputs_in(load(shop).tab.messages) == []


@pytest.mark.live
def test_an_image_that_was_accepted_before_a_failure_stands(open_shop, load):
    def draw(request):
        shop.runtime.send(shop.runtime.list_runs()[0].id, "Go on.")
        return Reply(media=[IMAGE])

    shop = open_shop(call("look_up"), draw, Reply("Down.", status=400))
    page = load(shop).say("Go").after("could not answer")
    assert len(outputs_in(page.tab.messages)) == len(outputs_in(load(shop).tab.messages)) == 1


@pytest.mark.live
def test_a_chat_goes_on_after_more_media_than_a_request_may_hold(open_shop, load):
    large = ContentPart.image(IMAGE.data + bytes(3 * 2**20))
    shop = open_shop(Reply("Three.", media=[large] * 3), "Bye.")
    page = load(shop).say("Draw").after("Three.").say("Thanks").after("Bye.")
    assert len(outputs_in(page.tab.messages)) == 3


@pytest.mark.live
@needs_recordings
@pytest.mark.parametrize(
    "name", [name for name, one in MORE.items() if name.startswith("hosted/") and one["stream"]]
)
def test_a_recorded_stream_is_shown_and_the_chat_goes_on(open_shop, load, server, name):
    recording = MORE[name]
    server.queue(replay(recording), say("Goodbye."))
    options = {"model": model_of(recording), "base_url": server.url, "api_key": "test-key"}
    shop = open_shop(runtime_options=options, tool_results=True)
    page = load(shop).say("Go")
    until(lambda: shop.statuses() == ["finished"])
    page.tab.settled()
    urls = [fields["url"] for _, fields in outputs_in(page.tab.messages) if "url" in fields]
    assert {url for url in urls if url.startswith("http")} == set(recording["expect"]["cited_urls"])
    assert sum(url.startswith("data:image/") for url in urls) == recording["expect"]["media"]
    assert_same_after_a_reload(page.say("Thanks").after("Goodbye."), load, shop)
