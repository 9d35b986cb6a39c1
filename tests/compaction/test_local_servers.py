"""Servers that answer a prompt which does not fit, where others refuse it."""

import json

import pytest

from praval import Agent, Compaction, errors
from praval.testing import Reply
from tests.cli.test_cli import praval
from tests.compaction.models import is_for_a_summary, summary_of
from tests.compaction.test_agents import marks_in, said
from tests.support.interfaces import SYNC
from tests.support.server import Response, sse
from tests.support.speakers import chat_chunk, say
from tests.support.strict import StrictService
from tests.support.strict.windows import tokens_in

WINDOW = 1024
ANSWER = "That is noted. " * 25


class Forgetful:
    """As Ollama's /v1 does, it drops the oldest messages until the rest fit, and then cuts the text."""

    def __call__(self, request):
        messages = request.json["messages"]
        while len(messages) > 1 and tokens_in(json.dumps(messages)) > WINDOW:
            del messages[0]
        prompt = json.dumps(messages)
        return say(Reply(summary_of(prompt), input_tokens=min(tokens_in(prompt), WINDOW)))(request)


def cramped(request):
    """As Ollama's own API and llama-server do, it stops an answer that has filled the window."""
    prompt = json.dumps(request.json["messages"])
    tokens = tokens_in(prompt)
    if is_for_a_summary(prompt):
        return say(Reply(summary_of(prompt), input_tokens=tokens))(request)
    if tokens + 250 <= WINDOW:
        return say(Reply(ANSWER, input_tokens=tokens, output_tokens=250))(request)
    return say(Reply("That", finish_reason="length", input_tokens=tokens, output_tokens=WINDOW - tokens))(
        request
    )


def test_an_answer_to_a_prompt_that_was_cut_silently_is_asked_for_again(server, connect, via):
    server.default = Forgetful()
    agent = Agent("clerk", connect("openai-compatible:smol"), compaction=Compaction())
    turns = [via.stream(agent, said(number)) for number in range(16)]
    assert [marks_in(turn.response.content) for turn in turns] == [set(range(n + 1)) for n in range(16)]
    (redone,) = [turn for turn in turns if turn.of("retry")]
    assert redone.of("retry")[0].kind == "reask" and redone.of("compaction")[0].reason == "overflow"
    assert len(redone.response.attempts) >= 3 and len(agent.history) == 32


def test_a_task_that_is_cut_silently_is_an_error(server, connect):
    server.default = Forgetful()
    with pytest.raises(errors.ContextWindowError, match="read only 1,024 tokens"):
        connect("openai-compatible:smol").invoke("word " * 5000, compaction=Compaction())
    assert len(server.requests) == 1


def test_text_that_has_few_tokens_is_not_taken_for_a_cut(server, connect):
    server.queue(say(Reply("One", input_tokens=300)), say(Reply("Two", input_tokens=340)))
    agent = Agent("clerk", connect("ollama:smol"), compaction=Compaction())
    assert [agent.chat("word " * 250), agent.chat("Results\n" + "=" * 4000)] == ["One", "Two"]


def test_text_before_an_overflow_in_a_stream_is_void(server, connect):
    overflow = sse({"error": {"code": 500, "message": "Context size has been exceeded."}})
    server.queue(Response([chat_chunk("Half an answer"), overflow]))
    server.default = say("Whole.")
    history = [{"role": role, "content": said(0)} for role in ["user", "assistant"] * 8 + ["user"]]
    streamed = SYNC.stream(connect("llama-cpp:smol"), history, compaction=Compaction())
    assert streamed.kinds[:4] == ["start", "delta", "retry", "compaction"]
    assert streamed.response.content == "Whole."


def test_an_answer_that_fills_the_window_is_asked_for_again(server, connect, via):
    server.default = cramped
    agent = Agent("clerk", connect("ollama:smol"), compaction=Compaction(at=0.7))
    turns = [via.stream(agent, said(number)) for number in range(12)]
    assert {turn.response.content for turn in turns} == {ANSWER}
    (redone,) = [turn for turn in turns if turn.of("retry")]
    assert redone.of("compaction")[0].window == WINDOW


def test_an_answer_that_no_compaction_would_help_stays_cut(server, connect):
    server.default = say(Reply("On and on", finish_reason="length", input_tokens=30, output_tokens=994))
    assert connect("ollama:smol").invoke("Go on.", compaction=Compaction()).finish_reason == "length"
    assert len(server.requests) == 1


def test_chat_compacts_by_itself_and_says_so(server):
    server.default = StrictService("llama-cpp", then=lambda sent: "Noted.", window=WINDOW)
    typed = "".join(f"{said(number)}\n" for number in range(14))
    status, output, notes = praval(
        "chat", "-m", "llama-cpp:smol", "--base-url", server.url, stdin=typed.encode()
    )
    assert (status, output) == (0, "Noted.\n" * 14)
    assert "[compacted: summarised" in notes and "praval:" not in notes
