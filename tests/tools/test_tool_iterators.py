"""Iterators among a tool's arguments and in its result, and the threads that sync tools run in."""

import dataclasses
import itertools
import sqlite3
import threading
import time
from collections.abc import Generator, Iterable, Iterator

import anyio
import pytest
from pydantic import BaseModel

from praval import ToolError, ToolPolicy, tool
from tests.approvals.test_approvals import approved
from tests.support.interfaces import SYNC
from tests.tools.test_tools import call, results, scripted

MOST_THREADS = 128
UNWRITTEN = "The tool ran, but JSON cannot hold its"


def told(function, via=SYNC, /, **arguments):
    """What the model is told of one call."""
    made = function if hasattr(function, "spec") else tool(function, name="only")
    return results(via.invoke(scripted(call(made.name, **arguments), "Done"), tools=[made]))[0]


class Batch(BaseModel):
    rows: Iterable[int]


@dataclasses.dataclass
class Report:
    rows: object


def add_up(
    twice: Iterable[int],
    once: Iterator[int],
    generated: Generator[int, None, None],
    batches: dict[str, list[Batch]],
    nested: Iterator[Iterator[int]] | None = None,
):
    in_batches = sum(batches["a"][0].rows)
    return [sum(twice) + sum(twice), next(once), list(once), sum(generated), in_batches, [*map(sum, nested)]]


LAZY = {
    "twice": [1, 2],
    "once": [3, 4],
    "generated": [5],
    "batches": {"a": [{"rows": [6]}]},
    "nested": [[7, 8]],
}


def test_lazy_arguments_arrive_whole(via, store):
    assert told(add_up, via, **LAZY) == "[6,3,[4],5,6,[15]]"
    guarded = tool(add_up, requires_approval=lambda arguments: list(arguments["once"]) == [3, 4])
    run_id = approved(store, [guarded], call("add_up", **LAZY))
    response = via.call(scripted("Done", store=store), "resume", run_id, tools=[guarded])
    assert results(response) == ["[6,3,[4],5,6,[15]]"]


@pytest.mark.parametrize("bad", [{"once": [1, "x"]}, {"batches": {"a": [{"rows": [1, "x"]}]}}])
def test_a_bad_item_is_found_before_the_tool_runs(bad):
    assert told(add_up, **LAZY | bad).startswith(f"Invalid arguments. In {next(iter(bad))}")


class Either(BaseModel):
    rows: Iterable[int] | str


HOLDERS = {
    "bare": lambda rows: rows,
    "dict": lambda rows: {"half\ud83c": rows},
    "nested": lambda rows: {"a": [rows]},
    "union": lambda rows: Either(rows=rows),
    "dataclass": Report,
    "model": lambda rows: Batch(rows=rows),
    "iterator": lambda rows: iter([rows]),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_a_lazy_result_is_read_once_and_its_error_is_an_error(hold):
    assert "[1,2,4]" in told(lambda: hold(map(int, ["1", "2", "4"])))
    assert told(lambda: hold(map(int, ["1", "2", "n/a", "4"]))).startswith(("The tool raised V", UNWRITTEN))


def test_half_a_character_does_not_empty_an_iterator():
    class Once:
        rows = iter([1, 2])

        def __iter__(self):
            return self.rows

    assert told(lambda: [Once(), "\ud83c"]) == '[[1,2],"\ufffd"]'
    assert told(lambda: [Report(iter([1, 2])), "\ud83c"]).startswith(UNWRITTEN)


def test_the_event_has_the_items_and_the_model_a_tool_error(via):
    def rows(fail: bool):
        def each():
            yield "a\ud83c"
            if fail:
                raise ToolError("The export broke off.")
            yield "b"

        return each()

    streamed = via.stream(scripted(call("rows", fail=False), call("rows", fail=True), "Done"), tools=[rows])
    assert results(streamed.response) == ['["a\ufffd","b"]', "The export broke off."]
    assert streamed.of("tool_result")[0].value == ["a\ud83c", "b"]


def test_an_endless_result_is_refused():
    assert "more than 1,000,000 items" in told(lambda: {"all": itertools.count()})
    assert "may be endless" in told(lambda: itertools.repeat("x" * 10**6))


def test_a_sync_tools_lazy_result_is_read_in_its_thread_under_its_timeout(via):
    def rows():
        database = sqlite3.connect(":memory:")  # It refuses to be read from another thread.
        yield from database.execute("SELECT 1 UNION SELECT 2")
        database.close()

    closed = threading.Event()

    def trickle():
        try:
            while True:
                yield time.sleep(0.01)
        finally:
            closed.set()

    assert told(lambda: rows(), via) == "[[1],[2]]"
    assert "timed out" in told(tool(lambda: trickle(), name="slow", timeout=0.05), via)
    assert closed.wait(10)


def test_an_async_iterator_is_read_too(via):
    async def each(endless):
        yield 1
        while endless:
            yield await anyio.sleep(0.01)

    async def rows(endless: bool):
        return each(endless)

    assert told(rows, via, endless=False) == "[1]"
    assert "was cancelled" in told(tool(rows, timeout=0.05), via, endless=True)


@pytest.mark.slow
def test_a_large_round_uses_few_threads_and_waiting_for_one_is_not_timed(via):
    threads = set()

    def work(n: int):
        threads.add(threading.current_thread())
        time.sleep(0.1)
        return n

    calls = [call("work", n=n) for n in range(6 * MOST_THREADS)]
    response = via.invoke(scripted(calls, "Done", tool_policy=ToolPolicy(timeout=0.55)), tools=[work])
    assert results(response) == [str(n) for n in range(len(calls))]
    assert len(threads) < 2 * MOST_THREADS


def test_tools_that_fill_every_thread_can_still_call_the_runtime():
    everyone = threading.Barrier(MOST_THREADS)

    def outer():
        everyone.wait(30)
        return told(lambda: "Inner")

    response = SYNC.invoke(scripted([call("outer") for _ in range(MOST_THREADS)], "Done"), tools=[outer])
    assert results(response) == ["Inner"] * MOST_THREADS


def test_threads_that_hang_do_not_pile_up():
    started, release = [], threading.Event()

    @tool(timeout=0.02)
    def hang(n: int):
        started.append(n)
        release.wait(30)

    response = SYNC.invoke(
        scripted([call("hang", n=n) for n in range(4 * MOST_THREADS)], "Done"), tools=[hang]
    )
    release.set()
    assert len(started) <= 2 * MOST_THREADS
    assert sum("It did not run" in result for result in results(response)) == 4 * MOST_THREADS - len(started)
