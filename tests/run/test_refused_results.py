"""Results that no answer has followed cannot block an agent, and are not blamed for another's refusal."""

import pytest

from praval import Agent, ContentPart, errors
from praval.testing import Reply
from tests.agent.test_agent import agent_of, texts
from tests.agent.test_agent_goes_on import MINE, result
from tests.shaping.helpers import hooks
from tests.support.server import as_json
from tests.support.speakers import say
from tests.tools.test_tools import add, call

LONG = "word " * 1000
TOO_LONG = Reply("prompt is too long", status=400)


def fetch():
    return LONG


def up_to_4000_bytes(request):
    refusal = Reply("Invalid 'messages[2].content': string too long.", status=400)
    return say(refusal if len(request.body) > 4000 else "Fine")(request)


@pytest.fixture
def after_outage(server, connect):
    agent = Agent("clerk", connect(), tools=[fetch, add])
    server.queue(say(Reply(tool_calls=[call("fetch"), call("add", a=1)])), say(Reply("No", status=401)))
    with pytest.raises(errors.AuthenticationError):
        agent.chat("A")
    assert texts(agent) == ["A", "", LONG, "2"]
    return agent


def test_result_that_an_outage_left_unanswered(via, streamed, server, after_outage, caplog):
    server.default = up_to_4000_bytes
    with pytest.raises(errors.RequestRejectedError):
        if streamed:
            raise via.stream(after_outage, "B").error
        via.call(after_outage, "chat", "B")
    assert "withheld" in texts(after_outage)[2] and "keeps a note" in caplog.text
    assert via.call(after_outage, "chat", "B") == "Fine"
    assert texts(after_outage)[3:] == ["2", "B", "Fine"]


@pytest.mark.parametrize("asks_first", [False, True])
def test_result_beside_a_call_that_the_caller_answers(via, server, connect, asks_first):
    server.queue(say(Reply(tool_calls=[call("fetch"), call("mine")])))
    server.default = up_to_4000_bytes
    agent = Agent("clerk", connect(), tools=[fetch, MINE])
    (made,) = agent.generate("A").tool_calls
    with pytest.raises(errors.RequestRejectedError):
        via.call(agent, "chat", "B" if asks_first else [result(made)])
    assert via.call(agent, "chat", [result(made)]) == "Fine"
    assert "withheld" in texts(agent)[2] and texts(agent)[3:] == ["Mine", "Fine"]


def test_filter_that_refuses_a_round_which_the_caller_completes():
    made = call("mine")
    agent = agent_of([call("add", a=1), made], Reply(finish_reason="content_filter"), tools=[add, MINE])
    agent.generate("A")
    agent.generate([result(made)])
    assert "withheld" in texts(agent)[2]


def moderated(request):
    return as_json({"error": {"message": "Refused", "code": "content_filter"}}, status=400)


@pytest.mark.parametrize(
    ("message", "reply"),
    [
        (LONG * 2, say(TOO_LONG)),
        (["B", ContentPart.image(b"\x89PNG" + bytes(40))], say(Reply("Bad image", status=400))),
        ("Forbidden", moderated),
        ("Forbidden", say(Reply(finish_reason="content_filter"))),
        ("B", say(Reply("No such model", status=404))),
        ("B", say(Reply("max_tokens is too large: 99999", status=400))),
    ],
    ids=["longer", "media", "moderation", "filter", "unknown model", "setting"],
)
def test_refusal_with_another_cause_loses_nothing(server, after_outage, message, reply):
    server.queue(reply)
    with pytest.raises((errors.ProviderError, errors.IncompleteAnswerError)):
        after_outage.chat(message)
    assert texts(after_outage) == ["A", "", LONG, "2"]


def test_callers_own_long_result_loses_nothing():
    made = call("mine")
    agent = agent_of([call("fetch"), made], TOO_LONG, tools=[fetch, MINE])
    agent.generate("A")
    with pytest.raises(errors.ProviderError):
        agent.chat([result(made, LONG * 2)])
    assert texts(agent) == ["A", "", LONG]


def test_result_that_the_model_has_answered_stays(server, after_outage):
    server.queue(say("Fine"), say(TOO_LONG))
    after_outage.chat("B")
    with pytest.raises(errors.ContextWindowError):
        after_outage.chat("C")
    assert texts(after_outage) == ["A", "", LONG, "2", "B", "Fine"]


def test_a_gateway_that_refuses_the_default_cache_mark_is_asked_without_it(via, server, connect):
    replies = [Reply(tool_calls=[call("add", a=1)]), "Fine"]

    def gateway(request):
        refusal = Reply("cache_control: Extra inputs are not permitted", status=400)
        return say(refusal if b"cache_control" in request.body else replies.pop(0))(request)

    server.default = gateway
    runtime = connect("anthropic:claude-sonnet-5-6")
    response = via.invoke(runtime, tools=[add])
    assert (response.content, response.downgrades, len(server.requests)) == ("Fine", [], 3)
    with pytest.raises(errors.RequestRejectedError):
        via.invoke(runtime, tools=[add], prompt_cache=True)


def test_a_repair_spares_later_media_when_a_hook_shortens_the_history(via, server, connect):
    def photo():
        return ContentPart.image(b"\x89PNG\r\n\x1a\n....")

    def latest_round(step):
        messages = step.request.messages
        return step.replace(messages=[messages[0], *messages[1:][-2:]])

    rounds = [say(Reply(tool_calls=[call("photo")])) for _ in range(2)]
    server.queue(rounds[0], say(Reply("Could not process image", status=400)), rounds[1], say("Fine"))
    via.invoke(connect("anthropic:claude-sonnet-5-6"), tools=[photo], hooks=[hooks(before_step=latest_round)])
    assert [b"base64" in request.body for request in server.requests] == [False, True, False, True]
