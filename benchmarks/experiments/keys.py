"""What it costs to give each call a key of its own with `with_options`."""

import time

from ..clients import PRAVAL, TRIO, Client
from ..lab import Experiment, Findings, Goal, Lab
from ..report import table
from ..scenes.plain import Plain
from ..trial import Subject, check, right_text
from ..workload import question


async def derive_and_ask(subject: Subject, count: int) -> dict:
    runtime = subject.connect().runtime
    keys = [f"sk-{number:0100}" for number in range(count)]
    await runtime.ainvoke(question(0))  # so that lazy imports are not counted

    start = time.process_time()
    derived = [runtime.with_options(api_key=key) for key in keys]
    figures = {"derive": time.process_time() - start}
    for name, askers in (("one key", [runtime] * count), ("own key", derived)):
        start = time.process_time()
        for number, asker in enumerate(askers):
            check((await asker.ainvoke(question(number))).content, right_text(number))
        figures[name] = time.process_time() - start
    return {name: seconds / count * 10**6 for name, seconds in figures.items()}


def run(lab: Lab, clients: list[Client]) -> Findings:
    count = lab.size(1000)
    lab.play(Plain)
    found = lab.medians(clients, lambda client: lab.trial(derive_and_ask, client, count=count))
    titles = {
        "derive": "`with_options(api_key=)`",
        "one key": "A call on the first runtime",
        "own key": "The first call on a derived runtime",
    }
    rows = [
        [title, *(f"{figures[name]:,.0f}" for figures in found.values())] for name, title in titles.items()
    ]
    yield f"{count:,} keys, one call at a time."
    yield table(["CPU, µs", *(client.name for client in clients)], rows)
    for client, figures in found.items():
        yield Goal(f"CPU of `with_options`, µs, {client.name}", figures["derive"], "under", 100, 0)


EXPERIMENT = Experiment("keys", "Many keys", [PRAVAL, TRIO], run)
