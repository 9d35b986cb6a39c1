"""The features that are measured: each one's operation, its runtime and the scene that it needs."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import praval

from ...scenes import claude
from ...scenes.features import Embedder, Seeing, Structured
from ...scenes.plain import Plain
from ...scenes.tools import Tools
from ...trial import Subject
from . import operations as do


def store_in(folder: Path) -> dict:
    return {"store": str(folder / "runs.db")}


def cache_in(folder: Path) -> dict:
    return {"cache": praval.Cache(folder / "cache.db")}


class Feature(NamedTuple):
    title: str  # a format string over the size
    usual_size: int
    prepare: Callable
    scene: type = Plain
    setting: str | None = None  # the scene's name for the size
    on_agent: bool = True
    model: str = "openai-chat:bench"
    files: Callable[[Path], dict] | None = None  # gives the runtime's options that name a file
    most_operations: float = math.inf  # where each makes the next one larger

    def base_url(self, subject: Subject) -> str:
        return subject.base_url(self.model.partition(":")[0])

    def connect(self, subject: Subject, folder: Path) -> praval.ModelRuntime:
        options = self.files(folder) if self.files else {}
        return praval.ModelRuntime(self.model, base_url=self.base_url(subject), api_key="x", **options)


def tool_round(title: str, prepare: Callable, **fields) -> Feature:
    return Feature(title, 3, prepare, Tools, "calls", **fields)


def on_claude(*leading, **fields) -> Feature:
    return Feature(*leading, model=claude.MODEL, **fields)


def many(title: str, prepare: Callable, **fields) -> Feature:
    return Feature(title, 100, prepare, on_agent=False, **fields)


FEATURES = {
    "call": Feature("A call of {:,} messages", 10, do.plain_call),
    "stream": Feature("A stream of {:,} tokens", 200, do.stream, Plain, "tokens"),
    "structured": Feature("Structured output of {:,} items, streamed", 20, do.structured, Structured, "size"),
    "tools": tool_round("A tool round of {:,} calls, and the answer", do.tool_round),
    "shaped": tool_round("A round of {:,} calls, with hooks and compaction", do.shaped_round),
    "nested": tool_round("A round of {:,} calls, each with an inner run", do.nested_round),
    "durable": tool_round("A durable round of {:,} calls", do.durable_round, files=store_in),
    "approvals": tool_round("A round of {:,} calls, each approved", do.approved_round, files=store_in),
    "conversation": Feature(
        "A turn after {:,} stored turns", 20, do.stored_turn, files=store_in, most_operations=5
    ),
    "search": on_claude("A web search with {:,} citations", 10, do.search, claude.Searching, "size"),
    "image": Feature("An image of {:,} bytes", 500_000, do.image, Seeing, "size"),
    "upload": on_claude(
        "An upload of {:,} bytes", 2_000_000, do.upload, claude.Filing, "size", on_agent=False
    ),
    "count": on_claude("A token count of {:,} messages", 10, do.count, claude.Counting, on_agent=False),
    "embed": Feature("Embeddings of {:,} texts", 10, do.embeddings, Embedder, on_agent=False),
    "miss": Feature("A cache miss of {:,} messages", 10, do.cache_miss, files=cache_in),
    "hit": Feature("A cache hit of {:,} messages", 10, do.cache_hit, files=cache_in),
    "map": many("A map of {:,} requests", do.many),
    "map-job": many("A map job of {:,} rows", do.many_as_a_job, files=store_in),
    "map-batch": many(
        "A batch of {:,} rows", do.many_as_a_batch, scene=claude.Batching, model=claude.MODEL, files=store_in
    ),
    "map-miss": many("A map of {:,} cache misses", do.many_misses, files=cache_in),
    "map-hit": many("A map of {:,} cache hits", do.many_hits, files=cache_in),
}
