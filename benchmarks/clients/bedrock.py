"""Praval and boto3 sign each request with the same invented keys."""

import aiohttp
import boto3
from botocore.config import Config

from praval import AWS, ModelRuntime
from praval.transport.event_stream import AwsFrames

from . import praval

REGION = "us-east-1"
CONNECTIONS = 100  # boto3 keeps 10 by default, and would reconnect for the other streams


def session():
    return boto3.Session("AKIABENCH", "invented", region_name=REGION)


class Signed(praval.Base):
    def __init__(self, protocol, base_url):
        cloud = AWS(region=REGION, session=session())
        self.runtime = ModelRuntime(f"{protocol}:bench", base_url=base_url, cloud=cloud)


class Async(Signed, praval.Async):
    pass


class Sync(Signed, praval.Sync):
    pass


class Boto3:
    def __init__(self, protocol, base_url):
        config = Config(max_pool_connections=CONNECTIONS)
        self.client = session().client("bedrock-runtime", endpoint_url=base_url, config=config)

    def call(self, messages):
        reply = self.client.converse(modelId="bench", messages=turns(messages))
        return reply["output"]["message"]["content"][0]["text"]

    def stream(self, messages, on_text):
        for event in self.client.converse_stream(modelId="bench", messages=turns(messages))["stream"]:
            if "contentBlockDelta" in event:
                on_text(event["contentBlockDelta"]["delta"]["text"])


def turns(messages):
    return [{"role": message["role"], "content": [{"text": message["content"]}]} for message in messages]


class Bare:
    """The floor: aiohttp and our reader of frames, with no signature, validation or typed results."""

    def __init__(self, protocol, base_url):
        self.url = f"{base_url}/model/bench/converse"
        self.session = aiohttp.ClientSession(raise_for_status=True)

    async def call(self, messages):
        async with self.session.post(self.url, json={"messages": turns(messages)}) as response:
            return (await response.json())["output"]["message"]["content"][0]["text"]

    async def stream(self, messages, on_text):
        frames = AwsFrames()
        async with self.session.post(f"{self.url}-stream", json={"messages": turns(messages)}) as response:
            async for data in response.content.iter_any():
                for event in frames.feed(data):
                    if "delta" in event:
                        on_text(event["delta"]["text"])
