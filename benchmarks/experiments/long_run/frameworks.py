"""The long run on the libraries that have a loop of their own. Each imports only its own library."""

from .archive import Archive


def praval_fields(archive: Archive, *, sync: bool = False) -> dict:
    import praval

    tools = [praval.tool(function) for function in archive.functions(sync=sync).values()]
    return {"tools": tools, "max_tool_rounds": archive.shape.rounds}


def with_praval(client, archive: Archive, **more_fields):
    fields = praval_fields(archive) | more_fields

    async def run(prompt: str) -> None:
        async for event in client.runtime.astream(prompt, **fields):
            if event.type == "delta":
                archive.heard.append(event.delta)

    return run


def with_empty_hooks(client, archive: Archive):
    """Three hooks, each of which defines all four methods, so that every one is really called."""
    from praval import Hooks

    class Empty(Hooks):
        def before_step(self, step):
            pass

        def after_step(self, step, response):
            pass

        def before_call(self, call, context):
            pass

        def after_call(self, call, result, context):
            pass

    return with_praval(client, archive, hooks=[Empty(), Empty(), Empty()])


def with_an_agent(client, archive: Archive):
    from praval import Agent

    fields = praval_fields(archive)

    async def run(prompt: str) -> None:
        async for event in Agent("clerk", client.runtime, **fields).astream(prompt):
            if event.type == "delta":
                archive.heard.append(event.delta)

    return run


def with_praval_sync(client, archive: Archive):
    fields = praval_fields(archive, sync=True)

    def run(prompt: str) -> None:
        for event in client.runtime.stream(prompt, **fields):
            if event.type == "delta":
                archive.heard.append(event.delta)

    return run


def pydantic_ai_listener(archive: Archive):
    from pydantic_ai import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta

    async def listen(context, events) -> None:
        async for event in events:
            if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                archive.heard.append(event.delta.content_delta)
            elif isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                archive.heard.append(event.part.content)

    return listen


def with_pydantic_ai(client, archive: Archive):
    from pydantic_ai import Agent, UsageLimits

    agent = Agent(client.model, tools=list(archive.functions().values()))
    listen = pydantic_ai_listener(archive)

    async def run(prompt: str) -> None:
        await agent.run(prompt, event_stream_handler=listen, usage_limits=UsageLimits(request_limit=None))

    return run
