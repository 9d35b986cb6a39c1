import cohere


class Async:
    def __init__(self, protocol, base_url):
        self.client = cohere.AsyncClientV2(base_url=base_url, api_key="x")

    async def stream(self, messages, on_text):
        async for event in self.client.chat_stream(model="bench", messages=messages):
            if event.type == "content-delta":
                on_text(event.delta.message.content.text)
