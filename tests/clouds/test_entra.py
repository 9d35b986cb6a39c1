"""Entra on Azure, beside the keys that it has always taken."""

import ssl
from urllib.parse import parse_qs

import pytest
import trustme

from praval import Entra
from praval.errors import AuthenticationError, ConfigurationError, ProviderUnavailableError
from tests.clouds.accounts import EntraCredential
from tests.support.server import as_json
from tests.support.speakers import say
from tests.support.strict import StrictService
from tests.support.strict.clouds import TokenDoor
from tests.support.strict.service import client_for

RESOURCE = "https://acme.openai.azure.com"


@pytest.mark.parametrize(
    ("model", "path", "given", "scope"),
    [
        ("azure:gpt-5.4", "", None, "https://cognitiveservices.azure.com/.default"),
        ("azure-responses:gpt-5.4", "", "api://gateway/.default", "api://gateway/.default"),
        ("anthropic:claude-haiku-4-5", "/anthropic", None, "https://ai.azure.com/.default"),
    ],
)
def test_a_token_for_the_right_scope_takes_the_place_of_the_key(
    server, make, setenv, model, path, given, scope
):
    setenv(AZURE_OPENAI_ENDPOINT=server.url, AZURE_OPENAI_API_KEY="key")
    server.default = TokenDoor(StrictService(model.partition(":")[0]), "CANARY-entra-1".__eq__)
    credential = EntraCredential()
    runtime = make(model, base_url=server.url + path, cloud=Entra(credential, given))
    assert runtime.invoke("Hi").content == "Fine." and credential.scopes == [scope]


def test_the_default_chain_signs_in_with_a_client_secret(server, new_server, make, setenv, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    entra = new_server(tls=tls)
    # For the tenant "adfs", msal does not ask Microsoft whether it knows the authority.
    root = f"{entra.url}/adfs"
    endpoints = {
        "issuer": root,
        "authorization_endpoint": f"{root}/authorize",
        "token_endpoint": f"{root}/token",
    }
    entra.routes["/adfs/.well-known/openid-configuration"] = as_json(endpoints)
    entra.default = as_json({"access_token": "CANARY-token", "token_type": "Bearer", "expires_in": 3600})
    setenv(AZURE_AUTHORITY_HOST=entra.url, REQUESTS_CA_BUNDLE=tmp_path / "ca.pem", AZURE_TENANT_ID="adfs")
    setenv(AZURE_CLIENT_ID="app", AZURE_CLIENT_SECRET="CANARY-secret", AZURE_OPENAI_ENDPOINT=server.url)
    server.default = TokenDoor(say("Fine."), "CANARY-token".__eq__)

    runtime = make("azure:gpt-5.4", cloud=Entra())
    assert [runtime.generate_text("Hi"), runtime.generate_text("Hi")] == ["Fine."] * 2
    [request] = entra.requests
    assert parse_qs(request.body.decode())["scope"] == ["https://cognitiveservices.azure.com/.default"]


def test_azures_own_host_without_a_key_asks_the_default_chain(make):
    with pytest.raises(AuthenticationError, match=r"az login.*AZURE_OPENAI_API_KEY"):
        make("azure:m", base_url=RESOURCE).invoke("Hi")


def test_a_derived_runtime_leaves_its_key_for_entra(server, make, setenv):
    setenv(AZURE_OPENAI_ENDPOINT=server.url)
    with pytest.raises(AuthenticationError, match="az login"):
        make("azure:m", api_key="key").with_options(cloud=Entra()).invoke("Hi")
    assert server.requests == []


def test_a_key_under_another_name_goes_to_azure_without_entra(server, make, setenv):
    setenv(HTTPS_PROXY=server.url)  # It refuses the tunnel, so the request ends there.
    runtime = make("azure:m", base_url=RESOURCE, headers={"ocp-apim-subscription-key": "key"})
    with pytest.raises(ProviderUnavailableError):
        runtime.invoke("Hi")
    assert server.requests[0].method == "CONNECT"


def test_this_machines_identity_is_not_sent_to_another_address(server, make):
    with pytest.raises(ConfigurationError, match=r"not sent to 127\.0\.0\.1"):
        make("azure:m", base_url=server.url, cloud=Entra())


@pytest.mark.parametrize(
    ("variables", "options", "sent"),
    [
        ({"AZURE_OPENAI_API_KEY": "key"}, {}, {"api-key": "key"}),
        ({"AZURE_OPENAI_API_KEY": "key", "AZURE_OPENAI_AD_TOKEN": "ad"}, {}, {"authorization": "Bearer ad"}),
        ({"AZURE_OPENAI_AD_TOKEN": "ad"}, {"api_key": "own"}, {"api-key": "own"}),
        ({"AZURE_OPENAI_AD_TOKEN": "ad"}, {"base_url": "https://other.example"}, {}),
        ({}, {"headers": {"api-key": "own"}}, {"api-key": "own"}),
        ({}, {}, {}),  # The program's own client may sign in.
    ],
)
def test_keys_and_ready_tokens_need_no_sdk(make, setenv, variables, options, sent):
    setenv(AZURE_OPENAI_ENDPOINT=RESOURCE, **variables)
    headers = {}
    client = client_for(lambda request: headers.update(request.headers) or say("Fine.")(request))
    make("azure:m", http_client=client, **options).invoke("Hi")
    assert {name: headers[name] for name in ("api-key", "authorization") if name in headers} == sent


def test_a_gateway_that_needs_no_key_is_still_sent_none(server, make, setenv):
    setenv(AZURE_OPENAI_ENDPOINT=server.queue(say("Fine.")).url)
    make("azure:m").invoke("Hi")
    assert "authorization" not in server.requests[0].headers


@pytest.mark.parametrize(
    ("key", "header"), [("eyJhbGc.eyJzdWI.c2ln", "authorization"), ("0a1b2c", "api-key")]
)
def test_a_token_that_is_given_as_a_key_goes_as_a_bearer(server, connect, key, header):
    server.default = say("Fine.")
    connect("azure:any", api_key=lambda: key).invoke("Hi")
    assert [name for name, value in server.requests[0].headers.items() if key in value] == [header]
