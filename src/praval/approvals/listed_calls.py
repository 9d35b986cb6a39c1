"""The calls of a store as they stand now: the store's listings, allowing for crashes and deadlines."""

import logging
from typing import Any, NamedTuple

from praval.models import Intervention
from praval.models.interventions import CallRecord
from praval.run.endings import mark_lost_calls
from praval.run.expiry import is_overdue, rejection_of
from praval.run.records import DecisionMade
from praval.run.state import advance_call
from praval.run.stored_form import DamagedRecord, intervention_in, object_in, relisting_of, text_of
from praval.store.location import StoreLocation
from praval.store.log import Listing, ListingChanged, RunName

log = logging.getLogger("praval")


class ListedCall(NamedTuple):
    call: Intervention
    takes_decisions: bool
    """The log of a run that has failed takes nothing until a resume opens it again."""


class WaitingCalls(NamedTuple):
    calls: list[Intervention]
    held_up: set[RunName]
    """The outermost runs that cannot go on, because a call waits or a record is damaged."""


def look_up(location: StoreLocation, call_id: str) -> ListedCall:
    """Raises `NotFoundError`. It first writes down what a crash or a deadline has made true of the call."""
    store = location.open()
    listing = store.listing(call_id)
    if listing.version.state == "started":
        _recover(location.for_tenant(listing.tenant), listing.run_id)
        listing = store.listing(call_id)
    call = _intervention(listing, {})
    is_open = listing.run_status == "open"
    if not is_overdue(call):
        return ListedCall(call, is_open)
    rejection = rejection_of(call)
    if not is_open:
        return ListedCall(advance_call(call, rejection), is_open)
    # It is stored before it is shown, or an approval that is on its way could still undo what we said.
    try:
        return ListedCall(store_decision(location, call, rejection), is_open)
    except ListingChanged:
        return look_up(location, call_id)


def store_decision(location: StoreLocation, call: Intervention, record: DecisionMade) -> Intervention:
    """Gives the call as decided. Raises `ListingChanged` if somebody else has moved it."""
    decided = advance_call(call, record)
    # What belongs to the run is stored with the run, and not again with each of its calls.
    bare = CallRecord.model_construct(**{name: getattr(decided, name) for name in CallRecord.model_fields})
    relisting = relisting_of(bare, replacing=call)
    location.for_tenant(call.tenant).open().decide(text_of(record), relisting)
    return decided


def waiting_calls(location: StoreLocation, run_id: str | None, *, with_metadata: bool) -> WaitingCalls:
    held_up = _recover(location, run_id)
    calls = []
    parsed_metadata: dict[RunName, dict[str, Any]] = {}
    for listing in location.open().waiting(run_id, with_metadata=with_metadata):
        try:
            call = _intervention(listing, parsed_metadata)
        except DamagedRecord as error:
            log.warning("%s It is left out of this list.", error)
        else:
            is_retried_unasked = call.state == "unknown" and call.idempotent
            if is_retried_unasked or is_overdue(call):
                continue
            calls.append(call)
        held_up.add(listing.run.outermost)
    return WaitingCalls(calls, held_up)


def _intervention(listing: Listing, parsed_metadata: dict[RunName, dict[str, Any]]) -> Intervention:
    """The calls of one run share its metadata, which may be large."""
    call = intervention_in(listing)
    if listing.tenant is not None:
        call.tenant = listing.tenant
    if listing.outer is not None:
        call.outer_run_id = listing.outer
    if listing.metadata is not None:
        run = listing.run
        if run not in parsed_metadata:
            parsed_metadata[run] = object_in(run.id, listing.metadata)
        call.metadata = parsed_metadata[run]
    return call


def _recover(location: StoreLocation, run_id: str | None) -> set[RunName]:
    """Mark as unknown the calls that dead processes left running. Gives the runs that damage holds up."""
    held_up = set()
    for run in location.open().abandoned(run_id):
        own_location = location.for_tenant(run.tenant)
        claim = own_location.open().claim_abandoned(run.id)
        if claim is None:
            continue  # Somebody else has been faster.
        try:
            mark_lost_calls(own_location, run.id, claim)
        except DamagedRecord as error:
            log.warning("%s", error)
            held_up.add(run.outermost)
    return held_up
