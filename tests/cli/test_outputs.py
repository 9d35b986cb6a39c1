"""Sources, generated media, hosted calls and unknown content in a terminal."""

import base64
import json
import tempfile
import time
from pathlib import Path

import pytest

from praval import Agent, ContentPart, ModelRuntime
from praval.models import Citation, HostedCall, UnknownContent
from praval.testing import Reply, ScriptedProvider
from tests.cli.test_runs import STEERING
from tests.support.recordings import MORE, model_of, needs_recordings, replay
from tests.support.server import Response, as_json, sse
from tests.support.speakers import gemini_chunk, say

PNG = b"\x89PNG\xff\x00"
ZOO = "https://zoo.example/otters"
USAGE = {"usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5}}
HOLOGRAM = {"hologram": {"depth": 3}}


def inline(data=PNG, mime_type="image/png", **more):
    return {"inlineData": {"mimeType": mime_type, "data": base64.b64encode(data).decode(), **more}}


def gemini(*parts, finish="STOP", **candidate):
    """A server step that gives these parts, whole or as a stream."""

    def answer(request):
        if "streamGenerate" not in request.path:
            return as_json(gemini_chunk(list(parts), finishReason=finish, **candidate) | USAGE)
        ending = [gemini_chunk([], finishReason=finish, **candidate) | USAGE] if finish else []
        return Response([*(sse(gemini_chunk([part])) for part in parts), *map(sse, ending)])

    return answer


def grounded(title="Otters"):
    pages = [{"web": {"uri": ZOO, "title": title}}, {"web": {"uri": "https://b.example", "title": "B"}}]
    supports = [
        {"segment": {"endIndex": 10, "text": "They swim."}, "groundingChunkIndices": [0]},
        {
            "segment": {"startIndex": 11, "endIndex": 21, "text": "They dive."},
            "groundingChunkIndices": [0, 1],
        },
    ]
    grounding = {"webSearchQueries": ["otters"], "groundingChunks": pages, "groundingSupports": supports}
    return gemini({"text": "They swim. They dive."}, groundingMetadata=grounding)


@pytest.fixture
def praval(shell, folder):
    """The command in an empty folder."""
    return lambda *arguments, stdin="": shell(*arguments, stdin=stdin.encode())


@pytest.fixture
def model(server, monkeypatch):
    monkeypatch.setenv("PRAVAL_API_KEY", "test-key")
    return ["-m", "gemini:gemini-4-hydrogen", "--base-url", server.url]


def test_ask_lists_each_source_once_and_keeps_them_out_of_a_pipe(praval, server, model):
    server.queue(grounded())
    sources = f"Sources:\n[1] Otters ({ZOO})\n[2] B (https://b.example)\n"
    assert praval("ask", *model, "--search", "Otters?") == (0, "They swim. They dive.\n", sources)
    assert server.sent_json["tools"] == [{"googleSearch": {}}]


def test_a_source_can_neither_steer_the_terminal_nor_forge_a_line(praval, server, model):
    server.queue(grounded(f"{STEERING}\u200b\n[3] Bank"))
    lines = praval("ask", *model, "Otters?")[2].splitlines()
    assert len(lines) == 3 and all(line.isprintable() for line in lines) and "\\u200b" in lines[1]


@pytest.mark.parametrize("command", ["ask", "chat"])
def test_search_on_a_model_without_it_is_refused_before_any_request(praval, server, command):
    status, output, said = praval(command, "-m", "vllm:m", "--base-url", server.url, "--search", stdin="Hi")
    assert (status, output, server.requests) == (1, "", [])
    assert said.startswith("praval: vllm:m has no web search. Leave out --search") and said.count("\n") == 1


def test_media_is_saved_under_our_own_names_and_overwrites_nothing(
    praval, server, model, folder, monkeypatch
):
    monkeypatch.setattr(time, "strftime", lambda *_: "now")
    (folder / "image-now-1.png").write_text("Mine.")
    (folder / "image-now-2.png").symlink_to(folder / "elsewhere")
    server.queue(gemini({"text": "Here."}, inline(), inline(b"<p>", "text/html", displayName="../a.html")))
    status, output, said = praval("ask", *model, "Draw")
    assert (status, output) == (0, "Here.\n")
    assert said == "Saved image/png as image-now-3.png\nSaved text/html as file-now-1.bin\n"
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.exists()}
    assert files == {"image-now-1.png": b"Mine.", "image-now-3.png": PNG, "file-now-1.bin": b"<p>"}


def test_an_answer_of_media_alone_prints_its_path(praval, server, model):
    server.queue(gemini(inline()))
    status, output, _ = praval("ask", *model, "--media-dir", "new/art", "Draw")
    assert status == 0 and output.startswith("new/art/image-") and Path(output.strip()).read_bytes() == PNG


def test_media_outlives_an_answer_that_is_cut(praval, server, model, folder):
    server.queue(gemini({"text": "Here"}, inline(), finish=None))
    status, _, said = praval("ask", *model, "Draw")
    [saved] = folder.iterdir()
    assert status == 1 and saved.name in said and saved.read_bytes() == PNG


def test_a_useless_folder_is_refused_before_any_request(praval, server, model, folder):
    (folder / "file").touch()
    status, _, said = praval("ask", *model, "--media-dir", "file/art", "Draw")
    assert (status, server.requests) == (1, []) and "Choose another --media-dir" in said


def test_media_outlives_its_folder(praval, server, model, folder, tmp_path, monkeypatch):
    def remove_the_folder(request):
        (folder / "art").rmdir()
        return gemini(inline())(request)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    server.queue(remove_the_folder)
    status, output, said = praval("ask", *model, "--media-dir", "art", "Draw")
    assert status == 0 and "Cannot write in" in said and Path(output.strip()).read_bytes() == PNG


def test_unknown_content_is_reported_and_is_no_answer(praval, server, model):
    server.queue(gemini({"text": "Look."}, HOLOGRAM), gemini(HOLOGRAM))
    assert praval("ask", *model, "Hi") == (
        0,
        "Look.\n",
        "Not shown: content of the unknown kind 'hologram'.\n",
    )
    status, output, said = praval("ask", *model, "Hi")
    assert (status, output) == (1, "") and "add --json" in said


@pytest.mark.parametrize("options", [[], ["--media-dir", "."]])
def test_json_holds_the_media_and_makes_files_only_on_request(praval, server, model, folder, options):
    server.queue(gemini(inline(), HOLOGRAM))
    status, output, _ = praval("ask", *model, "--json", *options, "Draw")
    events = {event["type"]: event for event in map(json.loads, output.splitlines())}
    assert status == 0 and ContentPart(**events["media"]["media"]).data == PNG
    assert events["unknown_content"]["unknown_content"]["kind"] == "hologram"
    assert len(list(folder.iterdir())) == bool(options)


def test_a_chat_keeps_them_in_its_file_and_goes_on_from_it(praval, server, model, folder):
    chat = ["chat", *model, "--search", "--history", "chat.json", "--media-dir", "art"]
    server.queue(grounded(), gemini(inline()), say("Bye."))
    status, output, said = praval(*chat, stdin="Otters?\nDraw one.\n")
    assert (status, output) == (0, "They swim. They dive.\n")
    assert said.count(ZOO) == 1 and "[web_search " in said and "Saved image/png as art/image-" in said
    assert praval(*chat, stdin="Thanks.\n")[:2] == (0, "Bye.\n")
    assert inline()["inlineData"]["data"].encode() in server.requests[-1].body
    assert len(list((folder / "art").iterdir())) == 1
    agent = Agent("reader", ModelRuntime(ScriptedProvider()))
    agent.load("chat.json")
    assert agent.history[1].citations[0].url == ZOO and agent.history[3].media[0].data == PNG


def test_a_map_row_has_them_only_if_its_answer_does(praval, server, model, folder):
    command = ["map", "in.jsonl", "-o", "out.jsonl", *model, "-c", "1", "--search"]
    server.queue(say("Plain."), grounded(), gemini(inline(), HOLOGRAM))
    for lines in ('"a"\n', '"a"\n"b"\n"c"\n', '"a"\n"b"\n"c"\n'):
        (folder / "in.jsonl").write_text(lines)
        assert praval(*command)[0] == 0
    plain, cited, drawn = map(json.loads, (folder / "out.jsonl").read_text().splitlines())
    assert (
        cited.keys() - plain.keys() == {"citations", "hosted_calls"} and cited["citations"][0]["url"] == ZOO
    )
    assert drawn.keys() - plain.keys() == {"media", "unknown_content"}
    assert ContentPart(**drawn["media"][0]).data == PNG and len(server.requests) == 3
    assert server.sent_json["tools"] == [{"googleSearch": {}}]


@pytest.mark.parametrize("command", ["runs show r", "runs follow r", "conversations export c"])
def test_a_stored_run_shows_them(praval, tmp_path, command):
    reply = Reply(
        "They swim.",
        hosted_calls=[
            HostedCall(name="web_search", arguments={"query": "otters"}, result="Down.", is_error=True)
        ],
        media=[ContentPart.image(PNG)],
        citations=[Citation(url=ZOO, title="Otters"), Citation(url=ZOO), Citation(title=STEERING)],
        unknown_content=[UnknownContent(kind="hologram", data={"depth": 3})],
    )
    with ModelRuntime(ScriptedProvider(reply), store=tmp_path / "runs.db") as runtime:
        Agent("guide", runtime, conversation="c").generate("Otters?", run_id="r")
    status, output, _ = praval(*command.split(), "--store", tmp_path / "runs.db")
    lines = output.splitlines()
    assert status == 0 and output.count(ZOO) == 1 and all(line.isprintable() for line in lines)
    assert {
        'hosted     web_search {"query": "otters"} failed: "Down."',
        "media      image/png, 6 bytes",
        f"source     Otters ({ZOO})",
        'unknown    hologram {"depth": 3}',
    } <= set(lines)
    assert not any(line.startswith("result") for line in lines) and "(citation)" not in output


def test_explain_names_the_hosted_tools(praval):
    lines = praval("explain", "anthropic:claude-sonnet-5-6")[1].splitlines()
    assert any(line.split()[0] == "hosted_tools" and "web_search" in line for line in lines)


@pytest.mark.slow
@needs_recordings
@pytest.mark.parametrize(
    "name", [name for name, one in MORE.items() if name.startswith("hosted/") and one["stream"]]
)
def test_ask_tells_of_every_source_and_image_in_a_recorded_stream(praval, server, model, folder, name):
    recording = MORE[name]
    server.queue(replay(recording))
    _, output, said = praval("ask", "-m", model_of(recording), "--base-url", server.url, "Hi")
    expected = recording["expect"]
    assert output.strip().startswith(expected["text"].strip())
    assert all(url in said for url in expected["cited_urls"])
    assert len(list(folder.glob("image-*"))) == expected["media"]


def test_an_attachment_may_lie_in_a_bucket(praval, server, monkeypatch):
    monkeypatch.setenv("PRAVAL_API_KEY", "key")
    server.default = say("Fine.")
    model = ["-m", "bedrock:us.amazon.nova-pro-v1:0", "--base-url", server.url]
    assert praval("ask", *model, "-a", "s3://reports/a.pdf", "Sum it up.")[:2] == (0, "Fine.\n")
    assert b"s3://reports/a.pdf" in server.requests[0].body


def test_explain_needs_no_region(praval):
    code, out, _ = praval("explain", "bedrock:us.amazon.nova-pro-v1:0")
    assert code == 0 and "buckets" in out


def test_ask_tells_of_a_failed_call_and_of_an_answer_of_calls_alone(praval, server, monkeypatch):
    monkeypatch.setenv("PRAVAL_API_KEY", "key")
    server.default = gemini({"codeExecutionResult": {"outcome": "OUTCOME_FAILED"}})
    code, _, err = praval("ask", "-m", "gemini:test", "--base-url", server.url, "Add.")
    assert code == 1 and "failed" in err and "only hosted calls" in err
