"""Embeddings, transcription and speech."""

import base64
import email
import io
import struct
import wave

import pytest

from praval import errors
from tests.support.server import Response, as_json
from tests.support.speakers import gemini_chunk

WAV = b"RIFF1234WAVE\r\n--sound"


def embedded(request):
    """Each text is a number, and its vector is that number and its negative."""
    body = request.json
    texts = (
        body.get("input") or body.get("texts") or [r["content"]["parts"][0]["text"] for r in body["requests"]]
    )
    vectors = [[float(text), -float(text)] for text in texts]
    if "requests" in body:
        reply = {"embeddings": [{"values": vector} for vector in vectors]}
    elif "texts" in body:
        reply = {"embeddings": {"float": vectors}, "meta": {"billed_units": {"input_tokens": len(texts)}}}
    elif "truncate" in body:
        reply = {"embeddings": vectors, "prompt_eval_count": len(texts)}
    else:
        if body["encoding_format"] == "base64":
            vectors = [base64.b64encode(struct.pack("<2f", *vector)).decode() for vector in vectors]
        rows = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        reply = {"data": rows[::-1], "usage": {"prompt_tokens": len(texts)}}
    return Response(as_json(reply).chunks, wait=0.05 * (texts[0] == "0"))  # The first batch comes last.


@pytest.mark.parametrize(
    ("model", "batches"),
    [
        ("openai:text-embedding-3-small", 2),
        ("vllm:m", 33),
        ("gemini:gemini-embedding-001", 21),
        ("cohere:embed-v4.0", 22),
        ("ollama:m", 33),
    ],
)
def test_embeddings_are_batched_and_keep_their_order(via, server, connect, model, batches):
    server.queue(as_json({"error": "busy"}, 503))
    server.default = embedded
    result = via.call(connect(model), "embed", [str(n) for n in range(2100)])
    assert result.vectors == [[n, -n] for n in range(2100)] and len(server.requests) == batches + 1
    assert result.usage.input_tokens == (0 if "gemini" in model else 2100)
    assert server.sent_json.get("truncate") == {"cohere:embed-v4.0": "NONE", "ollama:m": False}.get(model)


def test_embedding_batches_also_fit_the_token_limit(server, connect):
    server.default = embedded
    connect("openai:text-embedding-3-small").embed(["1." + "0" * 10_000] * 40)
    assert sorted(len(request.json["input"]) for request in server.requests) == [11, 29]


def test_no_inputs_need_no_request(server, connect):
    assert connect("ollama:m").embed([]).vectors == [] and not server.connections


@pytest.mark.parametrize(("reply", "options"), [([[1.0]], {}), ([[1.0], [2.0]], {"dimensions": 2})])
def test_wrong_number_or_size_of_vectors(via, server, connect, reply, options):
    server.queue(as_json({"embeddings": reply}))
    with pytest.raises(errors.InvalidResponseError):
        via.call(connect("ollama:m"), "embed", ["a", "b"], **options)


def test_gemini_may_not_cut_an_input(server, connect):
    server.queue(as_json({"totalTokens": 3000}))
    with pytest.raises(errors.ContextWindowError, match="Input 1 has 3000 tokens"):
        connect("gemini:gemini-embedding-001").embed(["short", "word " * 3000])
    assert [request.path.rpartition(":")[2] for request in server.requests] == ["countTokens"]


@pytest.mark.parametrize(
    ("model", "call", "cause"),
    [
        ("openai:gpt-6-sol", lambda runtime: runtime.embed("a"), "not embeddings"),
        ("ollama:m", lambda runtime: runtime.embed(["a", ""]), "Input 1"),
        ("anthropic:m", lambda runtime: runtime.transcribe(WAV), "not transcription"),
        ("openai:whisper-1", lambda runtime: runtime.transcribe("talk.wav"), "never read as a path"),
        (
            "openai:whisper-1",
            lambda runtime: runtime.transcribe("https://a.test/talk.wav"),
            "never downloads",
        ),
        ("openai:tts-1", lambda runtime: runtime.speak(" "), "no text"),
        ("gemini:gemini-helium", lambda runtime: runtime.speak("Hi", format="mp3"), "use one of wav"),
    ],
)
def test_refusals(server, connect, model, call, cause):
    with pytest.raises(errors.InvalidRequestError, match=cause):
        call(connect(model))
    assert not server.connections


@pytest.mark.parametrize(
    ("model", "used", "field"),
    [("openai:gpt-6-sol", "gpt-transcribe", "languages[]"), ("vllm:whisper", "whisper", "language")],
)
def test_transcription(via, server, connect, tmp_path, model, used, field):
    (file := tmp_path / 'a"b.wav').write_bytes(WAV)
    server.queue(as_json({"error": "busy"}, 503), as_json({"text": "Hello"}))
    transcript = via.call(connect(model), "transcribe", file, language="de")
    assert (transcript.text, transcript.model) == ("Hello", used)
    request = server.requests[-1]
    form = email.message_from_bytes(
        f"content-type: {request.headers['content-type']}\r\n\r\n".encode() + request.body
    )
    fields = {
        part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
        for part in form.get_payload()
    }
    assert fields == {"model": used.encode(), "response_format": b"json", field: b"de", "file": WAV}


def test_speech_endpoint(via, server, connect):
    server.queue(Response([WAV[:4]], end="drop"), Response([WAV], headers={"content-type": "audio/wav"}))
    speech = via.call(connect("openai-compatible:kokoro"), "speak", "Hello", voice="bella")
    assert (speech.data, speech.mime_type, server.sent_json["voice"]) == (WAV, "audio/wav", "bella")
    server.queue(as_json({"error": "no such route"}))
    with pytest.raises(errors.ProviderError, match="no such route"):
        via.call(connect("openai-compatible:kokoro"), "speak", "Hello")


def test_speech_by_chat(via, server, connect):
    message = {"audio": {"data": base64.b64encode(WAV).decode()}}
    server.queue(
        *(as_json({"choices": [{"message": message, "finish_reason": end}]}) for end in ("stop", "length"))
    )
    speech = via.call(connect("openai:gpt-6-sol"), "speak", "Hello")
    assert (speech.data, speech.model, server.requests[0].path) == (WAV, "gpt-audio-1.5", "/chat/completions")
    with pytest.raises(errors.InvalidResponseError, match="not whole"):
        via.call(connect("openai:gpt-6-sol"), "speak", "Hello")


def test_gemini_speech_is_a_playable_file(via, server, connect):
    blob = {"mimeType": "audio/L16;codec=pcm;rate=16000", "data": base64.b64encode(b"\1\2" * 50).decode()}
    server.queue(as_json(gemini_chunk([{"inlineData": blob}], finishReason="STOP")))
    with wave.open(io.BytesIO(via.call(connect("gemini:gemini-helium"), "speak", "Hello").data)) as sound:
        assert (sound.getframerate(), sound.readframes(100)) == (16_000, b"\1\2" * 50)
