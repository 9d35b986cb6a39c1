"""Bedrock's endpoint for Anthropic's and OpenAI's own protocols."""

import pytest

from praval import AWS, WebSearch
from praval.errors import CapabilityError
from praval.models import ToolCall
from praval.testing import Reply
from tests.clouds.accounts import aws_session
from tests.support.interfaces import SYNC, Interface
from tests.support.recordings import AS_RECORDED, MORE, in_random_pieces, needs_recordings, replay
from tests.support.speakers import say
from tests.support.strict.clouds import AwsDoor, Mantle
from tests.support.strict.service import client_for
from tests.wire.test_recordings import check

MODELS = ["anthropic.claude-haiku-4-5", "openai.gpt-5.5", "openai.gpt-oss-120b", "qwen.qwen3-32b"]
RECORDED = [name for name in MORE if name.startswith("bedrock-mantle/")]


def first_tool() -> str:
    """Gives a result."""
    return "first result"


def second_tool() -> str:
    """Gives another."""
    return "second result"


def test_one_signed_conversation_passes_through_every_protocol(server, make, streamed):
    call = ToolCall(id="call_0", name="first_tool", arguments={})
    mantle = Mantle(*[Reply(reasoning="Hm.", tool_calls=[call]), "Done."] * len(MODELS))
    server.default = AwsDoor(mantle, "bedrock-mantle", {"AKIA1": ("secret", None)})
    cloud = AWS("us-east-1", session=aws_session("AKIA1", "secret"))
    runtime = make("bedrock-mantle:openai.gpt-5.5", base_url=f"{server.url}/openai/v1", cloud=cloud)
    history = []
    for model in MODELS:
        history.append({"role": "user", "content": "Go on."})
        other = runtime.with_options(model=f"bedrock-mantle:{model}")
        history += SYNC.answer(other, streamed, history, tools=[first_tool], reasoning="low").messages
    assert mantle.refused == [] and len(mantle.accepted) == 8


@pytest.mark.parametrize(
    ("model", "base_url", "url", "signed_for"),
    [
        ("openai.gpt-5.5", None, "bedrock-mantle.us-west-2.api.aws/openai/v1/responses", "bedrock-mantle"),
        (
            "xai.grok-4.6",
            None,
            "bedrock-mantle.us-west-2.api.aws/openai/v1/chat/completions",
            "bedrock-mantle",
        ),
        (
            "openai.gpt-oss-safeguard-20b",
            "https://bedrock-runtime.us-west-2.amazonaws.com/openai/v1",
            "bedrock-runtime.us-west-2.amazonaws.com/openai/v1/chat/completions",
            "bedrock",
        ),
    ],
)
def test_the_address_and_the_name_in_the_signature(make, setenv, model, base_url, url, signed_for):
    setenv(AWS_REGION="us-west-2", AWS_ACCESS_KEY_ID="AKIA1", AWS_SECRET_ACCESS_KEY="secret")
    requests = []
    door = AwsDoor(say("Fine."), signed_for, {"AKIA1": ("secret", None)}, "us-west-2")
    client = client_for(lambda request: requests.append(request) or door(request))
    assert (
        make(f"bedrock-mantle:{model}", base_url=base_url, http_client=client).generate_text("Hi") == "Fine."
    )
    assert requests[0].headers["host"] + requests[0].path == url


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ("anthropic.claude-haiku-4-5", {"tools": [WebSearch()]}),
        ("openai.gpt-5.5", {"tools": [WebSearch()]}),
        ("openai.gpt-oss-120b", {"tools": [first_tool], "tool_choice": "required"}),
    ],
)
def test_what_mantle_lacks_is_refused_before_any_request(server, connect, model, fields):
    with pytest.raises(CapabilityError):
        connect(f"bedrock-mantle:{model}").invoke("Hi", **fields)
    assert server.requests == []


@needs_recordings
@pytest.mark.parametrize("name", RECORDED)
def test_a_recording_whole_and_in_random_pieces(server, connect, name):
    recording = MORE[name]
    runtime = connect(f"bedrock-mantle:{recording['request']['body']['model']}", **AS_RECORDED)
    for step in (replay(recording), *(in_random_pieces(recording, seed) for seed in range(3))):
        server.queue(step)
        check(recording, lambda: Interface("trio").answer(runtime, recording["stream"]))
        assert server.requests[-1].path == recording["request"]["path"]


@needs_recordings
def test_call_ids_that_restart_in_each_response_are_told_apart(server, connect, via):
    server.queue(*(replay(MORE[f"bedrock-mantle/reused-tool-call-ids-gpt-5-5-5408-0{n}"]) for n in (1, 2, 3)))
    via.invoke(connect("bedrock-mantle:openai.gpt-5.5"), tools=[first_tool, second_tool])
    items = server.sent_json["input"]
    names = {item["call_id"]: item["name"] for item in items if item.get("type") == "function_call"}
    results = {names[item["call_id"]]: item["output"] for item in items if "output" in item}
    assert results == {"first_tool": "first result", "second_tool": "second result"}
