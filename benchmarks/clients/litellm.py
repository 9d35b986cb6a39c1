import litellm


class Async:
    def __init__(self, protocol, base_url):
        self.settings = {"model": "openai/bench", "api_base": base_url, "api_key": "x"}

    async def call(self, messages):
        return (await litellm.acompletion(messages=messages, **self.settings)).choices[0].message.content

    async def stream(self, messages, on_text):
        chunks = await litellm.acompletion(
            messages=messages, stream=True, stream_options={"include_usage": True}, **self.settings
        )
        async for chunk in chunks:
            if chunk.choices and (text := chunk.choices[0].delta.content):
                on_text(text)
