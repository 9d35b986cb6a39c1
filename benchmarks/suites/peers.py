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
from ..suite import FIRST_TOKEN, LAG_P99, MEMORY, STANDARD, Suite, Summary, lead, ratio
from ..workload import Workload

SLOW_OPENAI = OPENAI._replace(slow=True)
OPENAI_SYNC = Client("openai-sync", "openai:Sync", ("openai",), mode="threads", slow=True)
PEERS = [
    OPENAI_AIOHTTP,
    SLOW_OPENAI,
    OPENAI_SYNC,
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
WORKLOADS = [CALLS, HISTORY, BURST, PACED, FAN_OUT, IMPORT]
# How many times Praval's CPU the fastest peer should take.
STREAM_LEADS = {BURST: 3, PACED: 1.5, FAN_OUT: 1.5}

MAIN_TARGETS = [
    *(lead(PRAVAL, PEERS, workload, 1) for workload in (CALLS, HISTORY)),
    *(lead(PRAVAL, PEERS, workload, bound) for workload, bound in STREAM_LEADS.items()),
    *(lead(PLAIN, [AIMUX], workload, bound) for workload, bound in STREAM_LEADS.items()),
    lead(PRAVAL, [OPENAI_AIOHTTP, SLOW_OPENAI, OPENAI_SYNC], FAN_OUT, 1.6),
]
OTHER_TARGETS = [
    lead(PRAVAL, PEERS, IMPORT, 1),
    *(lead(PLAIN, [AIMUX], workload, 1) for workload in (CALLS, HISTORY, IMPORT)),
    *(lead(TRIO, [SLOW_OPENAI], workload, 1) for workload in WORKLOADS),
    *(lead(SYNC, [OPENAI_SYNC], workload, 1) for workload in WORKLOADS),
    *(ratio(MEMORY, "Peak memory", "praval", "openai-aiohttp", w.name, "under", 1) for w in WORKLOADS),
]
SUMMARY = Summary(
    "Peak memory in MB / median time to the first token in ms / p99 of a token's lag in ms",
    [MEMORY, FIRST_TOKEN._replace(digits=0), LAG_P99._replace(digits=0)],
    MAIN_TARGETS,
)

SUITE = Suite(
    "peers", "Against other clients", CLIENTS, WORKLOADS, STANDARD, MAIN_TARGETS + OTHER_TARGETS, SUMMARY
)
