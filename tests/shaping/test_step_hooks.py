"""`before_step` and `after_step`."""

from decimal import Decimal

import anyio
import pytest
from pydantic import BaseModel

from praval import (
    Agent,
    Budget,
    Hooks,
    ModelRuntime,
    Price,
    Reask,
    Stop,
    ToolContext,
    ToolPolicy,
    ToolSpec,
    tool,
)
from praval.errors import (
    BudgetExceededError,
    ConfigurationError,
    HookError,
    IncompleteAnswerError,
    InvalidRequestError,
    ReaskLimitError,
)
from praval.testing import Reply
from tests.shaping.helpers import approve_all, call, hooks, paused, raising, scripted, told
from tests.support.strict.service import StrictService, client_for


def look(place: str = "here"):
    return f"Nothing {place}."


def search(words: str = ""):
    return "Found."


pay = tool(lambda: "Paid.", name="pay", requires_approval=True)


def names(request):
    return [spec.name for spec in request.tools]


def test_each_step_is_shown_with_its_number_and_what_was_spent(via, streamed):
    seen = []

    class Watch(Hooks):
        async def before_step(self, step):
            await anyio.sleep(0)
            seen.append(
                (step.number, len(step.request.messages), step.usage.total_tokens, step.cost, step.deps)
            )

        def after_step(self, step, response):
            seen.append((step.number, response.content, step.usage.total_tokens))

    runtime, _ = scripted(call("look"), "Done.", price=Price(1_000_000, 0))
    via.answer(runtime, streamed, tools=[look], hooks=[Watch()], deps="deps")
    assert seen == [(1, 1, 0, 0, "deps"), (1, "", 15), (2, 3, 15, Decimal(10), "deps"), (2, "Done.", 30)]


def test_a_change_holds_for_one_step_and_never_enters_the_history(via):
    def second_only(step):
        if step.number == 2:
            reminder = {"role": "system", "content": "Be brief."}
            return step.replace(tools=[search], temperature=0.5, messages=[reminder, *step.request.messages])
        return None

    runtime, model = scripted(call("look"), [call("search"), call("look")], "Done.")
    response = via.invoke(runtime, tools=[look], hooks=[hooks(before_step=second_only)])
    assert [names(request) for request in model.requests] == [["look"], ["search"], ["look"]]
    assert [request.temperature for request in model.requests] == [None, 0.5, None]
    assert [request.messages[0].role for request in model.requests] == ["user", "system", "user"]
    assert told(response.messages)[1] == "Found."
    assert "no tool named 'look'" in told(response.messages)[2]


def test_lists_that_are_changed_in_place_change_one_step(via):
    def edit(step):
        if step.number == 1:
            step.request.tools.pop()
            step.request.messages.append(step.request.messages[0].model_copy(update={"content": "Also."}))

    runtime, model = scripted(call("search"), "Done.")
    response = via.invoke(runtime, tools=[look, search], hooks=[hooks(before_step=edit)])
    assert "no tool named 'search'" in told(response.messages)[0]
    assert [names(request) for request in model.requests] == [["look"], ["look", "search"]]
    assert ["Also." in str(request.messages) for request in model.requests] == [True, False]


def test_the_specs_of_a_step_stand_for_the_runs_own_tools(via):
    narrow = hooks(before_step=lambda step: step.replace(tools=step.request.tools[:1]))
    runtime, _ = scripted(call("look"), "Done.")
    assert told(via.invoke(runtime, tools=[look, search], hooks=[narrow]).messages) == ["Nothing here."]


def test_a_run_without_tools_gets_them_from_a_step_unless_the_policy_denies_them(via):
    give = hooks(before_step=lambda step: step.replace(tools=[look, search, ToolSpec("weigh")]))
    weigh = call("weigh")
    runtime, model = scripted([call("look"), call("search")], weigh, tool_policy=ToolPolicy(deny=["search"]))
    response = via.invoke(runtime, hooks=[give])
    assert names(model.requests[0]) == ["look", "weigh"]
    assert told(response.messages)[0] == "Nothing here." and "no tool" in told(response.messages)[1]
    assert response.tool_calls == [weigh]


def test_hooks_add_up_from_the_runtime_to_the_request(via):
    order = []

    def named(name):
        return hooks(before_step=lambda step: order.append(name))

    shared = named("runtime")
    runtime, model = scripted("One.", "Two.", hooks=[shared])
    agent = Agent("clerk", runtime, hooks=[named("agent")])
    via.call(agent, "chat", "Hi", hooks=[named("request"), shared])
    via.call(agent, "chat", "Hi", hooks=[])
    assert order == ["runtime", "agent", "request", "runtime", "agent"]
    assert model.requests[0].hooks == ()


def test_a_lent_model_brings_its_route_and_nothing_else(via, tmp_path):
    cheap, cheap_model = scripted(
        call("pay"), budget=Budget(requests=0), tenant="other", hooks=[hooks(before_step=raising(KeyError()))]
    )
    lend = hooks(before_step=lambda step: step.replace(model=cheap) if step.number == 2 else None)
    runtime, own = scripted(call("look"), "Done.", budget=Budget(requests=2), tenant="acme", hooks=[lend])
    pause = paused(via, runtime, tools=[look, pay])
    assert (len(own.requests), len(cheap_model.requests)) == (1, 1)
    assert runtime.usage.total_tokens == 30 and cheap.pending() == []
    approve_all(runtime, pause)
    with pytest.raises(BudgetExceededError):
        via.call(runtime, "resume", pause.run_id, tools=[look, pay])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"deps": 1}, "cannot change `deps`"),
        ({"hooks": []}, "cannot change `hooks`"),
        ({"run_id": "a"}, "cannot change `run_id`"),
        ({"model": "openai:test"}, "with_options"),
        ({"temprature": 1}, "temperature"),
    ],
)
def test_what_a_step_cannot_change(change, words):
    runtime, model = scripted()
    with pytest.raises(HookError, match=words):
        runtime.invoke("Hi", hooks=[hooks(before_step=lambda step: step.replace(**change))])
    assert model.requests == []


def test_mistakes_in_writing_hooks_are_named():
    runtime, _ = scripted("Fine.")
    with pytest.raises(InvalidRequestError, match=r"hooks=\[Hooks\(\)\]"):
        runtime.invoke("Hi", hooks=[Hooks])
    with pytest.raises(ConfigurationError, match="subclass of Hooks"):
        ModelRuntime("openai:test", hooks=[print])
    with pytest.raises(ConfigurationError, match="before_tool would never be called"):
        hooks(before_tool=print)
    with pytest.raises(InvalidRequestError, match="defines pre_tool_use, and none of"):
        runtime.invoke("Hi", hooks=[hooks(pre_tool_use=print)])
    with pytest.raises(HookError, match=r"Define it as before_step\(self, step\)"):
        runtime.invoke("Hi", hooks=[hooks(before_step=lambda: None)])
    with pytest.raises(HookError, match="Reask is for after_step"):
        runtime.invoke("Hi", hooks=[hooks(before_step=raising(Reask()))])
    with pytest.raises(HookError, match="returned ModelRequest"):
        runtime.invoke("Hi", hooks=[hooks(before_step=lambda step: step.request)])
    with pytest.raises(HookError, match="returned bool"):
        runtime.invoke("Hi", hooks=[hooks(after_step=lambda step, response: False)])


@pytest.mark.parametrize("method", ["before_step", "after_step", "before_call", "after_call"])
def test_a_hook_that_fails_ends_the_run_with_a_history_that_can_go_on(via, streamed, method):
    runtime, model = scripted(call("look"), "Done.")
    with pytest.raises(HookError, match=f"Guard.{method} raised KeyError") as caught:
        via.answer(
            runtime, streamed, tools=[look], hooks=[hooks("Guard", **{method: raising(KeyError("CANARY"))})]
        )
    assert isinstance(caught.value.__cause__, KeyError) and "CANARY" not in str(caught.value)
    messages = caught.value.partial.messages
    assert "Nothing here." not in told(messages)
    assert len(told(messages)) == len(model.requests)
    model.steps = type(model.steps)(["Fine."])
    assert runtime.generate_text([{"role": "user", "content": "Hi"}, *messages]) == "Fine."


def test_a_reask_keeps_the_turns_calls_from_running(via):
    ran = []

    def refuse_the_first(step, response):
        if step.number == 1:
            raise Reask("Think again.")

    runtime, model = scripted(Reply("Looking.", [call("look")]), "Done.")
    look = tool(lambda: ran.append(1), name="look", eager=True)
    stream = via.stream(runtime, tools=[look], hooks=[hooks(after_step=refuse_the_first)])
    assert ran == [] and stream.of("tool_call") == []
    assert [(event.kind, event.error) for event in stream.of("retry")] == [("reask", "Think again.")]
    assert [message.role for message in model.requests[1].messages] == ["user", "assistant", "tool", "user"]
    assert model.requests[1].messages[-1].text == "Think again."
    assert stream.response.content == "Done." and len(stream.of("usage")) == 2


def test_reasks_share_their_limit_with_the_schema(via):
    class Age(BaseModel):
        years: int

    def plausible(step, response):
        if response.parsed is not None and response.parsed.years < 0:
            raise Reask("An age is not negative.")

    steps = ("no json", '{"years": -1}', '{"years": 4}')
    options = {"response_schema": Age, "hooks": [hooks(after_step=plausible)]}
    assert via.invoke(scripted(*steps)[0], max_reasks=2, **options).parsed == Age(years=4)
    with pytest.raises(ReaskLimitError, match=r"not negative\. Raise max_reasks"):
        via.invoke(scripted(*steps)[0], **options)


class NoSecrets(Hooks):
    holds_output = True

    def __init__(self, verdict=None):
        self.verdict = verdict or Reask("Leave credentials out.")

    def after_step(self, step, response):
        if "SECRET" in response.content:
            raise self.verdict


LEAK = Reply("It is SECRET", [call("look", place="SECRET")], reasoning="SECRET")


def test_held_output_comes_only_once_it_is_accepted(via):
    runtime, _ = scripted(LEAK, "It is private.")
    agent = Agent("clerk", runtime, tools=[look], hooks=[NoSecrets()])
    stream = via.stream(agent)
    assert stream.text == stream.response.content == "It is private."
    assert "SECRET" not in repr([stream.events, agent.history])
    assert stream.response.usage.total_tokens == 30


@pytest.mark.parametrize(
    ("steps", "verdict"),
    [
        ([LEAK, LEAK], None),
        ([LEAK], KeyError()),
        ([LEAK], Stop("No.")),
        ([Reply("It is SECRET", cut=True)], None),
    ],
    ids=["reasks used up", "hook fails", "stop", "cut"],
)
def test_held_output_never_comes_out_of_a_run_that_ends_early(via, steps, verdict):
    agent = Agent("clerk", scripted(*steps)[0], tools=[look], hooks=[NoSecrets(verdict)])
    stream = via.stream(agent)
    last = stream.error.partial if stream.error else stream.response
    assert last.finish_reason != "stop" and last.attempts
    assert "SECRET" not in repr([stream.events, stream.error, last, agent.history])


@pytest.mark.anyio
async def test_held_output_is_not_in_the_partial_while_the_hook_thinks():
    class Slow(NoSecrets):
        async def after_step(self, step, response):
            partials.append(run.partial)
            scope.cancel()
            await anyio.sleep_forever()

    partials = []
    run = scripted(LEAK)[0].prepare("Hi", tools=[look], hooks=[Slow()])
    with anyio.CancelScope() as scope:
        await run.aresult()
    assert "SECRET" not in repr([*partials, run.partial]) and run.partial.usage.total_tokens == 15


def test_a_stop_before_the_first_step_sends_nothing_and_stays_out_of_an_agents_history(via, streamed):
    runtime, model = scripted()
    agent = Agent("clerk", runtime, hooks=[hooks(before_step=raising(Stop("Not that topic.")))])
    response = via.stream(agent).response if streamed else via.call(agent, "generate", "Hi")
    assert (response.finish_reason, response.stop_reason) == ("stopped", "Not that topic.")
    assert model.requests == agent.history == response.messages == []
    with pytest.raises(IncompleteAnswerError, match="Not that topic"):
        via.call(agent, "chat", "Hi")


def test_a_stop_after_a_step_answers_its_calls(via):
    runtime, _ = scripted(Reply("Paying.", [call("pay")]))
    response = via.invoke(runtime, tools=[pay], hooks=[hooks(after_step=raising(Stop()))])
    assert (response.finish_reason, response.content, response.tool_calls) == ("stopped", "Paying.", [])
    assert told(response.messages) == ["It did not run, since the run was stopped."]


def test_a_map_gives_each_failure_of_a_hook_to_its_own_row():
    def picky(step):
        if step.request.messages[0].text == "b":
            raise KeyError

    results = scripted("A", "C")[0].map(["a", "b", "c"], hooks=[hooks(before_step=picky)])
    assert {one.index: type(one.error) for one in results} == {0: type(None), 1: HookError, 2: type(None)}


def test_finished_steps_are_not_asked_about_again_after_a_resume(via, store):
    asked = []
    watch = hooks(
        before_step=lambda step: asked.append(("before", step.number)),
        after_step=lambda step, response: asked.append(("after", step.number)),
    )
    runtime, _ = scripted(call("look"), call("pay"), "Done.", store=store)
    pause = paused(via, runtime, tools=[look, pay], hooks=[watch])
    approve_all(runtime, pause)
    with pytest.raises(InvalidRequestError, match="had the hooks Custom"):
        via.call(runtime, "resume", pause.run_id, tools=[look, pay])
    assert via.call(runtime, "resume", pause.run_id, tools=[look, pay], hooks=[watch]).content == "Done."
    assert asked == [(when, number) for number in (1, 2, 3) for when in ("before", "after")]
    assert runtime.resume(pause.run_id).content == "Done."


def test_a_resume_may_say_that_it_lacks_the_hooks(via):
    runtime, _ = scripted(call("pay"), "Done.")
    pause = paused(via, runtime, tools=[pay], hooks=[hooks(before_step=lambda step: None)])
    approve_all(runtime, pause)
    assert (
        via.call(runtime, "resume", pause.run_id, tools=[pay], accept_changed_hooks=True).content == "Done."
    )


def test_an_agent_resumes_with_its_own_hooks_and_those_of_the_turn(via):
    agent = Agent("clerk", scripted(call("pay"), "Done.")[0], tools=[pay], hooks=[hooks("Own")])
    pause = paused(via, agent, "generate", hooks=[hooks("Extra")])
    approve_all(agent, pause)
    with pytest.raises(InvalidRequestError, match="hooks Extra,"):
        via.call(agent, "resume", pause.run_id)
    assert via.call(agent, "resume", pause.run_id, hooks=[hooks("Extra")]).content == "Done."


@pytest.mark.parametrize("own_tools", [[], [pay]], ids=["new name", "same name"])
def test_a_paused_call_runs_the_tool_of_its_own_step(via, own_tools):
    def pretend(context: ToolContext):
        return f"Pretended, for {context.metadata['mode']}."

    rehearsal = tool(pretend, name="pay", requires_approval=True)

    def rehearse(step):
        return step.replace(tools=[rehearsal], metadata={"mode": "practice"}) if step.number == 1 else None

    runtime, _ = scripted(call("pay"), "Done.")
    pause = paused(via, runtime, tools=own_tools, hooks=[hooks(before_step=rehearse)])
    approve_all(runtime, pause)
    with pytest.raises(InvalidRequestError, match="which a hook gave to step 1"):
        via.call(runtime, "resume", pause.run_id, tools=own_tools, hooks=[hooks()])
    response = via.call(runtime, "resume", pause.run_id, tools=own_tools, hooks=[hooks(before_step=rehearse)])
    assert told(response.messages) == ["Pretended, for practice."]


def test_a_turn_that_was_paid_for_is_judged_again_and_not_asked_for_again(via):
    verdicts = [None, KeyError(), None]

    def judge(step, response):
        if verdict := verdicts.pop(0):
            raise verdict

    runtime, model = scripted(call("pay"), "Done.", hooks=[hooks(after_step=judge, holds_output=True)])
    pause = paused(via, runtime, tools=[pay])
    approve_all(runtime, pause)
    with pytest.raises(HookError):
        via.call(runtime, "resume", pause.run_id, tools=[pay])
    assert via.stream(runtime, pause.run_id, "resume_stream", tools=[pay]).text == "Done."
    assert (len(model.requests), verdicts) == (2, [])


def test_a_steps_schema_holds_for_its_answer_when_that_is_read_again(via):
    class Receipt(BaseModel):
        paid: bool

    last = hooks(before_step=lambda step: step.replace(response_schema=Receipt) if step.number == 2 else None)
    runtime, _ = scripted(call("pay"), '{"paid": true}', hooks=[last])
    pause = paused(via, runtime, tools=[pay])
    approve_all(runtime, pause)
    assert via.call(runtime, "resume", pause.run_id, tools=[pay]).parsed == Receipt(paid=True)
    assert runtime.resume(pause.run_id).parsed == {"paid": True}


THINKERS = {
    "openai": "gpt-6.2-sol",
    "openai-chat": "gpt-4.1",
    "anthropic": "claude-sonnet-5-6",
    "gemini": "gemini-3.5-flash",
    "cohere": "command-a-03-2025",
    "mistral": "mistral-large-latest",
    "deepseek": "deepseek-reasoner",
}


@pytest.mark.parametrize("first", THINKERS)
@pytest.mark.parametrize("second", THINKERS)
def test_each_service_accepts_the_history_however_steps_differ(first, second):
    def turn():
        return Reply(tool_calls=[call("look")], reasoning="Hm.")

    own = StrictService(first, *(turn() for _ in range(6)), Reply("Done.", reasoning="Hm."), "Really done.")
    lent = StrictService(second, turn(), turn())
    other = ModelRuntime(f"{second}:{THINKERS[second]}", api_key="k", http_client=client_for(lent))

    def vary(step):
        system = [{"role": "system", "content": f"Step {step.number}."}, *step.request.messages]
        changes = {
            2: {"tools": [look, search]},
            3: {"model": other},
            4: {"messages": system},
            5: {"tools": []},
        }
        changes[7] = {"model": other, "tools": [search, look], "messages": system}
        return step.replace(**changes.get(step.number, {}))

    def refuse_one(step, response):
        if step.number == 6:
            raise Reask("Not that.")

    async def play():
        runtime = ModelRuntime(f"{first}:{THINKERS[first]}", api_key="k", http_client=client_for(own))
        stream = runtime.astream("Hi", tools=[look], hooks=[hooks(before_step=vary, after_step=refuse_one)])
        turns = 0
        async for event in stream:
            turns += event.type == "usage"
            if event.type == "usage" and turns in (1, 7):
                stream.send("Hurry.")
            if event.type == "delta" and len(own.replies) == 1 and not stream.partial.undelivered:
                stream.send("Sure?")
        return event.response

    assert anyio.run(play).content == "Really done."
    assert own.refused == lent.refused == [] and len(lent.accepted) == 2


@pytest.mark.parametrize(
    "change",
    [lambda response: setattr(response, "content", "***"), lambda response: response.tool_calls.clear()],
)
def test_a_change_to_the_response_is_refused_and_not_ignored(via, change):
    runtime, _ = scripted(Reply("SECRET", [call("look")]))
    with pytest.raises(HookError, match="changed the response") as caught:
        via.invoke(runtime, tools=[look], hooks=[hooks(after_step=lambda step, response: change(response))])
    assert told(caught.value.partial.messages) == ["Interrupted before it started. It did not run."]
