"""Parts that name an upload or an object in a bucket: who is sent them, and what they survive."""

import json
import pickle

import pytest

from praval import CodeExecution, Compaction, ContentPart, ModelMessage, ModelRuntime, errors, tool
from praval.models import ToolCall
from praval.testing import Reply
from tests.files.services import FormFiles, ResumableFiles
from tests.support.server import as_json
from tests.support.speakers import say
from tests.support.strict import StrictService

MODELS = {
    "openai": "openai:gpt-6.2-sol",
    "openai-chat": "openai-chat:gpt-6.2-sol",
    "anthropic": "anthropic:claude-sonnet-5-6",
    "gemini": "gemini:gemini-3-flash",
}


def about(*parts):
    return [ModelMessage(role="user", content=["Sum this up.", *parts])]


@pytest.fixture
def holding(server, connect, tmp_path):
    """Gives a runtime, and a file that it has uploaded. `chat` answers its other requests."""

    def make(service, chat, data=b"%PDF-1.7", **options):
        server.default = FormFiles(ResumableFiles(chat))
        url = server.url if service == "gemini" else f"{server.url}/v1"
        runtime = connect(MODELS[service], base_url=url, **options)
        (tmp_path / "report").write_bytes(data)
        return runtime, runtime.upload(tmp_path / "report")

    return make


@pytest.mark.parametrize("service", MODELS)
def test_its_holder_is_sent_the_id(holding, service):
    chat = StrictService(service)
    runtime, part = holding(service, chat)
    runtime.invoke(about(part))
    body = json.dumps(chat.accepted[0].body)
    assert f'"{part.file_id}"' in body and part.held_by not in body


def test_any_model_and_protocol_of_the_holder_may_use_it(server, holding):
    runtime, part = holding("openai", say("Fine."))
    assert runtime.with_options(model="openai:gpt-6-sol").explain(about(part)).problems == ()
    by_chat = ModelRuntime(MODELS["openai-chat"], base_url=f"{server.url}/v1")
    assert by_chat.explain(about(part)).problems == ()


def test_chat_completions_takes_no_uploaded_image(holding):
    runtime, part = holding("openai-chat", None, b"\x89PNG....")
    with pytest.raises(errors.CapabilityError, match="use the 'openai:' provider"):
        runtime.invoke(about(part))


def test_nobody_else_is_sent_the_id(server, new_server, connect, holding):
    _, part = holding("openai", None)
    other = new_server()
    strangers = [
        connect(MODELS["openai"], base_url=f"{other.url}/v1"),
        connect(MODELS["openai"], base_url=f"{server.url}/team-b/v1"),
        connect(MODELS["anthropic"], base_url=f"{server.url}/v1"),
        connect(MODELS["gemini"], downgrade="drop"),
    ]
    for stranger in strangers:
        for ask in (stranger.invoke, stranger.count_tokens):
            with pytest.raises(errors.CapabilityError, match=r"content\[1\].*upload the file there too"):
                ask(about(part))
    assert (len(server.requests), other.requests) == (1, [])


def test_a_gateways_path_is_not_in_the_part(server, connect, tmp_path):
    server.default = as_json({"id": "file-1"})
    (tmp_path / "a.txt").write_text("Hello")
    part = connect(MODELS["openai"], base_url=f"{server.url}/CANARY-2/v1").upload(tmp_path / "a.txt")
    assert "CANARY" not in part.model_dump_json()


def test_a_fallback_is_not_sent_the_id(new_server, connect, holding):
    other = new_server()
    other.default = say("Fine.")
    spare = connect(MODELS["openai"], base_url=other.url)
    runtime, part = holding("openai", lambda request: as_json({}, 503), fallbacks=[spare])
    with pytest.raises(errors.ProviderUnavailableError):
        runtime.invoke(about(part))
    assert other.requests == []
    assert runtime.generate_text("Hi") == "Fine."


def test_another_providers_file_in_a_tools_result_is_left_out_and_reported(server, connect):
    part = ContentPart(type="file", file_id="file-7", held_by="openai@api.openai.com", filename="a.pdf")

    def fetch() -> ContentPart:
        return part

    server.queue(say(Reply(tool_calls=[ToolCall(id="c1", name="fetch", arguments={})])), say("Fine."))
    response = connect(MODELS["anthropic"]).invoke("Hi", tools=[fetch])
    assert [change.setting for change in response.downgrades] == ["tool_result"]
    assert b"file-7" not in server.requests[1].body and b"a.pdf" in server.requests[1].body


def test_it_survives_json_and_pickle(holding):
    _, part = holding("gemini", None)
    [message] = about(part, ContentPart.file("gs://reports/q3.pdf"))
    assert ModelMessage.model_validate_json(message.model_dump_json()) == message
    assert pickle.loads(pickle.dumps(message)) == message


def test_it_survives_a_pause_in_the_store_with_compaction_on(holding, tmp_path):
    @tool(requires_approval=True)
    def send() -> str:
        return "Sent."

    chat = StrictService("openai", Reply(tool_calls=[ToolCall(id="c1", name="send", arguments={})]))
    runtime, part = holding("openai", chat, store=tmp_path / "db", compaction=Compaction())
    with pytest.raises(errors.InterventionRequired) as paused:
        runtime.invoke(about(part), tools=[send])
    runtime.approvals.approve(paused.value.interventions[0].id)
    runtime.resume(paused.value.run_id, tools=[send])
    assert chat.accepted[1].body["input"][0] == chat.accepted[0].body["input"][0]


def test_a_run_id_tells_two_uploads_apart(holding, tmp_path):
    runtime, first = holding("openai", say("Fine."), store=tmp_path / "db")
    second = runtime.upload(tmp_path / "report")
    runtime.invoke(about(first), run_id="summary")
    with pytest.raises(errors.InvalidRequestError):
        runtime.invoke(about(second), run_id="summary")


@pytest.mark.parametrize(
    ("url", "given", "kind", "mime_type"),
    [
        ("gs://reports/q3.pdf", None, "file", "application/pdf"),
        ("s3://scans/what? #1.PNG", None, "image", "image/png"),
        ("s3://scans/0001", "text/csv", "file", "text/csv"),
    ],
)
def test_the_type_of_an_object(url, given, kind, mime_type):
    part = ContentPart.file(url, given)
    assert (part.type, part.mime_type, part.url) == (kind, mime_type, url)


@pytest.mark.parametrize(
    ("url", "cure"),
    [
        ("gs://reports/0001", "pass `mime_type`"),
        ("gs://reports/q3.pdf", "is not image"),
        ("s3://reports.png", "one object"),
        ("s3:///a.png", "one object"),
        ("gs://reports/2026/", "one object"),
    ],
)
def test_a_bad_object_is_refused(url, cure):
    with pytest.raises(errors.InvalidRequestError, match=cure):
        ContentPart.image(url)


@pytest.mark.parametrize("service", MODELS)
def test_a_bucket_is_refused_where_it_is_not_read(server, connect, service):
    with pytest.raises(errors.CapabilityError, match="reads nothing from s3://"):
        connect(MODELS[service]).invoke(about(ContentPart.image("s3://scans/a.png")))
    assert server.requests == []


@pytest.mark.parametrize(
    ("model", "path", "url", "foreign"),
    [
        ("vertex:gemini-3-flash", "/v1/projects/p/locations/global", "gs://b/a.png", "s3://b/a.png"),
        ("bedrock:us.amazon.nova-pro-v1:0", "", "s3://b/a.png", "gs://b/a.png"),
    ],
)
def test_each_cloud_reads_its_own_buckets(server, connect, model, path, url, foreign):
    server.default = as_json({"totalTokens": 5, "inputTokens": 5})
    runtime = connect(model, base_url=server.url + path)
    runtime.count_tokens(about(ContentPart.image(url)))
    assert f'"{url}"'.encode() in server.requests[0].body
    assert "reads nothing from" in runtime.explain(about(ContentPart.image(foreign))).problems[0]


def test_bedrock_takes_smaller_images_than_documents(connect):
    runtime = connect("bedrock:us.amazon.nova-pro-v1:0")
    padding = bytes(4_000_000)
    assert runtime.explain(about(ContentPart.file(b"%PDF-" + padding))).problems == ()
    assert "at most 3,932,160" in runtime.explain(about(ContentPart.image(b"\x89PNG" + padding))).problems[0]


def test_claude_takes_an_upload_of_any_type_only_with_code_execution(holding, tmp_path):
    chat = StrictService("anthropic")
    runtime, _ = holding("anthropic", chat)
    (tmp_path / "rows.zip").write_bytes(b"PK....")
    archive = runtime.upload(tmp_path / "rows.zip")
    with pytest.raises(errors.CapabilityError, match="CodeExecution"):
        runtime.invoke(about(archive))
    runtime.invoke(about(archive), tools=[CodeExecution()])
    assert archive.file_id in json.dumps(chat.accepted[0].body)
