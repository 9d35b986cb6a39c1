"""Workers of each engine, with their runtimes, on a store of the test's own."""

import os
from contextlib import contextmanager

import anyio
import pytest

import praval
from praval.models import ToolCall
from praval.testing import ScriptedProvider
from tests.conftest import service

PATIENCE = 30
"""Seconds. Nothing should take this long, even on a busy machine."""


class Site:
    """One store and one engine. All that it makes shares them, as the processes of one deployment would."""

    def __init__(self, store, engine):
        self.store = store
        self.engine = engine
        self._runtimes = []

    def runtime(self, *steps, **options):
        """A runtime whose model gives these steps. Its provider has the `requests`."""
        return self.runtime_with(ScriptedProvider(*steps), **options)

    def runtime_with(self, model, **options):
        self._runtimes.append(praval.ModelRuntime(model, store=self.store, **options))
        return self._runtimes[-1]

    def worker(self, runtime_or_agent, **options):
        return praval.Worker(runtime_or_agent, **{"engine": self.engine} | options)

    def outside(self, tenant=None):
        """A runtime that shares only the store with the workers, and whose model has nothing to say."""
        return self.runtime(tenant=tenant)

    def close(self):
        for runtime in self._runtimes:
            runtime.close()


@contextmanager
def _postgres_schema():
    import psycopg

    url = service("postgres")
    schema = f"test_{os.urandom(6).hex()}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        yield f"{url}?options=-csearch_path%3D{schema}"
        connection.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture(
    params=[
        "sqlite",
        pytest.param("postgres", marks=pytest.mark.live),
        pytest.param("temporal", marks=pytest.mark.live),
    ]
)
def site(request, tmp_path):
    if request.param == "sqlite":
        site = Site(str(tmp_path / "runs.db"), None)
        yield site
        site.close()
        return
    with _postgres_schema() as store:
        site = Site(store, service("temporal") if request.param == "temporal" else None)
        yield site
        site.close()


async def events_of(runs, run_id, **options):
    """All that `follow` gives, without the cursors."""
    with anyio.fail_after(PATIENCE):
        return [event async for _, event in runs.afollow(run_id, **options)]


async def final_of(runs, run_id):
    """The response that the run ends with, after any pauses."""
    return (await events_of(runs, run_id, through_pauses=True))[-1].response


async def pause_of(runs, run_id):
    """Wait until the run pauses, and give the one call that it waits for."""
    assert (await events_of(runs, run_id))[-1].response.finish_reason == "paused"
    (waiting,) = await runs.apending(run_id)
    return waiting


async def status_of(runs, run_id):
    (info,) = await runs.alist_runs(run_id=run_id)
    return info.status


async def until(condition):
    """Wait until the function, which may be async, gives something true, and give that."""
    with anyio.fail_after(PATIENCE):
        while True:
            value = condition()
            if hasattr(value, "__await__"):
                value = await value
            if value:
                return value
            await anyio.sleep(0.01)


class Gate:
    """A tool that runs until the test opens the gate."""

    def __init__(self):
        self.is_open = False
        self.entered = 0
        self.passed = 0

        async def wait() -> str:
            """Wait at the gate."""
            self.entered += 1
            await until(lambda: self.is_open)
            self.passed += 1
            return "Passed."

        self.tool = wait

    async def open_after(self, seconds):
        await anyio.sleep(seconds)
        self.is_open = True


class Till:
    """A tool that needs approval."""

    def __init__(self):
        self.refunded = []

        @praval.tool(requires_approval=True)
        async def refund(order: str) -> str:
            """Pay an order back."""
            self.refunded.append(order)
            return f"Refunded {order}."

        self.tool = refund


def call(name, **arguments):
    return ToolCall(id=f"call_{os.urandom(4).hex()}", name=name, arguments=arguments)


def last_said(request):
    """A step of a script that answers with the request's last message."""
    return request.messages[-1].text
