"""Each mock is driven by its vendor's own SDK, and Praval's requests are compared with the SDK's."""

import io
import json

import pytest

from praval.testing import Reply
from tests.bulk.services import MODELS, batch_service
from tests.bulk.wire_steps import Steps

pytestmark = [pytest.mark.slow, pytest.mark.anyio]

PROMPTS = ["one", "bad", "three"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


def answer(entry):
    return Reply("No good.", status=400) if entry.prompt == "bad" else entry.prompt.upper()


def requests_seen(server):
    """The method and the path of each, without repeats. Ids are the same on both servers."""
    return {(request.method, request.path.partition("?")[0]) for request in server.requests}


def creation(server):
    return next(
        request for request in server.requests if request.method == "POST" and "batch" in request.path
    )


@pytest.fixture
async def ours(new_server, connect, tmp_path):
    """Takes the same prompts through a second mock with Praval, and gives its server and its service."""

    async def run(provider, base_path=""):
        server = new_server()
        server.default = batch_service(provider, answer=answer)
        runtime = connect(MODELS[provider], base_url=server.url + base_path)
        steps = Steps(server.default, runtime, tmp_path / "entries")
        staged, status = await steps.submit(PROMPTS, label="label", max_output_tokens=50)
        await steps.outcomes(await steps.wait(status))
        await steps.api.find(staged)
        uploads = dict(steps.service.uploads)
        await steps.api.delete_upload(staged)
        _, second = await steps.submit(PROMPTS)
        await steps.api.cancel(second.id)
        await steps.wait(second)
        assert steps.service.refused == []
        return server, uploads

    return run


@pytest.mark.parametrize("provider", ["openai", "openai-chat"])
async def test_openais_sdk_drives_its_mock(server, ours, provider):
    import openai

    service = server.default = batch_service(provider, answer=answer, page_size=1)
    our_server, our_uploads = await ours(provider, "/v1")
    [lines] = our_uploads.values()
    endpoint = json.loads(lines.splitlines()[0])["url"]
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="k", _strict_response_validation=True) as client:

        def create():
            file = client.files.create(file=("in.jsonl", lines), purpose="batch")
            return client.batches.create(
                input_file_id=file.id,
                endpoint=endpoint,
                completion_window="24h",
                metadata={"praval": "label"},
            )

        batch = create()
        states = [batch.status]
        while batch.status != "completed":
            batch = client.batches.retrieve(batch.id)
            states.append(batch.status)
        good = [json.loads(line) for line in client.files.content(batch.output_file_id).iter_lines()]
        [bad] = [json.loads(line) for line in client.files.content(batch.error_file_id).iter_lines()]
        assert client.files.delete(batch.input_file_id).deleted
        second = create()
        assert client.batches.cancel(second.id).status == "cancelling"
        client.batches.retrieve(second.id)
        assert client.batches.retrieve(second.id).status == "cancelled"
        assert [listed.id for listed in client.batches.list()] == [second.id, batch.id]

    assert states == ["validating", "in_progress", "completed"]
    assert (batch.request_counts.completed, batch.request_counts.failed) == (2, 1)
    assert sorted(result["custom_id"] for result in good) == ["label-0", "label-2"]
    assert (bad["custom_id"], bad["response"]["status_code"]) == ("label-1", 400)
    assert service.refused == []
    assert creation(our_server).json == creation(server).json
    assert requests_seen(our_server) == requests_seen(server)


async def test_anthropics_sdk_drives_its_mock(server, ours):
    import anthropic

    service = server.default = batch_service("anthropic", answer=answer, page_size=1)
    requests = [
        {
            "custom_id": f"label-{number}",
            "params": {
                "model": "claude-sonnet-5-6",
                "max_tokens": 50,
                "messages": [{"role": "user", "content": prompt}],
            },
        }
        for number, prompt in enumerate(PROMPTS)
    ]
    with anthropic.Anthropic(base_url=server.url, api_key="k", _strict_response_validation=True) as client:
        batches = client.messages.batches
        batch = batches.create(requests=requests)
        assert batch.request_counts.processing == 3
        while batch.processing_status != "ended":
            batch = batches.retrieve(batch.id)
        results = {one.custom_id: one.result for one in batches.results(batch.id)}
        second = batches.create(requests=requests)
        assert batches.cancel(second.id).processing_status == "canceling"
        batches.retrieve(second.id)
        assert batches.retrieve(second.id).request_counts.canceled == 3
        assert [listed.id for listed in batches.list()] == [second.id, batch.id]

    assert results["label-0"].message.content[0].text == "ONE"
    assert results["label-1"].error.error.message == "No good."
    assert service.refused == []
    our_server, _ = await ours("anthropic")
    assert creation(our_server).json == creation(server).json
    assert creation(our_server).headers["anthropic-version"] == creation(server).headers["anthropic-version"]
    assert requests_seen(our_server) == requests_seen(server)


async def test_googles_sdk_drives_its_mock(server, ours):
    from google import genai

    service = server.default = batch_service("gemini", answer=answer, page_size=1)
    our_server, our_uploads = await ours("gemini")
    [lines] = our_uploads.values()
    address = {"base_url": server.url, "api_version": "v1beta"}
    with genai.Client(api_key="k", vertexai=False, http_options=address) as client:

        def create(source):
            return client.batches.create(
                model="gemini-3.8-flash", src=source, config={"display_name": "label"}
            )

        def wait(batch):
            while not batch.done:
                batch = client.batches.get(name=batch.name)
            return batch

        def upload():
            return client.files.upload(file=io.BytesIO(lines), config={"mime_type": "application/jsonl"}).name

        file = upload()
        batch = wait(create(file))
        results = [json.loads(line) for line in client.files.download(file=batch.dest.file_name).splitlines()]
        client.files.delete(name=file)
        second = create(upload())
        client.batches.cancel(name=second.name)
        assert wait(second).state.name == "JOB_STATE_CANCELLED"
        assert [listed.name for listed in client.batches.list()] == [second.name, batch.name]
        by_file = requests_seen(server)
        inline = wait(create([{"contents": "four", "metadata": {"key": "a"}}]))

    assert (batch.state.name, batch.display_name) == ("JOB_STATE_SUCCEEDED", "label")
    assert {result["key"]: "error" in result for result in results} == {
        "label-0": False,
        "label-1": True,
        "label-2": False,
    }
    assert inline.dest.inlined_responses[0].response.text == "FOUR"
    assert service.refused == []
    assert creation(our_server).json == creation(server).json
    # The SDK is redirected to the path that Praval asks for at once.
    assert requests_seen(our_server) == by_file - {("GET", "/v1beta/files/batch-b0001:download")}
