from google import genai


class Async:
    def __init__(self, protocol, base_url):
        self.client = genai.Client(api_key="x", http_options={"base_url": base_url})

    async def stream(self, messages, on_text):
        contents = [message["content"] for message in messages]
        async for chunk in await self.client.aio.models.generate_content_stream(
            model="bench", contents=contents
        ):
            # Not `chunk.text`, which does more work than reading the event.
            if text := chunk.candidates[0].content.parts[0].text:
                on_text(text)
