"""Sends a message, a cancel or a retry to a stored run, by way of its log."""

import time
from contextlib import suppress

import anyio

from praval.errors import InvalidRequestError, RunBusyError, RunEndedError
from praval.run.endings import reopen, try_to_cancel
from praval.run.inbox import Sendable, user_message
from praval.run.line import waits_for_its_reader
from praval.run.records import CancelPosted, MessagePosted
from praval.run.stored_form import text_of
from praval.store.location import StoreLocation
from praval.store.log import Claimer, ListingChanged
from praval.store.view import not_found

_LOOK_SECONDS = 0.05
_PATIENCE_SECONDS = 5
"""How long an owner gets to let go of a run: before a retry, or beyond its tools' grace at a cancel."""


def post_message(location: StoreLocation, run_id: str, message: Sendable) -> None:
    """It blocks."""
    try:
        location.open().post(run_id, text_of(MessagePosted(user_message(message))))
    except ListingChanged:
        raise RunEndedError(
            f"The run {run_id} has finished or failed, so the message was not sent. Give it to the next turn."
        ) from None


def make_due_again(location: StoreLocation, run_id: str, queue: str | None = None) -> None:
    """For a worker's run, which is reopened if it has failed. It must be of the `queue`, if given."""
    store = location.open()
    run = store.listed_run(run_id)
    if run is None:
        raise not_found("run", run_id)
    if run.worker is None:
        raise InvalidRequestError(
            f"No worker has started the run {run_id}. Make the same call again, or resume it."
        )
    if queue not in (None, run.worker):
        raise InvalidRequestError(
            f"A worker of another name has started the run {run_id}. Use another run_id."
        )
    if run.row.status == "failed":
        _reopen_once_free(location, run_id)
    if run.row.status != "finished":
        store.schedule.wake(run.row.number)


def _reopen_once_free(location: StoreLocation, run_id: str) -> None:
    """A run shows as failed a moment before its owner lets go of it."""
    give_up_at = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            reopen(location, run_id)
            return
        except RunBusyError:
            run = location.open().listed_run(run_id)
            if run is None or run.row.status != "failed":
                return  # Somebody else is going on with it.
            if time.monotonic() > give_up_at:
                raise


async def cancel_run(location: StoreLocation, run_id: str, grace: float) -> None:
    """The run's owner ends it. One that has no owner, or that pauses just now, is ended from here."""
    with suppress(ListingChanged):  # It has finished, or it has failed and so has no owner to tell.
        await location.call(lambda: location.open().post(run_id, text_of(CancelPosted(grace))))
    with anyio.move_on_after(grace + _PATIENCE_SECONDS):
        while True:
            try:
                if await location.call(try_to_cancel, location, run_id, Claimer(waits=False)):
                    return
            except RunBusyError:
                if waits_for_its_reader((location.key, run_id)):
                    return
            await anyio.sleep(_LOOK_SECONDS)
    raise RunBusyError(
        f"The cancel of {run_id} is stored, but the process that has the run has not answered. The run ends "
        "when that process wakes, or when another takes it over."
    )
