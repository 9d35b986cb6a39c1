"""The floor: HTTP and Praval's JSON library, with no validation, retries or typed results."""

import aiohttp
from pydantic_core import from_json, to_json


def deltas_in(data: bytes) -> tuple[list[dict], bytes]:
    """The deltas of the whole events in `data`, and the bytes that follow them."""
    *events, rest = data.split(b"\n\n")
    deltas = []
    for event in events:
        if event != b"data: [DONE]":
            for choice in from_json(event[6:], cache_strings="keys")["choices"]:
                deltas.append(choice["delta"])
    return deltas, rest


class Bare:
    def __init__(self, protocol, base_url):
        self.url = f"{base_url}/chat/completions"
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"Authorization": "Bearer x", "Content-Type": "application/json"},
            raise_for_status=True,
        )

    async def call(self, messages):
        body = to_json({"model": "bench", "messages": messages})
        async with self.session.post(self.url, data=body) as response:
            return from_json(await response.read(), cache_strings="keys")["choices"][0]["message"]["content"]

    async def stream(self, messages, on_text):
        body = to_json({"model": "bench", "messages": messages, "stream": True})
        async with self.session.post(self.url, data=body) as response:
            rest = b""
            async for data in response.content.iter_any():
                deltas, rest = deltas_in(rest + data)
                for delta in deltas:
                    if text := delta.get("content"):
                        on_text(text)
