"""The strict mocks are no stricter than the services, and each of their rules can refuse a request."""

import pytest

from praval import Agent
from praval.errors import RequestRejectedError
from praval.models import ToolCall
from praval.testing import Reply
from tests.support import recordings
from tests.support.generated.models import MODELS
from tests.support.server import Request
from tests.support.strict import RULES, SERVICES, Sent, StrictService, broken_rules
from tests.support.strict.breaches import BREACHES, breach_of_setting, valid_request
from tests.support.strict.output_breaches import OUTPUT_BREACHES
from tests.support.strict.rules import Setting, rules_for
from tests.support.strict.service import model_of

SERVICE_OF_HOST = {
    "openai-chat": {
        "api.openai.com": "openai-chat",
        "resource.openai.azure.com": "azure",
        "api.groq.com": "groq",
        "openrouter.ai": "openrouter",
        "api.deepseek.com": "deepseek",
        "api.mistral.ai": "mistral",
        "api.cerebras.ai": "cerebras",
    },
    "openai-responses": {"api.openai.com": "openai", "resource.openai.azure.com": "azure-responses"},
}
RECORDED_REFUSALS = {
    "anthropic/anthropic-explicit-effort-xhigh-unsupported-model-errors-3e34-01": "output_config.effort",
    "openai-chat/multimodal-tool-return-matrix-tool-return-content-url-force-down-46e5-02": "only_audio",
    "openai-chat/openai-o1-mini-system-role-system-90bd-01": "there_is_no_system_message",
    "openai-responses/multimodal-tool-return-matrix-direct-url-force-download-audio-op-9a81-02": "files_are",
    "openai-responses/openai-responses-model-http-error-009e-01": "temperature",
}


def as_sent(recording):
    """`None` for a host that has no mock."""
    protocol = recording["protocol"]
    service = SERVICE_OF_HOST[protocol].get(recording["host"]) if protocol in SERVICE_OF_HOST else protocol
    request = recording["request"]
    if request["path"].startswith("/together/"):  # Through Hugging Face's router.
        service = "together"
    return service and Sent(service, model_of(request["path"], request["body"]), request["body"])


@recordings.needs_recordings
def test_every_request_that_a_service_took_passes_its_mock():
    answered = recordings.names(lambda recording: recording["response"]["status"] == 200)
    requests = {name: as_sent(recordings.ALL[name]) for name in answered}
    verdicts = {name: broken_rules(sent) for name, sent in requests.items() if sent}
    print(f"{len(verdicts)} recorded requests")
    assert len(verdicts) > 300
    assert {name: broken for name, broken in verdicts.items() if broken} == {}


@recordings.needs_recordings
@pytest.mark.parametrize("name", RECORDED_REFUSALS)
def test_a_request_that_a_service_refused_is_refused_for_the_same_reason(name):
    recording = recordings.ALL[name]
    assert recording["response"]["status"] == 400
    [broken] = broken_rules(as_sent(recording))
    assert RECORDED_REFUSALS[name] in broken


def test_every_rule_has_a_source_and_a_name_of_its_own():
    assert all(rule.source for rule in RULES)
    assert len({rule.name for rule in RULES}) == len(RULES)


def test_every_rule_can_fail():
    never_broken = []
    for rule in RULES:
        if isinstance(rule.holds, Setting):
            service, model = next(each for each in all_models() if rule in rules_for(*each))
            sent = breach_of_setting(service, model, rule.holds)
        else:
            sent = (BREACHES | OUTPUT_BREACHES)[rule.name]
        if rule not in rules_for(sent.service, sent.model) or rule.holds(sent):
            never_broken.append(rule.name)
    assert never_broken == []


def all_models():
    return [(service, model) for service in SERVICES for model in MODELS[service]]


def test_the_requests_that_the_breaches_start_from_are_valid():
    assert [each for each in all_models() if broken_rules(valid_request(*each))] == []


@pytest.mark.parametrize("body", [b'{"temperature": Infinity}', b'{"n": NaN}', b'{"text": "\xed\xa0\x80"}'])
def test_a_body_that_is_not_json_is_refused(body):
    mock = StrictService("groq")
    assert mock(Request("POST", "/chat/completions", {"host": "here"}, body, 0)).status == 400
    assert [broken for _, broken in mock.refused] == [["the body is JSON"]]


def test_a_mock_on_a_socket_runs_a_signed_tool_loop_and_names_a_broken_rule(server, connect, via):
    def depth(lake: str) -> int:
        """The depth of a lake in metres."""
        return 143

    call = ToolCall(id="toolu_1", name="depth", arguments={"lake": "Orta"})
    mock = StrictService("anthropic", Reply(tool_calls=[call], reasoning="I must look."), "143 metres.")
    server.default = mock
    agent = Agent("guide", connect("anthropic:claude-sonnet-5-6"), tools=[depth])
    assert via.call(agent, "chat", "How deep is Orta?") == "143 metres."
    thought, _ = mock.accepted[1].body["messages"][1]["content"]
    assert thought["signature"]

    with pytest.raises(RequestRejectedError, match="stop_sequences_are_not_blank"):
        via.call(agent, "chat", "Thanks.", provider_options={"anthropic": {"stop_sequences": [" "]}})
