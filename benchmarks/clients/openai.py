"""The SDK's default pool holds 1,000 connections on either transport, so no workload queues."""

import openai

STREAM = {"stream": True, "stream_options": {"include_usage": True}}


class Async:
    def __init__(self, protocol, base_url, http_client=None):
        self.client = openai.AsyncOpenAI(base_url=base_url, api_key="x", http_client=http_client)

    async def call(self, messages):
        reply = await self.client.chat.completions.create(model="bench", messages=messages)
        return reply.choices[0].message.content

    async def stream(self, messages, on_text):
        chunks = await self.client.chat.completions.create(model="bench", messages=messages, **STREAM)
        async for chunk in chunks:
            if chunk.choices and (text := chunk.choices[0].delta.content):
                on_text(text)


class OnAiohttp(Async):
    def __init__(self, protocol, base_url):
        super().__init__(protocol, base_url, openai.DefaultAioHttpClient())


class Responses:
    def __init__(self, protocol, base_url):
        self.client = openai.AsyncOpenAI(base_url=base_url, api_key="x")

    async def stream(self, messages, on_text):
        async for event in await self.client.responses.create(model="bench", input=messages, stream=True):
            if event.type == "response.output_text.delta":
                on_text(event.delta)


class Sync:
    def __init__(self, protocol, base_url):
        self.client = openai.OpenAI(base_url=base_url, api_key="x")

    def call(self, messages):
        return (
            self.client.chat.completions.create(model="bench", messages=messages).choices[0].message.content
        )

    def stream(self, messages, on_text):
        for chunk in self.client.chat.completions.create(model="bench", messages=messages, **STREAM):
            if chunk.choices and (text := chunk.choices[0].delta.content):
                on_text(text)
