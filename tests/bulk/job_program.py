"""A job in a process of its own, which a test kills. It prints each result as a line of JSON."""

import json
import os
import signal
import sys
import time

from praval import Budget, ModelRuntime
from praval.bulk import searching


def main(settings):
    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def rows():
        for number in range(settings["rows"]):
            if number == settings.get("dies_reading"):
                die()
            yield f"row {number}"

    def pay() -> str:
        with open(settings["ledger"], "a") as ledger:
            ledger.write("paid\n")
        time.sleep(settings.get("tool_seconds", 0))
        return "paid"

    budget = Budget(tokens=10**12, scope="tenant")
    runtime = ModelRuntime(api_key="CANARY-1", tenant="acme", budget=budget, **settings["runtime"])
    tools = [pay] if "ledger" in settings else []
    for result in runtime.map(rows(), job="job", tools=tools, **settings["map"]):
        print(json.dumps(result.response.content if result.response else repr(result.error)), flush=True)
        if result.index == settings.get("dies_at_result"):
            die()


if __name__ == "__main__":
    searching.SURELY_OVER_SECONDS = 0
    main(json.loads(sys.argv[1]))
