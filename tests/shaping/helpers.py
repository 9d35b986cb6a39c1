"""What the tests of hooks, steering and nested runs share."""

from itertools import count

import anyio
import pytest

from praval import Hooks, ModelRuntime, Retry
from praval.errors import InterventionRequired, PravalError
from praval.models import ToolCall
from praval.testing import ScriptedProvider
from tests.support.interfaces import Streamed

_ids = count(1)


def call(name, /, **arguments):
    return ToolCall(id=f"c{next(_ids)}", name=name, arguments=arguments)


def scripted(*steps, **options):
    """A runtime, and the model whose `requests` show what it was sent."""
    model = ScriptedProvider(*steps)
    return ModelRuntime(model, **{"retry": Retry(initial_delay=0.001)} | options), model


def hooks(name="Custom", **members):
    """A `Hooks` object whose methods are these plain functions."""
    methods = {key: staticmethod(value) if callable(value) else value for key, value in members.items()}
    return type(name, (Hooks,), methods)()


def raising(error):
    def method(*arguments):
        raise error

    return method


def told(messages):
    return [message.text for message in messages if message.role == "tool"]


def paused(via, runtime, method="invoke", request="Hi", **fields):
    with pytest.raises(InterventionRequired) as caught:
        via.call(runtime, method, request, **fields)
    return caught.value


def approve_all(runtime, pause):
    for waiting in pause.interventions:
        runtime.approve(waiting.id, reviewer="ada")


def steer(via, runtime, react, request="Hi", method="stream", **fields):
    """Read a stream inside its block, and call `react(stream, event)` on each event."""
    streamed = Streamed()

    def note(stream, event):
        streamed.events.append(event)
        react(stream, event)

    async def read():
        async with getattr(runtime, f"a{method}")(request, **fields) as stream:
            async for event in stream:
                note(stream, event)

    try:
        if via.name == "sync":
            with getattr(runtime, method)(request, **fields) as stream:
                for event in stream:
                    note(stream, event)
        else:
            anyio.run(read, backend=via.name)
    except PravalError as error:
        streamed.error = error
    return streamed
