"""A Ctrl-C between any two bytecodes of a sync call cancels it, and leaves later calls working."""

import itertools
import signal
import subprocess
import sys
import threading

import anyio
import pytest

from praval import Agent, Limits, ModelRuntime, Reef, errors
from tests.support.server import wait_until

pytestmark = [
    # Python cannot raise from `__del__`, and an interrupt there is reported instead.
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
    pytest.mark.timeout(60),
]

# What the calling thread runs on its way to the loop and back. Checking the request comes before all that.
BRIDGE = ("_portal.py", "_background.py", "_concurrency.py", "_forms.py", "pump.py", "sync_stream.py")
BRIDGE += ("mapping.py", "reef.py", "base_events.py", "selector_events.py", "threading.py", "_base.py")


def interrupted(work, at):
    """Run `work`, raising KeyboardInterrupt at one bytecode. Gives whether it came that far."""
    bytecodes = itertools.count()
    was_raised = False

    def trace(frame, event, argument):
        nonlocal was_raised
        if not frame.f_code.co_filename.endswith(BRIDGE):
            return None
        # It would die at the end of a `with` over a lock of `threading`, where Python delivers no signal.
        if frame.f_code.co_qualname == "Thread.start":
            return None
        frame.f_trace_opcodes = True
        if event == "opcode" and next(bytecodes) == at:
            was_raised = True
            raise KeyboardInterrupt  # This also ends the tracing.
        return trace

    def in_a_generator():
        """An interrupt inside `except` can leave its exception as the context of all later ones.

        No real signal does that. A generator has its own record of the exception that is being handled.
        """
        yield work()

    earlier = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 wants to know before tracing starts.
    sys.settrace(trace)
    try:
        next(in_a_generator())
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(earlier)
    return was_raised


def at_every_bytecode(work, check):
    for at in itertools.count():
        if not interrupted(work, at):
            assert at > 100, "The bridge was not traced."
            return
        check()


class Model:
    """It stalls after the first word of any answer but the one to "Hi"."""

    def __init__(self):
        self.open = 0

    async def astream(self, request):
        self.open += 1
        try:
            yield "Fine"
            if request.messages[-1].text != "Hi":
                await anyio.sleep_forever()
        finally:
            self.open -= 1


def invoke(runtime):
    runtime.invoke("Hi")


def stream(runtime):
    list(runtime.stream("Hi"))


def leave_stream(runtime):
    with runtime.stream("Stall") as events:
        next(events)
        next(events)


def leave_map(runtime):
    results = runtime.map(["Hi", "Stall"])
    next(results)
    results.close()


@pytest.mark.slow
@pytest.mark.parametrize("work", [invoke, stream, leave_stream, leave_map])
def test_runtime(work):
    model = Model()
    runtime = ModelRuntime(model, limits=Limits(concurrency=2) if work is invoke else None)

    def check():
        assert runtime.generate_text("Hi") == "Fine"
        assert wait_until(lambda: model.open == 0, 5)

    check()
    at_every_bytecode(lambda: work(runtime), check)


@pytest.mark.parametrize("work", [invoke, stream])
def test_signal_that_does_not_wake_the_waiting_thread(work):
    """So it is with one that lands just as the wait begins. One that goes to another thread always is."""
    endings = []

    class Signals:
        async def ainvoke(self, request):
            await anyio.sleep(0.05)
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
            await anyio.sleep(5)
            endings.append("not cancelled")
            return "Late"

    with pytest.raises(KeyboardInterrupt):
        work(ModelRuntime(Signals(), downgrade="emulate"))
    assert endings == []


def test_agent():
    agent = Agent("clerk", ModelRuntime(Model()))

    def check():
        agent.history.clear()
        assert agent.chat("Hi") == "Fine"

    check()
    at_every_bytecode(lambda: agent.chat("Hi"), check)


async def double(spore):
    return 2 * spore.payload


def test_reef_call():
    with Reef().sync as reef:
        reef.subscribe("double", double)

        def check():
            assert reef.request("double", 21) == 42

        at_every_bytecode(lambda: reef.request("double", 1), check)


def test_reading_on_after_ctrl_c_is_an_error():
    events = ModelRuntime(Model()).stream("Stall")
    next(events)
    assert interrupted(lambda: list(events), at=30)
    with pytest.raises(errors.PravalError, match="Ctrl-C"):
        next(events)


@pytest.mark.slow
def test_first_call_of_a_process():
    """It starts the background loop. Each interrupt is tried in a fork, which has no loop yet."""
    code = """
import itertools, os, signal
from tests.runtime.test_ctrl_c import Model, ModelRuntime, anyio, interrupted
runtime = ModelRuntime(Model())
anyio.run(runtime.ainvoke, "Hi")
for at in range(0, 400, 19):
    if os.fork() == 0:
        signal.alarm(20)
        interrupted(lambda: runtime.invoke("Hi"), at)
        os._exit(runtime.generate_text("Hi") != "Fine")
    assert os.wait()[1] == 0, at
"""
    subprocess.run([sys.executable, "-c", code], check=True)
