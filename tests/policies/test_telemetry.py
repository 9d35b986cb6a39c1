"""Spans and metrics."""

import json
import subprocess
import sys

import anyio
import pytest
from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from praval import Agent, Reef, Telemetry, tool
from praval.testing import Reply
from tests.support.interfaces import SYNC
from tests.support.server import Response
from tests.support.speakers import chat_chunk, say
from tests.tools.test_tools import add, call, scripted


class Recorder:
    def __init__(self):
        self._exporter, self.metrics, provider = (
            InMemorySpanExporter(),
            InMemoryMetricReader(),
            TracerProvider(),
        )
        provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.tracer, self.settings = (
            provider.get_tracer("test"),
            Telemetry(provider, MeterProvider([self.metrics])),
        )

    def spans(self, prefix=""):
        return [span for span in self._exporter.get_finished_spans() if span.name.startswith(prefix)]

    def tree(self):
        names = {span.context.span_id: span.name for span in self.spans()}
        pairs = [(span.name, span.parent and names[span.parent.span_id]) for span in self.spans()]
        return sorted(pairs, key=lambda pair: (pair[0], pair[1] or ""))

    @property
    def text(self):
        return " ".join(span.to_json() for span in self.spans())


@pytest.fixture
def recorder():
    return Recorder()


def test_spans_nest_under_the_callers_across_threads(via, server, connect, recorder):
    def look(secret: str):
        with recorder.tracer.start_as_current_span("inside"):
            raise KeyError(secret)

    server.queue(
        say(Reply("CANARY-1", status=503)),
        say(Reply(tool_calls=[call("look", secret="Private")])),
        say("Private"),
    )
    agent = Agent("clerk", connect("anthropic:test", telemetry=recorder.settings), tools=[look])
    with recorder.tracer.start_as_current_span("caller"):
        via.stream(agent, "Private", temperature=0.5)
    run = "invoke_agent clerk"
    expected = [
        ("caller", None),
        *[("chat test", run)] * 3,
        ("execute_tool look", run),
        ("inside", "execute_tool look"),
    ]
    assert recorder.tree() == [*expected, (run, "caller")]
    failed, _, answered = (dict(span.attributes) for span in recorder.spans("chat"))
    assert (
        failed["error.type"] == "ProviderUnavailableError"
        and answered.pop("gen_ai.response.time_to_first_chunk") > 0
    )
    assert answered == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": "test",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.request.stream": True,
        "gen_ai.response.model": "test",
        "gen_ai.response.id": "r1",
        "gen_ai.response.finish_reasons": ("end_turn",),
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
        "server.address": "127.0.0.1",
        "server.port": server.port,
    }
    ours = " ".join(span.to_json() for span in recorder.spans() if span.name != "inside")
    assert "Private" not in ours and "CANARY" not in ours and '"error.type": "KeyError"' in ours
    [scope] = recorder.metrics.get_metrics_data().resource_metrics[0].scope_metrics
    counts = {
        m.name.removeprefix("gen_ai."): sum(point.count for point in m.data.data_points)
        for m in scope.metrics
    }
    assert counts == {
        "client.operation.duration": 3,
        "client.operation.time_to_first_chunk": 2,
        "client.token.usage": 4,
        "execute_tool.duration": 1,
        "invoke_agent.duration": 1,
    }


def test_content_is_recorded_by_opt_in(recorder, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    scripted(call("add", a=1), "Two", telemetry=recorder.settings).invoke("Add", tools=[add])
    last = recorder.spans("chat")[-1].attributes
    assert [message["role"] for message in json.loads(last["gen_ai.input.messages"])] == [
        "user",
        "assistant",
        "tool",
    ]
    assert "Two" in last["gen_ai.output.messages"]
    assert recorder.spans("execute_tool")[0].attributes["gen_ai.tool.call.result"] == "2"


@pytest.mark.anyio
async def test_abandoned_stream_ends_its_spans_once_and_leaves_none_current(
    server, connect, recorder, caplog
):
    server.queue(Response([chat_chunk("One")], end="hang"))
    runtime = connect(telemetry=recorder.settings)
    with recorder.tracer.start_as_current_span("caller") as caller:
        async for event in runtime.astream("Hi"):
            assert trace.get_current_span() is caller
            if event.type == "delta":
                break
    await anyio.sleep(0.1)
    assert recorder.tree() == [("caller", None), ("chat test", "invoke_agent"), ("invoke_agent", "caller")]
    assert not [record for record in caplog.records if record.levelno >= 30]


def test_resumed_run_links_to_its_earlier_part(recorder, tmp_path):
    runtime = scripted(call("add", a=1), "Done", telemetry=recorder.settings, store=tmp_path / "db")
    run_id = SYNC.stream(runtime, tools=(tools := [tool(add, requires_approval=True)])).response.run_id
    runtime.approve(runtime.pending()[0].id)
    runtime.resume(run_id, tools=tools)
    before, after = recorder.spans("invoke_agent")
    assert after.links[0].context.span_id == before.context.span_id and not before.links


@pytest.mark.anyio
async def test_trace_travels_with_a_message(recorder):
    def handle(spore):
        recorder.tracer.start_span(spore.payload).end()

    async with Reef() as reef:
        with recorder.tracer.start_as_current_span("subscriber"):
            await reef.subscribe("b", handle)
        with recorder.tracer.start_as_current_span("sender"):
            await reef.send("b", "traced")
        await reef.send("b", "untraced")
    assert recorder.tree() == [
        ("sender", None),
        ("subscriber", None),
        ("traced", "sender"),
        ("untraced", None),
    ]


@pytest.mark.slow
def test_global_provider_is_used_and_nothing_is_imported_without_one():
    code = """
import sys
from praval import ModelRuntime
from praval.testing import ScriptedProvider
runtime = ModelRuntime(ScriptedProvider("One", "Two"))
runtime.invoke("Hi")
assert "opentelemetry" not in sys.modules
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
runtime.invoke("Hi")
"""
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True).count('"name": "chat script"') == 1
    )
