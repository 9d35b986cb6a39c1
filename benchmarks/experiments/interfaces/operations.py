"""One checked operation for each feature. Each function of a way and a size sets one up, and gives it."""

import contextlib
import functools
import itertools
from collections import Counter
from pathlib import Path

from pydantic import BaseModel

import praval
from praval.errors import InterventionRequired

from ...scenes.claude import FILE_ID, page
from ...scenes.features import catalogue, vector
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
        check((await way.call(prompt, **fields)).content, right)

    return operation


def plain_call(way, size: int):
    return answered(way, Workload("this", "", messages=size).conversation(0))


def tool_round(way, size: int):
    return answered(way, question(0), tools=[praval.tool(doubler())])


class Watchful(praval.Hooks):
    def __init__(self) -> None:
        self.seen = Counter()

    def before_step(self, step):
        self.seen["before_step"] += 1
        return step.replace(temperature=0.5)

    def after_step(self, step, response):
        self.seen["after_step"] += 1

    def before_call(self, call, context):
        self.seen["before_call"] += 1

    def after_call(self, call, result, context):
        self.seen["after_call"] += 1
        return result.text


def shaped_round(way, size: int):
    hooks = Watchful()
    shaping = {"hooks": [hooks], "compaction": praval.Compaction()}
    answer = answered(way, question(0), tools=[praval.tool(doubler())], **shaping)

    async def operation() -> None:
        hooks.seen.clear()
        await answer()
        check(hooks.seen, Counter(before_step=2, after_step=2, before_call=size, after_call=size))

    return operation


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
        check((await way.use(way.runtime, "embed", texts)).vectors, right)

    return operation


def search(way, size: int):
    right = [page(number)["url"] for number in range(size)]

    async def operation() -> None:
        events = await way.stream(question(0), tools=[praval.WebSearch()])
        check([citation.url for citation in events[-1].response.citations], right)

    return operation


def count(way, size: int):
    messages = Workload("this", "", messages=size).conversation(0)

    async def operation() -> None:
        counted = await way.use(way.runtime, "count_tokens", messages)
        check((counted.exact, counted.tokens), (True, size))

    return operation


def upload(way, size: int):
    path = Path("image.png")
    path.write_bytes(png(size))

    async def operation() -> None:
        check(FILE_ID in (await way.use(way.runtime, "upload", path)).model_dump_json(), True)

    return operation


def durable_round(way, size: int):
    tools = [praval.tool(doubler())]
    numbers = itertools.count()

    async def operation() -> None:
        response = await way.call(question(0), tools=tools, run_id=f"run-{next(numbers)}")
        check(response.content, right_text(0))

    return operation


def approved_round(way, size: int):
    tools = [praval.tool(requires_approval=True)(doubler())]

    async def operation() -> None:
        with contextlib.suppress(InterventionRequired):
            await way.call(question(0), tools=tools)
        waiting = await way.use(way.runtime, "pending")
        check(len(waiting), size)
        for call in waiting:
            await way.use(way.runtime, "approve", call.id, reviewer="bench")
        check((await way.resume(waiting[0].run_id, tools=tools)).content, right_text(0))

    return operation


def stored_turn(way, size: int):
    """Each turn has a new agent, as in a web service. The first operation makes the earlier turns."""
    turns = 0

    async def take_turn() -> None:
        nonlocal turns
        agent = praval.Agent("a", way.runtime, conversation="talk")
        check(await way.use(agent, "chat", question(0)), right_text(0))
        turns += 1

    async def operation() -> None:
        while turns < size:
            await take_turn()
        await take_turn()

    return operation


def cache_miss(way, size: int):
    *history, _ = Workload("this", "", messages=size).conversation(0)
    numbers = itertools.count()

    async def operation() -> None:
        number = next(numbers)
        response = await way.call([*history, {"role": "user", "content": question(number)}])
        check((response.content, response.cached), (right_text(number), False))

    return operation


def cache_hit(way, size: int):
    messages = Workload("this", "", messages=size).conversation(0)
    calls = itertools.count()

    async def operation() -> None:
        response = await way.call(messages)
        check((response.content, response.cached), (right_text(0), next(calls) > 0))

    return operation


async def mapped(way, size: int, name: str = "this", **options) -> list[praval.ModelResponse]:
    results = await way.map([question(n, name) for n in range(size)], **options)
    check([result.error or result.response.content for result in results], right_texts(size))
    return [result.response for result in results]


@functools.cache
def right_texts(size: int) -> list[str]:
    return [right_text(n) for n in range(size)]


def many(way, size: int):
    return lambda: mapped(way, size)


def many_as_a_job(way, size: int, **options):
    numbers = itertools.count()
    return lambda: mapped(way, size, job=f"job-{next(numbers)}", **options)


def many_as_a_batch(way, size: int):
    return many_as_a_job(way, size, batch=True, poll_interval=0.001)


def many_misses(way, size: int):
    numbers = itertools.count()
    return lambda: mapped(way, size, f"map-{next(numbers)}")


def many_hits(way, size: int):
    maps = itertools.count()

    async def operation() -> None:
        responses = await mapped(way, size)
        check({response.cached for response in responses}, {next(maps) > 0})

    return operation
