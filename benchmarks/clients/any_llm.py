"""Through the AnyLLM class, which keeps its connections; the plain functions build a client for each call."""

from any_llm import AnyLLM


class Async:
    def __init__(self, protocol, base_url):
        self.llm = AnyLLM.create("openai", api_base=base_url, api_key="x")

    async def call(self, messages):
        return (await self.llm.acompletion(model="bench", messages=messages)).choices[0].message.content

    async def stream(self, messages, on_text):
        chunks = await self.llm.acompletion(
            model="bench", messages=messages, stream=True, stream_options={"include_usage": True}
        )
        async for chunk in chunks:
            if chunk.choices and (text := chunk.choices[0].delta.content):
                on_text(text)
