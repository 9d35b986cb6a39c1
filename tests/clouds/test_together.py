"""Clouds beside fallbacks, derived runtimes, roles, outages and gateways."""

import botocore.httpsession
import pytest

from praval import AWS, ContentPart, Entra, GoogleCloud, Retry, errors
from tests.clouds.accounts import NOVA
from tests.support.server import as_json
from tests.support.speakers import say
from tests.support.strict import StrictService
from tests.support.strict.service import client_for

ONCE = Retry(attempts=1)
BUSY = as_json({"message": "Busy"}, 503)


def test_a_fallback_in_the_same_cloud_stays_at_its_address(server, make):
    server.queue(BUSY, say("Fine."))
    where = {"base_url": f"{server.url}/v1/projects/acme/locations/eu", "api_key": "token"}
    options = {"cloud": GoogleCloud(), "fallbacks": ["vertex:gemini-3.8-flash"], "retry": ONCE}
    assert make("vertex:gemini-3.5-flash", **where, **options).generate_text("Hi") == "Fine."
    assert "/projects/acme/locations/eu/publishers/google/models/gemini-3.8" in server.requests[1].path


def test_a_key_for_one_protocols_gateway_does_not_follow_to_anothers(new_server, make, setenv):
    ours = new_server()
    theirs = new_server()
    setenv(AWS_BEDROCK_BASE_URL=ours.url, ANTHROPIC_BEDROCK_MANTLE_BASE_URL=theirs.url)
    setenv(AWS_BEARER_TOKEN_BEDROCK="the-machines", AWS_REGION="us-east-1")
    theirs.default = say("Fine.")
    runtime = make("bedrock-mantle:openai.gpt-5.5", api_key="the-gateways")
    runtime.with_options(model="bedrock-mantle:anthropic.claude-sonnet-5-6").invoke("Hi")
    assert theirs.requests[0].headers["authorization"] == "Bearer the-machines"


def test_a_role_is_assumed_in_the_models_region(make, setenv, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(
        "[profile base]\naws_access_key_id=AKIA1\naws_secret_access_key=invented\n"
        "[profile role]\nrole_arn=arn:aws-us-gov:iam::123456789012:role/r\nsource_profile=base\n"
    )
    setenv(AWS_CONFIG_FILE=str(tmp_path / "config"))
    asked = []

    def catch(self, request):
        asked.append(request.url)
        raise KeyError("Nothing is sent.")

    monkeypatch.setattr(botocore.httpsession.URLLib3Session, "send", catch)
    with pytest.raises(errors.AuthenticationError):
        make(NOVA, cloud=AWS("us-gov-west-1", "role"), http_client=client_for(say(""))).invoke("Hi")
    assert asked == ["https://sts.us-gov-west-1.amazonaws.com/"]


@pytest.mark.slow
def test_an_outage_of_a_containers_credentials_may_pass(server, make, setenv):
    server.default = BUSY
    setenv(AWS_CONTAINER_CREDENTIALS_FULL_URI=f"{server.url}/keys")
    with pytest.raises(errors.ProviderUnavailableError):
        make(NOVA, cloud=AWS("us-east-1"), http_client=client_for(say("")), retry=ONCE).invoke("Hi")


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        ("EnvironmentCredential: Failed to establish a new connection", errors.ProviderUnavailableError),
        ("Authentication failed: HTTP Error: 503", errors.ProviderUnavailableError),
        ("Authentication failed: AADSTS90033: A transient error.", errors.ProviderUnavailableError),
        ("Authentication failed: AADSTS7000215: Invalid client secret.", errors.AuthenticationError),
    ],
)
def test_entras_outage_is_told_from_its_refusal(server, make, words, kind):
    class Failing:
        def get_token(self, scope):
            raise RuntimeError(words)

    with pytest.raises(kind):
        make("azure:any", base_url=server.url, cloud=Entra(Failing()), retry=ONCE).invoke("Hi")


def test_entra_is_not_tried_unasked_while_a_key_is_set(server, make, setenv):
    """The request ends at our own proxy, which refuses it."""
    setenv(AZURE_OPENAI_API_KEY="key", https_proxy=server.url, no_proxy="")
    with pytest.raises(errors.ProviderError) as caught:
        make("azure:any", base_url="https://acme.openai.azure.com", retry=ONCE).invoke("Hi")
    assert caught.value.code != "cloud_credentials" and server.requests[0].method == "CONNECT"


def test_messages_in_a_row_may_have_more_documents_than_one_turn(server, connect):
    server.default = StrictService("bedrock")
    documents = [ContentPart.file(b"%PDF-1.4", filename=f"{number}.pdf") for number in range(6)]
    connect(NOVA).invoke([{"role": "user", "content": half} for half in (documents[:3], documents[3:])])
    assert server.requests[0].body.count(b'"document":') == 6 and server.default.refused == []


def test_the_size_of_a_window_is_no_part_of_a_models_name(connect):
    assert connect("bedrock:anthropic.claude-3-haiku-20240307-v1:0:200k").capabilities.output_limit == 4096


@pytest.mark.parametrize(
    "model", ["gemini:gemini-3.5-flash", "bedrock:anthropic.claude-sonnet-4-20250514-v1:0"]
)
def test_a_gateway_that_repeats_the_unknown_path_gets_an_estimate(server, connect, model):
    server.default = lambda request: as_json({"message": f"Cannot POST {request.path}"}, 404)
    assert not connect(model).count_tokens("Hi").exact
