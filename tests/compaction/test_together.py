"""Compaction beside hooks, sent messages, wrappers, hedges, schemas and maps."""

import anyio
import pytest
from pydantic import BaseModel

from praval import Agent, Compaction, Hooks, ModelRuntime, errors, tool
from praval.providers import Wrapper
from praval.testing import Reply
from tests.compaction.models import FACT, TASK, Reader, Windowed, read, summary_of, text_of
from tests.compaction.test_runs import reading, reads, runtime_for, scripted
from tests.support.interfaces import SYNC

LONG = {"tools": [read], "max_tool_rounds": 100}


@pytest.mark.anyio
async def test_a_message_that_is_sent_in_stays_beside_the_task():
    model = reading(50, summarise=lambda prompt: "Work was done.")
    async with runtime_for(model).astream(TASK, **LONG) as events:
        async for event in events:
            if event.type == "tool_result" and event.tool_call.arguments["page"] == 2:
                events.send("Also check C2.")
    task, sent, summary = model.turns[-1].messages[:3]
    assert (task.text, sent.text) == (TASK, "Also check C2.") and "<summary>" in summary.text


async def run_with_a_sent_message(model, text, page):
    async with runtime_for(model).astream(TASK, **LONG) as events:
        async for event in events:
            if event.type == "tool_result" and event.tool_call.arguments["page"] == page:
                events.send(text)
    return events.partial


@pytest.mark.anyio
@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("lines", [1400, 5000])
async def test_a_sent_message_that_cannot_fit_is_handed_back(known, lines):
    model = reading(5, known=known)
    paste = "MARK-order " + "log line\n" * lines
    with pytest.raises(errors.ContextWindowError, match=r"partial\.undelivered") as caught:
        await run_with_a_sent_message(model, paste, page=2)
    assert [message.text for message in caught.value.partial.undelivered] == [paste]
    assert not any("MARK-order" in text_of(request) for request in model.summaries)


@pytest.mark.anyio
async def test_a_large_sent_message_is_shown_whole_at_the_cost_of_the_rounds():
    paste = "log line\n" * 1000
    model = reading(20)
    assert (await run_with_a_sent_message(model, paste, page=12)).content == "Done."
    assert model.turns[12].messages[-1].text == paste and model.refused == []


@pytest.mark.anyio
async def test_a_sent_message_is_not_summarised_with_a_round_that_is_too_large():
    paste = "MARK-order " + "log line\n" * 200
    model = scripted(3000, reads(*[150] * 150), "Done.")
    assert (await run_with_a_sent_message(model, paste, page=0)).content == "Done."
    assert model.turns[-1].messages[-1].text == paste
    assert model.summaries and not any("MARK-order" in text_of(request) for request in model.summaries)


def test_hooks_see_what_compaction_has_left_and_may_add_to_it():
    seen = []

    class Briefing(Hooks):
        def before_step(self, step):
            seen.append(text_of(step.request))
            rules = {"role": "system", "content": "Mind the rules. " * 200}
            return step.replace(messages=[rules, *step.request.messages])

    model = reading(50)
    assert runtime_for(model).invoke(TASK, hooks=[Briefing()], **LONG).content == "Done."
    assert len(seen) == 51 and "<summary>" in seen[-1] and model.refused == []


@pytest.mark.parametrize("known", [True, False])
def test_a_hook_may_send_steps_to_a_model_with_a_smaller_window(known):
    reader = Reader(50, size=600)
    small = Windowed(3000, reader.next_reply, known=known, model="small")
    lender = ModelRuntime(small)

    class Thrifty(Hooks):
        def before_step(self, step):
            return step.replace(model=lender) if step.number > 3 else None

    response = runtime_for(Windowed(100_000, reader.next_reply)).invoke(TASK, hooks=[Thrifty()], **LONG)
    assert response.content == "Done." and FACT in small.last_prompt
    assert len(small.refused) == (0 if known else 1)


def test_a_wrapper_a_hedge_and_a_schema():
    class Total(BaseModel):
        total: int

    class Passing(Wrapper):
        async def ainvoke(self, request):
            return await super().ainvoke(request)

    reader = Reader(45, size=600)
    model = Windowed(3000, lambda: reader.next_reply() if reader.round < 45 else Reply('{"total": 7}'))
    response = runtime_for(Passing(model), hedge_after=5).invoke(TASK, response_schema=Total, **LONG)
    assert response.parsed == Total(total=7)
    assert model.summaries and all(request.response_schema is None for request in model.summaries)


def test_a_wrapper_and_after_call_redact_what_is_summarised(via):
    class Redacting(Wrapper):
        def redacted(self, request):
            messages = [
                message.model_copy(update={"content": message.text.replace("4111", "****")})
                for message in request.messages
            ]
            return request.replace(messages=messages)

        async def ainvoke(self, request):
            return await super().ainvoke(self.redacted(request))

        async def astream(self, request):
            async for event in super().astream(self.redacted(request)):
                yield event

    class Masking(Hooks):
        def after_call(self, call, result, context):
            return result.text.replace("goods", "#####")

    model = Windowed(3000, Reader(90, size=150).next_reply)
    via.stream(runtime_for(Redacting(model)), "Card 4111.", hooks=[Masking()], **LONG)
    sent = "".join(map(text_of, model.summaries))
    assert "****" in sent and "#####" in sent and "4111" not in sent and "goods" not in sent


def test_runs_that_share_a_history_are_compacted_apart():
    async def answer():
        await anyio.sleep(0)
        return "Fine."

    model = Windowed(1500, answer)
    shared = [{"role": role, "content": "and so on " * 40} for role in ["user", "assistant"] * 10]
    requests = [
        [{"role": "user", "content": f"MARK-{number}"}, *shared, {"role": "user", "content": f"Ask {number}"}]
        for number in range(5)
    ]
    assert all(result.response for result in runtime_for(model).map(requests))
    shown = {request.messages[-1].text: summary_of(text_of(request)) for request in model.turns}
    assert shown == {f"Ask {number}": f"Work was done. MARK-{number}" for number in range(5)}


def test_a_requests_own_compaction_outlives_a_pause(tmp_path):
    model = reading(45)
    runtime = ModelRuntime(model, store=tmp_path / "runs.db")
    tools = [tool(read, requires_approval=lambda arguments: arguments["page"] == 1)]
    paused = SYNC.stream(runtime, TASK, tools=tools, max_tool_rounds=45, compaction=Compaction())
    runtime.approve(runtime.pending()[0].id)
    assert runtime.resume(paused.response.run_id, tools=tools).content == "Done."


def test_an_adapter_that_takes_only_text_can_summarise():
    prompts = []

    class Plain:
        capabilities = {"context_window": 1000}  # noqa: RUF012

        def generate(self, messages):
            prompts.append(str(messages))
            return summary_of(prompts[-1])

    agent = Agent("clerk", Plain(), compaction=Compaction())
    for number in range(12):
        agent.chat(f"MARK-{number} " + "and so on " * 40)
    assert "<summary>" in prompts[-1] and "MARK-0" in prompts[-1]
