"""An experiment is a suite that needs code of its own: it sets a scene, runs trials and reports on them."""

import json
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from . import report
from .charts import Chart
from .clients import Client
from .harness import DidNotFinishError, Harness, MeasurementError


class Goal(NamedTuple):
    title: str
    figure: float
    comparison: str  # a key of COMPARISONS
    bound: float
    digits: int = 2

    def row(self) -> list[str]:
        verdict = report.judge(self.figure, self.comparison, self.bound)
        return [self.title, f"{self.figure:,.{self.digits}f}", *verdict]


Findings = Iterator[str | Chart | Goal]  # a string is a block of Markdown


def cpu_chart(title: str, cpu: dict[Client, float]) -> Chart:
    figures = {client.name: seconds for client, seconds in cpu.items() if not client.plain}
    return Chart("Client CPU, seconds", {title: figures})


def lead_over_fastest(cpu: dict[Client, float], ours: Client, peers: list[Client], bound: float) -> Findings:
    """How many times our CPU the fastest of the peers takes, if both were measured."""
    measured = [peer for peer in peers if peer in cpu]
    if measured and ours in cpu:
        fastest = min(measured, key=cpu.get)
        yield Goal(f"CPU, {fastest.name} / {ours.name}", cpu[fastest] / cpu[ours], "at least", bound)


class Experiment(NamedTuple):
    name: str
    title: str
    clients: list[Client]
    run: Callable[["Lab", list[Client]], Findings]
    connections: int = 0  # open at once at full size, if that is in the thousands
    repeated: bool = True  # whether --repeats applies


@dataclass
class Lab:
    harness: Harness
    scale: float = 1
    repeats: int = 1
    slow_repeats: int = 1
    redis: str | None = None
    postgres: str | None = None
    temporal: str | None = None
    features: list[str] | None = None  # of the `interfaces` suite, if not all
    failures: list[str] = field(default_factory=list)

    def size(self, full: int) -> int:
        return max(1, round(full * self.scale))

    def play(self, scene: type, **settings: Any) -> None:
        self.harness.command("play", import_name(scene), settings)

    def tally(self) -> dict:
        return self.harness.command("tally")

    def trial(self, function: Callable, client: Client, **arguments: Any) -> Any:
        """The result of `function(Subject, **arguments)` in a fresh process, on the client's event loop."""
        print(f"{import_name(function)}: {client.name}", file=sys.stderr)
        job = {"function": import_name(function), "client": client, "url": self.harness.url_for(client)}
        # On stdin, since a database's URL may hold a password.
        written = json.dumps({**job, "arguments": arguments})
        output = self.harness.python("benchmarks.trial", client, stdin=written)
        return json.loads(output.splitlines()[-1])

    def medians(self, cases: Iterable, measure: Callable[[Any], dict[str, float]]) -> dict[Any, dict]:
        """Cases take turns within each repeat, so that a noisy minute does not fall on only one of them.

        A case that never finished is left out.
        """
        samples = {case: [] for case in cases}
        for repeat in range(self.repeats):
            for case, found in samples.items():
                if repeat >= self.slow_repeats and getattr(case, "slow", False):
                    continue
                with suppress(DidNotFinishError):
                    found.append(measure(case))
        return {
            case: {name: statistics.median(sample[name] for sample in found) for name in found[0]}
            for case, found in samples.items()
            if found
        }

    def conduct(self, experiment: Experiment) -> report.Section:
        blocks = []
        goals = []
        try:
            for finding in experiment.run(self, experiment.clients):
                (goals if isinstance(finding, Goal) else blocks).append(finding)
        except MeasurementError as error:
            print(f"{experiment.name}: FAILED\n{error}", file=sys.stderr)
            self.failures.append(experiment.name)
            blocks.append("**This suite failed.**")
        if goals:
            head = ["Measure", "Figure", "Target", "Result"]
            blocks += ["### Targets", report.table(head, map(Goal.row, goals))]
        return blocks


def import_name(thing: Callable) -> str:
    return f"{thing.__module__}:{thing.__qualname__}"
