"""The request that follows each recorded reply of Messages or Responses is one that its service takes."""

import pytest

from praval import Retry
from tests.hosted.replies import through_json
from tests.hosted.test_recordings import HOSTED, anthropic_blocks
from tests.support.interfaces import SYNC
from tests.support.recordings import PROVIDERS, needs_recordings, replay
from tests.support.speakers import say
from tests.support.strict import Sent, broken_rules

pytestmark = needs_recordings

NAMES = [name for name, one in HOSTED.items() if one["protocol"] in ("anthropic", "openai-responses")]
HI = {"role": "user", "content": "Hi"}


def as_sent(recording, body, headers=None):
    """Without an address, since the signatures are the real service's."""
    return Sent(PROVIDERS[recording["protocol"]], body["model"], body, headers or {})


def in_recorded_terms(recording):
    """The fields that offer the recorded request's tools again."""
    tools = recording["request"]["body"].get("tools")
    return {"provider_options": {PROVIDERS[recording["protocol"]]: {"tools": tools}}} if tools else {}


@pytest.mark.parametrize("name", NAMES)
def test_the_next_request_passes_the_strict_mock(server, connect, name):
    recording = HOSTED[name]
    service = PROVIDERS[recording["protocol"]]
    runtime = connect(f"{service}:{recording['request']['body']['model']}", retry=Retry(attempts=1))
    server.queue(replay(recording))
    response = SYNC.answer(runtime, recording["stream"])
    results = [{"role": "tool", "tool_call_id": call.id, "content": "1"} for call in response.tool_calls]

    server.default = say("Fine.")
    bodies = []
    for fields in (in_recorded_terms(recording), {}):
        for messages in (response.messages, through_json(response.messages)):
            runtime.invoke([HI, *messages, *(results or [HI])], **fields)
            bodies.append(server.sent_json)
            assert broken_rules(as_sent(recording, server.sent_json, server.requests[-1].headers)) == []
    assert bodies[0] == bodies[1] and bodies[2] == bodies[3]

    if service == "openai":
        shown = [item.get("call_id") or item.get("id") for item in bodies[0]["input"]]
        assert all(call.id in shown for call in response.hosted_calls if call.name != "mcp_list_tools")
    elif not (recording["stream"] or name.startswith("in-flight")):
        written = [block for block in anthropic_blocks(recording) if block.get("text", "-").strip()]
        assert bodies[0]["messages"][1]["content"] == written


def test_the_mocks_take_the_requests_that_the_services_took():
    verdicts = {name: broken_rules(as_sent(HOSTED[name], HOSTED[name]["request"]["body"])) for name in NAMES}
    assert {name: broken for name, broken in verdicts.items() if broken} == {}
