"""Real recorded traffic, replayed over a socket, gives the answers that the vendors' SDKs read in it."""

import base64
import hashlib
import itertools
import json
import re

import pytest

from praval import ContentPart, ModelMessage, Retry, errors
from tests.support.interfaces import SYNC, Interface
from tests.support.recordings import (
    ALL,
    AS_RECORDED,
    expected_of,
    found_in,
    in_random_pieces,
    model_of,
    names,
    needs_recordings,
    replay,
)
from tests.support.server import Response
from tests.support.speakers import say

pytestmark = needs_recordings

# These are failures inside a 200. They raise, and what the recording expects is in `partial`.
FAILED_TURNS = ("UNEXPECTED_TOOL_CALL", "queued")


def check(recording, call):
    expect = recording["expect"]
    if "error_status" in expect:
        with pytest.raises(errors.ProviderError) as raised:
            call()
        assert raised.value.status == expect["error_status"] and expect["error_message"] in str(raised.value)
        return
    if expect["finish"] in FAILED_TURNS:
        with pytest.raises(errors.InvalidResponseError) as raised:
            call()
        response = raised.value.partial
    else:
        response = call()
        assert response.finish_reason != "other"
    state = response.messages[0].provider_state if response.messages else None
    found = found_in(response, recording) | {
        "refusal": response.refusal,
        "tool_plan": state.items[0].get("tool_plan") if state and state.items else None,
    }
    is_reported = response.usage.complete or expect["input_tokens"] == 0  # Zeros are not a full count.
    if not is_reported:
        found |= {"input_tokens": None, "output_tokens": None}
    assert found == {"refusal": None, "tool_plan": None} | expected_of(recording)
    assert all(call.id for call in response.tool_calls)


def test_the_recordings_are_there():
    assert len(ALL) >= 347


@pytest.mark.parametrize("name", names())
def test_exchange(server, connect, name):
    recording = ALL[name]
    server.default, runtime = replay(recording), connect(model_of(recording), **AS_RECORDED)
    check(recording, lambda: SYNC.answer(runtime, recording["stream"]))


@pytest.mark.slow
@pytest.mark.parametrize("name", names())
def test_exchange_in_random_pieces(server, connect, name):
    recording = ALL[name]
    runtime = connect(model_of(recording), **AS_RECORDED)
    server.default = in_random_pieces(recording, name)
    # On trio, each HTTP chunk reaches the parser by itself.
    check(recording, lambda: Interface("trio").answer(runtime, recording["stream"]))


@pytest.mark.parametrize("name", names(lambda r: r["expect"].get("text", "").startswith("<think>")))
def test_think_tags_become_reasoning_by_default(server, connect, name):
    server.default = replay(ALL[name])
    response = connect("openai-compatible:recorded").invoke("Hi")
    thought, _, answer = ALL[name]["expect"]["text"].removeprefix("<think>").partition("</think>")
    assert (response.reasoning, response.content) == (thought, answer.lstrip())


FINISH = rb'"(finish_reason|finishReason|stop_reason)": ?"\w|"response\.(completed|incomplete)"'


@pytest.mark.parametrize("name", names(lambda r: r["stream"] and r["response"]["status"] == 200))
def test_stream_that_ends_before_its_finish_raises(server, connect, name):
    recording = ALL[name]
    events = re.findall(rb".*?\r?\n\r?\n|.+", recording["response"]["body"].encode(), re.DOTALL)
    finish = next(number for number, event in enumerate(events) if re.search(FINISH, event))
    runtime = connect(model_of(recording), **AS_RECORDED)
    for count in range(finish + 1):
        server.default = replay(recording, [b"".join(events[:count])])
        streamed = SYNC.stream(runtime)
        assert isinstance(streamed.error, errors.IncompleteStreamError), count
        assert streamed.text == streamed.error.partial.content and not streamed.of("tool_call")
        assert recording["expect"]["text"].startswith(streamed.text)


OPAQUE = {"signature", "thoughtSignature", "thought_signature", "encrypted_content", "data", "phase"}
REASONING = {"reasoning", "reasoning_content", "thinking"}


def assistant_turns(body):
    turns = body.get("messages") or body.get("contents") or body.get("input") or []
    if isinstance(turns, str):
        return []
    ours = ("assistant", "model")
    return [
        t for t in turns if t.get("role") in ours or ("role" not in t and not t["type"].endswith("_output"))
    ]


def landmarks(value):
    """In order: block types, opaque state, reasoning fields and calls. Gemini takes two spellings of each."""
    if isinstance(value, list):
        return [mark for item in value for mark in landmarks(item)]
    if not isinstance(value, dict):
        return []
    marks = (
        [("type", value["type"])] if value.get("type") not in (None, "text", "output_text", "message") else []
    )
    value = {
        key.replace("_signature", "Signature").replace("_call", "Call"): item for key, item in value.items()
    }
    for key, item in sorted(value.items()):
        if key in OPAQUE and isinstance(item, str):
            marks.append((key, item.translate(str.maketrans("-_", "+/"))))
        elif key in REASONING and isinstance(item, str):
            marks.append((key, item))
        elif key == "name" and item:
            marks.append(("call", item))
        elif key not in ("input", "args", "arguments", "citations", "annotations", "action", "caller"):
            marks += landmarks(item)
    return marks


def follows(earlier, later):
    """The later request holds one more assistant turn than the earlier, and was accepted."""
    first, second = ALL[earlier], ALL[later]
    same_service = (first["protocol"], first["host"]) == (second["protocol"], second["host"])
    if earlier[:-3] != later[:-3] or int(later[-2:]) != int(earlier[-2:]) + 1 or not same_service:
        return False
    if "error_status" in first["expect"] | second["expect"] or first["expect"]["finish"] in FAILED_TURNS:
        return False
    before, after = (assistant_turns(r["request"]["body"]) for r in (first, second))
    return len(after) > len(before) and "previous_response_id" not in second["request"]["body"]


@pytest.mark.parametrize(
    ("earlier", "later"), [pair for pair in itertools.pairwise(names()) if follows(*pair)]
)
def test_history_holds_what_the_real_api_accepted(server, connect, earlier, later):
    recording = ALL[earlier]
    server.queue(replay(recording), say("Next"))
    runtime = connect(model_of(recording), retry=Retry(attempts=1))
    response = SYNC.answer(runtime, recording["stream"])
    saved = json.loads(json.dumps([message.model_dump() for message in response.messages]))
    results = [
        ModelMessage(role="tool", tool_call_id=call.id, content="Done") for call in response.tool_calls
    ]
    options = {}
    if recording["protocol"] == "anthropic":  # A tool search's result is sent only with the tools it names.
        options["anthropic"] = {"tools": ALL[later]["request"]["body"].get("tools") or []}
    runtime.invoke(
        [{"role": "user", "content": "Hi"}, *saved, *(results or [{"role": "user", "content": "More"}])],
        provider_options=options,
    )

    known = len(assistant_turns(recording["request"]["body"]))
    accepted, ours = (
        landmarks(assistant_turns(ALL[later]["request"]["body"])[known:]),
        landmarks(assistant_turns(server.sent_json)),
    )
    # The recording client added turns of its own and left some out, so compare what came from this reply.
    reply = json.dumps(recording["response"]["body"]).translate(str.maketrans("-_", "+/"))
    from_reply = [
        m for m in accepted if m[0] in REASONING or m[1].translate(str.maketrans("-_", "+/")) in reply
    ]
    remaining = iter(ours)
    assert all(mark in remaining for mark in dict.fromkeys(from_reply)), (from_reply, ours)


@pytest.mark.parametrize("name", [name for name in ALL if name.startswith("openai-audio")])
def test_audio_exchange(via, server, connect, name):
    recording = ALL[name]
    expect, asked, response = recording["expect"], recording["request"], recording["response"]
    runtime = connect(f"openai:{asked['body']['model']}", base_url=f"{server.url}/v1")
    if "text" in expect:
        server.queue(replay(recording))
        audio, translate = ContentPart.audio(b"ID3\x04 sound"), asked["path"].endswith("translations")
        assert via.call(runtime, "transcribe", audio, translate=translate).text == expect["text"]
    else:
        server.queue(Response([base64.b64decode(response["body_base64"])], headers=response["headers"]))
        speech = via.call(runtime, "speak", asked["body"]["input"], format="mp3")
        assert (hashlib.sha256(speech.data).hexdigest(), speech.mime_type) == (
            expect["audio_sha256"],
            "audio/mpeg",
        )
        assert server.sent_json.items() >= asked["body"].items()
    assert server.requests[0].path == asked["path"]
