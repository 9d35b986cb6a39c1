"""Real Converse traffic gives what botocore read in it, and the real requests judge our strict mock."""

import re
from urllib.parse import unquote

import pytest

from praval import ModelMessage, errors
from tests.support.interfaces import SYNC
from tests.support.recordings import MORE, expected_of, found_in, in_random_pieces, needs_recordings, replay
from tests.support.strict import Sent, broken_rules

pytestmark = needs_recordings

NAMES = [name for name in MORE if name.startswith("bedrock/")]


def model_of(recording):
    return unquote(re.match("/model/([^/]+)/", recording["request"]["path"])[1])


def check(recording, runtime):
    expect = recording["expect"]
    if "error_status" in expect:
        with pytest.raises(errors.RequestRejectedError) as raised:
            SYNC.answer(runtime, recording["stream"])
        assert raised.value.status == expect["error_status"]
        return None
    response = SYNC.answer(runtime, recording["stream"])
    assert found_in(response, recording) == expected_of(recording)
    assert response.finish_reason != "other" and not response.unknown_content
    return response


def test_the_recordings_are_there():
    assert len(NAMES) >= 60


@pytest.mark.parametrize("name", NAMES)
def test_an_exchange_whole_and_in_pieces_and_the_turn_after_it(server, once, mock, name):
    recording = MORE[name]
    runtime = once(f"bedrock:{model_of(recording)}")
    server.queue(replay(recording), in_random_pieces(recording, name))
    check(recording, runtime)
    assert server.requests[0].path == recording["request"]["path"]
    response = check(recording, runtime)
    if response is None:
        return

    results = [ModelMessage(role="tool", tool_call_id=call.id, content="4") for call in response.tool_calls]
    following = results or [ModelMessage(role="user", content="Go on.")]
    server.queue(replay(recording))
    history = [ModelMessage(role="user", content="Hi"), *response.messages, *following]
    SYNC.answer(runtime, recording["stream"], history)
    assert broken_rules(Sent("bedrock", model_of(recording), server.sent_json)) == []
    for signed in re.findall(rb'"(?:signature|redactedContent)": ?"([^"]+)"', replay(recording).chunks[0]):
        assert signed in server.requests[-1].body


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NAMES if MORE[name]["stream"]])
def test_a_stream_in_many_ways_of_cutting_it(server, once, name):
    recording = MORE[name]
    runtime = once(f"bedrock:{model_of(recording)}")
    for seed in range(30):
        server.queue(in_random_pieces(recording, seed))
        check(recording, runtime)


def test_the_mock_takes_the_recorded_requests_that_bedrock_took_and_refuses_the_others():
    misjudged = {}
    for name in NAMES:
        recording = MORE[name]
        broken = broken_rules(Sent("bedrock", model_of(recording), recording["request"]["body"]))
        if bool(broken) != (recording["response"]["status"] != 200):
            misjudged[name] = broken
    # The mock is the stricter: Claude was spared a text of one space, and a video's format went unchecked.
    blank = ["bedrock.claude_takes_it", "bedrock.nothing_is_blank"]
    assert misjudged == {
        "bedrock/bedrock-cache-write-and-read-31c1-01": blank,
        "bedrock/bedrock-cache-write-and-read-31c1-02": blank,
        "bedrock/video-url-input-51dd-02": ["bedrock.fits_the_service_model"],
    }
