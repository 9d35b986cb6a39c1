"""OpenTelemetry spans and metrics, by the GenAI conventions. Those are unstable, so their names stay here.

Only a tool's span is ever made current, inside the tool's own task. Nothing is current across a yield.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from time import perf_counter
from typing import Any

from opentelemetry import context, metrics, trace

from praval._json import dumps
from praval.models import ModelMessage, ModelRequest, ModelResponse, Telemetry, Usage
from praval.models.interventions import CallRecord
from praval.providers.address import Address
from praval.providers.prepared import Prepared

Attributes = dict[str, Any]

_PROVIDERS = {
    "openai-chat": "openai",
    "azure": "azure.ai.openai",
    "azure-responses": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "bedrock-mantle": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
    "xai-responses": "x_ai",
}
_SETTINGS = {
    "max_output_tokens": "max_tokens",
    "stop": "stop_sequences",
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "seed": "seed",
    "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
}
_OPERATIONS = {("chat", "generate_content"): "generate_content"}
"""By our operation and the protocol, where the conventions have another name for it."""
_SECONDS = [0.01 * 2**n for n in range(14)]
_TOKENS = [4**n for n in range(14)]


class _Instruments:
    """The tracer and the histograms of one pair of providers."""

    def __init__(self, tracer_provider: Any, meter_provider: Any) -> None:
        self.tracer = trace.get_tracer("praval", tracer_provider=tracer_provider)
        meter = metrics.get_meter("praval", meter_provider=meter_provider)

        def histogram(name: str, unit: str = "s") -> Any:
            bounds = _SECONDS if unit == "s" else _TOKENS
            return meter.create_histogram(f"gen_ai.{name}", unit, explicit_bucket_boundaries_advisory=bounds)

        self.duration = histogram("client.operation.duration")
        self.first_chunk = histogram("client.operation.time_to_first_chunk")
        self.tokens = histogram("client.token.usage", "{token}")
        self.tool_duration = histogram("execute_tool.duration")
        self.run_duration = histogram("invoke_agent.duration")


_instruments = lru_cache(maxsize=16)(_Instruments)


class OtelRunTrace:
    """Made where the caller makes the run, so that it nests under the caller's span."""

    def __init__(self, settings: Telemetry) -> None:
        self.instruments = _instruments(settings.tracer_provider, settings.meter_provider)
        wanted = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").lower()
        opted_in = wanted in ("true", "span_only", "span_and_event")
        self.with_content = opted_in if settings.capture_content is None else settings.capture_content
        self.parent = context.get_current()

    def begin_a_trace(self) -> None:
        self.parent = trace.set_span_in_context(trace.INVALID_SPAN, self.parent)

    def start(self, run_id: str, agent: str | None) -> None:
        self._labels: Attributes = {"gen_ai.operation.name": "invoke_agent"}
        name = "invoke_agent"
        if agent:
            self._labels["gen_ai.agent.name"] = agent
            name = f"invoke_agent {agent}"
        attributes = self._labels | {"praval.run.id": run_id}
        self._span = self.instruments.tracer.start_span(name, self.parent, attributes=attributes)
        self.parent = trace.set_span_in_context(self._span, self.parent)
        self._started = perf_counter()

    def end(self, response: ModelResponse | None, error: str | None) -> None:
        if response is not None:
            reasons = {"gen_ai.response.finish_reasons": [response.finish_reason]}
            self._span.set_attributes(reasons | {"gen_ai.provider.name": _provider(response.provider)})
            if response.cached:
                self._span.set_attribute("praval.cached", True)
        labels = self._labels | _failure(self._span, error)
        self.instruments.run_duration.record(perf_counter() - self._started, labels)
        self._span.end()

    def reference(self) -> list[str] | None:
        """Until the run has started, as when a worker only stores it, that of the caller's span."""
        span = trace.get_current_span(self.parent).get_span_context()
        return [f"{span.trace_id:032x}", f"{span.span_id:016x}"] if span.is_valid else None

    def link_to(self, reference: list[str]) -> None:
        trace_id, span_id = reference
        self._span.add_link(trace.SpanContext(int(trace_id, 16), int(span_id, 16), is_remote=True))

    def attempt(self, prepared: Prepared, address: Address | None) -> "_OtelAttemptTrace":
        return _OtelAttemptTrace(self, prepared, address)

    @contextmanager
    def tool(self, record: CallRecord, outcomes: Sequence[Any]) -> Iterator[None]:
        call = record.tool_call
        started = perf_counter()
        labels = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.type": "function",
        }
        attributes = labels | {"gen_ai.tool.call.id": call.id}
        span = self.instruments.tracer.start_span(
            f"execute_tool {call.name}", self.parent, attributes=attributes
        )
        token = context.attach(trace.set_span_in_context(span, self.parent))
        try:
            yield
        finally:
            context.detach(token)
            error = outcomes[0].error if outcomes else None
            if self.with_content:
                arguments = call.arguments if record.edited_arguments is None else record.edited_arguments
                span.set_attribute("gen_ai.tool.call.arguments", _json(arguments))
                if outcomes and error is None:
                    span.set_attribute("gen_ai.tool.call.result", _json(outcomes[0].value))
            labels |= _failure(span, type(error).__name__ if error else None)
            self.instruments.tool_duration.record(perf_counter() - started, labels)
            span.end()


class _OtelAttemptTrace:
    """The span and the metrics of one attempt."""

    def __init__(self, run: OtelRunTrace, prepared: Prepared, address: Address | None) -> None:
        target = prepared.target
        checked = prepared.checked
        self._run = run
        self._started = perf_counter()
        self._is_chat = checked is not None
        self._streams = checked is not None and checked.stream
        self._first_output: float | None = None
        operation = _OPERATIONS.get((prepared.operation, target.endpoint), prepared.operation)
        self._labels: Attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": _provider(target.provider),
            "gen_ai.request.model": target.model,
        }
        if address is not None:
            self._labels |= {"server.address": address.host, "server.port": address.port}

        attributes = dict(self._labels)
        if checked is not None:
            attributes["gen_ai.request.stream"] = self._streams
        name = f"{operation} {target.model}"
        self._span = run.instruments.tracer.start_span(name, run.parent, trace.SpanKind.CLIENT, attributes)

    def note_request(self, sent: Prepared) -> None:
        if sent.checked is None:
            return
        request = sent.checked.request
        self._span.set_attributes(_request_attributes(request))
        if self._run.with_content:
            shown = [_message(message) for message in request.messages]
            self._span.set_attribute("gen_ai.input.messages", _json(shown))

    def saw_output(self) -> None:
        if self._first_output is None:
            self._first_output = perf_counter() - self._started

    def end(self, response: ModelResponse, error: BaseException | None) -> None:
        span = self._span
        instruments = self._run.instruments
        usage = response.usage
        has_failed = isinstance(error, Exception)
        labels = self._labels | {"gen_ai.response.model": response.model}
        labels |= _failure(span, type(error).__name__ if has_failed else None)
        span.set_attribute("gen_ai.response.model", response.model)
        span.set_attributes(_usage_attributes(usage))
        if response.id:
            span.set_attribute("gen_ai.response.id", response.id)
        if response.finish_reason == "incomplete":
            if not has_failed:
                span.set_attribute("praval.cancelled", True)
        elif self._is_chat:
            self._note_answer(response)
        if self._streams and self._first_output is not None:
            span.set_attribute("gen_ai.response.time_to_first_chunk", self._first_output)
            instruments.first_chunk.record(self._first_output, labels)
        instruments.duration.record(perf_counter() - self._started, labels)
        if usage.total_tokens:
            instruments.tokens.record(usage.input_tokens, labels | {"gen_ai.token.type": "input"})
            instruments.tokens.record(usage.output_tokens, labels | {"gen_ai.token.type": "output"})
        span.end()

    def _note_answer(self, response: ModelResponse) -> None:
        reason = response.finish_reason
        self._span.set_attribute("gen_ai.response.finish_reasons", [response.raw_finish_reason or reason])
        if self._run.with_content:
            said = [_message(message) | {"finish_reason": reason} for message in response.messages]
            self._span.set_attribute("gen_ai.output.messages", _json(said))


def _provider(name: str) -> str:
    return _PROVIDERS.get(name, name)


def _failure(span: trace.Span, kind: str | None) -> Attributes:
    """Only the type is recorded, since an error's text may quote a prompt or a secret."""
    if not kind:
        return {}
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR, kind)
    return {"error.type": kind}


def _request_attributes(request: ModelRequest) -> Attributes:
    values = {theirs: getattr(request, ours) for ours, theirs in _SETTINGS.items()}
    values["reasoning.level"] = request.reasoning if isinstance(request.reasoning, str) else None
    attributes = {f"gen_ai.request.{name}": value for name, value in values.items() if value is not None}
    if request.response_schema is not None:
        attributes["gen_ai.output.type"] = "json"
    return attributes


def _usage_attributes(usage: Usage) -> Attributes:
    counts = {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
    }
    return {name: count for name, count in counts.items() if count}


def _message(message: ModelMessage) -> Attributes:
    parts: list[Attributes] = []
    if message.reasoning:
        parts.append({"type": "reasoning", "content": message.reasoning})
    for call in message.hosted_calls:
        asked = {"type": call.name, "arguments": call.arguments}
        parts.append(
            {"type": "server_tool_call", "id": call.id, "name": call.name, "server_tool_call": asked}
        )
    if message.role == "tool":
        parts.append({"type": "tool_call_response", "id": message.tool_call_id, "response": message.text})
    elif message.text:
        parts.append({"type": "text", "content": message.text})
    parts += [{"type": "blob", "modality": part.type, "mime_type": part.mime_type} for part in message.media]
    parts += [{"type": "tool_call", **call.model_dump(exclude_none=True)} for call in message.tool_calls]
    return {"role": message.role, "parts": parts}


def _json(value: Any) -> str:
    try:
        return dumps(value).decode()
    except ValueError:
        return f'"<{type(value).__name__}>"'
