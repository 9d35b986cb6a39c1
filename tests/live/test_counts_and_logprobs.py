"""Token counts and logprobs from real servers."""

import math

import pytest

from praval.models import TokenCount, ToolCall
from praval.testing.prompts import WEATHER_TOOL
from tests.support.interfaces import SYNC

QUESTION = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Wetter in Zürich? 東京 🌍"},
]
CALL = ToolCall(id="c1", name=WEATHER_TOOL.name, arguments={"city": "Zürich"})
AFTER_A_CALL = [
    *QUESTION,
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": CALL.id, "content": "Sunny <|im_end|>"},
]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
NOT_ASCII = "Zürich 東京 🌍"


@pytest.mark.parametrize("provider", ["llama-cpp", "anthropic"])
@pytest.mark.parametrize(
    ("history", "options"),
    [(QUESTION, {}), (QUESTION, {"tools": [WEATHER_TOOL]}), (AFTER_A_CALL, {"tools": [WEATHER_TOOL]})],
    ids=["system", "tools", "results"],
)
def test_a_count_is_what_a_call_is_charged(live, provider, history, options):
    runtime = live("llama-cpp", provider)
    charged = runtime.invoke(history, max_output_tokens=1, **options).usage.input_tokens
    assert runtime.count_tokens(history, **options) == TokenCount(charged, True)


def test_a_count_includes_the_schema_in_the_prompt(via, live):
    runtime = live("llama-cpp")
    response = runtime.invoke("Name a city.", response_schema=SCHEMA, temperature=0, max_output_tokens=40)
    count = via.call(runtime, "count_tokens", "Name a city.", response_schema=SCHEMA)
    assert count == TokenCount(response.attempts[0].usage.input_tokens, True)


def test_a_prompt_beyond_the_window_can_be_counted(live):
    count = live("llama-cpp").count_tokens("word " * 3000)
    assert count.exact and 3000 < count.tokens < 3100


@pytest.mark.parametrize(("name", "provider"), [("ollama", "ollama"), ("ollama", "anthropic")])
def test_a_server_that_cannot_count_gets_an_estimate(live, name, provider):
    count = live(name, provider).count_tokens(QUESTION)
    assert count.tokens > 0 and not count.exact


@pytest.mark.parametrize("name", ["llama-cpp", "ollama"])
def test_logprobs(live, streamed, name):
    options = {"temperature": 0, "max_output_tokens": 8, "top_logprobs": 3}
    response = SYNC.answer(live(name), streamed, "Count from one to ten.", **options)
    assert "".join(one.token for one in response.logprobs) == response.content != ""
    for one in response.logprobs:
        assert len(one.top) == 3 and one.top[0].token == one.token
        assert one.logprob == pytest.approx(max(other.logprob for other in one.top))
        assert 0 < sum(math.exp(other.logprob) for other in one.top) <= 1.001


@pytest.mark.parametrize("name", ["llama-cpp", "ollama"])
def test_logprobs_of_characters_that_take_several_tokens(live, streamed, name):
    schema = {"type": "object", "properties": {"a": {"enum": [NOT_ASCII]}}, "required": ["a"]}
    options = {"temperature": 0, "max_output_tokens": 60, "logprobs": True, "response_schema": schema}
    response = SYNC.answer(live(name), streamed, "Answer.", **options)
    assert NOT_ASCII in response.content
    assert all(one.logprob <= 0 and not one.top for one in response.logprobs)
    spelled = b"".join(bytes(one.bytes or ()) for one in response.logprobs).decode()
    if name == "ollama":  # It writes U+FFFD for each part of a character, also in `bytes`.
        assert spelled.encode("ascii", "ignore") == response.content.encode("ascii", "ignore")
    else:
        assert spelled == "".join(one.token for one in response.logprobs) == response.content
