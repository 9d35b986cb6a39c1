"""How credentials are fetched and refreshed. Entra stands for the three clouds, which share that code."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from azure.core.exceptions import ClientAuthenticationError, ServiceRequestError

from praval import AWS, Budget, Entra, GoogleCloud, ModelRuntime, Retry, Timeouts
from praval.errors import AuthenticationError, ConfigurationError, ProviderTimeoutError
from praval.testing import ScriptedProvider
from tests.clouds.accounts import GEMINI, NOVA, EntraCredential
from tests.support.interfaces import Interface
from tests.support.server import wait_until
from tests.support.speakers import say
from tests.support.strict.clouds import TokenDoor


@pytest.fixture
def door(server):
    server.default = TokenDoor(say("Fine."), lambda token: True)
    return server.default


@pytest.fixture
def credential():
    credential = EntraCredential()
    yield credential
    credential.may_answer.set()


@pytest.fixture
def signed_in(server, door, make, credential):
    return lambda **options: make("azure:gpt-5.4", base_url=server.url, cloud=Entra(credential), **options)


@pytest.fixture
def later(monkeypatch):
    now = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: now() + seconds)


def test_calls_on_all_loops_wait_for_one_fetch(signed_in, credential, door):
    runtime = signed_in()
    assert credential.scopes == []
    credential.may_answer.clear()
    with ThreadPoolExecutor(9) as threads:
        calls = [threads.submit(Interface(name).invoke, runtime) for name in ["asyncio", "trio", "sync"] * 3]
        assert wait_until(lambda: credential.scopes)
        time.sleep(0.05)
        credential.may_answer.set()
    assert [call.result().content for call in calls] == ["Fine."] * 9
    assert door.callers == ["CANARY-entra-1"] * 9 and len(credential.scopes) == 1


@pytest.mark.anyio
async def test_a_cancel_ends_only_its_own_wait_and_costs_nothing(signed_in, credential, door):
    credential.may_answer.clear()
    async with signed_in() as runtime:
        with anyio.move_on_after(0.02) as scope:
            await runtime.ainvoke("Hi")
        assert scope.cancelled_caught and runtime.cost == 0
        async with anyio.create_task_group() as group:
            group.start_soon(runtime.ainvoke, "Hi")
            await anyio.sleep(0.01)
            credential.may_answer.set()
    assert door.callers == ["CANARY-entra-1"]


def test_a_fetch_that_hangs_is_timed_out_and_falls_back(signed_in, credential, via):
    credential.may_answer.clear()
    runtime = signed_in(timeouts=Timeouts(total=0.03), budget=Budget(tokens=10_000))
    with pytest.raises(ProviderTimeoutError, match="sign-in"):
        via.invoke(runtime, max_output_tokens=100)
    assert (
        via.invoke(runtime.with_options(fallbacks=[ScriptedProvider("Spare")], budget=None)).content
        == "Spare"
    )


def test_a_token_is_replaced_before_it_expires_while_calls_go_on(signed_in, credential, door, later):
    runtime = signed_in()
    runtime.invoke("Hi")
    later(3400)
    credential.may_answer.clear()
    runtime.invoke("Hi")
    runtime.invoke("Hi")
    assert door.callers == ["CANARY-entra-1"] * 3 and len(credential.scopes) == 2
    credential.may_answer.set()
    assert wait_until(lambda: runtime.invoke("Hi") and door.callers[-1] == "CANARY-entra-2")


def test_a_failed_early_refresh_is_felt_only_once_the_token_has_expired(signed_in, credential, door, later):
    runtime = signed_in()
    runtime.invoke("Hi")
    credential.failures = [ClientAuthenticationError("AADSTS7000215: CANARY-secret is invalid")] * 2
    later(3400)
    for _ in range(5):
        runtime.invoke("Hi")
    assert wait_until(lambda: len(credential.failures) == 1) and len(credential.scopes) == 2
    later(3600)
    with pytest.raises(AuthenticationError, match=r"AADSTS7000215.*az login") as raised:
        runtime.invoke("Hi")
    assert "CANARY" not in f"{raised.value!r} {raised.value.__context__!r}"
    assert raised.value.code == "cloud_credentials" and len(door.callers) == 6


def test_an_outage_of_the_sign_in_service_is_retried(signed_in, credential, via):
    credential.failures = [ServiceRequestError("Connection refused")]
    assert via.stream(signed_in()).response.content == "Fine."


@pytest.mark.anyio
async def test_many_refused_calls_renew_the_token_once(signed_in, credential, door):
    async with signed_in(retry=Retry(attempts=1)) as runtime:
        await runtime.ainvoke("Hi")
        door.is_valid = lambda token: token != "CANARY-entra-1"
        async with anyio.create_task_group() as group:
            for _ in range(10):
                group.start_soon(runtime.ainvoke, "Hi")
    assert door.callers[1:] == ["CANARY-entra-2"] * 10 and len(credential.scopes) == 2


def test_a_second_refusal_is_final_and_redacted(server, signed_in, door, via):
    door.is_valid = lambda token: False
    error = via.stream(signed_in()).error
    assert isinstance(error, AuthenticationError) and "The token [redacted] is invalid" in str(error)
    assert len(server.requests) == 2


def test_tenants_keep_their_own_tokens_through_runtimes_made_for_each_request(signed_in, credential, door):
    runtime = signed_in()
    tenants = {name: EntraCredential(name) for name in ("acme", "zenith")}
    for name in [*tenants] * 2:
        runtime.with_options(tenant=name, cloud=Entra(tenants[name]), model="azure:gpt-5.5").invoke("Hi")
    assert door.callers == ["acme-1", "zenith-1"] * 2 and credential.scopes == []


@pytest.mark.parametrize(
    ("model", "cloud", "module", "package"),
    [
        (NOVA, AWS("us-east-1"), "on_botocore", "botocore"),
        (GEMINI, None, "on_google_auth", "google-auth"),
        ("azure:m", Entra(), "on_azure_identity", "azure-identity"),
    ],
)
def test_a_missing_extra_is_named(make, monkeypatch, setenv, model, cloud, module, package):
    setenv(AZURE_OPENAI_ENDPOINT="http://127.0.0.1:9")
    monkeypatch.setitem(sys.modules, f"praval.providers.clouds.{module}", None)
    with pytest.raises(ConfigurationError, match=f"pip install '{package}"):
        make(model, cloud=cloud).invoke("Hi")


class AsyncCredential:
    async def get_token(self, scope): ...


@pytest.mark.parametrize(
    ("mistake", "cure"),
    [
        (lambda: AWS(region="example.com/us-east-1"), "such as 'us-east-1'"),
        (lambda: AWS(session="work"), "boto3 or botocore Session"),
        (lambda: GoogleCloud(location="example.com#"), "such as 'us-central1'"),
        (lambda: GoogleCloud(project="a/../b"), "such as 'my-project'"),
        (lambda: Entra(AsyncCredential()), "not from azure.identity.aio"),
        (lambda: ModelRuntime(NOVA, cloud="us-east-1"), "cloud must be AWS"),
        (lambda: ModelRuntime(NOVA, cloud=Entra()), "Pass AWS"),
        (lambda: ModelRuntime(NOVA, cloud=AWS("us-east-1")).with_options(cloud="eu"), "cloud must be AWS"),
        (lambda: ModelRuntime("openai:m", cloud=AWS()), "cannot apply to openai"),
        (lambda: ModelRuntime("anthropic:m", cloud=Entra()), "services.ai.azure.com"),
        (lambda: ModelRuntime(ScriptedProvider(), cloud=AWS()), "cloud cannot apply"),
        (
            lambda: ModelRuntime(
                NOVA, base_url="https://bedrock-runtime.us-east-1.amazonaws.com", cloud=AWS("eu-west-1")
            ),
            "Remove one",
        ),
    ],
)
def test_a_mistaken_option_is_refused_with_its_cure(mistake, cure):
    with pytest.raises(ConfigurationError, match=cure):
        mistake()
