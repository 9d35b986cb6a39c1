"""Streaming in each wire protocol, against that vendor's async SDK with default settings and raw events."""

from ..clients import PRAVAL, Client
from ..suite import CPU, STANDARD, Suite, ratio
from .peers import BURST, PACED

SDKS = {
    "openai": ("openai:Responses", "openai"),
    "openai-chat": ("openai:Async", "openai"),
    "anthropic": ("anthropic:Async", "anthropic"),
    "gemini": ("gemini:Async", "google-genai"),
    "cohere": ("cohere:Async", "cohere"),
}
OURS = [PRAVAL._replace(name=f"praval:{protocol}", protocol=protocol) for protocol in SDKS]
THEIRS = [
    Client(f"sdk:{protocol}", factory, (package,), protocol=protocol)
    for protocol, (factory, package) in SDKS.items()
]
PAIRS = list(zip(OURS, THEIRS, strict=True))
WORKLOADS = [BURST, PACED]
TARGETS = [
    ratio(CPU, "CPU", ours.name, sdk.name, w.name, "at most", 0.5) for w in WORKLOADS for ours, sdk in PAIRS
]

CLIENTS = [client for pair in PAIRS for client in pair]
SUITE = Suite("protocols", "Against each vendor's SDK", CLIENTS, WORKLOADS, STANDARD, TARGETS)
