"""How long a token takes from the model, through a worker and the store, to a reader in another process."""

from collections.abc import Callable

import praval

from ...clients import PRAVAL
from ...harness import token_lag
from ...lab import Findings, Goal, Lab
from ...report import table
from ...trial import Subject, check, right_text
from ...workload import Workload, question
from ..long_run import CHAT
from .reader import reader_process

PACED = Workload("paced", "", tokens=150, stream=True, gap=0.015, concurrency=20, grows="tokens")
P99_MAY_BE = 150  # ms


async def paced_runs(subject: Subject, workload: list, store: str) -> dict:
    """When each token reached the reader, by the number of its question, and the reader's CPU."""
    paced = Workload(*workload)
    runtime = subject.connect(store=store).runtime
    async with runtime, praval.Worker(runtime) as worker, reader_process(store) as reader:
        for stage in (paced.warm_up(), paced):
            names = []
            for number in range(stage.calls):
                names.append(await worker.start(question(number, stage.name)))
                await reader.attach(names[-1])
            findings = await reader.findings()
            streams = [findings["read"][name] for name in names]
            for number, stream in enumerate(streams):
                check(stream["text"], right_text(number, stage.tokens))
    return {"arrived": [stream["arrived"] for stream in streams], "cpu": findings["cpu"]}


def compare(lab: Lab, stores: dict[str, Callable]) -> Findings:
    workload = PACED.scaled(lab.scale)

    def measure(database: str) -> dict:
        lab.harness.load(CHAT, workload)
        with stores[database]() as store:
            seen = lab.trial(paced_runs, PRAVAL, workload=workload, store=store)
        p50, p99 = token_lag(seen["arrived"], lab.harness.command("sent", workload.name))
        return {"p50": p50 * 1000, "p99": p99 * 1000, "cpu": seen["cpu"]}

    found = lab.medians(stores, measure)
    rows = [
        [name, f"{one['p50']:.0f}", f"{one['p99']:.0f}", f"{one['cpu']:.3f}"] for name, one in found.items()
    ]
    yield (
        f"A reader in another process, of {workload.concurrency} runs of {workload.tokens} tokens, "
        f"one every {workload.gap * 1000:g} ms."
    )
    yield table(["Store", "Lag p50, ms", "Lag p99, ms", "Reader's CPU, s"], rows)
    for name, figures in found.items():
        yield Goal(f"A reader's lag on {name}, p99, ms", figures["p99"], "under", P99_MAY_BE, digits=0)
