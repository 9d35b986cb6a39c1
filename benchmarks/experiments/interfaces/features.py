"""One checked operation for each feature. `prepare(way, size)` does the set-up, and gives the operation."""

from collections.abc import Callable
from typing import NamedTuple

from pydantic import BaseModel

import praval

from ...scenes.features import Embedder, Seeing, Structured, catalogue, vector
from ...scenes.plain import Plain
from ...scenes.tools import Tools
from ...trial import check, right_text
from ...workload import Workload, png, question
from ..tools import doubler


class Item(BaseModel):
    name: str
    count: int


class Catalogue(BaseModel):
    items: list[Item]


def answered(way, prompt, **fields):
    right = right_text(0)

    async def operation() -> None:
        check(await way.call(prompt, **fields), right)

    return operation


def plain_call(way, size: int):
    return answered(way, Workload("this", "", messages=size).conversation(0))


def tool_round(way, size: int):
    return answered(way, question(0), tools=[praval.tool(doubler())])


class Watchful(praval.Hooks):
    def before_step(self, step):
        return step.replace(temperature=0.5)

    def after_step(self, step, response):
        check(step.usage.total_tokens >= 0, True)

    def before_call(self, call, context):
        check(call.name, "double")

    def after_call(self, call, result, context):
        return result.text


def shaped_round(way, size: int):
    shaping = {"hooks": [Watchful()], "compaction": praval.Compaction()}
    return answered(way, question(0), tools=[praval.tool(doubler())], **shaping)


class Doubling:
    """A model in this process, so that the figure has only what nesting costs."""

    async def ainvoke(self, request):
        return str(2 * int(request.messages[0].text))


def nested_round(way, size: int):
    inner = praval.ModelRuntime(Doubling())

    async def double(n: int) -> int:
        """Twice a number."""
        return int(await inner.agenerate_text(str(n)))

    return answered(way, question(0), tools=[praval.tool(double)])


def image(way, size: int):
    content = [{"type": "text", "text": question(0)}, praval.ContentPart.image(png(size))]
    return answered(way, [{"role": "user", "content": content}])


def stream(way, size: int):
    right = right_text(0, size)

    async def operation() -> None:
        events = await way.stream(question(0))
        check("".join(event.delta for event in events if event.type == "delta"), right)

    return operation


def structured(way, size: int):
    right = Catalogue(**catalogue(size))

    async def operation() -> None:
        events = await way.stream(question(0), response_schema=Catalogue)
        check(any(event.type == "partial" for event in events), True)
        check(events[-1].response.parsed, right)

    return operation


def embeddings(way, size: int):
    texts = [question(n) for n in range(size)]
    right = [vector(n) for n in range(size)]

    async def operation() -> None:
        check((await way.embed(texts)).vectors, right)

    return operation


def many(way, size: int):
    prompts = [question(n) for n in range(size)]
    right = [right_text(n) for n in range(size)]

    async def operation() -> None:
        check([result.error or result.response.content for result in await way.map(prompts)], right)

    return operation


class Feature(NamedTuple):
    title: str  # a format string over the size
    usual_size: int
    prepare: Callable
    scene: type
    setting: str | None = None  # the scene's name for the size
    on_agent: bool = True


FEATURES = {
    "call": Feature("A call of {:,} messages", 10, plain_call, Plain),
    "stream": Feature("A stream of {:,} tokens", 200, stream, Plain, "tokens"),
    "structured": Feature(
        "Structured output of {:,} items, with partials", 20, structured, Structured, "size"
    ),
    "tools": Feature("A tool round of {:,} calls, and the answer", 3, tool_round, Tools, "calls"),
    "shaped": Feature("A round of {:,} calls, with hooks and compaction", 3, shaped_round, Tools, "calls"),
    "nested": Feature("A round of {:,} calls, each with an inner run", 3, nested_round, Tools, "calls"),
    "image": Feature("An image of {:,} bytes", 500_000, image, Seeing, "size"),
    "embed": Feature("Embeddings of {:,} texts", 10, embeddings, Embedder, on_agent=False),
    "map": Feature("A map of {:,} requests", 50, many, Plain, on_agent=False),
}
