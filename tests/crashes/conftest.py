import os

import anyio
import pytest

from praval.workers import Temporal
from tests.crashes.audit import Audit
from tests.crashes.model import MockModel
from tests.crashes.program import Deployment
from tests.crashes.trial import Trial
from tests.store.servers import own_postgres
from tests.workers.temporal_server import own_temporal

SEED = int(os.environ.get("PRAVAL_TEST_SEED", "1"))


@pytest.fixture
def postgres():
    with own_postgres() as server:
        server.start()
        yield server


@pytest.fixture
def temporal(tmp_path):
    with own_temporal(tmp_path) as server:
        yield server


@pytest.fixture
def try_out(request, server, tmp_path):
    """Runs a trial, fails on any breach, and gives the figures."""

    def deployment_for(engine, has_workers):
        store = str(tmp_path / "runs.db") if engine == "sqlite" else request.getfixturevalue("postgres").url
        temporal = None
        if engine == "temporal":
            temporal = Temporal(request.getfixturevalue("temporal").address, heartbeat_timeout=2)
        return Deployment(tmp_path, store, server.url, temporal, has_workers)

    def run(engine, fault, times, *, has_workers=True):
        print(f"\nThe seed is {SEED}. The ledger and the workers' log are in {tmp_path}.")
        model = MockModel(SEED)
        server.routes["/chat/completions"] = model
        trial = Trial(deployment_for(engine, has_workers), model, SEED)
        anyio.run(trial.run, fault, times)
        audit = Audit(trial)
        figures = audit.figures()
        print(f"{request.node.name}: {', '.join(f'{name} {value}' for name, value in figures.items())}")
        if breaches := audit.breaches():
            told = [f"{check} ({len(found)}): {' | '.join(found[:3])}" for check, found in breaches.items()]
            pytest.fail("\n".join(told), pytrace=False)
        return figures

    return run
