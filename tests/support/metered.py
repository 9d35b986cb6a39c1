"""A model whose usage follows its prompt, and ways to put a budget under load."""

import json

import anyio

from praval import ModelResponse, Price, errors
from praval.models import DeltaEvent, FinalEvent, Usage
from praval.testing import Reply
from tests.support.server import Response
from tests.support.speakers import say

PRICE = Price(input=1000, output=4000)
PROMPT = "Tell me about rivers. " * 20
OUTPUT = 50

COUNTS = {
    "as estimated": lambda size: size // 4 + 5,
    "far fewer": lambda size: size // 10,
    "a token a byte": lambda size: size,
    "hidden system text": lambda size: size // 4 + 700,
}
"""How a provider may count a prompt of so many bytes."""


def metered_reply(count, wait=0.02):
    """A step for the server, which always writes `OUTPUT` tokens."""

    def step(request):
        inputs = count(len(json.dumps(request.json["messages"])))
        reply = say(Reply("Fine", input_tokens=inputs, output_tokens=OUTPUT))(request)
        return Response(reply.chunks, headers=reply.headers, wait=wait)

    return step


class Metered:
    """An adapter. It holds its answers back while `is_open` is false, and those to "Hang" for good."""

    name = "metered"
    model = "test"

    def __init__(self, inputs=10, outputs=5, wait=0.0):
        self.capabilities = dict.fromkeys(("tools", "image_input", "file_input", "audio_input"), True)
        self.usage = Usage(input_tokens=inputs, output_tokens=outputs)
        self.wait = wait
        self.is_open = True
        self.prompts = []

    async def ainvoke(self, request):
        prompt = request.messages[-1].text
        self.prompts.append(prompt)
        await anyio.sleep(self.wait)
        while not self.is_open or prompt == "Hang":
            await anyio.sleep(0.002)
        return ModelResponse(content="Fine", usage=self.usage)

    async def astream(self, request):
        response = await self.ainvoke(request)
        yield DeltaEvent(response.content)
        yield FinalEvent(response)

    async def until_asked(self, count):
        with anyio.fail_after(5):
            while len(self.prompts) < count:
                await anyio.sleep(0.002)


async def burst(runtime, calls, prompt=PROMPT, **options):
    """The responses to calls that all begin at once. The budget must refuse the others."""
    responses = []

    async def ask():
        try:
            responses.append(await runtime.ainvoke(prompt, **options))
        except errors.BudgetExceededError as error:
            assert "has used" in str(error)

    async with anyio.create_task_group() as group:
        for _ in range(calls):
            group.start_soon(ask)
    return responses
