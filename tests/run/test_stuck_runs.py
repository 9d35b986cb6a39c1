"""A resumed run that cannot go on as it is set is marked failed, so that no worker pays for it again."""

from datetime import timedelta

import pytest
from pydantic import BaseModel

from praval import Agent, Budget, ModelMessage, ModelRuntime, Retry, errors, tool
from praval.errors import BudgetExceededError
from praval.models import ProviderState, ToolCall
from praval.providers import Wrapper
from praval.testing import Reply, ScriptedProvider
from tests.shaping import helpers as shaping


class Total(BaseModel):
    amount: int


class Till:
    def __init__(self):
        self.paid = []
        self.tools = [self.pay]

    @tool(requires_approval=lambda arguments: arguments["amount"] >= 100)
    def pay(self, amount: int):
        self.paid.append(amount)
        return "Paid"


def pay(amount):
    return ToolCall(id=f"c{amount}", name="pay", arguments={"amount": amount})


def approved(store, till, *steps, fields=None, **options):
    """A runtime with these steps still to come, and the id of its run, whose first call is approved."""
    model = ScriptedProvider(pay(100), *steps)
    runtime = ModelRuntime(model, store=store, retry=Retry(attempts=1), **options)
    with pytest.raises(errors.InterventionRequired) as raised:
        runtime.invoke("Pay.", tools=till.tools, **fields or {})
    runtime.approve(raised.value.interventions[0].id)
    return runtime, model, raised.value.run_id


STUCK = {
    "rounds": ([pay(1)], {"max_tool_rounds": 1}, {}, errors.ToolRoundLimitError),
    "schema": (["No", "Still no"], {"response_schema": Total}, {}, errors.StructuredOutputError),
    "window": ([errors.ContextWindowError("Too long.")], {}, {}, errors.ContextWindowError),
    "refused": ([Reply("Bad value", status=400)], {}, {}, errors.RequestRejectedError),
    "budget": ([], {}, {"budget": Budget(requests=1)}, errors.BudgetExceededError),
}


@pytest.mark.parametrize(("steps", "fields", "options", "error"), STUCK.values(), ids=STUCK)
def test_it_leaves_the_workers_list_and_can_be_pruned(via, store, steps, fields, options, error):
    till = Till()
    runtime, _, run_id = approved(store, till, *steps, fields=fields, **options)
    assert (runtime.resumable(), runtime.prune(timedelta(0))) == ([run_id], 0)
    with pytest.raises(error):
        via.call(runtime, "resume", run_id, tools=till.tools)
    assert (runtime.resumable(), runtime.pending(), till.paid) == ([], [], [100])
    assert via.call(runtime, "failed") == [run_id]
    assert (runtime.prune(timedelta(days=1)), runtime.prune(timedelta(0))) == (0, 1)
    with pytest.raises(errors.NotFoundError):
        runtime.resume(run_id, tools=till.tools)


@pytest.mark.parametrize("status", [401, 429, 500, 503])
def test_an_outage_or_a_wrong_key_leaves_it_resumable(store, status):
    till = Till()
    runtime, _, run_id = approved(store, till, Reply("No", status=status), "Done")
    with pytest.raises(errors.ProviderError):
        runtime.resume(run_id, tools=till.tools)
    assert (runtime.resumable(), runtime.prune(timedelta(0))) == ([run_id], 0)
    response = runtime.resume(run_id, tools=till.tools)
    assert [attempt.outcome for attempt in response.attempts] == ["ok", "error", "ok"]


def test_a_refused_resume_leaves_it_resumable(store):
    runtime, _, run_id = approved(store, Till())
    with pytest.raises(errors.InvalidRequestError, match="missing"):
        runtime.resume(run_id)
    assert runtime.resumable() == [run_id]


def test_calls_over_the_round_limit_never_run_and_a_higher_limit_goes_on(via, store):
    till = Till()
    steps = [pay(1), pay(200)], [pay(2), pay(300)], "Done"
    runtime, model, run_id = approved(store, till, *steps, fields={"max_tool_rounds": 1})
    with pytest.raises(errors.ToolRoundLimitError) as raised:
        via.call(runtime, "resume", run_id, tools=till.tools)
    assert (till.paid, runtime.pending()) == ([100], [])
    assert [message.tool_call_id for message in raised.value.partial.messages[-2:]] == ["c1", "c200"]

    streamed = via.stream(runtime, run_id, method="resume_stream", tools=till.tools, max_tool_rounds=2)
    assert streamed.response.finish_reason == "paused"
    assert model.requests[2].messages == model.requests[1].messages
    runtime.approve(runtime.pending()[0].id)
    assert (runtime.resumable(), runtime.failed()) == ([run_id], [])
    response = via.call(runtime, "resume", run_id, tools=till.tools)
    assert (response.content, till.paid, len(response.attempts)) == ("Done", [100, 2, 300], 4)


def test_an_answer_that_was_cut_is_asked_for_again_with_other_settings(store):
    till = Till()
    cut = Reply('{"amo', finish_reason="length")
    fields = {"response_schema": Total, "max_output_tokens": 5}
    runtime, model, run_id = approved(store, till, cut, '{"amount": 100}', fields=fields)
    with pytest.raises(errors.StructuredOutputError, match="max_output_tokens"):
        runtime.resume(run_id, tools=till.tools)
    response = runtime.resume(run_id, tools=till.tools, response_schema=Total, max_output_tokens=50)
    assert model.requests[-1].messages == model.requests[-2].messages
    assert (response.parsed, response.usage.output_tokens, till.paid) == (Total(amount=100), 15, [100])
    assert [message.role for message in response.messages] == ["assistant", "tool", "assistant"]


def test_an_agent_has_the_turn_once_after_a_failure_and_a_resume(store):
    till = Till()
    model = ScriptedProvider(pay(100), pay(1), pay(2), "Done")
    agent = Agent("clerk", model, store=store, tools=till.tools, max_tool_rounds=1)
    with pytest.raises(errors.InterventionRequired) as raised:
        agent.chat("Pay.")
    agent.approve(raised.value.interventions[0].id)
    with pytest.raises(errors.ToolRoundLimitError):
        agent.resume(raised.value.run_id)
    agent.resume(raised.value.run_id, max_tool_rounds=5)
    assert [message.text for message in agent.history] == ["Pay.", "", "Paid", "", "Paid", "Done"]


def test_a_fallback_that_cannot_take_the_run_during_an_outage_leaves_it_resumable(store):
    till = Till()
    small = ScriptedProvider(errors.ContextWindowError("Too long."), model="small")
    runtime, _, run_id = approved(store, till, Reply("Down", status=503), "Done", fallbacks=[small])
    with pytest.raises(errors.ContextWindowError):
        runtime.resume(run_id, tools=till.tools)
    assert (runtime.resumable(), runtime.resume(run_id, tools=till.tools).content) == ([run_id], "Done")


def test_a_worker_pays_for_three_unusable_answers_and_no_more(store):
    till = Till()
    steps = [errors.InvalidResponseError("Only an image.") for _ in range(3)]
    runtime, model, run_id = approved(store, till, *steps, "Done")
    for _ in range(5):
        for ready in runtime.resumable():
            with pytest.raises(errors.InvalidResponseError):
                runtime.resume(ready, tools=till.tools)
    assert (len(model.requests), runtime.failed()) == (4, [run_id])
    assert runtime.resume(run_id, tools=till.tools).content == "Done"


def test_an_answer_that_cannot_be_stored_fails_the_run_and_is_counted(store):
    class Unstorable(Wrapper):
        is_on = True

        async def ainvoke(self, request):
            response = await super().ainvoke(request)
            if self.is_on and request.messages[-1].role == "tool":
                state = ProviderState(provider="scripted", items=[{"signature": b"\xff"}])
                response.messages = [ModelMessage(role="assistant", provider_state=state)]
            return response

    till = Till()
    model = Unstorable(ScriptedProvider(pay(100), pay(1), "Done"))
    runtime = ModelRuntime(model, store=store)
    with pytest.raises(errors.InterventionRequired) as raised:
        runtime.invoke("Pay.", tools=till.tools)
    run_id = runtime.approve(raised.value.interventions[0].id).run_id
    with pytest.raises(errors.StoreError, match="cannot be stored"):
        runtime.resume(run_id, tools=till.tools)
    assert (runtime.failed(), till.paid) == ([run_id], [100])
    model.is_on = False
    assert len(runtime.resume(run_id, tools=till.tools).attempts) == 3


@pytest.mark.parametrize(("daily", "for_the_run", "is_failed"), [(9, 1, True), (1, 9, False)])
def test_of_two_budgets_only_the_runs_own_marks_it_as_failed(via, daily, for_the_run, is_failed):
    pay = tool(lambda: "Paid.", name="pay", requires_approval=True)
    base, _ = shaping.scripted(
        shaping.call("pay"), tenant="acme", budget=Budget(requests=daily, scope="tenant")
    )
    runtime = base.with_options(budget=Budget(requests=for_the_run))
    pause = shaping.paused(via, runtime, tools=[pay])
    shaping.approve_all(runtime, pause)
    with pytest.raises(BudgetExceededError) as caught:
        via.call(runtime, "resume", pause.run_id, tools=[pay])
    assert caught.value.scope == ("run" if is_failed else "tenant")
    assert bool(runtime.failed()) == is_failed
