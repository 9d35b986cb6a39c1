"""A worker in sync code, and what operators do to its runs from elsewhere."""

import subprocess
import sys
import threading
import time
from contextlib import suppress

import anyio
import pytest

from praval import ModelRuntime, Worker, errors
from praval.durable import RunStore
from praval.models import ModelRequest
from praval.store.opening import store_at
from praval.store.sqlite import SqliteDatabase
from praval.testing import Reply, ScriptedProvider
from tests.durable.helpers import Screen
from tests.shaping.helpers import call, scripted
from tests.support.server import wait_until


def test_a_failed_run_is_retried_from_anywhere(store):
    runtime, _ = scripted(Reply(status=401), "Done", store=store)
    with Worker(runtime).sync as worker:
        worker.start("Hi", run_id="r", tenant="acme")
        operator = RunStore(store, tenant="acme")
        with pytest.raises(errors.AuthenticationError, match="`retry`"):
            Screen().read(operator.follow("r"))
        command = ["-m", "praval", "runs", "retry", "r", "--store", store]
        done = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
        assert "is now" in done.stdout and Screen().read(operator.follow("r")).texts == ["Done"]


def test_an_error_in_the_block_lets_a_running_tool_finish(store):
    has_started = threading.Event()

    def pay():
        has_started.set()
        time.sleep(0.1)
        return "Paid"

    runtime, _ = scripted(call("pay"), store=store)
    with pytest.raises(KeyError), Worker(runtime, tools=[pay]).sync as worker:
        worker.start("Hi", run_id="r")
        assert has_started.wait(20)
        raise KeyError
    exported = runtime.export_run("r")
    assert (exported.info.status, exported.response.messages[-1].text) == ("queued", "Paid")


def test_the_last_step_of_a_script_can_repeat():
    runtime = ModelRuntime(ScriptedProvider("First", "Again", repeat=True))
    assert [runtime.generate_text("Hi") for _ in range(3)] == ["First", "Again", "Again"]


def test_all_tenants_is_only_for_lists(store):
    with pytest.raises(errors.ConfigurationError, match="only for lists"):
        RunStore(store, all_tenants=True).export_run("r")


@pytest.mark.parametrize(
    ("name", "cure"),
    [("conversation", "for_conversation"), ("store", "ModelRuntime"), ("tenant", "with_options")],
)
def test_an_option_that_is_set_elsewhere_says_where(name, cure):
    runtime, _ = scripted()
    with pytest.raises(errors.InvalidRequestError, match=cure):
        runtime.invoke("Hi", **{name: "x"})
    with pytest.raises(errors.InvalidRequestError, match=cure):
        Worker(runtime, **{name: "x"})


def test_a_retry_waits_until_the_failed_runs_owner_has_let_go(store):
    runtime, _ = scripted(Reply(status=401), "Done", store=store)
    with Worker(runtime).sync as worker:
        worker.start("Hi", run_id="r")
        with pytest.raises(errors.AuthenticationError):
            Screen().read(runtime.follow("r"))
        claim = store_at(store).claim("r")
        letting_go = threading.Timer(0.5, lambda: claim.release(tidy=True))
        letting_go.start()
        runtime.retry("r")
        letting_go.join()
        assert Screen().read(runtime.follow("r")).texts == ["Done"]


@pytest.mark.slow
def test_a_result_outlasts_a_store_that_takes_no_writes_for_a_while(tmp_path, monkeypatch):
    refusals = []
    append = SqliteDatabase.append

    def append_unless_full(*arguments):
        if refusals:
            raise refusals.pop()
        return append(*arguments)

    def pay():
        refusals.extend(errors.StoreError("The disk is full.") for _ in range(3))
        return "Paid"

    monkeypatch.setattr(SqliteDatabase, "append", append_unless_full)
    runtime, model = scripted(call("pay"), "Done", store=tmp_path / "runs.db")
    with Worker(runtime, tools=[pay]).sync as worker:
        *_, (_, final) = runtime.follow(worker.start("Hi"))
    assert (final.response.content, model.requests[-1].messages[-1].text, refusals) == ("Done", "Paid", [])


def test_a_call_that_must_be_settled_is_logged(store, caplog):
    has_started = threading.Event()

    async def pay():
        has_started.set()
        await anyio.sleep_forever()

    runtime, _ = scripted(call("pay"), store=store)
    with Worker(runtime, tools=[pay], shutdown_timeout=0).sync as worker:
        worker.start("Hi", run_id="r")
        assert has_started.wait(20)
    (lost,) = runtime.pending()
    with Worker(runtime, tools=[pay]).sync:
        assert wait_until(lambda: f"settle {lost.id}" in caplog.text, seconds=20)


async def later(tenant):
    raise AssertionError("It must not be called.")


@pytest.mark.parametrize(
    ("options", "cure"),
    [({"concurency": 3}, "Did you mean 'concurrency'"), ({"runtime_for": later}, "cannot be async")],
)
def test_a_wrong_setting_of_a_worker_says_why(options, cure):
    with pytest.raises(errors.ConfigurationError, match=cure):
        Worker(scripted()[0], **options)


def test_no_request_field_is_taken_for_a_misspelt_setting():
    runtime, _ = scripted()
    for name in ModelRequest.model_fields.keys() - {"messages", "run_id"}:
        with suppress(errors.InvalidRequestError):
            assert Worker(runtime, **{name: None}).name == "default"


def test_a_plain_with_names_the_two_ways_to_enter():
    with pytest.raises(errors.ConfigurationError, match=r"async with.*\.sync"), Worker(scripted()[0]):
        pass
