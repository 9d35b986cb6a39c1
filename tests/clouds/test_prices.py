"""What a model costs depends on the cloud, and on where that runs it."""

from decimal import Decimal

import pytest

from praval import GoogleCloud
from praval.testing import Reply
from tests.support.speakers import render

ARN = "arn:aws:bedrock:us-east-1:123456789012"


def using(tokens):
    def answer(request):
        path = "/messages" if "rawpredict" in request.path.lower() else request.path
        return render(Reply("Fine.", input_tokens=tokens, output_tokens=2), path, request.json)

    return answer


@pytest.mark.parametrize(
    ("model", "location", "dollars"),
    [
        ("bedrock:us.amazon.nova-pro-v1:0", None, "0.8"),
        ("bedrock:global.anthropic.claude-sonnet-5-6", None, "2"),
        ("bedrock:us.anthropic.claude-sonnet-5-6", None, "2.2"),
        (f"bedrock:{ARN}:inference-profile/us.anthropic.claude-sonnet-5-6", None, "2.2"),
        (f"bedrock:global.anthropic.claude-sonnet-5-6@{ARN}:application-inference-profile/a1b2", None, "2"),
        ("bedrock-mantle:openai.gpt-5.5", None, "5.5"),
        ("bedrock-mantle:openai.gpt-oss-120b", None, "0.15"),
        ("bedrock-mantle:anthropic.claude-sonnet-5-6", None, "2.2"),
        ("vertex:claude-sonnet-5-6", "global", "2"),
        ("vertex:claude-sonnet-5-6", "eu", "2.2"),
        ("vertex:claude-sonnet-4@20250514", "us-east5", "3"),
        ("vertex:gemini-3.5-flash", "global", "1.5"),
        ("vertex:gemini-3.5-flash", "europe-west4", "1.65"),
        ("vertex:gemini-2.5-pro", "europe-west4", "1.25"),
        ("xai-responses:grok-4.3", None, "1.25"),
    ],
)
def test_the_rate_for_a_million_input_tokens(server, connect, model, location, dollars):
    server.queue(using(1000), using(2000))
    runtime = connect(model, cloud=location and GoogleCloud("acme", location))
    first = runtime.invoke("Hi")
    second = runtime.invoke("Hi")
    assert (second.cost - first.cost) * 1000 == Decimal(dollars)


def test_a_profile_that_hides_its_model_has_no_price(server, connect):
    server.queue(using(1000))
    assert connect(f"bedrock:{ARN}:application-inference-profile/a1b2").invoke("Hi").cost is None
