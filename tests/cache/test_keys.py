"""Which requests are identical, and that the file holds no key."""

import base64
import itertools
import json
import sqlite3
import time
import zlib
from contextlib import closing
from contextvars import ContextVar
from types import SimpleNamespace

import pytest

from praval import Entra, GoogleCloud, errors
from tests.support.server import as_json


def everything_in(path):
    """The file's bytes, and all that is compressed in it."""
    with closing(sqlite3.connect(path)) as connection:
        rows = connection.execute("SELECT outline, answer FROM answers").fetchall()
    assert rows
    return path.read_bytes() + b"".join(zlib.decompress(value) for row in rows for value in row)


@pytest.mark.parametrize(
    "change",
    [
        {"tenant": "acme"},
        {"api_key": "CANARY-2"},
        {"headers": {"x-route": "eu"}},
        {"headers": {"x-gateway-key": "CANARY-3"}},
        {"model": "openai-chat:other"},
    ],
    ids=str,
)
def test_another_caller_or_model_has_its_own_answers(change, numbered, connect, cache):
    runtime = connect(cache=cache)
    other = runtime.with_options(**change)
    answers = [one.generate_text("A private prompt") for one in (runtime, other, runtime, other)]
    assert answers == ["Answer 1.", "Answer 2."] * 2
    cache.close()
    stored = everything_in(cache.path)
    assert b"CANARY" not in stored and b"private prompt" not in stored


def test_another_address_or_payload_has_its_own_answer(numbered, connect, cache):
    runtime = connect(cache=cache)
    runtime.invoke("Hi")
    assert not connect(cache=cache, base_url=f"{numbered.url}/eu/v1").invoke("Hi").cached
    assert not connect(cache=cache, base_url=f"{numbered.url}?team=b").invoke("Hi").cached
    assert not runtime.invoke("Hi", temperature=0).cached
    assert not runtime.invoke("Hi", provider_options={"openai-chat": {"user": "b"}}).cached
    assert runtime.invoke("Hi", metadata={"row": 7}, deps=object(), max_reasks=3).cached


def test_a_key_function_is_asked_once_and_its_callers_stay_apart(numbered, connect, cache):
    user = ContextVar("user")
    asked = []

    def key():
        asked.append(user.get())
        return f"CANARY-{user.get()}"

    runtime = connect(cache=cache, api_key=key)
    answers = []
    for name in "abab":
        user.set(name)
        answers.append(runtime.generate_text("Hi"))
    assert answers == ["Answer 1.", "Answer 2."] * 2 and asked == list("abab")


def test_a_retry_asks_for_a_key_again_and_the_answer_is_that_keys(numbered, connect, cache):
    numbered.queue(as_json({"error": {"message": "Down"}}, 503))
    keys = iter(["CANARY-a", "CANARY-b", "CANARY-b", "CANARY-a"])
    runtime = connect(cache=cache, api_key=lambda: next(keys))
    assert [runtime.invoke("Hi").cached for _ in range(3)] == [False, True, False]
    assert [request.headers["authorization"][-1] for request in numbered.requests] == list("aba")


def test_a_key_function_that_fails_gets_no_cached_answer(numbered, connect, cache):
    keys = ["CANARY-a"]
    runtime = connect(cache=cache, api_key=keys.pop)
    runtime.invoke("Hi")
    with pytest.raises(errors.AuthenticationError, match="IndexError"):
        runtime.invoke("Hi")


@pytest.mark.slow
def test_entra_tokens_of_one_account_share_answers(numbered, connect, cache):
    serials = itertools.count()

    def runtime_of(account):
        claims = json.dumps({"tid": "t", "oid": account, "uti": next(serials)}).encode()
        token = f"eyJ0.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.CANARY"
        granted = SimpleNamespace(token=token, expires_on=time.time() + 3600)
        credential = SimpleNamespace(get_token=lambda scope: granted)
        return connect("azure:gpt-5.4", cache=cache, api_key=None, cloud=Entra(credential))

    assert [runtime_of(account).invoke("Hi").cached for account in "aab"] == [False, True, False]


@pytest.mark.slow
def test_google_tokens_of_one_account_share_answers(numbered, connect, cache):
    from google.oauth2.credentials import Credentials

    def runtime_of(token, refresh_token):
        cloud = GoogleCloud(project="p-one", credentials=Credentials(token, refresh_token=refresh_token))
        return connect("vertex:gemini-3-flash", cache=cache, api_key=None, cloud=cloud)

    logins = [("t1", "a"), ("t2", "a"), ("t3", "b"), ("t4", None), ("t5", None)]
    assert [runtime_of(*login).invoke("Hi").cached for login in logins] == [False, True, False, False, False]
