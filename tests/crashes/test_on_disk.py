"""A kill spares what the kernel has yet to write. A power cut does not, so this watches the system calls."""

import shutil
import subprocess
import sys

import pytest

from tests.crashes.model import MockModel
from tests.store.helpers import ROOT

RUN = """
import sys
from pathlib import Path
from tests.crashes.program import Deployment, clerk_for

deployment = Deployment(Path(sys.argv[1]), sys.argv[1] + "/runs.db", sys.argv[2])
with deployment.runtime() as runtime:
    tools = clerk_for(runtime, deployment.ledger()).tools
    runtime.with_options(tenant="acme").invoke("Task acme/7: charge ship look_up", tools=tools, run_id="7")
"""


@pytest.mark.slow
@pytest.mark.skipif(shutil.which("strace") is None, reason="It needs strace.")
def test_sqlite_has_synced_a_start_before_its_tool_runs(server, tmp_path):
    server.routes["/chat/completions"] = MockModel(seed=1)
    trace = tmp_path / "trace"
    # With --successful-only, each call is written whole, once it has returned.
    strace = ["strace", "-f", "-y", "-s", "600", "--successful-only", "--seccomp-bpf", "-o", trace]
    strace += ["-e", "trace=pwrite64,write,fsync,fdatasync"]
    subprocess.run([*strace, sys.executable, "-c", RUN, tmp_path, server.url], cwd=ROOT, check=True)

    start = "missing"
    found_by_tools = []
    for line in trace.read_text().splitlines():
        if "runs.db-wal>" in line and "call_started" in line:
            start = "written"
        elif "runs.db-wal>" in line and "sync(" in line and start == "written":
            start = "synced"
        elif "ledger>" in line and "entered" in line:
            found_by_tools.append(start)
            start = "missing"
    assert found_by_tools == ["synced"] * 3
