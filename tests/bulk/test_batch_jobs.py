"""`map(job=, batch=True)` against the mocks of the three batch APIs."""

import json
import threading
from pathlib import Path

import anyio
import pytest
from pydantic import BaseModel

from praval import Cache, Hooks, ModelRequest, ModelRuntime, ToolSpec
from praval.errors import (
    AuthenticationError,
    CapabilityError,
    IncompleteAnswerError,
    InvalidRequestError,
    InvalidResponseError,
    JobCancelledError,
    NotFoundError,
    ProviderTimeoutError,
    QuotaExceededError,
    RequestRejectedError,
    RunBusyError,
    StructuredOutputError,
    ToolChoiceError,
)
from praval.providers import Wrapper, connect
from praval.testing import Reply
from tests.bulk.jobs import POLL, Interrupted, answers, interrupt, prompts, said
from tests.bulk.services import MODELS, NO_RESULT

slow = pytest.mark.slow
on_each_provider = pytest.mark.parametrize(
    "provider", [name if name == "anthropic" else pytest.param(name, marks=slow) for name in MODELS]
)


class Label(BaseModel):
    label: str


def test_a_job_is_split_answered_in_order_and_paid_for_once(account, via):
    runtime = account.runtime(most_rows=3)
    seen = []
    results = account.run(prompts(7), runtime, via, on_progress=seen.append)

    assert said(results) == answers(7)
    assert [(result.index, result.request) for result in results] == list(enumerate(prompts(7)))
    job = via.call(runtime, "map_job", "job")
    assert (job.rows, job.answered, job.failed) == (7, 7, 0)
    assert [(batch.id, batch.state, batch.rows) for batch in job.batches] == [
        (id, "collected", rows) for id, rows in zip(account.service.batches, (3, 3, 1), strict=True)
    ]
    assert (seen[0].answered, seen[-1].answered) == (0, 7)
    assert runtime.usage.total_tokens == 7 * 15
    assert 0 < runtime.cost == sum(result.response.cost for result in results)
    assert runtime.cost == sum(batch.cost for batch in job.batches)

    calls = account.service.calls.total()
    later = account.runtime()
    assert account.run(prompts(7), later, via) == results
    assert (later.cost, account.service.calls.total()) == (0, calls)
    assert account.service.uploads == {}
    account.require_each_once(7)


@on_each_provider
def test_each_failure_is_its_rows_own_and_only_those_are_sent_again(new_account, provider):
    faulty = {
        "row 1": Reply("No.", status=400),
        "row 2": NO_RESULT,
        "row 3": '{"name": 1}',
        "row 4": Reply('{"label": "x"}', finish_reason="length"),
    }
    account = new_account(provider, answer=lambda entry: faulty.get(entry.prompt, '{"label": "x"}'))
    rows = [*prompts(5), [{"role": "nobody", "content": "row 5"}]]
    errors = [RequestRejectedError, InvalidResponseError, StructuredOutputError, StructuredOutputError]

    for _ in range(2):
        results = account.run(iter(rows), response_schema=Label)
        assert results[0].response.parsed == Label(label="x")
        assert said(results[1:]) == [*errors, InvalidRequestError]
        assert results[3].error.partial.content == '{"name": 1}'
        assert results[5].request == rows[5]
        account.require_each_once(5)

    faulty.clear()
    results = account.run(rows, response_schema=Label, retry_errors=True)
    assert [result.response.parsed for result in results[:5]] == [Label(label="x")] * 5
    assert list(account.service.submitted.values()) == [1, 2, 2, 2, 2]


@slow
def test_an_expired_batch_keeps_what_it_finished(account):
    account.service.expire_next(finished=1)
    assert said(account.run(prompts(2))) == ["Re: row 0", ProviderTimeoutError]
    assert said(account.run(prompts(2), retry_errors=True)) == answers(2)
    assert account.service.answered == dict.fromkeys(prompts(2), 1)


@slow
@pytest.mark.parametrize("polls", [4, 0], ids=["still running", "collected first"])
def test_a_batch_that_finds_the_queue_full_waits_for_the_one_before(account, polls):
    def fill_the_queue(job):
        if len(job.batches) == 1:
            account.service.fail_next("Enqueued token limit reached.", "token_limit_exceeded")
            next(iter(account.service.batches.values())).polls_left = polls

    assert said(account.run(prompts(2), account.runtime(most_rows=1), on_progress=fill_the_queue)) == answers(
        2
    )
    assert account.service.answered == dict.fromkeys(prompts(2), 1)

    for _ in range(3):
        account.service.fail_next("Enqueued token limit reached.", "token_limit_exceeded")
    too_large = account.run(prompts(2), account.runtime(most_rows=1), job="alone")
    assert said(too_large) == [QuotaExceededError] * 2


@slow
def test_a_turn_is_held_to_its_request(new_account):
    account = new_account(answer=lambda entry: Reply("Half", finish_reason="length"))
    rows = [
        "cut by the model",
        ModelRequest(messages="cut on purpose", max_output_tokens=50),
        ModelRequest(messages="must call", tools=[ToolSpec("weigh")], tool_choice="required"),
    ]
    assert said(account.run(rows)) == [IncompleteAnswerError, "Half", ToolChoiceError]


@slow
def test_an_answer_that_the_window_has_cut_is_not_taken_for_one_cut_on_purpose(new_account):
    cut = Reply("Half", finish_reason="length", input_tokens=9000)
    account = new_account(answer=lambda entry: cut)
    assert said(account.run(prompts(1), max_output_tokens=4000)) == [IncompleteAnswerError]


def test_a_row_that_praval_refused_is_judged_again_by_the_next_call(account):
    rows = ["row 0", ModelRequest(messages="row 1", tools=[ToolSpec("weigh")])]
    without_tools = account.runtime(capabilities={"tools": False})
    assert said(account.run(rows, without_tools)) == ["Re: row 0", CapabilityError]
    assert said(account.run(rows)) == answers(2)
    account.require_each_once(2)


def test_explain_does_not_promise_a_batch_behind_a_wrapper():
    runtime = ModelRuntime(Wrapper(connect(MODELS["openai"], api_key="CANARY-1")))
    assert [runtime.explain(request)["batch"].value for request in (None, "Hi")] == [False, False]
    with pytest.raises(CapabilityError, match="wrapper"):
        runtime.map(["Hi"], job="job", batch=True)


@slow
def test_ids_that_come_twice_or_are_unknown_do_no_harm(account):
    def spoil(job):
        [batch] = account.service.batches.values()
        first = batch.entries[0]
        prefix = first.id.partition("-")[0]
        if len(batch.entries) == 2:
            ids = (first.id, "other-1", f"{prefix}-99", f"{prefix}-{'9' * 5000}")
            batch.entries += [type(first)(id, first.body) for id in ids]

    runtime = account.runtime()
    assert said(account.run(prompts(2), runtime, on_progress=spoil)) == answers(2)
    assert runtime.usage.total_tokens == 2 * 15


@slow
def test_unordered_results_come_as_their_batch_ends(new_account):
    account = new_account(polls=None)

    def end_the_second(job):
        if len(job.batches) == 2:
            list(account.service.batches.values())[1].polls_left = 0

    options = {"job": "job", "batch": True, "poll_interval": POLL, "on_progress": end_the_second}
    results = account.runtime(most_rows=2).map(prompts(4), ordered=False, **options)
    assert [next(results).index, next(results).index] == [2, 3]
    account.service.finish()
    assert [result.request for result in results] == ["row 0", "row 1"]


def test_other_input_is_refused_before_anything_is_sent(account, new_server):
    account.leave_running(prompts(3))
    calls = account.service.calls.total()
    others = [
        ("3 rows, not 4", prompts(4), {}),
        ("3 rows, not 2", prompts(2), {}),
        ("other requests", ["row 0", "row 1", "changed"], {}),
        ("another order", ["row 1", "row 0", "row 2"], {}),
        ("other options", prompts(3), {"max_output_tokens": 99}),
        ("other options", prompts(3), {"response_schema": Label}),
        ("batch=True", prompts(3), {"batch": False, "poll_interval": None}),
        ("not openai-chat", prompts(3), {"runtime": account.runtime(model=MODELS["openai-chat"])}),
        ("another address", prompts(3), {"runtime": account.runtime(base_url=new_server().url)}),
    ]
    for words, rows, options in others:
        with pytest.raises(InvalidRequestError, match=words):
            account.run(rows, **options)
    assert account.service.calls.total() == calls
    assert said(account.run(prompts(3), metadata={"try": 2})) == answers(3)


def test_what_a_batch_cannot_do_is_refused(account):
    def tool() -> str:
        return ""

    refused = [
        ("index 1 has tools", ["fine", ModelRequest(messages="Hi", tools=[tool])], {}),
        ("has hooks", ["Hi"], {"hooks": [Hooks()]}),
        ("run_id", [ModelRequest(messages="Hi", run_id="mine")], {}),
        ("runtime's hooks", ["Hi"], {"runtime": account.runtime(hooks=[Hooks()])}),
        ("fallbacks", ["Hi"], {"runtime": account.runtime(fallbacks=[account.runtime()])}),
        ("need a name", ["Hi"], {"job": None}),
        ("job must have", ["Hi"], {"job": "no spaces"}),
    ]
    for words, rows, options in refused:
        with pytest.raises(InvalidRequestError, match=words):
            account.run(rows, **options)
    with pytest.raises(CapabilityError, match="batch API"):
        account.run(["Hi"], account.runtime(model="ollama:test"))
    assert account.service.calls.total() == 0
    assert account.runtime().list_map_jobs() == []


@pytest.mark.parametrize(
    "stage", [pytest.param("upload", marks=slow), "create", pytest.param("poll", marks=slow)]
)
def test_a_wrong_key_is_raised_and_is_no_rows_result(account, stage):
    account.service.faults.refuse(stage, 401)
    with pytest.raises(AuthenticationError):
        account.run(prompts(2))
    assert account.runtime().map_job("job").failed == 0
    assert said(account.run(prompts(2))) == answers(2)
    account.require_each_once(2)


@slow
def test_a_refused_submission_and_an_outage_are_waited_out(account):
    account.service.faults.refuse("create", 429)
    for _ in range(4):
        account.service.faults.refuse("poll")
    assert said(account.run(prompts(2))) == answers(2)
    account.require_each_once(2)


@on_each_provider
def test_a_batch_is_found_after_its_reply_is_lost(new_account, provider):
    account = new_account(provider)
    account.service.faults.lose_reply()

    def add_a_lookalike(job):
        if len(account.service.batches) == 1:
            account.service.add_stranger(entries=2)

    runtime = account.runtime(most_rows=2)
    assert said(account.run(prompts(4), runtime, on_progress=add_a_lookalike)) == answers(4)
    account.require_each_once(4)


@slow
def test_a_batch_that_the_provider_has_removed_is_given_up_only_when_asked(account):
    runtime = account.runtime()
    account.leave_running(prompts(2))
    with pytest.raises(InvalidRequestError, match="none to settle"):
        runtime.settle_map_job("job", None)

    account.service.batches.clear()
    with pytest.raises(RequestRejectedError, match="settle_map_job"):
        account.run(prompts(2))
    runtime.settle_map_job("job", None)
    assert said(account.run(prompts(2))) == answers(2)


@on_each_provider
def test_cancelling_keeps_what_was_finished_and_sends_nothing_until_asked(new_account, provider):
    account = new_account(provider, polls=None)
    account.service.finished_at_cancel = 1
    runtime = account.runtime(most_rows=2)
    account.leave_running(prompts(3), runtime)

    assert runtime.cancel_map_job("job").cancelled
    first = JobCancelledError if provider == "gemini" else "Re: row 0"  # Gemini gives no part of a batch.
    assert said(account.run(prompts(3), runtime)) == [first, JobCancelledError, JobCancelledError]
    assert (runtime.map_job("job").failed, len(account.service.batches)) == (0, 1)

    account.service.finish()
    assert said(account.run(prompts(3), runtime, retry_errors=True)) == answers(3)
    assert account.service.submitted["row 0"] == (2 if provider == "gemini" else 1)


@slow
def test_a_cancel_in_the_providers_console_is_not_undone(new_account):
    account = new_account(polls=None)
    account.leave_running(prompts(2))
    account.service.begin_to_cancel(*account.service.batches.values())
    assert said(account.run(prompts(2))) == [JobCancelledError] * 2
    account.require_each_once(2)


@slow
def test_on_progress_of_a_sync_map_may_make_sync_calls(new_account):
    account = new_account(polls=None)
    runtime = account.runtime()
    results = account.run(prompts(2), runtime, on_progress=lambda job: runtime.cancel_map_job(job.name))
    assert said(results) == [JobCancelledError] * 2


@slow
def test_retrying_a_cancelled_job_takes_one_call(new_account):
    account = new_account(polls=None)
    account.leave_running(prompts(2))
    account.runtime().cancel_map_job("job")
    account.service.finish()
    assert said(account.run(prompts(2), retry_errors=True)) == answers(2)


@pytest.mark.anyio
async def test_a_cancelled_call_leaves_the_batch_running_and_says_how_to_go_on(new_account):
    account = new_account(polls=None)
    options = {"job": "job", "batch": True, "poll_interval": POLL}
    notes = []
    with anyio.CancelScope() as scope:
        try:
            await anext(account.runtime().amap(prompts(2), on_progress=lambda _: scope.cancel(), **options))
        except BaseException as cancel:
            notes = cancel.__notes__
            raise
    assert "cancel_map_job('job')" in notes[0]
    assert account.service.calls["cancel"] == 0

    account.service.finish()
    assert said([result async for result in account.runtime().amap(prompts(2), **options)]) == answers(2)
    account.require_each_once(2)


@slow
def test_a_second_caller_is_refused_but_may_cancel(new_account):
    account = new_account(polls=None)
    submitted = threading.Event()
    results = []
    first = threading.Thread(
        target=lambda: results.extend(account.run(prompts(2), on_progress=lambda _: submitted.set()))
    )
    first.start()
    assert submitted.wait(10)
    try:
        with pytest.raises(RunBusyError):
            account.run(prompts(2))
    finally:
        account.runtime().cancel_map_job("job")
        first.join(10)
    assert said(results) == [JobCancelledError] * 2
    account.require_each_once(2)


@slow
def test_deleting_refuses_to_lose_a_batch_unless_forced(account):
    runtime = account.runtime()
    with pytest.raises(Interrupted, match="cancel_map_job"):
        account.run(prompts(2), on_progress=interrupt)
    with pytest.raises(InvalidRequestError, match="force=True"):
        runtime.delete_map_job("job")
    runtime.delete_map_job("job", force=True)
    with pytest.raises(NotFoundError):
        runtime.map_job("job")


@slow
def test_no_key_reaches_the_store(new_account, store):
    if store.startswith("postgresql"):
        pytest.skip("The texts are the same as in the file.")
    account = new_account(answer=lambda entry: Reply("The key CANARY-1 may not.", status=400))
    options = {"provider_options": {"openai": {"metadata": {"api_key": "CANARY-2"}}}}
    assert "may not" in str(account.run(prompts(1), **options)[0].error)
    files = [path for path in Path(store).parent.iterdir() if path.is_file()]
    assert b"CANARY" not in b"".join(path.read_bytes() for path in files)


def test_with_a_cache_each_distinct_request_is_submitted_once(new_account, tmp_path):
    def answer(entry):
        return Reply("No.", status=400) if entry.prompt == "row 2" else json.dumps({"label": entry.prompt})

    account = new_account(answer=answer)
    rows = [f"row {number % 3}" for number in range(9)]
    with Cache(tmp_path / "cache") as cache:
        account.leave_running(rows, account.runtime(most_rows=1, cache=cache), response_schema=Label)
        runtime = account.runtime(most_rows=1, cache=cache)
        results = account.run(rows, runtime, response_schema=Label)

        account.require_each_once(3)
        labels = [result.response and result.response.parsed.label for result in results]
        assert labels == ["row 0", "row 1", None] * 3
        assert [results[index].response.cached for index in (0, 3, 6)] == [False, True, True]
        assert runtime.usage.total_tokens == 2 * 15

        assert runtime.invoke("row 1", response_schema=Label).cached
        later = account.run(["row 0", "row 3"], runtime, job="later", response_schema=Label)
        assert [result.response.cached for result in later] == [True, False]
        account.require_each_once(4)
