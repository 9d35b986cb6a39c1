"""Bedrock's Converse API, against boto3. That has no async client, so each of its streams has a thread."""

from ..clients import PRAVAL, SYNC, TRIO, Client
from ..suite import CPU, FIRST_TOKEN, LAG_P50, LAG_P99, Suite, ratio
from ..workload import Workload
from .peers import BURST, CALLS, HISTORY, PACED

OURS = [
    client._replace(
        name=f"{client.name}:bedrock",
        factory=client.factory.replace("praval", "bedrock"),
        packages=(*client.packages, "boto3"),
        protocol="bedrock",
    )
    for client in (PRAVAL, TRIO, SYNC)
]
BOTO3 = Client("boto3", "bedrock:Boto3", ("boto3",), mode="threads", protocol="bedrock")
FLOOR = Client("aiohttp:bedrock", "bedrock:Bare", ("aiohttp", "boto3"), protocol="bedrock")

ANSWERS = Workload(
    "answers",
    "{waves} streams of {tokens} tokens, in turn",
    stream=True,
    waves=100,
    tokens=200,
    grows="waves",
)
STREAMS = [BURST, ANSWERS, PACED]
TARGETS = [ratio(CPU, "CPU", OURS[0].name, BOTO3.name, w.name, "at most", 0.5) for w in STREAMS]

METRICS = [CPU, FIRST_TOKEN, LAG_P50, LAG_P99]
SUITE = Suite("bedrock", "Against boto3", [*OURS, BOTO3, FLOOR], [*STREAMS, CALLS, HISTORY], METRICS, TARGETS)
