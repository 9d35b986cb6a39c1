"""Whether finished runs slow down the store."""

import contextlib
import os
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator

import praval
from praval.errors import InterventionRequired
from praval.store.database import PLACES_PER_RUN

from ..clients import SYNC, Client
from ..lab import Experiment, Findings, Goal, Lab
from ..report import table, version
from ..scenes.tools import Tools
from ..trial import Subject, check, right_text
from ..workload import question
from .tools import doubler

TOOLS = [praval.tool(requires_approval=True)(doubler())]
# The columns in which copy n differs from the store's one run, whose number is 1.
COPIES = {
    "praval_runs": {"number": "number + n", "id": "id || n"},
    "praval_requests": {"run": "run + n"},
    "praval_log": {"place": f"place + n * {PLACES_PER_RUN}"},
    "praval_listings": {"id": "id || n", "run": "run + n"},
}
SAMPLES = 21
NO_POSTGRES = "PostgreSQL was skipped: it needs the postgres extra, and --postgres or PRAVAL_TEST_POSTGRES."


@contextlib.contextmanager
def new_sqlite() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        yield os.path.join(folder, "runs.db")


@contextlib.contextmanager
def new_schema(url: str) -> Iterator[str]:
    schema = f"bench_{os.urandom(6).hex()}"
    with contextlib.closing(open_database(url)) as database:
        database.execute(f"CREATE SCHEMA {schema}")
        try:
            yield f"{url}{'&' if '?' in url else '?'}options=-csearch_path%3D{schema}"
        finally:
            database.execute(f"DROP SCHEMA {schema} CASCADE")


def databases(lab: Lab) -> dict[str, Callable]:
    """For each database that can be used, a function that gives a context with a new store in it."""
    stores = {"SQLite": new_sqlite}
    if lab.postgres and version("psycopg"):
        stores["PostgreSQL"] = lambda: new_schema(lab.postgres)
    return stores


def open_database(location: str):
    if "://" not in location:
        return sqlite3.connect(location, isolation_level=None)
    import psycopg

    return psycopg.connect(location, autocommit=True)


def one_run(runtime: praval.ModelRuntime, number: int) -> dict:
    with contextlib.suppress(InterventionRequired):
        runtime.invoke(question(number), tools=TOOLS)
    start = time.perf_counter()
    [waiting] = runtime.pending()
    pending = time.perf_counter() - start
    runtime.approve(waiting.id, reviewer="bench")
    start = time.perf_counter()
    check(runtime.resume(waiting.run_id, tools=TOOLS).content, right_text(number))
    return {"pending": pending * 1000, "resume": (time.perf_counter() - start) * 1000}


def fill(subject: Subject, store: str, copies: int) -> None:
    one_run(subject.connect(store=store).runtime, 0)
    if not copies:
        return
    numbers = f"WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {copies})"
    with contextlib.closing(open_database(store)) as database:
        for name, changed in COPIES.items():
            described = database.execute(f"SELECT * FROM {name} LIMIT 0").description
            columns = ", ".join(changed.get(column[0], column[0]) for column in described)
            database.execute(f"INSERT INTO {name} {numbers} SELECT {columns} FROM {name}, copies")
            if "://" in store:  # as autovacuum would have, in a store that grew over time
                database.execute(f"ANALYZE {name}")
        if "://" in store:  # SQLite moves its counter past the copies by itself.
            database.execute(f"ALTER TABLE praval_runs ALTER number RESTART WITH {copies + 2}")
        finished = database.execute("SELECT count(*) FROM praval_runs WHERE status = 'finished'")
        check(finished.fetchone()[0], copies + 1)


def time_runs(subject: Subject, store: str) -> dict:
    runtime = subject.connect(store=store).runtime
    runs = [one_run(runtime, number) for number in range(SAMPLES)]
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def run(lab: Lab, clients: list[Client]) -> Findings:
    stores = databases(lab)
    if "PostgreSQL" not in stores:
        yield NO_POSTGRES
    lab.play(Tools)
    copies, rows = lab.size(100_000), []
    for name, new_store in stores.items():
        with new_store() as empty, new_store() as full:
            lab.trial(fill, SYNC, store=empty, copies=0)
            lab.trial(fill, SYNC, store=full, copies=copies)
            found = lab.medians([empty, full], lambda store: lab.trial(time_runs, SYNC, store=store))
        for method in ("pending", "resume"):
            title, fast, slow = f"`{method}` on {name}", found[empty][method], found[full][method]
            rows.append([title, f"{fast:.2f}", f"{slow:.2f}"])
            yield Goal(f"{title}, full / empty", slow / fast, "at most", 2)
    yield table(["Time, ms", "Empty", f"{copies:,} finished runs"], rows)


EXPERIMENT = Experiment("store", "A full store", [SYNC], run)
