"""Ends or reopens a stored run that no process is advancing. All of this blocks, and needs no tools."""

from collections.abc import Iterable

from praval.errors import NotFoundError, RunBusyError
from praval.run import records
from praval.run.journal import ClaimedJournal
from praval.run.planning import cancellation, reopening
from praval.run.responses import dropping
from praval.store.location import StoreLocation
from praval.store.log import Claim, Claimer


def mark_lost_calls(store: StoreLocation, run_id: str, claim: Claim) -> None:
    """For a run whose process has died, write what that process would have written at a cancel."""
    ClaimedJournal(store, run_id, claim).close_blocking()


def give_up(store: StoreLocation, run_ids: Iterable[str]) -> None:
    """End inner runs that nobody will go on with, so that reviewers are no longer asked."""
    for run_id in run_ids:
        try:
            journal = ClaimedJournal(store, run_id, store.open().claim(run_id))
        except (NotFoundError, RunBusyError):
            continue  # It is another tenant's, or somebody is going on with it after all.
        state = journal.state
        is_open = state.phase != "finished" and state.failure is None
        journal.close_blocking([records.RunFailed("GivenUp")] if is_open else [])
        give_up(store, [inner for call in state.calls.values() for inner in call.inner_runs])


def mark_failed(store: StoreLocation, run_id: str, claimer: Claimer, error: str) -> None:
    """For a failure outside the run's own loop. Raises `NotFoundError` and `RunBusyError`."""
    journal = ClaimedJournal(store, run_id, store.open().claim(run_id, claimer))
    is_open = journal.state.phase != "finished" and journal.state.failure is None
    journal.close_blocking([records.RunFailed(error, may_pass=True)] if is_open else [])


def reopen(store: StoreLocation, run_id: str) -> None:
    """Make a failed run an open one, for its worker. Raises `NotFoundError` and `RunBusyError`."""
    journal = ClaimedJournal(store, run_id, store.open().claim(run_id))
    journal.close_blocking(reopening(journal.state))


def try_to_cancel(store: StoreLocation, run_id: str, claimer: Claimer) -> bool:
    """Gives `True` if it found the run finished. Raises `NotFoundError` and `RunBusyError`."""
    journal = ClaimedJournal(store, run_id, store.open().claim(run_id, claimer))
    has_finished = journal.state.phase == "finished"
    try:
        if not has_finished:
            _note_the_end(journal)
    finally:
        journal.close_blocking()
    return has_finished


def _note_the_end(journal: ClaimedJournal) -> None:
    journal.note_all(reopening(journal.state))
    journal.note_posts()
    journal.note_all(cancellation(journal.state))
    journal.note_all(dropping(journal.state))
    journal.note(records.RunFinished())
