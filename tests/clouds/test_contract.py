"""The contract suite on each cloud, behind a door that verifies the token or the signature."""

from types import SimpleNamespace

import pytest
from azure.core.credentials import AccessToken
from google.oauth2.credentials import Credentials

from praval import AWS, Entra, GoogleCloud, ModelRuntime, Retry
from praval.testing.contract import API_KEY, AdapterContract
from tests.clouds.accounts import CLAUDE, GEMINI, NOVA, aws_session
from tests.support.speakers import render
from tests.support.strict.clouds import AwsDoor, TokenDoor

SLOW = pytest.mark.slow
MODELS = [
    CLAUDE,
    pytest.param(GEMINI, marks=SLOW),
    pytest.param(NOVA, marks=SLOW),
    pytest.param("bedrock-mantle:anthropic.claude-haiku-4-5", marks=SLOW),
    pytest.param("bedrock-mantle:openai.test", marks=SLOW),
    pytest.param("bedrock-mantle:qwen.qwen3-32b", marks=SLOW),
    pytest.param("azure:test", marks=SLOW),
    pytest.param("azure-responses:test", marks=SLOW),
    pytest.param("xai-responses:grok-4.6", marks=SLOW),
]


def sign_in(provider, behind):
    """The options of a runtime, and the door that takes them. Each secret is the suite's key."""
    if provider.startswith("bedrock"):
        cloud = AWS("us-east-1", session=aws_session("ASIA1", "secret", API_KEY))
        return {"cloud": cloud}, AwsDoor(behind, provider, {"ASIA1": ("secret", API_KEY)})
    options = {"api_key": API_KEY}
    if provider == "vertex":
        options = {"cloud": GoogleCloud("acme", credentials=Credentials(API_KEY))}
    elif provider.startswith("azure"):
        options = {"cloud": Entra(SimpleNamespace(get_token=lambda scope: AccessToken(API_KEY, 2**40)))}
    return options, TokenDoor(behind, API_KEY.__eq__)


class TestTheClouds(AdapterContract):
    @pytest.fixture(params=MODELS)
    def make_runtime(self, request, server):
        model = request.param

        def make(*replies):
            waiting = iter(replies)

            def answer(sent):
                return render(next(waiting), "/messages" if model == CLAUDE else sent.path, sent.json)

            options, server.default = sign_in(model.partition(":")[0], answer)
            return ModelRuntime(model, base_url=server.url, retry=Retry(attempts=1), **options)

        return make
