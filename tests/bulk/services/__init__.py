"""Strict mocks of the batch APIs, as steps of the loopback server.

    service = server.default = batch_service("anthropic", answer=lambda entry: entry.prompt.upper())

`BatchService` says what a test can script and read. Each mock is checked against its vendor's SDK in
test_services.py.
"""

from tests.bulk.services.anthropic import AnthropicBatchService
from tests.bulk.services.gemini import GeminiBatchService
from tests.bulk.services.openai import OpenAIBatchService
from tests.bulk.services.service import NO_RESULT, BatchService, Entry

MODELS = {
    "openai": "openai:gpt-6.2-sol",
    "openai-chat": "openai-chat:gpt-6.2-sol",
    "anthropic": "anthropic:claude-sonnet-5-6",
    "gemini": "gemini:gemini-3.8-flash",
}
"""A model with a listed batch price for each provider."""

_SERVICES = {
    "openai": OpenAIBatchService,
    "openai-chat": OpenAIBatchService,
    "anthropic": AnthropicBatchService,
    "gemini": GeminiBatchService,
}


def batch_service(provider, **options):
    return _SERVICES[provider](**options)


__all__ = ["MODELS", "NO_RESULT", "BatchService", "Entry", "batch_service"]
