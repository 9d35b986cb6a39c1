"""Run a map job through asyncio, trio or the sync facade."""

import anyio

from praval import ModelRuntime, Retry
from tests.bulk.services import MODELS, batch_service
from tests.support.interfaces import SYNC

POLL = 0.002


class Interrupted(Exception):
    """Raised by a test's `on_progress`, to leave a job while its batches are out."""


def mapped(runtime, requests, via=SYNC, **options):
    if via.name == "sync":
        return list(runtime.map(requests, **options))

    async def read():
        async with runtime.amap(requests, **options) as results:
            return [result async for result in results]

    return anyio.run(read, backend=via.name)


def prompts(count):
    return (f"row {number}" for number in range(count))


def answers(count):
    return [f"Re: row {number}" for number in range(count)]


def said(results):
    """The text of each answer, or the class of its error."""
    return [result.response.content if result.response else type(result.error) for result in results]


def interrupt(job):
    raise Interrupted


class Account:
    """A provider's mock, and runtimes that share nothing but it and the store, as two processes would."""

    def __init__(self, server, store, provider="openai", **service_options):
        self.service = server.default = batch_service(provider, **service_options)
        self.model = MODELS[provider]
        self.options = {
            "base_url": server.url,
            "api_key": "CANARY-1",
            "retry": Retry(initial_delay=0.001),
            "store": store,
        }
        self.runtimes = []

    def runtime(self, most_rows=None, model=None, **options):
        if most_rows:
            options["capabilities"] = {"batch_max_requests": most_rows}
        self.runtimes.append(ModelRuntime(model or self.model, **self.options | options))
        return self.runtimes[-1]

    def run(self, requests, runtime=None, via=SYNC, **options):
        options = {"job": "job", "batch": True, "poll_interval": POLL} | options
        return mapped(runtime or self.runtime(), requests, via, **options)

    def leave_running(self, requests, runtime=None, **options):
        """Stop after the first submission."""
        try:
            self.run(requests, runtime, on_progress=interrupt, **options)
        except Interrupted:
            return
        raise AssertionError("The job ended.")

    def require_each_once(self, count):
        assert self.service.submitted == dict.fromkeys(prompts(count), 1)
        assert self.service.refused == [], self.service.refused

    def close(self):
        for runtime in self.runtimes:
            runtime.close()
