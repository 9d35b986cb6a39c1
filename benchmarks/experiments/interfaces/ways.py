"""The same four operations through each of Praval's interfaces, so that a feature is written once."""

import praval


class Async:
    def __init__(self, runtime: praval.ModelRuntime) -> None:
        self.runtime = runtime

    async def call(self, prompt, **fields) -> str:
        return (await self.runtime.ainvoke(prompt, **fields)).content

    async def stream(self, prompt, **fields) -> list:
        return [event async for event in self.runtime.astream(prompt, **fields)]

    async def embed(self, texts):
        return await self.runtime.aembed(texts)

    async def map(self, prompts) -> list:
        return [result async for result in self.runtime.amap(prompts)]


class Sync(Async):
    """These block. They are coroutines only to have the same shape."""

    async def call(self, prompt, **fields) -> str:
        return self.runtime.invoke(prompt, **fields).content

    async def stream(self, prompt, **fields) -> list:
        return list(self.runtime.stream(prompt, **fields))

    async def embed(self, texts):
        return self.runtime.embed(texts)

    async def map(self, prompts) -> list:
        return list(self.runtime.map(prompts))


class Agent:
    """It forgets each turn, so that it sends the same messages as the others."""

    def __init__(self, runtime: praval.ModelRuntime) -> None:
        self.agent = praval.Agent("a", runtime)

    async def call(self, prompt, **fields) -> str:
        self.agent.history.clear()
        return (await self.agent.agenerate(prompt, **fields)).content

    async def stream(self, prompt, **fields) -> list:
        self.agent.history.clear()
        return [event async for event in self.agent.astream(prompt, **fields)]
