"""Its core is in Rust. Its manual imports the request so, and JSON is the quickest way to make one."""

import json

from liter_llm import create_client
from liter_llm._internal_bindings import ChatCompletionRequest

STREAM = {"stream": True, "stream_options": {"include_usage": True}}


class Async:
    def __init__(self, protocol, base_url):
        self.client = create_client(api_key="x", base_url=base_url)

    def request(self, messages, **settings):
        return ChatCompletionRequest.from_json(
            json.dumps({"model": "bench", "messages": messages, **settings})
        )

    async def call(self, messages):
        return (await self.client.chat(self.request(messages))).choices[0].message.text()

    async def stream(self, messages, on_text):
        async for chunk in self.client.chat_stream(self.request(messages, **STREAM)):
            choices = chunk.choices  # Each read of a field makes a copy.
            if choices and (text := choices[0].delta.content):
                on_text(text)
