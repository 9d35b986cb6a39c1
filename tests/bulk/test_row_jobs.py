"""`map(job=)` without a batch API, and what a job is in the store."""

import sqlite3
from collections import Counter
from contextlib import closing
from datetime import timedelta

import anyio
import pytest
from pydantic import BaseModel

from praval import (
    Budget,
    ContentPart,
    ModelMessage,
    ModelRequest,
    ModelRuntime,
    Retry,
    ToolContext,
    tool,
)
from praval.errors import (
    AuthenticationError,
    BudgetExceededError,
    InterventionRequired,
    InvalidRequestError,
    JobCancelledError,
    NotFoundError,
    ProviderUnavailableError,
    RequestRejectedError,
    StoreError,
)
from praval.models import ToolCall
from praval.store.map_claims import JobClaim
from praval.testing import Reply, ScriptedProvider
from tests.bulk.jobs import answers, mapped, prompts, said
from tests.store.helpers import load

slow = pytest.mark.slow


class Model:
    """It echoes each prompt, unless `replies` has something else for it."""

    def __init__(self, store):
        self.store = store
        self.asked = Counter()
        self.replies = {}

    def answer(self, request):
        prompt = request.messages[-1].text
        self.asked[prompt] += 1
        return self.replies.get(prompt, f"Re: {prompt}")

    def runtime(self, **options):
        provider = ScriptedProvider(self.answer, repeat=True)
        return ModelRuntime(provider, store=self.store, retry=Retry(attempts=1), **options)


@pytest.fixture
def model(store):
    return Model(store)


class City(BaseModel):
    name: str


def test_the_same_call_again_gives_the_stored_results(model, via):
    model.replies = {"row 0": '{"name": "Paris"}', "row 1": Reply("No.", status=400)}
    first = mapped(model.runtime(), prompts(2), via, job="job", response_schema=City)
    later = model.runtime()
    second = mapped(later, prompts(2), via, job="job", response_schema=City)

    assert second[0] == first[0]
    assert second[0].response.parsed == City(name="Paris")
    error = second[1].error
    assert (type(error), str(error), error.status) == (RequestRejectedError, str(first[1].error), 400)
    assert model.asked == {"row 0": 1, "row 1": 1}
    assert later.usage.total_tokens == 0

    model.replies["row 1"] = '{"name": "Rome"}'
    third = mapped(later, prompts(2), via, job="job", response_schema=City, retry_errors=True)
    assert [result.response.parsed.name for result in third] == ["Paris", "Rome"]
    assert model.asked == {"row 0": 1, "row 1": 2}


def test_a_failure_that_is_not_the_rows_own_is_not_stored(model):
    model.replies = {"row 0": Reply("Wrong key.", status=401)}
    runtime = model.runtime(budget=Budget(requests=2, scope="runtime"))
    results = mapped(runtime, prompts(3), job="job", concurrency=1)
    assert said(results) == [AuthenticationError, "Re: row 1", BudgetExceededError]

    model.replies = {}
    assert said(mapped(model.runtime(), prompts(3), job="job")) == answers(3)
    assert model.asked == {"row 0": 2, "row 1": 1, "row 2": 1}


@slow
def test_no_connection_is_not_stored(new_server, store):
    gone = new_server()
    gone.close()
    options = {"base_url": gone.url, "api_key": "CANARY-1", "retry": Retry(attempts=1), "store": store}
    with ModelRuntime("openai-chat:test", **options) as runtime:
        assert said(mapped(runtime, prompts(1), job="job")) == [ProviderUnavailableError]
        assert runtime.map_job("job").failed == 0


@pytest.mark.anyio
async def test_leaving_the_loop_keeps_the_answers_that_were_not_handed_out(model):
    model.replies = {"row 0": Reply("Late.", delay=60)}
    runtime = model.runtime()
    async with runtime.amap(prompts(4), job="job", ordered=False) as results:
        await anext(results)
        with anyio.fail_after(10):
            while (await runtime.amap_job("job")).answered < 3:
                await anyio.sleep(0.001)

    model.replies = {}
    assert said([result async for result in runtime.amap(prompts(4), job="job")]) == answers(4)
    assert model.asked == {"row 0": 2, "row 1": 1, "row 2": 1, "row 3": 1}


def test_an_iterable_that_fails_costs_nothing(model, via):
    def rows():
        yield "row 0"
        raise OSError("The file is gone.")

    with pytest.raises(OSError, match="gone"):
        mapped(model.runtime(), rows(), via, job="job")
    assert not model.asked


@slow
def test_each_result_has_its_request_as_it_was_given(model):
    deps = {"calls": 0}
    image = ContentPart.image(b"\x89PNG\r\n\x1a\n\xff")
    rows = [
        "text with half a character \ud83d",
        [{"role": "user", "content": "a dict"}],
        ModelRequest(messages=[ModelMessage(role="user", content=["Look.", image])], deps=deps),
        None,
    ]
    for _ in range(2):
        results = mapped(model.runtime(), iter(rows), job="job")
        assert [result.request for result in results] == rows
        assert results[2].request.deps is deps
        assert [result.error is None for result in results] == [True, True, True, False]
    assert all(result.request is rows[result.index] for result in mapped(model.runtime(), rows, job="job"))
    assert model.asked.total() == 3


@slow
def test_a_row_with_tools_goes_on_from_its_log(model):
    ran = Counter()

    def note(context: ToolContext) -> str:
        ran["note"] += 1
        return "noted"

    @tool(requires_approval=True)
    def refund() -> str:
        ran["refund"] += 1
        return "refunded"

    model.replies = {
        "row 0": Reply(tool_calls=[ToolCall(id="call_1", name="note", arguments={})]),
        "noted": Reply("Down.", status=503),
        "row 1": Reply(tool_calls=[ToolCall(id="call_2", name="refund", arguments={})]),
    }
    runtime = model.runtime()
    options = {"job": "job", "tools": [note, refund]}
    assert said(mapped(runtime, prompts(2), **options)) == [ProviderUnavailableError, InterventionRequired]
    with pytest.raises(InvalidRequestError, match="was begun"):
        mapped(runtime, prompts(3), **options)

    del model.replies["noted"]
    runtime.approve(runtime.pending()[0].id, reviewer="ada")
    assert said(mapped(runtime, prompts(2), retry_errors=True, **options)) == ["Re: noted", "Re: refunded"]
    assert ran == {"note": 1, "refund": 1}

    assert len(runtime.list_runs()) == 2
    runtime.delete_map_job("job")
    assert runtime.list_runs() == []


@slow
def test_a_job_that_has_nothing_to_lose_gives_way_to_other_input(model):
    assert said(mapped(model.runtime(), prompts(1), job="job", temperature=-1)) == [InvalidRequestError]
    assert said(mapped(model.runtime(), prompts(2), job="job")) == answers(2)


def test_a_job_is_its_tenants_own(model):
    runtime = model.runtime()
    acme = runtime.with_options(tenant="acme")
    mapped(acme, prompts(1), job="job")

    assert [job.name for job in acme.list_map_jobs()] == ["job"]
    assert runtime.list_map_jobs() == []
    other = runtime.with_options(tenant="other")
    for method in (other.map_job, other.cancel_map_job, other.delete_map_job):
        with pytest.raises(NotFoundError):
            method("job")
    with pytest.raises(NotFoundError):
        other.settle_map_job("job", "batch_1")
    assert said(mapped(other, ["its own"], job="job")) == ["Re: its own"]


@slow
def test_a_cancelled_job_stops_sending(model):
    runtime = model.runtime()
    results = runtime.map(prompts(200), job="job", concurrency=1)
    next(results)
    runtime.cancel_map_job("job")
    assert said(results)[-1] is JobCancelledError
    assert model.asked.total() == runtime.map_job("job").answered < 200
    assert said(mapped(runtime, prompts(200), job="job", retry_errors=True)) == answers(200)
    assert set(model.asked.values()) == {1}


@slow
def test_a_store_that_fails_stops_the_job_and_loses_no_answer(model, monkeypatch):
    def fail(claim, results):
        raise StoreError("The disk is full.")

    monkeypatch.setattr(JobClaim, "add_results", fail)
    results = []
    with pytest.raises(StoreError, match="disk is full"):
        results.extend(model.runtime().map(prompts(50), job="job", concurrency=2))
    assert said(results) == answers(model.asked.total())
    assert 0 < len(results) < 5


@slow
def test_pruning_takes_only_jobs_that_are_over_and_keeps_their_names(model):
    runtime = model.runtime()
    model.replies = {"unfinished": Reply("Wrong key.", status=401)}
    mapped(runtime, prompts(1), job="done")
    mapped(runtime, ["kept", "unfinished"], job="open")
    runtime.prune(timedelta(days=1))
    assert len(runtime.list_map_jobs()) == 2

    runtime.prune(timedelta(0))
    assert [(job.name, job.answered) for job in runtime.list_map_jobs()] == [("open", 1)]
    with pytest.raises(NotFoundError, match="pruned"):
        mapped(runtime, prompts(1), job="done")
    runtime.delete_map_job("done")
    assert said(mapped(runtime, prompts(1), job="done")) == answers(1)


@slow
def test_a_store_of_format_2_gets_the_tables_and_keeps_its_format(tmp_path):
    model = Model(tmp_path / "runs.db")
    runtime = model.runtime()
    runtime.invoke("Earlier.", run_id="earlier")
    assert runtime.list_map_jobs() == []
    with closing(sqlite3.connect(model.store)) as database:
        assert not database.execute("SELECT 1 FROM sqlite_master WHERE name LIKE '%map%'").fetchall()

    assert said(mapped(runtime, prompts(1), job="job")) == answers(1)
    assert runtime.invoke("Earlier.", run_id="earlier").content == "Re: Earlier."
    assert model.asked["Earlier."] == 1
    with closing(sqlite3.connect(model.store)) as database:
        assert database.execute("SELECT version FROM praval_format").fetchall() == [(2,)]


@slow
def test_a_store_of_format_1_takes_a_job(model):
    load(model.store, "store-format-1-rounds.sql")
    runtime = model.runtime()
    assert said(mapped(runtime, prompts(1), job="job")) == answers(1)
    assert runtime.pending()
