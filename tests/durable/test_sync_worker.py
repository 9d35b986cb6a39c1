"""A worker in sync code, and what operators do to its runs from elsewhere."""

import subprocess
import sys
import threading
import time

import pytest

from praval import ModelRuntime, Worker, errors
from praval.durable import RunStore
from praval.testing import Reply, ScriptedProvider
from tests.durable.helpers import Screen
from tests.shaping.helpers import call, scripted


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
