"""Replies as gateways bend them: a whole answer is read, and a cut one never passes as whole."""

import json

import pytest

from praval import Retry, ToolSpec, errors
from tests.support.interfaces import SYNC
from tests.support.server import Response, as_json, sse

ONCE = Retry(attempts=1)
DONE = "[DONE]"
CHAT = "openai-chat:test"
RESPONSES = "openai:test"
MESSAGES = "anthropic:test"
GEMINI = "gemini:test"
COHERE = "cohere:test"


def whole(message=None, finish=None, **fields):
    return {"choices": [{"message": message or {"content": "Hello"}, "finish_reason": finish}], **fields}


def chunk(finish=None, **choice):
    return {"choices": [{"finish_reason": finish, **choice}]}


def text(piece, finish=None):
    return chunk(finish, delta={"content": piece})


def calls(arguments):
    return {"tool_calls": [{"index": 0, "id": "c", "function": {"name": "f", "arguments": arguments}}]}


def event(kind, **fields):
    return {"type": kind, **fields}


COUNTS = {"prompt_tokens": 3, "completion_tokens": 2}
TOKENS = {"input_tokens": 3, "output_tokens": 2}
ZEROS = {"input_tokens": 0, "output_tokens": 0}
AT_LIMIT = {"input_tokens": 3, "output_tokens": 50}
BLANK_CALL = {"tool_calls": [{"id": "", "function": {"name": "", "arguments": ""}}]}

SAID = {"type": "message", "content": [{"type": "output_text", "text": "Hello"}]}
SAYING = [event("response.output_item.added", item={}), event("response.output_text.delta", delta="Hello")]
SAID_IT = [*SAYING, event("response.output_item.done", item=SAID, output_index=0)]
CALLING = event("response.output_item.added", item={"type": "function_call", "name": "f"}, output_index=0)

BLOCK = [{"type": "text", "text": "Hello"}]
START = event("message_start", message={"usage": {"input_tokens": 3, "output_tokens": 1}})
OPEN = event("content_block_start", index=0, content_block={"type": "text", "text": None})
HELLO = event("content_block_delta", index=0, delta={"type": "text_delta", "text": "Hello"})
CLOSE = event("content_block_stop", index=0)
STOP = event("message_stop")


def stopped(reason, **fields):
    return event("message_delta", delta={"stop_reason": reason}, **fields)


def candidate(finish=None, **part):
    return {"candidates": [{"content": {"parts": [{"text": "Hello", **part}]}, "finishReason": finish}]}


def arguments(written):
    return event("response.function_call_arguments.delta", output_index=0, delta=written)


def verdict(filtered):
    return {"hate": {"filtered": filtered}}


COHERE_HELLO = event("content-delta", delta={"message": {"content": {"text": "Hello"}}})

WHOLE = {
    "no reason and no usage": (CHAT, whole()),
    "null usage": (CHAT, whole(usage=None)),
    **{f"the reason {word}": (CHAT, whole(finish=word)) for word in ("Stop", "COMPLETE", "end-turn", "null")},
    "unreadable usage": (CHAT, whole(finish="stop", usage={"prompt_tokens": "n/a"})),
    "usage that is no object": (CHAT, whole(finish="stop", usage=[3])),
    "delta for message": (CHAT, text("Hello", "stop")),
    "null fields": (CHAT, whole({"content": "Hello", "tool_calls": None, "reasoning": None}, "stop")),
    "a blank call": (CHAT, whole({"content": "Hello", **BLANK_CALL}, "stop")),
    "the marker alone": (CHAT, [text("Hello"), DONE]),
    "a ping before the marker": (CHAT, [text("Hello"), event("ping"), {}, {"choices": [], "id": "r"}, DONE]),
    "a stray event before a reason": (CHAT, [text("Hello"), event("status", message="Busy"), chunk("stop")]),
    "a part with no type": (CHAT, whole({"content": [{"text": "Hello"}]}, "stop")),
    "an upstream's unknown word": (CHAT, [text("Hello"), chunk("stop", native_finish_reason="fertig")]),
    "a filter that let it pass": (CHAT, [text("Hello"), chunk(content_filter_results=verdict(False)), DONE]),
    "null as a word": (CHAT, [text("Hel", "null"), text("lo", "stop")]),
    "an index as text": (CHAT, [chunk("stop", index="0", delta={"content": "Hello"})]),
    "one message": (CHAT, [whole(finish="stop")]),
    "a message beside each delta": (
        CHAT,
        [text("Hel"), chunk(delta={"content": "lo"}, message={"content": "Hello"}), whole(finish="stop")],
    ),
    "a message that repeats the deltas": (CHAT, [text("Hello"), whole(finish="stop")]),
    "no status": (RESPONSES, {"output": [SAID]}),
    "a gateway that counts nothing": (RESPONSES, {"id": "resp_a7", "output": [SAID], "usage": ZEROS}),
    "a status in capitals": (RESPONSES, {"status": "COMPLETED", "output": [SAID]}),
    "content as a string": (RESPONSES, {"status": "completed", "output": [SAID | {"content": "Hello"}]}),
    "OpenAI's answer at the limit": (RESPONSES, {"output": [SAID], "usage": AT_LIMIT, "billing": {}}),
    "response.done": (RESPONSES, [*SAID_IT, event("response.done", response={"status": "completed"})]),
    "a bare last event": (RESPONSES, [*SAYING, event("response.completed")]),
    "a stale status": (
        RESPONSES,
        [*SAID_IT, event("response.completed", response={"status": "in_progress"})],
    ),
    "the marker after whole items": (RESPONSES, [*SAID_IT, DONE]),
    "a response as one event": (RESPONSES, [{"object": "response", "output": [SAID]}, DONE]),
    "a message as one event": (MESSAGES, [event("message", content=BLOCK, stop_reason="end_turn")]),
    "a whole message_start": (
        MESSAGES,
        [event("message_start", message={"content": BLOCK, "stop_reason": "end_turn"}), STOP],
    ),
    "Cohere's as one event": (COHERE, [{"message": {"content": BLOCK}, "finish_reason": "COMPLETE"}]),
    "no stop reason": (MESSAGES, {"content": BLOCK, "stop_reason": None, "usage": TOKENS}),
    "Chat's reason": (MESSAGES, {"content": "Hello", "stop_reason": "stop"}),
    "no message_stop": (MESSAGES, [START, OPEN, HELLO, CLOSE, stopped("end_turn", usage=TOKENS)]),
    "no message_delta": (MESSAGES, [START, OPEN, HELLO, CLOSE, STOP]),
    "no block start": (MESSAGES, [HELLO, stopped("end_turn"), STOP]),
    "no finishReason": (GEMINI, candidate()),
    "lower case and null": (GEMINI, candidate("stop", thoughtSignature=None, functionCall=None)),
    "a reason still to come": (GEMINI, [candidate("FINISH_REASON_UNSPECIFIED"), candidate("STOP", text="")]),
    "the marker after parts": (GEMINI, [candidate(), DONE]),
    "no finish_reason": (COHERE, {"message": {"content": BLOCK}}),
    "a bare end": (COHERE, [event("content-start"), COHERE_HELLO, event("message-end")]),
}

CUT = {
    "zeros for counts": (CHAT, whole(usage=dict.fromkeys(COUNTS, 0))),
    "no reason at the limit": (CHAT, whole(usage={"prompt_tokens": 3, "completion_tokens": 50})),
    "half a call": (CHAT, whole(calls('{"a": '), usage=COUNTS)),
    "a reason in capitals": (CHAT, whole(finish="MAX_TOKENS")),
    "an error in capitals": (CHAT, whole(finish="ERROR")),
    "the upstream's reason": (CHAT, chunk("tool_calls", message=calls("{}"), native_finish_reason="length")),
    "only the marker": (CHAT, [text(""), DONE]),
    "only a call's name": (CHAT, [chunk(delta=calls("")), DONE]),
    "only reasoning": (CHAT, [chunk(delta={"reasoning": "Hm"}), DONE]),
    "usage in every chunk": (CHAT, [text("Hel") | {"usage": COUNTS}]),
    "usage in the middle": (CHAT, [text("H"), {"choices": [], "usage": COUNTS}, text("el")]),
    "usage and no marker": (CHAT, [text("Hel"), {"choices": [], "usage": COUNTS}]),
    "a lone chunk": (CHAT, text("Hel")),
    "a lone chunk with a message": (CHAT, whole(object="chat.completion.chunk")),
    "as many pieces as the limit": (CHAT, [*[text("a")] * 50, DONE]),
    "as much text as the limit": (CHAT, whole({"content": "word " * 50})),
    "null as the last word": (CHAT, [text("Hel", "null")]),
    "Groq over capacity": (CHAT, [text("Hel"), {"x_groq": {"error": "over_capacity"}}, DONE]),
    "the marker inside an item": (RESPONSES, [*SAYING, DONE]),
    "no status at the limit": (RESPONSES, {"output": [SAID | {"content": "word " * 50}]}),
    "whole items and no end": (RESPONSES, SAID_IT),
    "done but incomplete": (RESPONSES, [*SAID_IT, event("response.done", response={"status": "incomplete"})]),
    "an incomplete message": (
        RESPONSES,
        {"status": "completed", "output": [SAID | {"status": "incomplete"}]},
    ),
    "a local server at the limit": (RESPONSES, {"status": "completed", "output": [SAID], "usage": AT_LIMIT}),
    "Ollama giving up": (
        RESPONSES,
        {"id": "resp_3324", "status": "completed", "output": [SAID], "usage": ZEROS},
    ),
    "half the arguments": (RESPONSES, [CALLING, arguments('{"a": '), event("response.completed")]),
    "message_stop inside a block": (MESSAGES, [START, OPEN, HELLO, STOP]),
    "a closed block and no end": (MESSAGES, [START, OPEN, HELLO, CLOSE]),
    "no reason and no output": (MESSAGES, {"content": BLOCK, "usage": ZEROS}),
    "no stop reason at the limit": (MESSAGES, {"content": BLOCK, "usage": AT_LIMIT}),
    "a second stop reason": (MESSAGES, [OPEN, HELLO, stopped("max_tokens"), stopped("end_turn"), STOP]),
    "no finishReason at the limit": (GEMINI, candidate() | {"usageMetadata": {"candidatesTokenCount": 50}}),
    "a second finishReason": (GEMINI, [candidate("MAX_TOKENS"), candidate("STOP", text="")]),
    "an end with an error": (COHERE, [COHERE_HELLO, event("message-end", delta={"error": "Lost"})]),
}

CALLS = {
    "no reason": (CHAT, [chunk(delta=calls('{"a": 1}')), DONE]),
    "the older form": (
        CHAT,
        whole({"function_call": {"name": "f", "arguments": '{"a": 1}'}}, "function_call"),
    ),
    "a second choice": (
        CHAT,
        {"choices": [*whole(finish="tool_calls")["choices"], {"message": calls('{"a": 1}')}]},
    ),
    "a repeated message": (CHAT, [chunk(delta=calls('{"a": 1}')), whole(calls('{"a": 1}'), "tool_calls")]),
    "an item that is never done": (RESPONSES, [CALLING, arguments('{"a": 1}'), event("response.completed")]),
    "an object for arguments": (
        RESPONSES,
        {"output": [{"type": "function_call", "name": "f", "arguments": {"a": 1}}]},
    ),
    "text for an input": (MESSAGES, {"content": [{"type": "tool_use", "name": "f", "input": '{"a": 1}'}]}),
}


@pytest.fixture
def ask(server, connect):
    """A list is sent as a stream, and an object as a whole reply."""

    def ask(model, reply, via=SYNC, end="clean", **fields):
        streamed = isinstance(reply, list)
        server.queue(Response([sse(one) for one in reply], end=end) if streamed else as_json(reply))
        return via.answer(connect(model, retry=ONCE), streamed, max_output_tokens=50, **fields)

    return ask


@pytest.mark.parametrize(("model", "reply"), WHOLE.values(), ids=WHOLE)
def test_whole_answer_is_read(ask, model, reply):
    response = ask(model, reply)
    assert (response.content, response.finish_reason) == ("Hello", "stop")


@pytest.mark.parametrize(("model", "reply"), CUT.values(), ids=CUT)
def test_cut_answer_does_not_pass(ask, model, reply):
    try:
        response = ask(model, reply)
    except errors.ProviderError as error:
        response = error.partial
    assert response.finish_reason in ("length", "incomplete", "other")
    assert not any(message.tool_calls for message in response.messages)


@pytest.mark.parametrize(("model", "reply"), CALLS.values(), ids=CALLS)
def test_call_is_read_once(ask, model, reply):
    response = ask(model, reply, tools=[ToolSpec("f", "Do it.", {"type": "object", "properties": {}})])
    assert [(call.name, call.arguments) for call in response.tool_calls] == [("f", {"a": 1})]
    assert response.finish_reason == "tool_calls"


@pytest.mark.parametrize(("end", "last"), [("drop", []), ("hang", [event("ping")])])
def test_stop_reason_ends_a_turn_whose_last_event_is_lost(ask, via, end, last):
    response = ask(MESSAGES, [START, OPEN, HELLO, CLOSE, stopped("end_turn", usage=TOKENS), *last], via, end)
    assert (response.content, response.usage.total_tokens, response.usage.complete) == ("Hello", 5, True)


@pytest.mark.parametrize(
    ("model", "reply"),
    [
        (CHAT, whole(finish="stop", usage={"prompt_tokens": "3", "completion_tokens": "2.0"})),
        (CHAT, whole(finish="stop", usage=TOKENS)),
        (CHAT, [chunk("stop", delta={"content": "Hello"}, usage=COUNTS)]),
        (RESPONSES, {"status": "completed", "output": [SAID], "usage": COUNTS}),
        (MESSAGES, [START, OPEN, HELLO, stopped("end_turn", usage=TOKENS | {"input_tokens": 0}), STOP]),
    ],
)
def test_usage_in_other_forms(ask, model, reply):
    usage = ask(model, reply).usage
    assert (usage.input_tokens, usage.output_tokens, usage.complete) == (3, 2, True)


def test_text_of_an_unfinished_item_stays_in_the_history(ask, server):
    thought = event("response.output_item.done", item={"type": "reasoning", "id": "r"}, output_index=0)
    first = ask(RESPONSES, [thought, *SAYING, event("response.completed", response={"output": None})])
    history = [{"role": "user", "content": "Hi"}, *first.messages, {"role": "user", "content": "More"}]
    ask(RESPONSES, {"output": [SAID]}, request=history)
    assert "Hello" in json.dumps(server.sent_json["input"])


def thinking(piece, **fields):
    return {"type": "thinking", "thinking": [{"type": "text", "text": piece}], **fields}


@pytest.mark.parametrize(
    "reply",
    [
        whole({"content": [thinking("Hm, yes", signature="S"), *BLOCK]}, "stop"),
        [
            text([thinking("Hm, ")]),
            text([thinking("yes")]),
            text([thinking("", signature="S")]),
            text("Hello", "stop"),
        ],
    ],
)
def test_mistral_keeps_the_signature_of_its_thinking(ask, reply):
    [message] = ask("mistral:test", reply).messages
    assert (message.reasoning, message.text) == ("Hm, yes", "Hello")
    assert message.provider_state.items == [{"reasoning_in": "content", "signature": "S"}]


def test_empty_reasoning_is_no_reasoning(ask):
    deltas = [chunk(delta={"content": piece, "reasoning_content": ""}) for piece in ("Hel", "lo")]
    [message] = ask("deepseek:test", [*deltas, chunk("stop")]).messages
    assert (message.text, message.reasoning, message.provider_state) == ("Hello", "", None)
