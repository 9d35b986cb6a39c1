"""A cache beside the other features of a run."""

import pytest

from praval import Agent, Compaction, Hooks, ModelRuntime, Reask, Retry, errors, tool
from praval.models import ToolCall
from praval.testing import Reply, ScriptedProvider, recording
from tests.cache.test_hits import City, add, call
from tests.support.interfaces import SYNC
from tests.support.server import as_json
from tests.support.speakers import gemini_chunk, say

DOWN = as_json({"error": {"message": "Down"}}, 503)


def test_the_answer_after_a_retry_and_a_hedge_is_kept(server, connect, cache):
    def late(request):
        response = say("Late")(request)
        response.wait = 30
        return response

    server.queue(DOWN, late, say("Twin"))
    runtime = connect(cache=cache, hedge_after=0.05)
    assert len(runtime.invoke("Hi").attempts) > 1
    again = SYNC.stream(runtime)
    assert (again.text, again.kinds) == ("Twin", ["start", "delta", "final"])


def test_a_fallbacks_answer_never_passes_for_the_first_models(server, connect, cache):
    server.queue(DOWN, DOWN, say("First"))
    spare = ScriptedProvider("Spare")
    runtime = connect(cache=cache, fallbacks=[spare], retry=Retry(attempts=1))
    responses = [runtime.invoke("Hi") for _ in range(3)]
    assert [(one.content, one.cached) for one in responses] == [
        ("Spare", False),
        ("Spare", True),
        ("First", False),
    ]


def test_a_run_is_cached_only_if_every_turn_is(cache):
    model = ScriptedProvider("Oslo", '{"name": "Oslo"}', "Oslo")
    runtime = ModelRuntime(model, cache=cache)
    runtime.invoke("Hi", response_schema=City)
    again = runtime.invoke("Hi", response_schema=City)
    assert (again.parsed.name, again.cached, len(again.attempts)) == ("Oslo", False, 1)
    assert again.original_usage is not None


@pytest.mark.slow
def test_a_cached_call_needs_its_own_approval(cache, tmp_path):
    paid = []

    @tool(requires_approval=True)
    def pay(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    model = ScriptedProvider(call("pay", amount=5), "Done")
    runtime = ModelRuntime(model, cache=cache, store=tmp_path / "runs.db")
    for round in range(2):
        with pytest.raises(errors.InterventionRequired) as pause:
            runtime.invoke("Pay.", tools=[pay])
        assert len(paid) == round
        runtime.approve(pause.value.interventions[0].id)
        assert runtime.resume(pause.value.run_id, tools=[pay]).cached == (round == 1)
    assert paid == [5, 5]


@pytest.mark.slow
def test_a_durable_run_stores_and_shows_a_cached_turn(cache, tmp_path):
    model = ScriptedProvider(call(a=1, b=2), "Three")
    runtime = ModelRuntime(model, cache=cache, store=tmp_path / "runs.db")
    runtime.invoke("Add.", tools=[add], run_id="first")
    runtime.invoke("Add.", tools=[add], run_id="second")
    stored = runtime.invoke("Add.", tools=[add], run_id="second")
    assert (stored.content, stored.cached, stored.usage.total_tokens) == ("Three", True, 0)
    events = [event for _, event in runtime.follow("second")]
    assert "".join(event.delta for event in events if event.type == "delta") == "Three"


@pytest.mark.anyio
async def test_an_eager_call_runs_once_for_a_hit(cache):
    looked_up = []

    @tool(eager=True)
    async def look_up(word: str) -> str:
        looked_up.append(word)
        return "Found."

    runtime = ModelRuntime(ScriptedProvider(call("look_up", word="a"), "Done"), cache=cache)
    for _ in range(2):
        async with runtime.astream("Hi", tools=[look_up]) as events:
            last = [event async for event in events][-1]
    assert last.response.cached and looked_up == ["a", "a"]


def test_hooks_judge_a_cached_turn_again_and_it_is_held_back(cache):
    class Guard(Hooks):
        holds_output = True

        def after_step(self, step, response):
            if "password" in response.content:
                raise Reask("Leave that out.")

    runtime = ModelRuntime(ScriptedProvider("The password is 1.", "No."), cache=cache)
    runtime.invoke("Hi")
    assert SYNC.stream(runtime, hooks=[Guard()]).text == "No."


class OnlyThePrompt(Hooks):
    def before_step(self, step):
        return step.replace(messages=step.request.messages[:1])


def test_a_run_whose_requests_are_identical_makes_each_cached_call_once(cache, tmp_path):
    paid = []

    def pay() -> str:
        paid.append(5)
        return "Paid."

    model = ScriptedProvider(call("pay"), "Done", "Done again")
    runtime = ModelRuntime(model, cache=cache, hooks=[OnlyThePrompt()])
    assert (runtime.generate_text("Pay.", tools=[pay]), paid) == ("Done", [5])
    assert (runtime.generate_text("Pay.", tools=[pay]), paid) == ("Done again", [5, 5])

    with (
        pytest.raises(errors.CacheError, match="the same request twice"),
        recording(tmp_path / "run.sqlite3", record=True) as recorder,
    ):
        runtime.with_options(model=ScriptedProvider(call("pay"), "Done"), cache=recorder).invoke(
            "Pay.", tools=[pay]
        )


class NoRain(Hooks):
    def after_step(self, step, response):
        if "Rain" in response.content:
            raise Reask("Be hopeful.")


def test_a_turn_that_a_hook_refuses_is_not_given_again(via, cache):
    runtime = ModelRuntime(ScriptedProvider("Rain", "Rain again", "Sun"), cache=cache)
    runtime.invoke("Hi")
    with pytest.raises(errors.ReaskLimitError):
        via.invoke(runtime, hooks=[NoRain()])
    later = [via.invoke(runtime, hooks=[NoRain()]) for _ in range(2)]
    assert [(one.content, one.cached) for one in later] == [("Sun", False), ("Sun", True)]


def test_a_recording_holds_the_turn_that_a_hook_refused(path):
    for steps in (["Rain", "Sun"], []):
        with recording(path, record=bool(steps)) as cache:
            response = ModelRuntime(ScriptedProvider(*steps), cache=cache).invoke("Hi", hooks=[NoRain()])
        assert [message.text for message in response.messages] == ["Rain", "Be hopeful.", "Sun"]


def test_a_borrowed_model_and_an_inner_run_keep_to_the_runs_tenant(cache, tmp_path):
    cheap = ModelRuntime(ScriptedProvider("For a", "For b", model="cheap"))
    inner = ModelRuntime(ScriptedProvider("Of a", "Of b", model="inner"), cache=cache)

    class Borrow(Hooks):
        def before_step(self, step):
            return step.replace(model=cheap) if step.number == 2 else None

    async def ask() -> str:
        return await inner.agenerate_text("Who?")

    runtime = ModelRuntime(
        ScriptedProvider(call("ask"), repeat=True), cache=cache, store=tmp_path / "runs.db"
    )
    for tenant in "abab":
        response = runtime.with_options(tenant=tenant).invoke("Hi", tools=[ask], hooks=[Borrow()])
        assert [message.text for message in response.messages[1:]] == [f"Of {tenant}", f"For {tenant}"]


@pytest.mark.slow
def test_a_replayed_conversation_is_compacted_at_the_same_turns(cache):
    def answer(request):
        # Far more tokens than an estimate would give, so that only the reported usage can tell.
        return Reply("Noted.", input_tokens=sum(len(message.text) for message in request.messages))

    model = ScriptedProvider(answer, repeat=True)
    runtime = ModelRuntime(model, cache=cache, capabilities={"context_window": 8000}, compaction=Compaction())

    def compactions():
        agent = Agent("a", runtime)
        turns = [SYNC.stream(agent, f"{number} {'word ' * 200}") for number in range(10)]
        return [len(turn.of("compaction")) for turn in turns]

    first = compactions()
    asked = len(model.requests)
    assert any(first) and compactions() == first and len(model.requests) == asked


def test_a_turn_that_took_two_requests_is_kept_whole(server, connect, cache):
    paused = gemini_chunk([{"text": "Once "}], finishReason="CONTINUATION", continuationToken="t1")
    server.queue(as_json(paused), say("upon a time."))
    runtime = connect("gemini:test", cache=cache)
    assert [runtime.generate_text("Hi") for _ in range(2)] == ["Once upon a time."] * 2
    assert len(server.requests) == 2


def test_a_caller_may_edit_what_a_hit_gave(cache):
    spec = {"name": "weigh", "parameters": {"type": "object"}}
    runtime = ModelRuntime(
        ScriptedProvider(ToolCall(id="c1", name="weigh", arguments={"kg": 1})), cache=cache
    )
    for _ in range(3):
        assert runtime.invoke("Hi", tools=[spec]).tool_calls[0].arguments.pop("kg") == 1


def test_embeddings_are_not_cached(server, connect, cache):
    server.default = as_json({"data": [{"index": 0, "embedding": [1.0]}], "usage": {"prompt_tokens": 1}})
    runtime = connect("openai:text-embedding-3-small", cache=cache)
    assert [runtime.embed("Hi").vectors for _ in range(2)] == [[[1.0]]] * 2
    assert len(server.requests) == 2


def test_an_agent_on_a_shared_runtime_may_have_a_cache_of_its_own(numbered, connect, cache):
    runtime = connect()
    said = [Agent("clerk", runtime, cache=cache).chat("Hi") for _ in range(2)]
    assert [*said, runtime.generate_text("Hi")] == ["Answer 1.", "Answer 1.", "Answer 2."]
