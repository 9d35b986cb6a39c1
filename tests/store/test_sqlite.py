"""What is particular to a store in a SQLite file."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from praval.errors import StoreError
from praval.store.log import Write
from praval.store.opening import store_at
from tests.store.helpers import add, connect, ids, log_of, sql


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "odd ?#%20 é" / "runs.db")


def test_files_are_for_their_owner_only_and_just_one_is_left(runs, location):
    folder = Path(location).parent
    add(runs)
    claim = runs.claim("run")
    claim.append(Write(["2"]))
    modes = [(path.is_dir(), path.stat().st_mode & 0o777) for path in (folder, *folder.rglob("*"))]
    assert sorted(modes) == [(False, 0o600)] * 4 + [(True, 0o700)] * 2
    claim.release(tidy=True)
    assert [path.name for path in folder.rglob("*") if path.is_file()] == ["runs.db"]


def test_two_names_of_one_file_are_one_store(runs, location, tmp_path):
    add(runs)
    (tmp_path / "link.db").symlink_to(location)
    claim = runs.claim("run")
    assert store_at(str(tmp_path / "link.db")).abandoned() == []
    claim.release(tidy=True)


def test_a_store_that_was_deleted_starts_again(runs, location):
    add(runs)
    Path(location).unlink()
    assert runs.runs("open") == []
    add(runs, "new")
    assert ids(runs.runs("open")) == ["new"]


@pytest.mark.parametrize("name", ["notes.txt", "notes.txt/runs.db", "."])
def test_a_path_that_cannot_be_a_store_is_named(tmp_path, name):
    (tmp_path / "notes.txt").write_text("Not a database. " * 100)
    with pytest.raises(StoreError, match=tmp_path.name):
        store_at(str(tmp_path / name)).prepare()
    assert (tmp_path / "notes.txt").read_text() == "Not a database. " * 100


def test_a_writer_that_waits_holds_up_no_reader(runs, location):
    add(runs, "run", "call")
    with closing(connect(location)) as other, ThreadPoolExecutor(1) as threads:
        other.execute("BEGIN IMMEDIATE")
        adding = threads.submit(add, runs, "second")
        for _ in range(20):
            assert len(runs.waiting()) == 1
        assert not adding.done()
        other.execute("COMMIT")
        adding.result()


def test_another_programs_file_is_not_rebuilt(runs, location):
    sql(location, "CREATE TABLE theirs (note TEXT)")
    add(runs)
    assert log_of(runs) == ['"first"']
    assert (sql(location, "PRAGMA page_size"), sql(location, "PRAGMA journal_mode")) == (
        [(4096,)],
        [("delete",)],
    )
