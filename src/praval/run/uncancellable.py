"""Waits that no cancel may cut short, since a claim or a tool's result would be lost.

A shield holds against anyio's and trio's cancels. asyncio's own `Task.cancel()` goes through it, so that one
is caught here, and raised again once the work is done.
"""

import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

import anyio

from praval._concurrency import in_thread

T = TypeVar("T")


async def wait_despite_cancels(wait: Callable[[], Awaitable[object]]) -> None:
    """`wait` is called again after each cancel, until it returns."""
    cancel = None
    with anyio.CancelScope(shield=True):
        while True:
            try:
                await wait()
                break
            except anyio.get_cancelled_exc_class() as error:
                cancel = error
    if cancel is not None:
        try:
            raise cancel
        finally:
            del cancel  # Or the error and this frame would keep each other alive.


async def to_the_end(function: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
    """Call `function` once, in a thread. If a cancel keeps its result from the caller, `undo` gets that."""
    future: Future[T] = Future()
    calling = threading.Lock()

    def call_once() -> None:
        # After a cancel there is no telling whether the first thread has begun, so a second waits for it.
        with calling:
            if not future.done():
                try:
                    future.set_result(function())
                except BaseException as error:
                    future.set_exception(error)

    try:
        await wait_despite_cancels(partial(in_thread, call_once))
    except anyio.get_cancelled_exc_class():
        if undo is not None and future.exception() is None:
            await to_the_end(partial(undo, future.result()))
        raise
    return future.result()
