"""A short form of the benchmark's soak. Wrong text or an untyped error fails the trial itself."""

import pytest

from benchmarks import harness
from benchmarks.clients import PRAVAL, TRIO
from benchmarks.experiments import soak
from benchmarks.lab import Lab
from benchmarks.scenes.faults import FAULTS

CALLS = 1000


@pytest.mark.parametrize("client", [PRAVAL, TRIO], ids=["asyncio", "trio"])
@pytest.mark.slow
def test_faults_cause_no_wrong_text_and_no_leak(client) -> None:
    with harness.start(tls=False, timeout=100) as bench:
        found = soak.measure(Lab(bench), client, CALLS)

    assert set(FAULTS) <= set(found["faults"])
    assert {"answered", "cancelled", "IncompleteStreamError"} <= set(found["outcomes"])
    assert sum(found["outcomes"].values()) == CALLS
    assert found["leaks"] == {"stalled connections": 0, "sockets": 0, "tasks": 0, "threads": 0}
