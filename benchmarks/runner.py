"""The order of measurements. Progress goes to stderr, so that stdout is only the report."""

import sys
from collections import defaultdict

from .clients import Client
from .harness import DidNotFinishError, Harness, MeasurementError, Sample, median
from .report import Results
from .suite import Cell, Suite
from .workload import Workload


class Runner:
    def __init__(self, harness: Harness, repeats: int, slow_repeats: int) -> None:
        self.harness = harness
        self.repeats = repeats
        self.slow_repeats = slow_repeats
        self.primed: set[tuple[str, str, str]] = set()
        self.failures: list[Cell] = []

    def prime(self, client: Client, workload: Workload) -> None:
        """Run a client once unmeasured, so that no figure includes compiling it or reading it from disk."""
        key = (client.factory, client.mode, client.protocol)
        if key not in self.primed:
            self.primed.add(key)
            self.harness.measure(client, workload.warm_up()._replace(name="prime", waves=1, cold=True))

    def run(self, suite: Suite) -> Results:
        samples: dict[Cell, list[Sample]] = defaultdict(list)
        failed: list[Cell] = []
        # Clients take turns within each repeat, so that a noisy minute does not fall on only one of them.
        for repeat in range(self.repeats):
            clients = [c for c in suite.clients if not c.slow or repeat < self.slow_repeats]
            if repeat % 2 == 1:
                clients.reverse()
            for workload in suite.workloads:
                for client in clients:
                    cell = Cell(client.name, workload.name)
                    if cell in failed:
                        continue
                    try:
                        self.prime(client, workload)
                        sample = self.harness.measure(client, workload)
                        samples[cell].append(sample)
                        outcome = f"{sample.cpu:.3f} s CPU"
                    except DidNotFinishError:
                        # Its other repeats still count, or a slower peer would pass for the fastest.
                        outcome = "did not finish"
                    except MeasurementError as error:
                        failed.append(cell)
                        self.failures.append(cell)
                        outcome = f"FAILED\n{error}"
                    step = f"{suite.name} {repeat + 1}/{self.repeats}"
                    print(f"{step}: {workload.name}, {client.name}: {outcome}", file=sys.stderr)
        return {cell: median(found) for cell, found in samples.items() if cell not in failed}
