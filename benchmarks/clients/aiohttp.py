"""The floor: HTTP and a JSON parse, with no validation, retries or typed results."""

import json

import aiohttp


class Bare:
    def __init__(self, protocol, base_url):
        self.url = f"{base_url}/chat/completions"
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"Authorization": "Bearer x"},
            raise_for_status=True,
        )

    async def call(self, messages):
        async with self.session.post(self.url, json={"model": "bench", "messages": messages}) as response:
            return json.loads(await response.read())["choices"][0]["message"]["content"]

    async def stream(self, messages, on_text):
        body = {"model": "bench", "messages": messages, "stream": True}
        async with self.session.post(self.url, json=body) as response:
            rest = b""
            async for data in response.content.iter_any():
                *events, rest = (rest + data).split(b"\n\n")
                for event in events:
                    if event != b"data: [DONE]":
                        choices = json.loads(event[6:].decode())["choices"]
                        if choices and (text := choices[0]["delta"].get("content")):
                            on_text(text)
