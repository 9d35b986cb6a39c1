"""One run of many rounds, whose history grows large: what each client spends on it, in each protocol."""

import time
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

from ...calling import CALLING
from ...clients import AIMUX, FLOOR, LITER_LLM, OPENAI_AIOHTTP, PLAIN, PRAVAL, PYDANTIC_AI, SYNC, TRIO, Client
from ...lab import Experiment, Findings, Goal, Lab, cpu_chart, lead_over_fastest
from ...long_task import TOKENS, TOOLS, Shape
from ...report import table
from ...scenes.long_run import LongRun
from ...trial import Subject, check, right_text
from ...workload import question
from . import by_hand, frameworks
from .archive import Archive

CHAT = "openai-chat"
LONG_RUN = Shape("200 rounds of 4 KB", 200, 4096)
OTHER_SHAPES = [
    Shape("2,000 rounds of 100 bytes", 2000, 100),
    Shape("20 rounds of 200 KB", 20, 200_000),
    Shape("200 rounds of 4 KB, not ASCII", 200, 4096, "other"),
]
WARM_UP_ROUNDS = 5
LEAD = 8  # The fastest peer should take this many times Praval's CPU.
HOOKS_MAY_COST = 1.1


class Contender(NamedTuple):
    """`loops` has, for each protocol, a function of a client and an `Archive` that gives `run(prompt)`."""

    client: Client
    loops: dict[str, Callable]


AGENT = PRAVAL._replace(name="praval-agent")
HOOKED = PRAVAL._replace(name="praval-hooks")
VENDORS = Client("vendor-sdk", "", ("anthropic", "google-genai", "cohere"))
CONTENDERS = {
    contender.client.name: contender
    for contender in (
        Contender(PRAVAL, dict.fromkeys(CALLING, frameworks.with_praval)),
        Contender(AGENT, dict.fromkeys(CALLING, frameworks.with_an_agent)),
        Contender(HOOKED, {CHAT: frameworks.with_empty_hooks}),
        Contender(TRIO, dict.fromkeys(CALLING, frameworks.with_praval)),
        Contender(SYNC, dict.fromkeys(CALLING, frameworks.with_praval_sync)),
        Contender(OPENAI_AIOHTTP, {CHAT: by_hand.openai_chat, "openai": by_hand.openai_responses}),
        Contender(
            VENDORS, {"anthropic": by_hand.anthropic, "gemini": by_hand.gemini, "cohere": by_hand.cohere}
        ),
        Contender(PYDANTIC_AI, {CHAT: frameworks.with_pydantic_ai}),
        Contender(LITER_LLM, {CHAT: by_hand.liter_llm}),
        Contender(FLOOR, {CHAT: by_hand.bare}),
        Contender(PLAIN, {CHAT: frameworks.with_praval}),
        Contender(AIMUX, {CHAT: by_hand.aimux}),
    )
}
RIVALS = {PRAVAL: [OPENAI_AIOHTTP, PYDANTIC_AI, LITER_LLM], PLAIN: [AIMUX]}
VENDOR_FACTORIES = {"anthropic": "anthropic:OnAiohttp", "gemini": "gemini:Async", "cohere": "cohere:Async"}


class Trial:
    """A warm-up and then the measured run, on one client. It checks what was streamed and what was called."""

    def __init__(self, subject: Subject, protocol: str, shape: list) -> None:
        self.archive = Archive(Shape(*shape))
        self.rounds = self.archive.shape.rounds
        # A local model is taken to have no tools unless its user says so.
        options = {"capabilities": {"tools": True}} if protocol == "ollama" else {}
        loop = CONTENDERS[subject.client.name].loops[protocol]
        self.run = loop(subject.connect(protocol, **options), self.archive)

    def begin(self, rounds: int) -> str:
        self.archive.begin()
        return question(rounds)

    def end(self, rounds: int) -> dict:
        figures = {"cpu": time.process_time() - self.archive.began, **self.archive.cost_of_a_round()}
        check(self.archive.pages, list(range(rounds)))
        check("".join(self.archive.heard), "".join(right_text(n, TOKENS) for n in range(rounds + 1)))
        return figures

    @property
    def lengths(self) -> list[int]:
        return [min(WARM_UP_ROUNDS, self.rounds), self.rounds]


async def long_run(subject: Subject, protocol: str, shape: list) -> dict:
    trial = Trial(subject, protocol, shape)
    for rounds in trial.lengths:
        await trial.run(trial.begin(rounds))
        figures = trial.end(rounds)
    return figures


def long_run_sync(subject: Subject, protocol: str, shape: list) -> dict:
    trial = Trial(subject, protocol, shape)
    for rounds in trial.lengths:
        trial.run(trial.begin(rounds))
        figures = trial.end(rounds)
    return figures


class Case(NamedTuple):
    client: Client
    protocol: str
    shape: Shape

    @property
    def slow(self) -> bool:
        """It is measured fewer times, and so is all that no target rests on."""
        return self.client.slow or self.protocol != CHAT or self.shape != LONG_RUN


def is_measured(case: Case) -> bool:
    if case.client == OPENAI_AIOHTTP and case.shape.rounds > LONG_RUN.rounds:
        return False  # It would take over a minute.
    return case.protocol in CONTENDERS[case.client.name].loops


def measure(lab: Lab, case: Case) -> dict:
    client = case.client
    if client == VENDORS:
        client = client._replace(factory=VENDOR_FACTORIES[case.protocol])
    shape = case.shape._replace(rounds=lab.size(case.shape.rounds))
    lab.play(LongRun, protocol=case.protocol, shape=shape)
    function = long_run_sync if client.mode == "threads" else long_run
    return lab.trial(function, client, protocol=case.protocol, shape=shape) | lab.tally()


def least_lead_over_a_vendor(found: dict[Case, dict]) -> Findings:
    """The other protocols have peers of their own, which may come closer than any does on openai-chat."""
    leads = {}
    for case, figures in found.items():
        ours = found.get(case._replace(client=PRAVAL))
        if case.client == VENDORS and ours:
            leads[case.protocol] = figures["cpu"] / ours["cpu"]
    if leads:
        protocol = min(leads, key=leads.get)
        yield Goal(f"CPU, {VENDORS.name} / praval, on {protocol}", leads[protocol], "at least", LEAD)


def run(lab: Lab, clients: list[Client]) -> Findings:
    compared = [client for client in clients if client in (PRAVAL, OPENAI_AIOHTTP, FLOOR)]
    cases = [Case(c, protocol, LONG_RUN) for protocol, c in product(CALLING, clients)]
    cases += [Case(c, CHAT, shape) for shape, c in product(OTHER_SHAPES, compared)]
    found = lab.medians(filter(is_measured, cases), lambda case: measure(lab, case))

    def seconds(*case) -> str:
        if case in found:
            return f"{found[case]['cpu']:.3f}"
        return "did not finish" if is_measured(Case(*case)) else ""

    def by_shape(client: Client, shape: Shape) -> str:
        figures = found.get((client, CHAT, shape))
        if figures is None:
            return ""
        return f"{figures['cpu']:.3f} ({figures['early'] * 1000:.2f} to {figures['late'] * 1000:.2f})"

    cpu = {
        client: found[client, CHAT, LONG_RUN]["cpu"]
        for client in clients
        if (client, CHAT, LONG_RUN) in found
    }
    yield cpu_chart(f"{LONG_RUN.title}, on {CHAT}", cpu)
    yield f"CPU in seconds for {LONG_RUN.title}, with {TOOLS} tools and {TOKENS} tokens in each turn."
    rows = [[c.name, *(seconds(c, protocol, LONG_RUN) for protocol in CALLING)] for c in clients]
    yield table(["Client", *CALLING], rows)
    if PRAVAL in clients:
        yield f"The same on {CHAT} at other sizes. In brackets are the ms of an early and of a late round."
        rows = []
        for shape in (LONG_RUN, *OTHER_SHAPES):
            megabytes = found[PRAVAL, CHAT, shape]["last_bytes"] / 1e6
            rows.append([shape.title, f"{megabytes:.2f}", *(by_shape(c, shape) for c in compared)])
        yield table(["Run", "Last request, MB", *(client.name for client in compared)], rows)
    for ours, peers in RIVALS.items():
        yield from lead_over_fastest(cpu, ours, peers, LEAD)
    yield from least_lead_over_a_vendor(found)
    if PRAVAL in cpu and HOOKED in cpu:
        yield Goal(f"CPU, {HOOKED.name} / praval", cpu[HOOKED] / cpu[PRAVAL], "at most", HOOKS_MAY_COST)


EXPERIMENT = Experiment("long-run", "The long run", [c.client for c in CONTENDERS.values()], run)
