"""One measurement of an experiment, in a fresh process: `python -m benchmarks.trial` reads a job on stdin."""

import functools
import inspect
import json
import pkgutil
import sys
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

import anyio

from .clients import Client
from .wire import PROTOCOLS
from .worker import WrongAnswerError, client_class, exit_after
from .workload import TOKENS, answer, question


class Subject(NamedTuple):
    """The client under test, and the server's address."""

    client: Client
    url: str

    def base_url(self, protocol: str = "openai-chat") -> str:
        return self.url + PROTOCOLS[protocol].base_path

    def connect(self, protocol: str = "openai-chat", **options):
        return client_class(self.client.factory)(protocol, self.base_url(protocol), **options)


def asking(number: int) -> list[dict]:
    return [{"role": "user", "content": question(number)}]


def right_text(number: int, tokens: int = TOKENS) -> str:
    return "".join(answer(number, tokens))


def check(got: object, expected: object) -> None:
    if got != expected:
        raise WrongAnswerError(f"expected {expected!r:.200}, but got {got!r:.200}")


async def for_each(numbers: Iterable[int], ask: Callable[[int], Awaitable[None]], concurrency: int) -> None:
    remaining = iter(numbers)

    async def work() -> None:
        for number in remaining:
            await ask(number)

    async with anyio.create_task_group() as group:
        for _ in range(concurrency):
            group.start_soon(work)


def main(job: dict) -> None:
    subject = Subject(Client(*job["client"]), job["url"])
    work = functools.partial(pkgutil.resolve_name(job["function"]), subject, **job["arguments"])
    backend = "trio" if subject.client.mode == "trio" else "asyncio"
    result = anyio.run(work, backend=backend) if inspect.iscoroutinefunction(work) else work()
    print("\n" + json.dumps(result), flush=True)


if __name__ == "__main__":
    exit_after(main, json.load(sys.stdin))
