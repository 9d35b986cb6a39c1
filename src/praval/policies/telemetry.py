"""OpenTelemetry spans and metrics, by the GenAI conventions. Those are unstable, so their names stay here.

Only a tool's span is ever made current, inside the tool's own task. Nothing is current across a yield.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from time import perf_counter
from typing import Any

from opentelemetry import context, metrics, trace

from praval._json import dumps
from praval.models import AttemptRecord, ModelMessage, ModelRequest, ModelResponse, Telemetry, Usage
from praval.models.interventions import CallRecord
from praval.policies.route import Plan
from praval.tools.results import Outcome
from praval.wire.turn import Turn

Attributes = dict[str, Any]

_PROVIDERS = {
    "openai-chat": "openai",
    "azure": "azure.ai.openai",
    "azure-responses": "azure.ai.openai",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_SETTINGS = {
    "max_output_tokens": "max_tokens",
    "stop": "stop_sequences",
    **{
        name: name
        for name in ("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty")
    },
}
_SECONDS = [0.01 * 2**n for n in range(14)]
_TOKENS = [4**n for n in range(14)]


class _Instruments:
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


class RunTrace:
    """Made where the caller makes the run, so that it nests under the caller's span."""

    def __init__(self, settings: Telemetry) -> None:
        self.instruments = _instruments(settings.tracer_provider, settings.meter_provider)
        wanted = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").lower()
        opted_in = wanted in ("true", "span_only", "span_and_event")
        self.with_content = opted_in if settings.capture_content is None else settings.capture_content
        self.parent = context.get_current()

    def start(self, run_id: str, agent: str | None) -> None:
        self._labels: Attributes = {"gen_ai.operation.name": "invoke_agent"}
        self._labels |= {"gen_ai.agent.name": agent} if agent else {}
        name, attributes = f"invoke_agent {agent or ''}".strip(), self._labels | {"praval.run.id": run_id}
        self._span = self.instruments.tracer.start_span(name, self.parent, attributes=attributes)
        self.parent, self._started = trace.set_span_in_context(self._span, self.parent), perf_counter()

    def end(self, response: ModelResponse | None, error: str | None) -> None:
        if response is not None:
            reasons = {"gen_ai.response.finish_reasons": [response.finish_reason]}
            self._span.set_attributes(reasons | {"gen_ai.provider.name": _provider(response.provider)})
        labels = self._labels | _failure(self._span, error)
        self.instruments.run_duration.record(perf_counter() - self._started, labels)
        self._span.end()

    def reference(self) -> list[str]:
        """What a resumed run needs to link back to this one."""
        ours = self._span.get_span_context()
        return [f"{ours.trace_id:032x}", f"{ours.span_id:016x}"]

    def link_to(self, reference: list[str]) -> None:
        self._span.add_link(trace.SpanContext(int(reference[0], 16), int(reference[1], 16), is_remote=True))

    def attempt(self, plan: Plan) -> "AttemptTrace":
        return AttemptTrace(self, plan)

    @contextmanager
    def tool(self, record: CallRecord, outcomes: list[Outcome]) -> Iterator[None]:
        call, started = record.tool_call, perf_counter()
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


class AttemptTrace:
    def __init__(self, run: RunTrace, plan: Plan) -> None:
        provider, self._run, self._started = plan.route.provider, run, perf_counter()
        target = provider.target
        gemini_chat = target.endpoint == "generate_content" and plan.operation == "chat"
        operation = "generate_content" if gemini_chat else plan.operation
        self._labels: Attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": _provider(target.provider),
            "gen_ai.request.model": target.model,
        }
        if (address := getattr(provider, "address", None)) is not None:
            self._labels |= {"server.address": address.host, "server.port": address.port}
        self._streams, self._first_output = bool(plan.call and plan.call.stream), 0.0
        attributes = dict(self._labels)
        if plan.call is not None:
            attributes |= _request_attributes(plan.call.request) | {"gen_ai.request.stream": self._streams}
            if run.with_content:
                attributes["gen_ai.input.messages"] = _json([_message(m) for m in plan.call.request.messages])
        name = f"{operation} {target.model}"
        self._span = run.instruments.tracer.start_span(name, run.parent, trace.SpanKind.CLIENT, attributes)

    def first_output(self) -> None:
        self._first_output = perf_counter() - self._started

    def end(self, record: AttemptRecord, turn: Turn) -> None:
        span, instruments, usage = self._span, self._run.instruments, record.usage
        labels = self._labels | {"gen_ai.response.model": record.model} | _failure(span, record.error)
        attributes = {"gen_ai.response.model": record.model, **_usage_attributes(usage)}
        if turn.id:
            attributes["gen_ai.response.id"] = turn.id
        if turn.finish:
            attributes["gen_ai.response.finish_reasons"] = [turn.raw_finish or turn.finish]
        if record.outcome == "cancelled":
            attributes["praval.cancelled"] = True
        if self._streams and self._first_output:
            attributes["gen_ai.response.time_to_first_chunk"] = self._first_output
            instruments.first_chunk.record(self._first_output, labels)
        if self._run.with_content and turn.finish:
            said = [
                _message(message) | {"finish_reason": turn.finish} for message in turn.response().messages
            ]
            attributes["gen_ai.output.messages"] = _json(said)
        instruments.duration.record(record.seconds, labels)
        if usage.total_tokens:
            instruments.tokens.record(usage.input_tokens, labels | {"gen_ai.token.type": "input"})
            instruments.tokens.record(usage.output_tokens, labels | {"gen_ai.token.type": "output"})
        span.set_attributes(attributes)
        span.end()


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
    return attributes if request.response_schema is None else attributes | {"gen_ai.output.type": "json"}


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
    parts: list[Attributes] = [{"type": "reasoning", "content": message.reasoning}] * bool(message.reasoning)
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
