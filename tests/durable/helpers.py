"""What the tests of durable runs share."""

from contextlib import asynccontextmanager

import anyio

from praval.errors import PravalError


class Screen:
    """What a reader shows, if it follows the manual."""

    def __init__(self):
        self.turns = []
        self.told = []
        self._has_open_turn = False

    def show(self, cursor, event):
        self.told.append((cursor, event))
        if event.type in ("delta", "reasoning_delta", "usage") and not self._has_open_turn:
            self.turns.append({"delta": "", "reasoning_delta": ""})
            self._has_open_turn = True
        if event.type in ("delta", "reasoning_delta"):
            self.turns[-1][event.type] += event.delta
        elif event.type == "usage":
            self._has_open_turn = False
        elif event.type == "retry":
            self.turns.pop()
            self._has_open_turn = False

    def read(self, following):
        for cursor, event in following:
            self.show(cursor, event)
        return self

    async def aread(self, following, until=None):
        with anyio.fail_after(20):
            async for cursor, event in following:
                self.show(cursor, event)
                if event.type == until:
                    break
        return self

    def of(self, kind):
        return [event for _, event in self.told if event.type == kind]

    @property
    def kinds(self):
        return [event.type for _, event in self.told]

    @property
    def texts(self):
        return [turn["delta"] for turn in self.turns]

    @property
    def cursor(self):
        return self.told[-1][0] if self.told else None

    @property
    def response(self):
        return self.told[-1][1].response


class Attempt:
    """A call in the background, with what came of it."""

    response = None
    error = None

    def __init__(self):
        self.scope = anyio.CancelScope()
        self.ended = anyio.Event()

    async def run(self, awaitable):
        with self.scope:
            try:
                self.response = await awaitable
            except PravalError as error:
                self.error = error
        self.ended.set()

    async def abort(self):
        self.scope.cancel()
        await self.ended.wait()


@asynccontextmanager
async def running(runtime, awaitable, run_id="r"):
    """The block begins once the run is in the store, and ends once the call has."""
    attempt = Attempt()
    with anyio.fail_after(20):
        async with anyio.create_task_group() as group:
            group.start_soon(attempt.run, awaitable)
            while not attempt.ended.is_set() and not await runtime.alist_runs(
                run_id=run_id, status="running"
            ):
                await anyio.sleep(0.005)
            yield attempt


def said(messages):
    return [message.text for message in messages]
