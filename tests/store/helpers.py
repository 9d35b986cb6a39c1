"""What the tests of the store share: short ways to write, raw SQL, and other processes."""

import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from praval.store.log import Listing, Relisting, Version, Write

ROOT = Path(__file__).parents[2]
PENDING = Version("pending", 0)
READY = Version("ready", 1)


def relisting(call_id, version=PENDING, replaces=None, run_id="run"):
    return Relisting(Listing(call_id, run_id, version, f'"{call_id} is {version.state}"'), replaces)


def add(store, run_id="run", *call_ids, status=None, outer=None):
    listed = [relisting(call_id, run_id=run_id) for call_id in call_ids]
    store.add(run_id, f'"request of {run_id}"', Write(['"first"'], listed, status), outer)


def ids(named):
    return [each.id for each in named]


def log_of(store, run_id="run"):
    claim = store.claim(run_id)
    try:
        return claim.read()
    finally:
        claim.release(tidy=True)


def is_postgres(location):
    return location.startswith("postgres")


def connect(location):
    if is_postgres(location):
        import psycopg

        return psycopg.connect(location, autocommit=True)
    Path(location).parent.mkdir(exist_ok=True)
    return sqlite3.connect(location, isolation_level=None)


def sql(location, statement, *values):
    """Run a statement behind the store's back, and give its rows."""
    if is_postgres(location):
        statement = statement.replace("?", "%s")
    with closing(connect(location)) as connection:
        cursor = connection.execute(statement, values)
        return cursor.fetchall() if cursor.description else []


@contextmanager
def process(location, code, *options):
    """Another process, whose code has `store`, and `wait()` to wait for a line. It is killed at the end."""
    start = (
        "import os, sys\n"
        "from praval.store.log import *\n"
        "from praval.store.opening import store_at\n"
        "store = store_at(sys.argv[1])\n"
        "wait = sys.stdin.readline\n"
    )
    command = [sys.executable, "-u", *options, "-c", start + code, location]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, cwd=ROOT) as child:
        try:
            yield child
        finally:
            child.kill()


def hear(child):
    line = child.stdout.readline()
    assert line, child.stderr.read()
    return line.strip()


def tell(child):
    print(file=child.stdin, flush=True)


def load(location, fixture):
    """Put a dump of format 1 in place of whatever is there, set up as the release would have it."""
    script = (ROOT / "tests" / "fixtures" / fixture).read_text()
    if is_postgres(location):
        for (table,) in sql(location, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"):
            sql(location, f"DROP TABLE {table}")
        with closing(connect(location)) as connection:
            connection.execute(script)
        return
    for ending in ("", "-wal", "-shm", "-journal"):
        Path(location + ending).unlink(missing_ok=True)
    with closing(connect(location)) as connection:
        connection.executescript(f"PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; {script}")


def written():
    """The bytes that this process has written to files."""
    return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])
