"""What both checkers must accept, and the types that they must find. It is checked, and never run."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict, Unpack, assert_never, assert_type

from pydantic import BaseModel, Field

from praval import (
    AWS,
    Agent,
    Compaction,
    ContentPart,
    Entra,
    EventStream,
    Hooks,
    ModelRequest,
    ModelResponse,
    ModelRuntime,
    RequestOptions,
    Retry,
    Run,
    Step,
    Tool,
    ToolContext,
    ToolResult,
    ToolSpec,
    WebSearch,
    tool,
)
from praval.errors import PravalError
from praval.models import FinalEvent, MapResult, ModelEvent, ResumeOptions, ToolCall, event_from_json
from praval.profiles import Capabilities


class City(BaseModel):
    name: str


@dataclass
class Point:
    x: float


class Visit(TypedDict):
    day: int


Mood = Literal["glad", "sad"]
JSON_SCHEMA = {"type": "object"}

runtime = ModelRuntime("openai:gpt-6.2-sol")
clerk = Agent("clerk", runtime)
guide = Agent("guide", "openai:gpt-6.2-sol", response_schema=City, retry=Retry(), temperature=0)


async def every_kind_of_schema() -> None:
    assert_type(runtime.invoke("Hi", response_schema=City), ModelResponse[City])
    assert_type(runtime.invoke("Hi", response_schema=Point).parsed, Point)
    assert_type(runtime.invoke("Hi", response_schema=Visit).parsed, Visit)
    assert_type(runtime.invoke("Hi", response_schema=list[City]).parsed, list[City])
    assert_type(runtime.invoke("Hi", response_schema=City | Point).parsed, City | Point)
    assert_type(runtime.invoke("Hi", response_schema=City | None).parsed, City | None)
    assert_type(runtime.invoke("Hi", response_schema=Literal["glad", "sad"]).parsed, Mood)
    assert_type(runtime.invoke("Hi", response_schema=Mood).parsed, Mood)
    assert_type(runtime.invoke("Hi", response_schema=Annotated[int, Field(gt=0)]).parsed, int)
    assert_type(runtime.invoke("Hi", response_schema=JSON_SCHEMA).parsed, Any)
    assert_type(runtime.invoke("Hi", response_schema={"type": "object"}).parsed, Any)
    assert_type(runtime.invoke("Hi").parsed, Any)
    assert_type(await runtime.ainvoke("Hi", response_schema=City | Point), ModelResponse[City | Point])
    assert_type(await runtime.ainvoke("Hi", response_schema=Mood), ModelResponse[Mood])
    assert_type(Agent("a", runtime, response_schema=City | Point), Agent[City | Point])
    assert_type(Agent("a", runtime, response_schema=JSON_SCHEMA), Agent[Any])
    assert_type(guide.generate("Hi", response_schema=Mood).parsed, Mood)


async def every_form_of_the_runtime() -> None:
    assert_type(runtime.generate_text("Hi", response_schema=City), str)
    assert_type(runtime.prepare("Hi", response_schema=City), Run[City])
    assert_type(runtime.prepare("Hi", response_schema=City).result(), ModelResponse[City])
    assert_type(await runtime.prepare("Hi", response_schema=City).aresult(), ModelResponse[City])
    assert_type(runtime.resume("run", response_schema=City, accept_changed_tools=True), ModelResponse[City])
    assert_type(await runtime.aresume("run", response_schema=City), ModelResponse[City])
    assert_type(runtime.aresume_stream("run", response_schema=City), EventStream[City])
    assert_type(next(runtime.resume_stream("run", response_schema=City)), ModelEvent[City])
    assert_type(next(runtime.map(["Hi"], response_schema=City, concurrency=2)), MapResult[City])
    async for result in runtime.amap(["Hi"], response_schema=City):
        assert_type(result.response, ModelResponse[City] | None)
    async with runtime.astream("Hi", response_schema=City) as events:
        async for event in events:
            if event.type == "final":
                assert_type(event.response.parsed, City)
    with runtime.stream("Hi", response_schema=City) as sync_events:
        for event in sync_events:
            if isinstance(event, FinalEvent):
                assert_type(event.response.parsed, City)
            assert_type(event_from_json(event.to_json(), response_schema=Point), ModelEvent[Point])


async def every_form_of_an_agent() -> None:
    assert_type(guide, Agent[City])
    assert_type(guide.chat("Hi"), str)
    assert_type(guide.generate("Hi", temperature=1), ModelResponse[City])
    assert_type(await guide.agenerate("Hi"), ModelResponse[City])
    assert_type(guide.astream("Hi"), EventStream[City])
    assert_type(next(guide.stream("Hi")), ModelEvent[City])
    assert_type(guide.resume("run", accept_changed_model=True), ModelResponse[City])
    assert_type(guide.aresume_stream("run"), EventStream[City])
    assert_type(next(guide.resume_stream("run")), ModelEvent[City])
    assert_type(await guide.agenerate("Hi", response_schema=Point), ModelResponse[Point])
    assert_type(guide.astream("Hi", response_schema=Point), EventStream[Point])
    assert_type(next(guide.stream("Hi", response_schema=Point)), ModelEvent[Point])
    assert_type(guide.resume("run", response_schema=Point), ModelResponse[Point])
    assert_type(guide.generate("Hi", response_schema=JSON_SCHEMA).parsed, Any)
    assert_type(clerk.generate("Hi", response_schema=City).parsed, City)
    assert_type(clerk.generate("Hi").parsed, Any)
    async with guide as entered:
        assert_type(entered, Agent[City])


@tool
def stock(sku: str, context: ToolContext[Point]) -> int:
    assert_type(context.deps, Point)
    return 3


@tool(timeout=5)
async def weigh(sku: str, *, exact: bool = False) -> float:
    return 2.0


class Shop:
    @tool
    def price(self, sku: str) -> int:
        return 4

    @tool(alone=True)
    async def order(self, sku: str) -> bool:
        return True


async def tools_keep_their_signatures(context: ToolContext[Point]) -> None:
    assert_type(stock("B7", context), int)
    assert_type(await weigh(sku="B7", exact=True), float)
    assert_type(Shop().price("B7"), int)
    assert_type(Shop.price(Shop(), "B7"), int)
    assert_type(await Shop().order("B7"), bool)
    assert_type(tool(len, name="count")("B7"), int)
    plain: Callable[[str], int] = Shop().price
    mixed = [stock, weigh, plain, ToolSpec("scan")]
    runtime.invoke("Hi", tools=mixed, deps=Point(1))
    Agent("a", runtime, tools=mixed)


async def wrappers_pass_options_on(resuming: ResumeOptions, **options: Unpack[RequestOptions]) -> None:
    stored: RequestOptions = {"response_schema": City, "stop": "END", "capabilities": Capabilities()}
    request = ModelRequest(messages="Hi", **stored).replace(messages="Hello", **options)
    runtime.explain(request, stream=True, **options)
    assert_type(await runtime.ainvoke(request, **options), ModelResponse[Any])
    assert_type(runtime.resume("run", **resuming), ModelResponse[Any])
    assert_type(Agent("a", runtime, **options).generate("Hi", **stored), ModelResponse[Any])


# The rest uses no type in brackets but `Tool[int]`, as programs do that were written before there were any.


class Holder(BaseModel):
    response: ModelResponse
    event: ModelEvent


class Clerk(Agent):
    def greet(self) -> ModelResponse:
        return self.generate("Hi")


@dataclass
class Toolbox:
    first: Tool[int]
    others: list[Tool[Any]]


def untyped_deps(context: ToolContext) -> Any:
    return context.deps.anything


async def bare_names(fields: dict[str, Any], schema: Any, maybe: dict[str, Any] | None) -> ModelResponse:
    Toolbox(stock, [weigh, Shop().price]).first("any", "arguments")
    agents: list[Agent] = [clerk, guide, Agent("a", runtime, **fields)]
    run: Run = runtime.prepare("Hi", response_schema=City)
    stream: EventStream = runtime.astream("Hi", response_schema=City)
    assert_type(runtime.invoke("Hi", response_schema=maybe).parsed, Any)
    if isinstance(run.partial, ModelResponse) and stream.partial.content:
        return await agents[0].agenerate("Hi", **fields)
    try:
        return await runtime.ainvoke("Hi", response_schema=schema, **fields)
    except PravalError as error:
        assert_type(error.partial, ModelResponse | None)
        return ModelResponse(content="Sorry.")


async def passed_on() -> AsyncIterator[ModelEvent]:
    async for event in runtime.astream("Hi", response_schema=City):
        yield event


def narrowed_to_the_end(event: ModelEvent) -> str:
    match event.type:
        case "delta" | "reasoning_delta" | "tool_call_delta":
            return event.delta
        case "final":
            return event.response.content
        case "citation":
            return event.citation.url or ""
        case "hosted_call":
            return event.hosted_call.name
        case "media" | "unknown_content":
            return ""
        case "start" | "tool_call" | "tool_result" | "approval_required" | "partial":
            return ""
        case "usage" | "retry" | "downgrade" | "tool_progress" | "compaction":
            return ""
        case _:
            assert_never(event)


async def all_that_a_model_gives() -> None:
    nova = ModelRuntime("bedrock:us.amazon.nova-pro-v1:0", cloud=AWS(region="us-east-1"))
    Agent("a", "azure:my-deployment", cloud=Entra(), tools=[WebSearch(), stock])
    response = nova.invoke("Hi", tools=[WebSearch(max_uses=2), stock], response_schema=City)
    assert_type(response.citations[0].start, int | None)
    assert_type(response.media[0], ContentPart)
    assert_type(runtime.count_tokens("Hi", tools=[stock]).exact, bool)
    assert_type(await runtime.aupload(Path("chart.png")), ContentPart)


class Shaping(Hooks):
    holds_output = True

    async def before_step(self, step: Step[City]) -> Step | None:
        assert_type(step.deps, City)
        return step.replace(tools=[], model=runtime) if step.usage.total_tokens else None

    def after_step(self, step: Step, response: ModelResponse) -> None:
        print(step.cost, response.content)

    def before_call(self, call: ToolCall, context: ToolContext[City]) -> dict[str, Any] | None:
        return call.arguments | {"city": context.deps.name}

    async def after_call(self, call: ToolCall, result: ToolResult, context: ToolContext) -> str:
        return result.text


async def is_large(arguments: dict[str, Any], context: ToolContext[City]) -> bool:
    return bool(arguments)


def shaped() -> None:
    gated = tool(lambda: 1, requires_approval=is_large)
    plain = tool(lambda: 1, requires_approval=lambda arguments: bool(arguments))
    events = runtime.stream(
        "Hi", tools=[gated, plain], hooks=[Shaping()], compaction=Compaction(model=runtime)
    )
    events.send("More.")
    runtime.with_options(hooks=[Shaping()], tenant="acme").resume("run", accept_changed_hooks=True)
