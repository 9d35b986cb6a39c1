"""Forks one child for each job on standard input. A child does its job, or kills itself at a chosen step.

A step is each SQL statement that writes, each side effect and each model call, before and after.
"""

import json
import os
import re
import signal
import sqlite3
import sys
from contextlib import suppress
from functools import partial

import anyio  # noqa: F401 (imported once here, not in every child)
import filelock  # noqa: F401
import psycopg

import praval.store.postgres
import praval.store.sqlite  # noqa: F401
from praval import ModelRuntime, errors, tool
from praval.models import ToolCall
from praval.testing import ScriptedProvider

job = {}


def step():
    job["steps"] = job.get("steps", 0) + 1
    if job["steps"] == job.get("die_at"):
        os.kill(os.getpid(), signal.SIGKILL)


def log(line):
    with open(job["log"], "a") as file:
        file.write(line + "\n")


def effect(name: str):
    step()
    if job.get("stall"):
        log("stalled")
        os.kill(os.getpid(), signal.SIGSTOP)
    log(f"effect {name}")
    step()
    return f"did {name}"


TOOLS = [tool(effect, name="free"), tool(effect, name="guarded", requires_approval=True)]
ROUNDS = [[("free", "note"), ("guarded", "a"), ("guarded", "b")], [("free", "c"), ("guarded", "d")]]


def model(request):
    step()
    round = sum(message.role == "assistant" for message in request.messages)
    if round < len(ROUNDS):
        return [ToolCall(id=name, name=kind, arguments={"name": name}) for kind, name in ROUNDS[round]]
    return " ".join(message.text for message in request.messages if message.role == "tool")


def finish(runtime):
    """What an operator does: decide what waits, settle by looking at the world, and resume."""
    while True:
        for waiting in runtime.pending():
            name = waiting.tool_call.id
            with suppress(errors.AlreadyDecidedError), open(job["log"]) as world:
                if waiting.state == "pending":
                    runtime.approve(waiting.id)
                    log(f"approved {name}")
                elif f"effect {name}\n" in world.read():
                    runtime.settle(waiting.id, result=f"did {name}")
                    log(f"settled {name}")
                else:
                    runtime.settle(waiting.id, run_again=True)
        try:
            return runtime.resume(job["run_id"], tools=TOOLS).content
        except errors.InterventionRequired:
            continue
        except errors.RunBusyError:
            if job.get("impatient"):
                return "busy"


def work():
    runtime = ModelRuntime(ScriptedProvider(*[model] * 9), store=job["store"])
    if "run_id" in job:
        return finish(runtime)
    try:
        runtime.invoke("Go", tools=TOOLS)
    except errors.InterventionRequired as pause:
        return pause.run_id


def stepping(method, *, only_writes=False):
    def stepped(connection, *arguments):
        counts = not only_writes or re.search(r"\b(INSERT|UPDATE|CREATE)\b", arguments[0])
        if counts:
            step()
        result = method(connection, *arguments)
        if counts:
            step()
        return result

    return stepped


class SteppingSqlite(sqlite3.Connection):
    execute = stepping(sqlite3.Connection.execute, only_writes=True)
    __exit__ = stepping(sqlite3.Connection.__exit__)  # It commits.


def main():
    sqlite3.connect = partial(sqlite3.connect, factory=SteppingSqlite)
    psycopg.Connection.execute = stepping(psycopg.Connection.execute, only_writes=True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            try:
                job.update(json.loads(line))
                log(f"result {job['name']} {work()}")
            except BaseException as error:
                log(f"failed {error!r}")
            finally:
                os._exit(0)
        print(child, flush=True)


if __name__ == "__main__":
    main()
