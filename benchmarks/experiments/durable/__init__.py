"""Runs whose every step is stored: one long run against other libraries, many at once, and their readers."""

from ...clients import PRAVAL, Client
from ...lab import Experiment, Findings, Lab
from ...report import version
from ..store import NO_POSTGRES, databases
from . import crowd, lag, one_run


def run(lab: Lab, clients: list[Client]) -> Findings:
    yield from one_run.compare(lab, clients)
    if PRAVAL not in clients:
        return
    stores = databases(lab)
    setups = [crowd.Setup(f"Local, {name}", new_store) for name, new_store in stores.items()]
    if "PostgreSQL" not in stores:
        yield NO_POSTGRES
    if "PostgreSQL" in stores and lab.temporal and version("temporalio"):
        setups.append(crowd.Setup("Temporal, PostgreSQL", stores["PostgreSQL"], lab.temporal))
    else:
        yield "Temporal was skipped: it needs PostgreSQL, its extra, and --temporal or PRAVAL_TEST_TEMPORAL."
    yield from crowd.compare(lab, setups)
    yield from lag.compare(lab, stores)


EXPERIMENT = Experiment("durable", "Durable runs", [one.client for one in one_run.ENTRANTS.values()], run)
