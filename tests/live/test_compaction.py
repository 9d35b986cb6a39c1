"""Conversations that outgrow the 1,024-token window of a real local server."""

import pytest

from praval import Agent, Compaction, errors

FRUIT = ("apples", "pears", "plums", "figs", "limes", "dates")


def question(turn):
    return (
        f"Delivery {turn} came to the north gate this morning, with {10 + turn} boxes of {FRUIT[turn % 6]}. "
        "The driver signed for them, and the clerk put them in the cold room beside the scales. What came?"
    )


def converse(runtime, turns):
    agent = Agent("clerk", runtime, compaction=Compaction(), max_output_tokens=8)
    events = [event for turn in range(turns) for event in agent.stream(question(turn))]
    assert [message.text for message in agent.history[::2]] == list(map(question, range(turns)))
    return agent, [event for event in events if event.type == "compaction"]


def test_an_agent_holds_30_turns_on_ollama(live):
    # A default also reaches the summaries. A sampled one may run on and fail, and the prompt overflow again.
    runtime = live("ollama", capabilities={"default_parameters": {"temperature": 0}})
    agent, compactions = converse(runtime, 30)
    print(*compactions, sep="\n")
    assert [event.reason for event in compactions].count("overflow") == 1
    assert any(event.summary for event in compactions)
    assert all(900 <= event.window <= 1040 for event in compactions)
    with pytest.raises(errors.ContextWindowError):
        runtime.invoke([*agent.history, {"role": "user", "content": "What came last?"}])


def test_a_prompt_that_ollamas_other_api_cuts_silently_is_noticed(live):
    runtime = live("ollama", "openai-compatible")
    with pytest.raises(errors.ContextWindowError, match="read only"):
        runtime.invoke(" ".join(map(question, range(70))), compaction=Compaction(), max_output_tokens=1)
