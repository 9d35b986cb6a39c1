"""What a model costs depends on the cloud, and on where that runs it."""

from decimal import Decimal

import pytest

from praval import AWS, GoogleCloud, Price
from praval.testing import Reply
from tests.support.speakers import render
from tests.support.strict.service import client_for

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


@pytest.mark.parametrize(
    ("model", "region", "is_listed"),
    [
        (f"{ARN}:application-inference-profile/a1b2", "us-east-1", False),
        (f"amazon.nova-pro-v1:0@{ARN}:provisioned-model/a1b2", "us-east-1", False),
        ("amazon.nova-pro-v1:0", "us-west-2", True),
        ("amazon.nova-pro-v1:0", "eu-west-2", False),
        ("eu.amazon.nova-pro-v1:0", "eu-west-1", False),
        ("eu.anthropic.claude-sonnet-4-6", "eu-west-1", True),
        ("us-gov.anthropic.claude-sonnet-4-5-20250929-v1:0", "us-gov-west-1", False),
    ],
)
def test_a_cost_on_aws_is_the_listed_one_or_unknown(make, model, region, is_listed):
    options = {"api_key": "key", "cloud": AWS(region), "http_client": client_for(using(1000))}
    assert (make(f"bedrock:{model}", **options).invoke("Hi").cost is not None) == is_listed
    assert make(f"bedrock:{model}", price=Price(1, 1), **options).invoke("Hi").cost == Decimal("0.001002")
