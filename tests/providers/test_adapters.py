"""Adapters of a user's own: native, sync, and text only."""

import contextvars
import threading
import time
import traceback

import anyio
import pytest

from praval import ModelResponse, ModelRuntime, Retry, Timeouts, errors, register_provider
from praval.models import DeltaEvent
from praval.testing import Reply, ScriptedProvider
from tests.support.server import wait_until

who = contextvars.ContextVar("who", default="nobody")


class Generates:
    def generate(self, messages):
        return f"{who.get()} said {messages}"


class Invokes:
    def invoke(self, request):
        return ModelResponse(content=threading.current_thread().name)


class Streams:
    def __init__(self):
        self.made, self.closed = 0, threading.Event()

    def invoke(self, request):
        return "Whole"

    def stream(self, request):
        try:
            for word in ("One", DeltaEvent(" two"), " three"):
                self.made += 1
                yield word
                time.sleep(0.1)
        finally:
            self.closed.set()


def test_generate_only_sees_plain_messages_and_the_callers_context(via):
    context = contextvars.copy_context()
    context.run(who.set, "Ada")
    answer = context.run(via.call, ModelRuntime(Generates()), "generate_text", "Hi")
    assert answer == "Ada said [{'role': 'user', 'content': 'Hi'}]"


def test_generate_only_refuses_what_it_would_lose():
    with pytest.raises(errors.CapabilityError, match="temperature"):
        ModelRuntime(Generates()).invoke("Hi", temperature=0)


def test_sync_adapter_runs_off_the_loop(via):
    assert via.invoke(ModelRuntime(Invokes())).content not in ("MainThread", "praval")


@pytest.mark.anyio
async def test_sync_adapters_are_not_held_to_forty_threads():
    class Meets:
        everyone = threading.Barrier(60)

        def generate(self, messages):
            return str(self.everyone.wait(20))

    runtime = ModelRuntime(Meets())
    async with anyio.create_task_group() as group:
        for _ in range(60):
            group.start_soon(runtime.ainvoke, "Hi")
    assert not Meets.everyone.broken


def test_a_stream_is_faked_only_on_request(via):
    refused = via.stream(ModelRuntime(Invokes()))
    assert isinstance(refused.error, errors.CapabilityError) and "emulate" in str(refused.error)
    faked = via.stream(ModelRuntime(Invokes(), downgrade="emulate"))
    assert faked.kinds == ["start", "downgrade", "delta", "final"]


def test_claim_of_native_streaming_needs_a_stream_path(via):
    runtime = ModelRuntime(Invokes(), capabilities={"native_streaming": True}, downgrade="emulate")
    assert "no `astream` or `stream`" in str(via.stream(runtime).error)


def test_sync_stream(via):
    assert via.stream(ModelRuntime(Streams())).response.content == "One two three"


@pytest.mark.anyio
@pytest.mark.parametrize("in_mid_step", [False, True])
async def test_leaving_closes_a_sync_stream(in_mid_step):
    adapter = Streams()
    async with ModelRuntime(adapter).astream("Hi") as events:
        await anext(events), await anext(events)
        with anyio.move_on_after(0.02):
            await anext(events) if in_mid_step else None
    assert wait_until(adapter.closed.is_set) and adapter.made < 3


def test_timeouts_hold_for_adapters(via):
    runtime = ModelRuntime(Streams(), timeouts=Timeouts(idle=0.03))
    assert via.stream(runtime).error.partial.content == "One"
    slow = ModelRuntime(ScriptedProvider(Reply("Late", delay=5)), timeouts=Timeouts(total=0.05))
    with pytest.raises(errors.ProviderTimeoutError):
        via.invoke(slow)


def test_adapter_failures_are_typed_retried_and_redacted(via):
    adapter = ScriptedProvider(
        ConnectionResetError(), Reply("Busy", status=503), "Fine", KeyError("CANARY-1")
    )
    adapter.api_key = "CANARY-1"
    runtime = ModelRuntime(adapter, retry=Retry(initial_delay=0))
    assert via.invoke(runtime).content == "Fine"
    with pytest.raises(errors.ProviderError, match="KeyError") as raised:
        via.invoke(runtime)
    shown = "".join(traceback.format_exception(raised.value))
    assert "CANARY" not in shown and "_next_reply" in shown and raised.value.__context__ is None


def test_sync_call_from_the_background_loop_is_an_error_not_a_deadlock():
    inner = ModelRuntime(ScriptedProvider("Inner"))
    with pytest.raises(errors.ConfigurationError, match="ainvoke"):
        ModelRuntime(ScriptedProvider(lambda request: inner.generate_text("Hi"))).invoke("Hi")


def test_exit_inside_an_adapter_does_not_end_the_background_loop():
    def leave(request):
        raise SystemExit(3)

    runtime = ModelRuntime(ScriptedProvider(leave, "Still here"))
    with pytest.raises(SystemExit):
        runtime.invoke("Hi")
    assert runtime.generate_text("Hi") == "Still here"


def test_registered_in_code():
    register_provider("echo", lambda model, api_key: ScriptedProvider(f"{model} {len(api_key)}"))
    response = ModelRuntime("echo:a:b", api_key="four").invoke("Hi")
    assert (response.content, response.provider, response.model) == ("a:b 4", "echo", "a:b")
    with pytest.raises(errors.ConfigurationError, match="built in"):
        register_provider("openai", ScriptedProvider)


def test_registered_by_entry_point(tmp_path, monkeypatch):
    (package := tmp_path / "acme-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[praval.providers]\nacme = praval.testing:ScriptedProvider\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert ModelRuntime("acme:Hello").generate_text("Hi") == "Hello"


def test_text_only_adapter_is_shown_the_speakers_name():
    class Parrot:
        def generate(self, messages):
            return messages[-1]["content"]

    assert (
        ModelRuntime(Parrot()).generate_text([{"role": "user", "name": "ada", "content": "Hi"}]) == "ada: Hi"
    )
