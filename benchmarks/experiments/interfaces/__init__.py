"""What each feature costs through each interface, at a usual size and at ten times that."""

import contextlib
import gc
import tempfile
import time
from pathlib import Path

from ...clients import PRAVAL, SYNC, TRIO, Client
from ...lab import Experiment, Findings, Lab
from ...report import table
from ...trial import Subject
from . import ways
from .commands import COMMANDS, command_cpu
from .features import FEATURES

AGENT = PRAVAL._replace(name="praval-agent")
CLI = PRAVAL._replace(name="praval-cli")
WAYS = {PRAVAL.name: ways.Async, TRIO.name: ways.Async, SYNC.name: ways.Sync, AGENT.name: ways.Agent}
CPU_SECONDS = 0.1  # for each figure


async def operation_cpu(subject: Subject, feature: str, size: int) -> dict:
    chosen = FEATURES[feature]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        async with chosen.connect(subject, Path(folder)) as runtime:
            operation = chosen.prepare(WAYS[subject.client.name](runtime), size)
            await operation()
            gc.collect()  # or the full collection that imports have made due lands in some measurements
            before = time.process_time()
            count = 0
            while (spent := time.process_time() - before) < CPU_SECONDS and count < chosen.most_operations:
                await operation()
                count += 1
    return {"cpu": spent / count * 1000}


def cell(lab: Lab, client: Client, feature: str, size: int) -> str:
    if (client == CLI and feature not in COMMANDS) or (client == AGENT and not FEATURES[feature].on_agent):
        return ""
    measure = command_cpu if client == CLI else operation_cpu
    cpu = lab.trial(measure, client, feature=feature, size=size)["cpu"]
    return f"{cpu:,.{2 if cpu < 10 else 0}f}"


def run(lab: Lab, clients: list[Client]) -> Findings:
    rows = []
    for name in lab.features or FEATURES:
        feature = FEATURES[name]
        for size in (lab.size(feature.usual_size), 10 * lab.size(feature.usual_size)):
            lab.play(feature.scene, **{feature.setting: size} if feature.setting else {})
            rows.append([feature.title.format(size), *(cell(lab, client, name, size) for client in clients)])
    yield (
        "Client CPU for one operation, in single runs. The command line's figures are for its whole process. "
        "A cell is empty where the interface lacks the feature."
    )
    yield table(["CPU, ms", *(client.name for client in clients)], rows)


EXPERIMENT = Experiment(
    "interfaces", "Each feature through each interface", [PRAVAL, TRIO, SYNC, AGENT, CLI], run, repeated=False
)
