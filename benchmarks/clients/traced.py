"""Praval with the OpenTelemetry SDK recording every span, and an exporter that discards them."""

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from .praval import Async


class Discard(SpanExporter):
    used = False

    def export(self, spans):
        self.used = True
        return SpanExportResult.SUCCESS


class Traced(Async):
    def __init__(self, protocol, base_url):
        self.exporter = Discard()
        self.provider = TracerProvider()
        self.provider.add_span_processor(BatchSpanProcessor(self.exporter))
        trace.set_tracer_provider(self.provider)
        super().__init__(protocol, base_url)

    async def stream(self, messages, on_text):
        await super().stream(messages, on_text)
        if not self.exporter.used:  # only in the warm-up
            self.provider.force_flush()
            assert self.exporter.used, "no span was recorded"
