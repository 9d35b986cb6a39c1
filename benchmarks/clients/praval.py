from praval import ModelRuntime
from praval.models import ContentPart, ModelRequest


class Base:
    def __init__(self, protocol, base_url, **options):
        self.runtime = ModelRuntime(f"{protocol}:bench", base_url=base_url, api_key="x", **options)

    def with_image(self, text, image):
        return [{"type": "text", "text": text}, ContentPart.image(image)]


class Async(Base):
    async def call(self, messages):
        return (await self.runtime.ainvoke(ModelRequest(messages=messages))).content

    async def stream(self, messages, on_text):
        async for event in self.runtime.astream(ModelRequest(messages=messages)):
            if event.type == "delta":
                on_text(event.delta)


class Sync(Base):
    def call(self, messages):
        return self.runtime.invoke(ModelRequest(messages=messages)).content

    def stream(self, messages, on_text):
        for event in self.runtime.stream(ModelRequest(messages=messages)):
            if event.type == "delta":
                on_text(event.delta)
