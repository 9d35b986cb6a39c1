"""After a lost reply, a job finds its batch or stops. It submits again only where none can have been made."""

import anyio
import pytest

from praval import Budget, Retry
from praval.errors import InvalidRequestError, ProviderError, UnsettledBatchError
from tests.bulk.jobs import POLL, answers, prompts, said
from tests.bulk.services import batch_service

slow = pytest.mark.slow


@slow
def test_a_batch_that_is_not_listed_is_submitted_again_only_after_an_hour(account, monkeypatch):
    account.service.faults.lose_request("create")
    with monkeypatch.context() as patch:
        patch.setattr("praval.bulk.searching.SURELY_OVER_SECONDS", 3600)
        for _ in range(2):
            with pytest.raises(UnsettledBatchError, match=r"not listed so far.*settle_map_job"):
                account.run(prompts(2))
    assert account.service.calls["create"] == 1
    assert said(account.run(prompts(2))) == answers(2)
    account.require_each_once(2)


@pytest.mark.parametrize(
    ("provider", "first_key", "second_key"),
    [
        ("openai", "CANARY-1", "CANARY-2"),
        pytest.param("anthropic", "CANARY-1", "CANARY-2", marks=slow),
        pytest.param("gemini", lambda: "CANARY-1", lambda: "CANARY-2", marks=slow),
    ],
)
def test_another_accounts_list_proves_nothing(new_account, server, provider, first_key, second_key):
    account = new_account(provider)
    account.service.faults.lose_reply("create")
    account.leave_running(prompts(2), account.runtime(api_key=first_key))

    other = server.default = batch_service(provider)
    with pytest.raises(UnsettledBatchError, match="another account"):
        account.run(prompts(2), account.runtime(api_key=second_key))
    assert not other.submitted

    server.default = account.service
    assert said(account.run(prompts(2), account.runtime(api_key="CANARY-renewed"))) == answers(2)
    account.require_each_once(2)


@slow
@pytest.mark.parametrize("was_made", [True, False])
def test_a_person_settles_a_submission_that_cannot_be_looked_for(account, via, was_made):
    faults = account.service.faults
    (faults.lose_reply if was_made else faults.lose_request)("create")
    faults.refuse("list", 403)
    with pytest.raises(UnsettledBatchError, match="search for it failed"):
        account.run(prompts(2))
    batch_id = next(iter(account.service.batches), None)
    runtime = account.runtime()

    with pytest.raises(InvalidRequestError, match="not the one"):
        runtime.settle_map_job("job", account.service.add_stranger(2).id)
    if was_made:
        with pytest.raises(InvalidRequestError, match=f"has made the batch {batch_id}"):
            runtime.settle_map_job("job", None)
    job = via.call(runtime, "settle_map_job", "job", batch_id)
    assert [batch.id for batch in job.batches] == list(filter(None, [batch_id]))
    with pytest.raises(InvalidRequestError, match="none to settle"):
        runtime.settle_map_job("job", None)
    assert said(account.run(prompts(2))) == answers(2)
    account.require_each_once(2)


@slow
def test_the_search_outlasts_an_outage(account):
    account.service.faults.lose_reply("create")
    for _ in range(4):
        account.service.faults.refuse("list")
    assert said(account.run(prompts(2))) == answers(2)
    account.require_each_once(2)


@slow
def test_a_stray_result_does_not_make_a_batch_somebody_elses(new_account):
    account = new_account("anthropic")
    account.service.faults.lose_reply("create")
    account.leave_running(prompts(2))
    [batch] = account.service.batches.values()
    account.service.finish()
    account.service.polled(batch.id)
    batch.outcomes[0].id = "stray"

    assert sum(result.error is None for result in account.run(prompts(2))) == 1
    account.require_each_once(2)


@slow
@pytest.mark.anyio
async def test_a_cancel_while_a_refusal_is_waited_out_leaves_nothing_in_doubt(account):
    account.service.faults.refuse("create", 429)
    patient = Retry(initial_delay=60, max_delay=60)
    runtime = account.runtime(retry=patient, budget=Budget(requests=2, scope="runtime"))

    async def states():
        return [batch.state for batch in (await runtime.amap_job("job")).batches]

    async with anyio.create_task_group() as group:
        group.start_soon(runtime.amap(prompts(2), job="job", batch=True, poll_interval=POLL).__anext__)
        with anyio.fail_after(10):
            while not account.service.calls["create"] or await states() != ["planned"]:
                await anyio.sleep(POLL)
        group.cancel_scope.cancel()

    assert await states() == []
    assert (await runtime.aspent()).requests == 0


@slow
def test_gemini_is_asked_what_has_arrived_before_an_upload_goes_again(new_account):
    account = new_account("gemini")
    account.service.faults.lose_reply("upload")
    assert said(account.run(prompts(2))) == answers(2)
    assert (account.service.calls["upload"], account.service.uploads) == (1, {})
    account.require_each_once(2)


@slow
def test_an_upload_whose_id_never_arrived_expires(account):
    account.service.faults.lose_reply("upload")
    assert said(account.run(prompts(2))) == answers(2)
    [orphan] = account.service.uploads
    assert account.service.lifetimes[orphan] == 3 * 24 * 3600


@slow
def test_a_batch_that_cannot_be_cancelled_leaves_no_other_running(new_account):
    account = new_account(polls=None)
    runtime = account.runtime(most_rows=1)
    for _ in range(2):
        account.leave_running(prompts(2), runtime)
    account.service.faults.refuse("cancel", 404)
    with pytest.raises(ProviderError, match="404"):
        runtime.cancel_map_job("job")
    assert [batch.state for batch in account.service.batches.values()] == ["running", "cancelling"]
