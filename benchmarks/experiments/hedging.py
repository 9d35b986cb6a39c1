"""What a second request buys when a few replies stall."""

import time

from ..clients import OPENAI, PRAVAL, Client
from ..lab import Experiment, Findings, Goal, Lab
from ..report import table
from ..scenes.stalls import STALL, STALLED_SHARE, USUAL_WAIT, Stalls
from ..trial import Subject, asking, check, for_each, right_text

HEDGED = PRAVAL._replace(name="praval-hedged")
HEDGE_AFTER = 0.2
CONCURRENCY = 20


async def first_tokens(subject: Subject, calls: int, options: dict) -> list[float]:
    client = subject.connect(**options)
    waits = []

    async def ask(number: int) -> None:
        start = time.monotonic()
        pieces = []
        await client.stream(asking(number), lambda text: pieces.append((time.monotonic(), text)))
        check("".join(text for _, text in pieces), right_text(number))
        waits.append(pieces[0][0] - start)

    await ask(0)  # so that the first wave does not wait for lazy imports
    await for_each(range(1, calls), ask, CONCURRENCY)
    return sorted(waits)


def run(lab: Lab, clients: list[Client]) -> Findings:
    calls = lab.size(1000)
    p99 = {}
    requests = {}
    rows = []
    for client in clients:
        lab.play(Stalls)
        options = {"hedge_after": HEDGE_AFTER} if client == HEDGED else {}
        waits = lab.trial(first_tokens, client, calls=calls, options=options)
        p99[client] = waits[calls * 99 // 100]
        requests[client] = lab.tally()["requests"]
        times = (f"{wait * 1000:,.0f}" for wait in (waits[calls // 2], p99[client]))
        rows.append([client.name, *times, f"{requests[client]:,}"])
    yield (
        f"{calls:,} streams, {CONCURRENCY} at a time, in single runs. The first token takes "
        f"{USUAL_WAIT * 1000:g} ms, or {STALL:g} s in {STALLED_SHARE:.0%} of replies. "
        f"`hedge_after` is {HEDGE_AFTER:g} s."
    )
    yield table(["Client", "First token, p50, ms", "First token, p99, ms", "Requests"], rows)
    if HEDGED in clients:
        for other in (client for client in clients if client != HEDGED):
            yield Goal(f"p99, {other.name} / {HEDGED.name}", p99[other] / p99[HEDGED], "at least", 5, 1)
        yield Goal("Extra requests, %", (requests[HEDGED] / calls - 1) * 100, "at most", 10, 1)


EXPERIMENT = Experiment("hedging", "Hedging", [PRAVAL, HEDGED, OPENAI], run, repeated=False)
