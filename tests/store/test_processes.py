"""Claims among real processes, which die, freeze, fork and exit."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from praval.errors import RunBusyError
from praval.store.log import Write
from praval.store.opening import store_at
from tests.store.helpers import PENDING, READY, add, hear, ids, is_postgres, log_of, process, relisting, tell
from tests.support.server import wait_until

pytestmark = pytest.mark.slow

HOLD = "claim = store.claim('run'); claim.append(Write(['2'])); print('claimed'); wait()\n"


def test_a_frozen_owner_keeps_its_claim_and_blocks_nobody(runs, location):
    add(runs, "run", "call")
    with process(location, HOLD + "claim.append(Write(['4'])); print('wrote'); wait()") as owner:
        hear(owner)
        owner.send_signal(signal.SIGSTOP)
        with pytest.raises(RunBusyError):
            runs.claim("run")
        assert (runs.abandoned(), runs.claim_abandoned("run")) == ([], None)
        runs.decide("3", relisting("call", READY, PENDING))
        add(runs, "other")
        assert log_of(runs, "other") == ['"first"']
        owner.send_signal(signal.SIGCONT)
        tell(owner)
        hear(owner)

    assert ids(runs.abandoned()) == ["run"]
    assert log_of(runs) == ['"first"', "2", "3", "4"]
    assert runs.abandoned() == []
    if not is_postgres(location):
        assert list(Path(f"{location}-locks").iterdir()) == []


def test_a_dropped_claim_is_free_for_other_processes(runs, location):
    add(runs)
    add(runs, "other")
    code = "other = store.claim('other'); store.claim('run'); print('dropped'); wait()"
    with process(location, code) as owner:
        hear(owner)
        assert wait_until(lambda: ids(runs.abandoned()) == ["run"], 10)


def test_a_forked_child_neither_uses_nor_prolongs_its_parents_claim(runs, location):
    add(runs)
    code = """
from praval.errors import RunBusyError
claim = store.claim('run')
claim.append(Write(['2']))
if os.fork() == 0:
    for use in (lambda: claim.append(Write(['child'])), lambda: store.claim('run')):
        try:
            use()
        except RunBusyError:
            print('busy')
    claim.release(tidy=True)
    sys.exit()
os.wait()
claim.append(Write(['3']))
if os.fork() == 0:
    store.add('of-child', '{}', Write(['1']))
    own = store.claim('of-child')
    print('forked')
    wait()
    own.append(Write(['2']))
    own.release(tidy=True)
    print('wrote')
    sys.exit()
os.wait()
"""
    with process(location, code, "-W", "error", "-W", "ignore::DeprecationWarning") as parent:
        assert [hear(parent) for _ in range(3)] == ["busy", "busy", "forked"]
        assert runs.abandoned() == []
        parent.kill()
        parent.wait()
        assert ids(runs.abandoned()) == ["run"]
        assert log_of(runs) == ['"first"', "2", "3"]
        tell(parent)
        assert (hear(parent), parent.stderr.read()) == ("wrote", "")
    assert log_of(runs, "of-child") == ["1", "2"]


@pytest.mark.parametrize(
    "code",
    [
        "claim = store.claim('run')",
        "import atexit; atexit.register(lambda: claim.release(tidy=False)); claim = store.claim('run')",
        "import atexit; atexit.register(lambda: store.claim('run').release(tidy=False))",
    ],
    ids=["claimed", "released at exit", "first used at exit"],
)
def test_exit_is_silent(runs, location, code):
    add(runs)
    with process(location, code, "-W", "error") as child:
        assert (child.wait(60), child.stderr.read()) == (0, "")
    assert ids(runs.abandoned()) == ["run"]


def test_processes_that_create_the_store_and_take_turns_with_a_run_lose_nothing(runs, location):
    code = """
from contextlib import suppress
from praval.errors import RunBusyError, StoreError
print('ready'); wait()
store.prepare()
with suppress(StoreError):
    store.add('run', '{}', Write(['0']))
turns = 0
while turns < 10:
    with suppress(RunBusyError):
        claim = store.claim('run')
        claim.append(Write([str(len(claim.read()))]))
        claim.release(tidy=True)
        turns += 1
print('done')
"""
    with process(location, code) as first, process(location, code) as second:
        for step in (hear, tell, hear):
            step(first)
            step(second)
    assert log_of(runs) == [str(n) for n in range(21)]


def test_prune_spares_a_failed_run_until_its_owner_dies(runs, location):
    add(runs, status="failed")
    with process(location, HOLD) as owner:
        hear(owner)
        assert runs.prune(time.time()) == 0
    assert runs.prune(time.time()) == 1


def test_no_database_library_is_loaded_before_its_first_use():
    code = (
        "import sys; from praval.store.opening import store_at\n"
        "store_at('runs.db').close(); store_at('postgresql://127.0.0.1/runs').close()\n"
        "print(sorted({'sqlite3', 'filelock', 'psycopg', 'psycopg_pool'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_an_owner_that_lost_its_lock_file_is_fenced_off(tmp_path):
    location = str(tmp_path / "runs.db")
    add(runs := store_at(location))
    stale = runs.claim("run")
    [lock] = Path(f"{location}-locks").iterdir()
    os.remove(lock)
    claim = runs.claim("run")
    with pytest.raises(RunBusyError, match="taken over"):
        stale.append(Write(["stale"]))
    stale.release(tidy=False)
    assert (runs.abandoned(), claim.read()) == ([], ['"first"'])
    claim.release(tidy=True)
