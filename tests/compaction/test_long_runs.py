"""Runs that are many times as long as the window, against each protocol's strict mock."""

import gc
import tracemalloc
from bisect import bisect_left
from collections import deque
from itertools import pairwise

import pytest

from praval import Compaction, ModelRuntime
from tests.compaction.models import FACT, TASK, Reader, Windowed, read
from tests.support.generated.models import opted_in
from tests.support.interfaces import SYNC
from tests.support.strict import StrictService

PROTOCOLS = [
    "anthropic:claude-sonnet-5-6",
    "openai:gpt-6.2-sol",
    "deepseek:deepseek-v4-pro",
    "gemini:gemini-3.8-flash",
    "cohere:command-a-reasoning-08-2025",
    "ollama:qwen3.5:9b",
]
TEMPLATES = ["llama-cpp:mistralai/Ministral-3-8B-Instruct-2512", "vllm:Qwen/Qwen3.5-9B"]


def long_run(server, connect, model, *, rounds, window, declared, size=4096, **fields):
    reader = Reader(rounds, size=size, reasoning="The next page may have more.")
    mock = StrictService(model.partition(":")[0], then=reader, window=window)
    server.default = mock
    runtime = connect(model, capabilities=(opted_in(model) or {}) | {"context_window": declared})
    history = [{"role": "system", "content": "Be exact."}, {"role": "user", "content": TASK}]
    fields = {"reasoning": True, "max_tool_rounds": rounds, "compaction": Compaction()} | fields
    return mock, SYNC.stream(runtime, history, tools=[read], **fields)


def check(mock, streamed, *, rounds, size, overflows):
    """Gives the share of all prompt bytes that repeat the start of the request before."""
    response = streamed.response
    assert response.content == "Done."
    assert [len(message.text) for message in response.messages if message.role == "tool"] == [size] * rounds
    assert [broken for _, broken in mock.refused] == [["window"]] * overflows
    prompts = [sent.prompt for sent in mock.accepted]
    assert all(TASK in prompt for prompt in prompts)
    assert FACT in prompts[-1]
    assert "Be exact." in prompts[-1]
    compactions = streamed.of("compaction")
    assert any(event.summarised for event in compactions)
    assert all(event.error is None and event.tokens_after <= mock.window / 2 for event in compactions)
    assert response.usage.input_tokens == sum(int(len(prompt) / 3.7) for prompt in prompts)
    return sum(map(shared_start, pairwise(prompts))) / sum(map(len, prompts))


def shared_start(pair):
    before, prompt = pair
    return bisect_left(range(1, len(before) + 1), True, key=lambda end: not prompt.startswith(before[:end]))


@pytest.mark.slow
@pytest.mark.parametrize("declared", [32_000, None], ids=["known", "unknown"])
@pytest.mark.parametrize("model", PROTOCOLS)
def test_500_rounds_in_a_window_of_32000_tokens(server, connect, model, declared):
    mock, streamed = long_run(server, connect, model, rounds=500, window=32_000, declared=declared)
    repeated = check(mock, streamed, rounds=500, size=4096, overflows=0 if declared else 1)
    compactions = streamed.of("compaction")
    summaries = sum(bool(event.summarised) for event in compactions)
    print(
        f"{model}, {declared}: {len(compactions)} compactions, {summaries} summaries, {repeated:.1%} repeated"
    )
    assert len(compactions) <= 65
    assert repeated >= 0.8
    assert streamed.response.downgrades == []


@pytest.mark.parametrize("model", PROTOCOLS + TEMPLATES)
def test_a_window_that_the_profile_overstates_is_learned_from_one_refusal(server, connect, model):
    mock, streamed = long_run(server, connect, model, rounds=30, window=3000, declared=200_000, size=600)
    check(mock, streamed, rounds=30, size=600, overflows=1)


def test_thinking_is_signed_again_after_a_compaction(server, connect):
    mock, streamed = long_run(server, connect, PROTOCOLS[0], rounds=30, window=3000, declared=3000, size=600)
    check(mock, streamed, rounds=30, size=600, overflows=0)
    thoughts = [sent.prompt.count('"signature"') for sent in mock.accepted if "tools" in sent.body]
    assert all(after in (0, before + 1) for before, after in pairwise(thoughts))
    assert thoughts.count(0) == len(streamed.of("compaction")) + 1
    assert streamed.response.downgrades == []


def test_a_model_that_thinks_on_a_budget_goes_on_after_a_summary(server, connect):
    model = "anthropic:claude-haiku-4-5"
    mock, streamed = long_run(server, connect, model, rounds=30, window=3000, declared=3000, size=600)
    check(mock, streamed, rounds=30, size=600, overflows=0)


@pytest.mark.parametrize(("limit", "overflows"), [(1500, 0), (3500, 1)])
def test_the_output_limit_may_count_in_the_window(server, connect, limit, overflows):
    mock, streamed = long_run(
        server,
        connect,
        PROTOCOLS[2],
        rounds=30,
        window=5500,
        declared=5500,
        size=600,
        max_output_tokens=limit,
    )
    assert streamed.response.content == "Done."
    assert len(mock.refused) == overflows


@pytest.mark.slow
def test_memory_grows_no_faster_than_the_history():
    def peak_of(rounds):
        model = Windowed(32_000, Reader(rounds).next_reply)
        model.turns = model.summaries = deque(maxlen=1)
        gc.collect()
        tracemalloc.start()
        try:
            ModelRuntime(model).invoke(TASK, tools=[read], max_tool_rounds=rounds, compaction=Compaction())
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak_of(30)
    short = peak_of(125)
    long = peak_of(500)
    print(f"Peak memory: {short:,} bytes in 125 rounds, {long:,} in 500")
    assert long < 4 * short
    assert long < 5 * 500 * 4096
