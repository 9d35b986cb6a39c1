"""Through `pydantic_ai.direct`, its thinnest public layer: an Agent would add a graph run to each call."""

from pydantic_ai import (
    ModelRequest,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    UserPromptPart,
)
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


def convert(messages):
    return [
        ModelRequest(parts=[UserPromptPart(message["content"])])
        if message["role"] == "user"
        else ModelResponse(parts=[TextPart(message["content"])])
        for message in messages
    ]


class Direct:
    def __init__(self, protocol, base_url):
        self.model = OpenAIChatModel("bench", provider=OpenAIProvider(base_url=base_url, api_key="x"))

    async def call(self, messages):
        return (await model_request(self.model, convert(messages))).text

    async def stream(self, messages, on_text):
        async with model_request_stream(self.model, convert(messages)) as events:
            async for event in events:
                if isinstance(event, PartDeltaEvent):
                    on_text(event.delta.content_delta)
                elif isinstance(event, PartStartEvent) and event.part.content:
                    on_text(event.part.content)
