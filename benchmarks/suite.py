"""A suite is data: every client runs every workload, and metrics and targets read the medians."""

import operator
from collections.abc import Callable
from typing import NamedTuple

from .clients import Client
from .harness import Sample
from .workload import Workload


class Metric(NamedTuple):
    title: str
    read: Callable[[Sample, Workload], float | None]  # None where it does not apply
    digits: int = 1


class Cell(NamedTuple):
    client: str
    workload: str


class Target(NamedTuple):
    """The lowest metric among `cells`, divided by that of `over` if there is one, against a bound."""

    title: str  # a format string over the `client` with that lowest metric
    metric: Metric
    cells: list[Cell]
    over: Cell | None
    comparison: str  # a key of COMPARISONS
    bound: float


class Summary(NamedTuple):
    """What a page shows of a suite that is too long for it, beside the first metric and its chart."""

    title: str
    metrics: list[Metric]  # share the cells of one table, of the workloads to which they all apply
    targets: list[Target]


class Suite(NamedTuple):
    name: str
    title: str
    clients: list[Client]
    workloads: list[Workload]
    metrics: list[Metric]
    targets: list[Target]
    summary: Summary | None = None


COMPARISONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


def milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else seconds * 1000


CPU = Metric("Client CPU, seconds", lambda s, _: s.cpu, 3)
MEMORY = Metric("Peak memory (RSS), MB", lambda s, _: s.peak / 1e6, 0)
FIRST_TOKEN = Metric(
    "Time to first token (to the answer, where it is not streamed), median, ms",
    lambda s, _: milliseconds(s.first_token),
    2,
)
LAG_P50 = Metric("Token lag from server to caller, p50, ms", lambda s, _: milliseconds(s.lag_p50), 2)
LAG_P99 = Metric("Token lag from server to caller, p99, ms", lambda s, _: milliseconds(s.lag_p99), 2)
STANDARD = [CPU, MEMORY, FIRST_TOKEN, LAG_P50, LAG_P99]


def ratio(metric: Metric, what: str, top: str, bottom: str, workload: str, comparison: str, bound: float):
    """A target on the ratio of two clients in one workload."""
    title = f"{what}, {top} / {bottom}"
    return Target(title, metric, [Cell(top, workload)], Cell(bottom, workload), comparison, bound)


def lead(ours: Client, peers: list[Client], workload: Workload, bound: float) -> Target:
    """A target on how many times our CPU the fastest of the peers takes."""
    cells = [Cell(peer.name, workload.name) for peer in peers]
    title = f"CPU, {{client}} / {ours.name}"
    return Target(title, CPU, cells, Cell(ours.name, workload.name), "at least", bound)
