"""Staging, submitting, finding, fetching and cancelling a provider's batch, when the network misbehaves."""

import json
import socket

import anyio
import pytest

from praval import Timeouts
from praval.errors import (
    IncompleteStreamError,
    InvalidRequestError,
    InvalidResponseError,
    ProviderError,
    ProviderUnavailableError,
    RequestRejectedError,
)
from praval.providers.batches import StagedBatch, SubmissionInDoubt
from praval.runtime.errands import batch_api_of
from tests.bulk.wire_steps import steps_for as steps_for
from tests.support.recordings import MORE, replay
from tests.support.server import Response, as_json, wait_until

pytestmark = pytest.mark.anyio

every_api = pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
needs_batch_recordings = pytest.mark.skipif(
    "batch/batches-create-af28-01" not in MORE, reason="the recorded batches are absent; set PRAVAL_TEST_WIRE"
)
PROMPTS = ["one", "two", "three", "four"]
ANSWERS = [f"Re: {prompt}" for prompt in PROMPTS]


@pytest.fixture(params=["asyncio", pytest.param("trio", marks=pytest.mark.slow)])
def anyio_backend(request):
    return request.param


@every_api
async def test_all_that_is_free_is_retried(steps_for, provider):
    steps = steps_for(provider)
    for stage in ("upload", "list", "poll", "download", "delete"):
        steps.service.faults.lose_reply(stage, 502)
    assert [response.content for response in await steps.run(PROMPTS)] == ANSWERS
    await steps.api.delete_upload(steps.staged)
    assert steps.staged.file_id not in steps.service.uploads
    assert set(steps.service.submitted.values()) == {1}


@every_api
@pytest.mark.parametrize("status", [None, 502])
async def test_after_a_lost_reply_the_batch_is_found_and_not_made_again(steps_for, provider, status):
    steps = steps_for(provider, api_key=lambda: "CANARY-1")  # A key function brings the retry policy in.
    service = steps.service
    service.add_stranger(4)
    service.faults.lose_reply("create", status)
    with pytest.raises(SubmissionInDoubt):
        await steps.submit(PROMPTS, "mine")
    ours = list(service.batches)[-1]
    twin = service.add_stranger(4)
    for _ in range(4):
        service.add_stranger(1)

    found = await steps.api.find(StagedBatch(*json.loads(json.dumps(steps.staged))))

    assert service.calls["create"] == 1
    assert [batch.id for batch in found] == ([ours] if steps.api.has_labels else [twin.id, ours])
    for batch in found:
        is_ours = await steps.api.holds(await steps.wait(batch), lambda id: id.startswith("mine-"))
        assert is_ours == (batch.id == ours)


@every_api
async def test_a_lost_request_is_in_doubt_too_and_nothing_is_found(steps_for, provider):
    steps = steps_for(provider)
    steps.service.add_stranger(4)
    steps.service.faults.lose_request("create")
    with pytest.raises(SubmissionInDoubt):
        await steps.submit(PROMPTS)
    assert await steps.api.find(steps.staged) == []
    assert steps.service.calls["create"] == 1


@pytest.mark.parametrize(
    ("status", "is_in_doubt"),
    [(400, False), (401, False), (429, False), (303, True), (408, True), (200, True)],
)
async def test_only_an_outright_refusal_shows_that_no_batch_was_made(steps_for, status, is_in_doubt):
    steps = steps_for("openai")
    steps.service.faults.refuse("create", status, "No, CANARY-1.")
    with pytest.raises(ProviderError) as caught:
        await steps.submit(PROMPTS)
    assert isinstance(caught.value, SubmissionInDoubt) == is_in_doubt
    assert "CANARY" not in str(caught.value)
    assert steps.service.calls["create"] == 1


async def test_a_submission_that_cannot_connect_made_no_batch(steps_for):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        steps = steps_for("openai", base_url=f"http://127.0.0.1:{unheard.getsockname()[1]}")
        with steps.api.new_file(steps.path) as file, pytest.raises(ProviderUnavailableError):
            await steps.api.submit(file, StagedBatch("a", 1, "file-1", None, None))


async def test_a_submission_that_times_out_is_in_doubt(steps_for):
    steps = steps_for("anthropic")
    hasty = batch_api_of(steps.runtime.with_options(timeouts=Timeouts(first_event=0.05)).assembly.setup)
    hold = steps.service.faults.hold("create")
    with steps.api.new_file(steps.path) as file:
        file.add(steps.entry("a", "Hi"))
        staged = await steps.api.stage(file, "a")
        with pytest.raises(SubmissionInDoubt):
            await hasty.submit(file, staged)
    hold.release()
    assert wait_until(lambda: steps.service.calls["create"] == 1)


@every_api
@pytest.mark.parametrize("cut", [{}, {"end": "clean"}, {"end": "clean", "lines": 3, "extra_bytes": 30}])
async def test_a_cut_download_is_fetched_again(steps_for, provider, cut):
    steps = steps_for(provider)
    steps.service.faults.cut_download(**cut)
    assert [response.content for response in await steps.run(PROMPTS)] == ANSWERS


@pytest.mark.parametrize("cut", [{}, {"end": "clean", "lines": 0}, {"end": "clean", "extra_bytes": 30}])
async def test_a_download_that_is_always_cut_raises_before_any_result(steps_for, cut):
    steps = steps_for("anthropic")
    for _ in range(9):
        steps.service.faults.cut_download(**cut)
    _, status = await steps.submit(PROMPTS)
    with pytest.raises(IncompleteStreamError):
        await anext(steps.api.results(await steps.wait(status)))


async def test_a_page_in_place_of_the_results_raises(steps_for, server):
    steps = steps_for("anthropic")
    _, status = await steps.submit(PROMPTS)
    status = await steps.wait(status)
    server.queue(Response([b"<html>\n" * 9]))
    with pytest.raises(InvalidResponseError, match="not lines of JSON"):
        await steps.outcomes(status)


async def test_a_cancelled_download_closes_its_connection(steps_for, server):
    steps = steps_for("anthropic")
    _, status = await steps.submit(PROMPTS)
    status = await steps.wait(status)
    server.queue(Response([b'{"custom_id": '], end="hang"))
    with anyio.move_on_after(0.05) as scope:
        await steps.outcomes(status)
    await anyio.sleep(0.01)
    assert scope.cancelled_caught
    assert wait_until(lambda: not server.answering)


async def test_the_key_follows_neither_a_results_url_nor_a_redirect(steps_for, server, new_server):
    elsewhere = new_server()
    steps = steps_for("anthropic")
    steps.service.named_host = elsewhere.url
    assert len(await steps.run(PROMPTS)) == 4
    server.queue(Response(status=302, headers={"location": elsewhere.url}))
    with pytest.raises(ProviderError, match="redirects are not followed"):
        await steps.outcomes(steps.status)
    assert elsewhere.connections == 0


async def test_an_id_is_never_more_than_a_word_of_a_path(steps_for, server):
    steps = steps_for("openai")
    with pytest.raises(InvalidRequestError, match="not the id of a batch"):
        await steps.api.cancel("../files/x?")
    assert server.requests == []
    server.queue(as_json({"id": "b", "status": "completed", "created_at": 1, "output_file_id": "../keys#"}))
    with pytest.raises(InvalidResponseError, match="is not an id"):
        await steps.api.status("b")


async def test_a_list_that_goes_round_raises(steps_for, server):
    steps = steps_for("openai")
    server.default = as_json({"data": [{"id": "b", "status": "failed", "created_at": 1}], "has_more": True})
    with pytest.raises(InvalidResponseError, match="repeats a page"):
        await steps.api.find(StagedBatch("a", 1, "file-1", None, None))


@every_api
async def test_a_cancel_keeps_what_was_finished_and_may_be_repeated(steps_for, provider):
    steps = steps_for(provider, {"polls": None})
    steps.service.finished_at_cancel = 1
    _, status = await steps.submit(PROMPTS[:2])
    status = await steps.wait(await steps.api.cancel(status.id))
    outcomes = await steps.outcomes(status)

    assert (await steps.api.cancel(status.id)).state == "cancelled"
    assert steps.api.missing(status).code == "batch_cancelled"
    if provider != "gemini":
        assert outcomes[0].content == "Re: one"
        assert (outcomes[1].code, outcomes[1].partial.cost) == ("batch_cancelled", 0)
    with pytest.raises(RequestRejectedError):
        await steps.api.cancel("unknown")


async def test_geminis_results_may_come_inline(steps_for):
    steps = steps_for("gemini")
    steps.service.always_inline = True
    assert [response.content for response in await steps.run(PROMPTS)] == ANSWERS
    assert steps.service.calls["download"] == 0


@needs_batch_recordings
async def test_openais_recorded_replies_are_read(steps_for, server):
    def recorded(name):
        return replay(MORE[f"batch/batches-{name}"])

    steps = steps_for("openai-chat")
    server.queue(recorded("create-input-7a62-01"), recorded("create-af28-01"))
    _, status = await steps.submit(PROMPTS)
    request = MORE["batch/batches-create-af28-01"]["request"]
    assert server.sent_json == request["body"] | {"metadata": {"praval": "label0"}}
    assert (status.id, status.state) == ("batch_67d450d03c6c8190823ecd6694a8cd79", "running")

    server.queue(recorded("retrieve-e026-01"), recorded("cancel-c4da-01"), recorded("cancel-c4da-01"))
    assert (await steps.api.status("b")).created_at == 1741967567
    assert (await steps.api.cancel("b")).state == "cancelling"

    pages = [json.loads(MORE[f"batch/batches-list-8b5d-0{page}"]["response"]["body"]) for page in (1, 3)]
    wanted = next(batch for batch in pages[1]["data"] if batch["status"] == "completed")
    wanted["metadata"] = {"praval": "label0"}
    server.queue(*map(as_json, pages))
    [found] = await steps.api.find(steps.staged)
    assert server.requests[-1].path.endswith(f"after={pages[0]['last_id']}")
    assert (found.id, found.state, found.total, found.succeeded) == (wanted["id"], "completed", 2, 2)
    assert found.result_paths == (f"/files/{wanted['output_file_id']}/content",)
