"""The same operations through each of Praval's interfaces, so that a feature is written once."""

import praval


class Async:
    def __init__(self, runtime: praval.ModelRuntime) -> None:
        self.runtime = runtime

    async def use(self, owner, method: str, *arguments, **fields):
        """Call the form of a method that this interface has."""
        return await getattr(owner, f"a{method}")(*arguments, **fields)

    async def call(self, prompt, **fields) -> praval.ModelResponse:
        return await self.runtime.ainvoke(prompt, **fields)

    async def stream(self, prompt, **fields) -> list:
        return [event async for event in self.runtime.astream(prompt, **fields)]

    async def resume(self, run_id: str, **fields) -> praval.ModelResponse:
        return await self.use(self.runtime, "resume", run_id, **fields)

    async def map(self, prompts, **options) -> list:
        return [result async for result in self.runtime.amap(prompts, **options)]


class Sync(Async):
    """These block. They are coroutines only to have the same shape."""

    async def use(self, owner, method: str, *arguments, **fields):
        return getattr(owner, method)(*arguments, **fields)

    async def call(self, prompt, **fields) -> praval.ModelResponse:
        return self.runtime.invoke(prompt, **fields)

    async def stream(self, prompt, **fields) -> list:
        return list(self.runtime.stream(prompt, **fields))

    async def map(self, prompts, **options) -> list:
        return list(self.runtime.map(prompts, **options))


class Agent(Async):
    """It forgets each turn, so that it sends the same messages as the others."""

    def __init__(self, runtime: praval.ModelRuntime) -> None:
        super().__init__(runtime)
        self.agent = praval.Agent("a", runtime)

    async def call(self, prompt, **fields) -> praval.ModelResponse:
        self.agent.history.clear()
        return await self.agent.agenerate(prompt, **fields)

    async def stream(self, prompt, **fields) -> list:
        self.agent.history.clear()
        return [event async for event in self.agent.astream(prompt, **fields)]

    async def resume(self, run_id: str, **fields) -> praval.ModelResponse:
        return await self.agent.aresume(run_id, **fields)
