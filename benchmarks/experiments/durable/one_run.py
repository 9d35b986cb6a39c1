"""The long run with every step stored in SQLite: what it costs in CPU and on disk."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ...clients import PRAVAL, PYDANTIC_AI, SYNC, TRIO, Client
from ...lab import Findings, Goal, Lab, cpu_chart, lead_over_fastest
from ...long_task import TOKENS, Shape
from ...report import table
from ...scenes.long_run import LongRun
from ...trial import Subject, check, right_text
from ...workload import question
from ..long_run import AGENT, CHAT, LONG_RUN, WARM_UP_ROUNDS
from ..long_run.archive import Archive
from ..store import new_sqlite
from . import ours, peers

LEAD = 8  # The best peer should take this many times Praval's CPU.
STORE_MAY_TAKE = 2  # times the conversation


class Entrant(NamedTuple):
    """`opened` is a function of a subject, an `Archive` and a store, that gives a context with a `Way`."""

    client: Client
    opened: Callable


LANGGRAPH = Client(
    "langgraph", "", ("langchain", "langchain-openai", "langgraph", "langgraph-checkpoint-sqlite")
)
PEERS = [
    Entrant(LANGGRAPH, peers.on_langgraph),
    Entrant(LANGGRAPH._replace(name="langgraph-delta"), peers.on_langgraph_with_deltas),
    Entrant(
        PYDANTIC_AI._replace(name="pydantic-ai-dbos", packages=(*PYDANTIC_AI.packages, "dbos")), peers.on_dbos
    ),
]
OURS = [
    Entrant(PRAVAL, ours.directly),
    Entrant(TRIO, ours.directly),
    Entrant(SYNC, ours.synchronously),
    Entrant(AGENT, ours.in_a_conversation),
    Entrant(PRAVAL._replace(name="praval-worker"), ours.under_a_worker),
    Entrant(PRAVAL._replace(name="praval-reader"), ours.with_a_reader),
    Entrant(PRAVAL._replace(name="praval-far-reader"), ours.with_a_far_reader),
]
ENTRANTS = {entrant.client.name: entrant for entrant in OURS + PEERS}


async def durable_run(subject: Subject, shape: list, store: str) -> dict:
    """A warm-up and then the measured run. Both are checked: what was streamed, called and stored."""
    archive = Archive(Shape(*shape))
    lengths = {"warm-up": min(WARM_UP_ROUNDS, archive.shape.rounds), "measured": archive.shape.rounds}
    async with ENTRANTS[subject.client.name].opened(subject, archive, store) as way:
        for name, rounds in lengths.items():
            archive.begin()
            began = time.perf_counter()
            more_figures = await way.run(name, question(rounds)) or {}
            figures = {"cpu": time.process_time() - archive.began, "wall": time.perf_counter() - began}
            check(await way.stored_results(name), archive.results[:rounds])
            check(archive.pages, list(range(rounds)))
            check("".join(archive.heard), "".join(right_text(n, TOKENS) for n in range(rounds + 1)))
    return figures | more_figures


def measure(lab: Lab, client: Client) -> dict:
    shape = LONG_RUN._replace(rounds=lab.size(LONG_RUN.rounds))
    lab.play(LongRun, protocol=CHAT, shape=shape)
    with new_sqlite() as store:
        figures = lab.trial(durable_run, client, shape=shape, store=store)
        # Whatever a library leaves beside its file counts too.
        stored = sum(file.stat().st_size for file in Path(store).parent.rglob("*") if file.is_file())
    return figures | lab.tally() | {"stored": stored}


def compare(lab: Lab, clients: list[Client]) -> Findings:
    found = lab.medians(clients, lambda client: measure(lab, client))
    conversation = min(figures["last_bytes"] for figures in found.values())
    rows = [
        [
            client.name,
            f"{figures['cpu']:.3f}",
            f"{figures['reader_cpu']:.3f}" if "reader_cpu" in figures else "",
            f"{figures['wall']:.2f}",
            f"{figures['stored'] / 1e6:.2f}",
            f"{figures['stored'] / conversation:.2f}",
        ]
        for client, figures in found.items()
    ]
    cpu = {client: figures["cpu"] for client, figures in found.items()}
    yield cpu_chart("The long run, stored in SQLite", cpu)
    yield f"The long run on SQLite. Its conversation ends at {conversation / 1e6:.2f} MB."
    yield table(["Client", "CPU, s", "Reader's CPU, s", "Time, s", "Store, MB", "Store / conversation"], rows)
    yield from lead_over_fastest(cpu, PRAVAL, [peer.client for peer in PEERS], LEAD)
    for client in (PRAVAL, AGENT):
        if client in found:
            size = found[client]["stored"] / conversation
            yield Goal(f"Store / conversation, {client.name}", size, "under", STORE_MAY_TAKE)
