"""Praval against other Python clients, all speaking OpenAI Chat Completions."""

from ..clients import FLOOR, LITELLM, OPENAI, OPENAI_AIOHTTP, PRAVAL, PYDANTIC_AI, SYNC, TRIO, Client
from ..suite import CPU, MEMORY, STANDARD, Suite, ratio
from ..workload import Workload

CLIENTS = [
    PRAVAL,
    TRIO,
    SYNC,
    OPENAI_AIOHTTP,
    OPENAI,
    Client("openai-sync", "openai:Sync", ("openai",), mode="threads"),
    PYDANTIC_AI,
    Client("any-llm", "any_llm:Async", ("any-llm-sdk",), slow=True),
    LITELLM,
    FLOOR,
]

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
# Each workload, and how many times less CPU than the openai SDK on aiohttp Praval should use.
LEADS = {
    CALLS: 2,
    HISTORY: 4,
    BURST: 4,
    PACED: 1.5,
    FAN_OUT: 2,
    Workload("import", "import to first answer", cold=True): 2,
}

TARGETS = [
    *(ratio(CPU, "CPU", "openai-aiohttp", "praval", w.name, "at least", lead) for w, lead in LEADS.items()),
    *(ratio(CPU, "CPU", "openai", "praval-trio", w.name, "at least", 1) for w in LEADS),
    *(ratio(CPU, "CPU", "openai-sync", "praval-sync", w.name, "at least", 1) for w in LEADS),
    *(ratio(MEMORY, "Peak memory", "praval", "openai-aiohttp", w.name, "under", 1) for w in LEADS),
]

SUITE = Suite("peers", "Against other clients", CLIENTS, list(LEADS), STANDARD, TARGETS)
