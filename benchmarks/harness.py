"""Starts the server, runs each measurement in a process of its own, and turns raw times into figures."""

import contextlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .clients import Client
from .wire import PROTOCOLS
from .workload import Workload

ROOT = Path(__file__).parent.parent
# Nothing else is inherited: a proxy, a key or a base URL from the shell would change what is measured.
INHERITED = ("PATH", "HOME", "LANG", "LC_ALL", "TMPDIR", "PYTHONPATH", "LD_LIBRARY_PATH")
SETTINGS = {
    "LANGSMITH_TRACING": "false",  # LangChain's default, which must stay so: traces would leave the machine
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",  # or it downloads prices on import
    "AWS_EC2_METADATA_DISABLED": "true",
    "LITELLM_MODE": "PRODUCTION",  # or it reads .env files
    "AIOHTTP_CONNECTOR_LIMIT_PER_HOST": "1000",  # litellm's pool, raised to that of the other peers
}
SECONDS_FOR_A_CLIENT_THAT_MAY_HANG = 15


class MeasurementError(Exception):
    pass


class DidNotFinishError(MeasurementError):
    """A client that is known to hang has done so."""


class Sample(NamedTuple):
    """Seconds and bytes. Token lag is None unless the workload streams."""

    cpu: float
    peak: float
    growth: float  # of memory, from after the warm-up to the peak
    first_token: float
    lag_p50: float | None
    lag_p99: float | None


def median(samples: list[Sample]) -> Sample:
    columns = zip(*samples, strict=True)
    return Sample(*(None if None in column else statistics.median(column) for column in columns))


def token_lag(arrivals: list[list[float]], sent: dict[str, list[float]]) -> tuple[float, float]:
    """The p50 and p99 of the seconds from a token's leaving the server to its arrival."""
    pairs = (zip(times, sent[str(i)], strict=True) for i, times in enumerate(arrivals))
    lags = sorted(arrived - left for stream in pairs for arrived, left in stream)
    return lags[len(lags) // 2], lags[len(lags) * 99 // 100]


def summarize(workload: Workload, raw: dict, sent: dict[str, list[float]], spawned: float) -> Sample:
    # Times from different processes compare, because the monotonic clock is system-wide.
    # A call's wait counts from the start of its wave, so that time spent behind other calls shows.
    started = [spawned] if workload.cold else raw["started"]
    waits = [times[0] - started[i // workload.concurrency] for i, times in enumerate(raw["arrived"])]
    p50 = None
    p99 = None
    if workload.stream:
        p50, p99 = token_lag(raw["arrived"], sent)
    growth = raw["peak"] - raw["memory_before"]
    return Sample(raw["cpu"], raw["peak"], growth, statistics.median(waits), p50, p99)


class Harness:
    def __init__(self, server: subprocess.Popen, env: dict[str, str], timeout: float) -> None:
        self.server = server
        self.env = env
        self.timeout = timeout
        self.urls = server.stdout.readline().split()

    def url_for(self, client: Client) -> str:
        return self.urls[-1] if client.plain else self.urls[0]

    def command(self, *words: object):
        print(json.dumps(words), file=self.server.stdin, flush=True)
        return json.loads(self.server.stdout.readline())

    def load(self, protocol: str, workload: Workload) -> None:
        self.command("load", protocol, workload)

    def python(self, module: str, client: Client, *arguments: str, stdin: str = "") -> str:
        """Run a module in a fresh process, and give its output."""
        timeout = SECONDS_FOR_A_CLIENT_THAT_MAY_HANG if client.may_hang else self.timeout
        try:
            worker = subprocess.run(
                [sys.executable, "-m", module, *arguments],
                cwd=ROOT,
                env=self.env,
                input=stdin,
                capture_output=True,
                text=True,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            failure = DidNotFinishError if client.may_hang else MeasurementError
            raise failure(f"no result after {timeout:g} s") from None
        if worker.returncode:
            raise MeasurementError(worker.stderr.strip()[-3000:] or f"exit status {worker.returncode}")
        return worker.stdout

    def measure(self, client: Client, workload: Workload) -> Sample:
        self.load(client.protocol, workload)
        base_url = self.url_for(client) + PROTOCOLS[client.protocol].base_path
        job = json.dumps({**client._asdict(), "base_url": base_url, "workload": workload})
        spawned = time.monotonic()
        raw = json.loads(self.python("benchmarks.worker", client, job).splitlines()[-1])
        return summarize(workload, raw, self.command("sent", workload.name), spawned)


def allow_open_files(count: int) -> None:
    """The server and the workers inherit this limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < count:
        sys.exit(
            f"These workloads need {count} open files, and the limit is {hard}. Raise it or use --scale."
        )
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))


def make_certificates(folder: Path) -> tuple[str, str]:
    import trustme

    authority = trustme.CA()
    ca = str(folder / "ca.pem")
    server = str(folder / "server.pem")
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(server)
    return ca, server


@contextlib.contextmanager
def start(*, tls: bool, timeout: float) -> Iterator[Harness]:
    env = {name: os.environ[name] for name in INHERITED if name in os.environ} | SETTINGS
    command = [sys.executable, "-m", "benchmarks.server"]
    with tempfile.TemporaryDirectory() as folder:
        if tls:
            env["SSL_CERT_FILE"], certificate = make_certificates(Path(folder))
            env["AWS_CA_BUNDLE"] = env["SSL_CERT_FILE"]  # for boto3
            command.append(certificate)
        pipe = subprocess.PIPE
        with subprocess.Popen(command, cwd=ROOT, env=env, stdin=pipe, stdout=pipe, text=True) as server:
            try:
                yield Harness(server, env, timeout)
            finally:
                server.kill()
