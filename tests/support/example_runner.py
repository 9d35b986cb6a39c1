"""Runs each example of the manual in a fork of one process, so that Praval is imported only once.

A line of input gives an example's folder and environment, and the line of output is its exit status. What
the example prints is in that folder, as `stdout` and `stderr`.
"""

import ast
import asyncio
import gc
import importlib
import json
import os
import sys
from pathlib import Path
from types import ModuleType

SHARED_IMPORTS = ("aiohttp", "genai_prices.data", "praval.agent", "praval.testing")


def run_example(folder, environment):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for name, stream in (("stdout", sys.stdout), ("stderr", sys.stderr)):
        with open(name, "w") as file:
            os.dup2(file.fileno(), stream.fileno())

    main = ModuleType("__main__")
    sys.modules["__main__"] = main
    source = Path("example.py").read_text()
    code = compile(source, "example.py", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if awaitable := eval(code, vars(main)):
        asyncio.run(awaitable)


def serve():
    for name in SHARED_IMPORTS:
        importlib.import_module(name)
    gc.freeze()
    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            run_example(**json.loads(line))
            # The child ends as any program does, so that a warning at exit is seen too.
            return
        _, status = os.waitpid(child, 0)
        print(os.waitstatus_to_exitcode(status), flush=True)


if __name__ == "__main__":
    serve()
