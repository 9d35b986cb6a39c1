"""Bedrock's addresses, and the ways to sign in to it."""

import logging
import time
from datetime import datetime

import pytest
from botocore.config import Config

from praval import AWS, ContentPart, Telemetry
from praval.errors import AuthenticationError, ConfigurationError
from tests.clouds.accounts import CONVERSED, NOVA, TemporaryKeys, aws_session
from tests.support.interfaces import SYNC
from tests.support.server import as_json
from tests.support.strict.clouds import AwsDoor
from tests.support.strict.service import client_for

KEYS = {"AKIA1": ("CANARY-secret", None), "ASIA2": ("CANARY-secret-2", "CANARY-token/+=")}
IN_ENVIRONMENT = {"AWS_ACCESS_KEY_ID": "AKIA1", "AWS_SECRET_ACCESS_KEY": "CANARY-secret"}
ARN = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.amazon.nova-pro-v1:0"


@pytest.fixture
def door(server, setenv):
    """Bedrock, at the address that the environment names."""
    setenv(AWS_ENDPOINT_URL_BEDROCK_RUNTIME=server.url, AWS_REGION="us-east-1")
    server.default = AwsDoor(lambda request: CONVERSED, "bedrock", dict(KEYS), bearer="CANARY-bearer")
    return server.default


def first_request(make, model=NOVA, **options):
    """It is caught in the HTTP client, so the real host is never looked up."""
    requests = []
    client = client_for(lambda request: requests.append(request) or CONVERSED)
    make(model, http_client=client, **options).invoke("Hi")
    return requests[0]


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("model", ["us.amazon.nova-pro-v1:0", ARN])
def test_the_signature_equals_that_of_botocores_own_client(server, door, make, monkeypatch, model, key):
    session = aws_session(key, *KEYS[key])
    make(f"bedrock:{model}", cloud=AWS(session=session)).invoke("Hi")
    [ours] = server.requests

    def with_our_body(params, **_):
        params["body"] = ours.body

    moment = datetime.strptime(ours.headers["x-amz-date"], "%Y%m%dT%H%M%SZ")
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: moment)
    client = session.create_client("bedrock-runtime", "us-east-1", config=Config(retries={"max_attempts": 0}))
    client.meta.events.register("before-call", with_our_body)
    client.converse(modelId=model, **ours.json)
    client.close()
    theirs = server.requests[1]
    assert (ours.path, ours.headers["authorization"]) == (theirs.path, theirs.headers["authorization"])
    assert door.callers == [key, key]


def test_keys_in_the_environment_sign_each_attempt_anew(server, door, make, setenv, via, monkeypatch):
    setenv(**IN_ENVIRONMENT)
    gmtime = time.gmtime
    monkeypatch.setattr(time, "gmtime", lambda *at: gmtime(*at or [time.time() + 5 * len(server.requests)]))
    server.queue(as_json({"message": "Busy"}, 503))
    runtime = make(NOVA, headers={"x-amz-tag": "a  b", "x-team": "c"})
    assert via.invoke(runtime).content == "Fine."
    assert len({request.headers["authorization"] for request in server.requests}) == 2


def test_a_body_too_large_to_join_is_signed(door, make, setenv, via):
    setenv(**IN_ENVIRONMENT)
    image = ContentPart.image(b"\x89PNG\r\n\x1a\n" + bytes(600_000))
    via.invoke(make(NOVA), [{"role": "user", "content": ["What is it?", image]}])
    assert door.callers == ["AKIA1"]


def test_who_wins_among_the_ways_to_sign_in(door, make, setenv):
    setenv(**IN_ENVIRONMENT, AWS_BEARER_TOKEN_BEDROCK="CANARY-bearer")
    runtime = make(NOVA)
    tenant = runtime.with_options(cloud=AWS(session=aws_session("ASIA2", *KEYS["ASIA2"])))
    keyed = tenant.with_options(api_key="CANARY-bearer")
    signed_again = keyed.with_options(cloud=AWS(session=aws_session("AKIA1", *KEYS["AKIA1"])))
    for each in (runtime, tenant, keyed, signed_again):
        each.invoke("Hi")
    assert door.callers == ["CANARY-bearer", "ASIA2", "CANARY-bearer", "AKIA1"]


def test_a_profile_gives_the_region_and_the_keys(make, setenv, tmp_path):
    config = tmp_path / "aws"
    config.write_text("[profile work]\nregion=eu-west-3\naws_access_key_id=AKIA9\naws_secret_access_key=s\n")
    setenv(AWS_CONFIG_FILE=config)
    by_option = first_request(make, cloud=AWS(profile="work"))
    setenv(AWS_PROFILE="work")
    for request in (by_option, first_request(make)):
        assert request.headers["host"] == "bedrock-runtime.eu-west-3.amazonaws.com"
        assert (
            "AKIA9/" in request.headers["authorization"] and "/eu-west-3/" in request.headers["authorization"]
        )


@pytest.mark.parametrize(
    ("variables", "cloud", "host"),
    [
        ({"AWS_DEFAULT_REGION": "us-west-2"}, None, "bedrock-runtime.us-west-2.amazonaws.com"),
        ({"AWS_REGION": "us-west-2"}, AWS("cn-north-1"), "bedrock-runtime.cn-north-1.amazonaws.com.cn"),
        ({"AWS_USE_FIPS_ENDPOINT": "true"}, AWS("us-east-1"), "bedrock-runtime-fips.us-east-1.amazonaws.com"),
    ],
)
def test_the_region_chooses_the_host(make, setenv, variables, cloud, host):
    setenv(**variables, AWS_BEARER_TOKEN_BEDROCK="CANARY-bearer")
    request = first_request(make, cloud=cloud)
    assert (request.headers["host"], request.headers["authorization"]) == (host, "Bearer CANARY-bearer")


@pytest.mark.parametrize(
    ("base_url", "is_signed"),
    [
        ("https://bedrock-runtime.eu-west-1.amazonaws.com", True),
        ("https://vpce-0a-1b.bedrock-runtime.eu-west-1.vpce.amazonaws.com", True),
        ("http://bedrock-runtime.eu-west-1.amazonaws.com", False),
        ("https://bedrock-runtime.eu-west-1.amazonaws.com.example", False),
        ("https://bedrock-runtime.s3-eu-west-1.amazonaws.com", False),
        ("https://shop.execute-api.eu-west-1.amazonaws.com", False),
    ],
)
def test_this_machines_keys_go_only_to_bedrock_itself(make, setenv, base_url, is_signed):
    setenv(**IN_ENVIRONMENT, AWS_REGION="us-east-1")
    authorization = first_request(make, base_url=base_url).headers.get("authorization")
    assert "/eu-west-1/bedrock/" in authorization if is_signed else authorization is None


def test_another_address_gets_only_the_credentials_that_were_passed_for_it(server, make, setenv):
    setenv(**IN_ENVIRONMENT, AWS_REGION="us-east-1")
    server.default = door = AwsDoor(lambda request: CONVERSED, "bedrock", KEYS)
    cloud = AWS(session=aws_session("ASIA2", *KEYS["ASIA2"]))
    moved = make(NOVA, cloud=cloud).with_options(base_url=server.url)
    with pytest.raises(AuthenticationError, match=r"not sent to 127\.0\.0\.1.*cloud=AWS"):
        moved.invoke("Hi")
    moved.with_options(cloud=cloud).invoke("Hi")
    assert "authorization" not in server.requests[0].headers and door.callers == ["ASIA2"]


def test_a_configured_provider_signs_only_for_bedrock_itself(make, setenv, tmp_path):
    config = tmp_path / "praval.toml"
    config.write_text(
        '[provider.paris]\nlike = "bedrock"\nbase_url = "https://bedrock-runtime.eu-west-3.amazonaws.com"\n'
        '[provider.gateway]\nlike = "bedrock"\nbase_url = "https://gateway.example"\n'
    )
    setenv(**IN_ENVIRONMENT, AWS_BEARER_TOKEN_BEDROCK="CANARY-bearer")
    assert "/eu-west-3/" in first_request(make, "paris:m", config=config).headers["authorization"]
    assert "authorization" not in first_request(make, "gateway:m", config=config).headers


def test_temporary_keys_that_are_refused_are_replaced_once(server, door, new_server, make, setenv, via):
    container = new_server()
    container.default = TemporaryKeys()
    setenv(AWS_CONTAINER_CREDENTIALS_FULL_URI=container.url)
    door.keys = container.default.issued
    runtime = make(NOVA)
    via.invoke(runtime)
    door.keys["ASIA1"] = (None, None)
    assert via.invoke(runtime).content == "Fine."
    assert door.callers == ["ASIA1", "ASIA2"]

    server.queue(as_json({"message": "Not authorized."}, 403, x_amzn_errortype="AccessDeniedException"))
    with pytest.raises(AuthenticationError):
        via.invoke(runtime)
    assert len(container.requests) == 2


def test_temporary_keys_about_to_expire_are_not_used_again(door, new_server, make, setenv):
    container = new_server()
    container.default = TemporaryKeys(minutes=0.5)
    setenv(AWS_CONTAINER_CREDENTIALS_FULL_URI=container.url)
    door.keys = container.default.issued
    runtime = make(NOVA)
    runtime.invoke("Hi")
    runtime.invoke("Hi")
    assert len(set(door.callers)) == 2


def test_keys_stay_out_of_errors_logs_and_captures(server, door, make, caplog):
    caplog.set_level(logging.DEBUG)
    server.default = lambda request: as_json({"message": f"Bad signature for {request.headers}"}, 403)
    cloud = AWS(session=aws_session("ASIA2CANARY", *KEYS["ASIA2"]))
    error = SYNC.stream(make(NOVA, cloud=cloud, telemetry=Telemetry(capture_wire=True))).error
    [attempt] = error.partial.attempts
    assert "gave the same key" in str(error) and "x-amz-security-token" in attempt.sent.headers
    assert "CANARY" not in f"{error} {attempt.sent.headers} {attempt.received.body} {caplog.text} {cloud}"


def test_what_is_missing_is_named(server, make, setenv):
    with pytest.raises(ConfigurationError, match="Set AWS_REGION"):
        make(NOVA)
    with pytest.raises(ConfigurationError, match="profile cannot be read"):
        make(NOVA, cloud=AWS(profile="absent"))
    setenv(AWS_ENDPOINT_URL_BEDROCK_RUNTIME=server.url, AWS_REGION="us-east-1")
    runtime = make(NOVA)
    with pytest.raises(ConfigurationError, match="No AWS credentials were found"):
        runtime.invoke("Hi")
    setenv(**IN_ENVIRONMENT)
    server.queue(CONVERSED)
    assert runtime.invoke("Hi").content == "Fine." and len(server.requests) == 1


@pytest.mark.parametrize("later", [(), ("cloud",), ("fallbacks",), ("cloud", "fallbacks")])
def test_a_fallback_in_the_same_cloud_keeps_the_account_and_the_region(make, setenv, later):
    setenv(**IN_ENVIRONMENT, AWS_REGION="us-east-1")
    requests = []

    def fail_once(request):
        requests.append(request)
        return CONVERSED if "nova-lite" in request.path else as_json({"message": "Busy"}, 503)

    cloud = AWS(region="eu-west-1", session=aws_session("ASIA2", *KEYS["ASIA2"]))
    options = {"cloud": cloud, "fallbacks": ["bedrock:amazon.nova-lite-v1:0"]}
    changes = {name: options.pop(name) for name in later}
    make(NOVA, http_client=client_for(fail_once), **options).with_options(**changes).invoke("Hi")
    assert requests[-1].headers["host"] == "bedrock-runtime.eu-west-1.amazonaws.com"
    assert "Credential=ASIA2/" in requests[-1].headers["authorization"]
