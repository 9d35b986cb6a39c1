"""What a process holds, to find leaks by."""

import asyncio
import contextlib
import gc
import os
import stat
import threading

import anyio

from .worker import memory


def resident() -> int:
    gc.collect()
    return memory("VmRSS")


def sockets() -> int:
    count = 0
    for name in os.listdir("/dev/fd"):
        with contextlib.suppress(OSError):  # the listing's own descriptor
            count += stat.S_ISSOCK(os.fstat(int(name)).st_mode)
    return count


def tasks() -> int:
    """Of this event loop, and of the asyncio loops on other threads."""
    everywhere = {id(thing) for thing in gc.get_objects() if type(thing) is asyncio.Task and not thing.done()}
    return len(everywhere | {task.id for task in anyio.get_running_tasks()})


def held() -> dict[str, int]:
    return {"sockets": sockets(), "tasks": tasks(), "threads": threading.active_count()}
