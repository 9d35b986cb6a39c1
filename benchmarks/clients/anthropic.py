import anthropic


class Async:
    def __init__(self, protocol, base_url, http_client=None):
        self.client = anthropic.AsyncAnthropic(base_url=base_url, api_key="x", http_client=http_client)

    async def stream(self, messages, on_text):
        events = await self.client.messages.create(
            model="bench", messages=messages, max_tokens=16384, stream=True
        )
        async for event in events:
            if event.type == "content_block_delta":
                on_text(event.delta.text)


class OnAiohttp(Async):
    def __init__(self, protocol, base_url):
        super().__init__(protocol, base_url, anthropic.DefaultAioHttpClient())
