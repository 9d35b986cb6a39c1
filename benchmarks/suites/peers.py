"""Praval against other Python clients, all speaking OpenAI Chat Completions."""

from ..clients import (
    AIMUX,
    FLOOR,
    LITELLM,
    LITER_LLM,
    OPENAI,
    OPENAI_AIOHTTP,
    PLAIN,
    PRAVAL,
    PYDANTIC_AI,
    SYNC,
    TRIO,
    Client,
)
from ..suite import CPU, MEMORY, STANDARD, Suite, lead, ratio
from ..workload import Workload

PEERS = [
    OPENAI_AIOHTTP,
    OPENAI._replace(slow=True),
    Client("openai-sync", "openai:Sync", ("openai",), mode="threads", slow=True),
    LITER_LLM,
    PYDANTIC_AI,
    Client("any-llm", "any_llm:Async", ("any-llm-sdk",), slow=True),
    LITELLM,
]
CLIENTS = [PRAVAL, TRIO, SYNC, *PEERS, FLOOR, PLAIN, AIMUX]

CALLS = Workload("calls", "{waves:,} small calls", waves=400, grows="waves")
HISTORY = Workload("history", "{waves} calls of {messages} messages", waves=60, messages=201, grows="waves")
BURST = Workload("burst", "{tokens:,} tokens at once", stream=True, tokens=10_000, grows="tokens")
PACED = Workload(
    "paced",
    "{concurrency} streams of {tokens} tokens, one per 15 ms",
    stream=True,
    concurrency=20,
    tokens=150,
    gap=0.015,
    grows="tokens",
)
FAN_OUT = Workload(
    "fan-out",
    "{waves} x {concurrency:,} streams of {tokens} tokens",
    stream=True,
    waves=2,
    concurrency=500,
    tokens=20,
    gap=0.015,
    grows="concurrency",
)
IMPORT = Workload("import", "import to first answer", cold=True)
# Each workload, and how many times Praval's CPU the fastest peer should take.
LEADS = {CALLS: 1, HISTORY: 1, BURST: 3, PACED: 1.5, FAN_OUT: 1.5, IMPORT: 1}

TARGETS = [
    *(lead(PRAVAL, PEERS, workload, bound) for workload, bound in LEADS.items()),
    *(lead(PLAIN, [AIMUX], workload, bound) for workload, bound in LEADS.items()),
    ratio(CPU, "CPU", "openai-aiohttp", "praval", FAN_OUT.name, "at least", 1.6),
    *(ratio(CPU, "CPU", "openai", "praval-trio", w.name, "at least", 1) for w in LEADS),
    *(ratio(CPU, "CPU", "openai-sync", "praval-sync", w.name, "at least", 1) for w in LEADS),
    *(ratio(MEMORY, "Peak memory", "praval", "openai-aiohttp", w.name, "under", 1) for w in LEADS),
]

SUITE = Suite("peers", "Against other clients", CLIENTS, list(LEADS), STANDARD, TARGETS, charted=True)
