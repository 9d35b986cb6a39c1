"""What a reviewer can do: read the calls that wait, and add a decision to a run's log."""

import logging
import os
import time
from collections.abc import Callable, Coroutine
from datetime import timedelta
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from praval._forms import async_form
from praval._json import mend
from praval.approvals.reviewer_input import checked_edit, result_text, reviewer_name
from praval.errors import AlreadyDecidedError, InvalidRequestError, StoreError
from praval.models import Decision, Intervention
from praval.run.journal import mark_lost_calls
from praval.run.moves import CALL_MOVES, WAITS_FOR_A_PERSON
from praval.run.records import DecisionMade
from praval.run.state import advance_call
from praval.run.stored_form import DamagedRecord, intervention_in, relisting_of, text_of
from praval.run.stored_request import StoredRequest
from praval.store.location import StoreLocation
from praval.store.log import ListingChanged

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger("praval")


def _async_form(
    method: Callable[Concatenate["Approvals", P], T],
) -> Callable[Concatenate["Approvals", P], Coroutine[Any, Any, T]]:
    """`async_form`, in one of the few threads that the store is given."""
    threaded = async_form(method)

    @wraps(threaded)
    async def in_a_slot(self: "Approvals", /, *args: P.args, **kwargs: P.kwargs) -> T:
        async with self.location.thread_slot():
            return await threaded(self, *args, **kwargs)

    return in_a_slot


class Approvals:
    """The paused runs of a store, for a program that has no model. Each method has an async form.

    A `ModelRuntime` and an `Agent` have all of these methods too. Any of them raises `StoreError` if the
    store cannot be used.

    Args:
        store: The path of a SQLite file, or a `postgresql://` URL. The default is `PRAVAL_STORE`, or else
            a file in the user's data folder.

    Example:
        approvals = Approvals("runs.db")
        for call in approvals.pending():
            approvals.approve(call.id, reviewer="support")
    """

    def __init__(self, store: str | os.PathLike[str] | None = None, *, tenant: str | None = None) -> None:
        self.location = StoreLocation(store, tenant)

    @classmethod
    def at(cls, location: StoreLocation) -> "Approvals":
        """The approvals of a location that is settled already. This is for Praval's own use."""
        approvals = cls.__new__(cls)
        approvals.location = location
        return approvals

    def pending(self, run_id: str | None = None) -> list[Intervention]:
        """List the calls that wait for a person.

        If a process has died while it ran a call, this first records that the outcome is unknown.

        Args:
            run_id: Only this run's calls are listed. By default, those of every run are.

        Returns:
            Oldest first, the calls in state `pending`, to approve or reject, and those in state `unknown`,
            to settle.

        Example:
            for call in runtime.pending():
                print(call.id, call.tool_call.name, call.validated_arguments)
        """
        waiting, _ = self._waiting(run_id)
        return waiting

    def intervention(self, id: str) -> Intervention:
        """Look up a call that waits or has waited for a person.

        Args:
            id: The `id` of the intervention.

        Returns:
            The call in its present state, with its `decisions` and, once it has one, its `result`.

        Raises:
            NotFoundError: The store has no such call.

        Example:
            assert runtime.intervention(call.id).state == "done"
        """
        store = self.location.open()
        call = intervention_in(store.listing(id))
        if call.state == "started":
            self._recover(call.run_id)
            call = intervention_in(store.listing(id))
        return call

    def resumable(self) -> list[str]:
        """List the runs that are ready to go on.

        Returns:
            Oldest first, the ids of the runs that have neither finished nor failed, and that wait for
            nobody. A run that is being resumed right now is among them.

        Example:
            for run_id in runtime.resumable():
                runtime.resume(run_id, tools=[refund])
        """
        waiting, damaged = self._waiting(None)
        held_up = {call.run_id for call in waiting} | damaged
        return [run_id for run_id in self.location.open().runs("open") if run_id not in held_up]

    def failed(self) -> list[str]:
        """List the runs that cannot go on with the settings that they have.

        Returns:
            Oldest first, the ids of the runs that a resume has marked as failed.

        Example:
            for run_id in runtime.failed():
                runtime.resume(run_id, tools=[refund], max_tool_rounds=50)
        """
        return self.location.open().runs("failed")

    def approve(
        self, id: str, *, arguments: dict[str, Any] | None = None, reviewer: str | None = None
    ) -> Intervention:
        """Let a pending call run when its run is resumed.

        Args:
            id: The `id` of the intervention.
            arguments: What the tool gets in place of the model's arguments. The model is told of the edit.
            reviewer: Who decides. The default is the name of the operating system's user.

        Returns:
            The call, which is now `ready`.

        Raises:
            InvalidRequestError: The `arguments` do not fit the tool's schema. The call stays pending.
            AlreadyDecidedError: Somebody has decided the call already.
            NotFoundError: The store has no such call.

        Example:
            runtime.approve(call.id, arguments={"order": "B7", "amount": 5}, reviewer="support")
        """
        if arguments is not None:
            call = self.intervention(id)
            request = StoredRequest(call.run_id, self.location.open().request_of(call.run_id))
            name = call.tool_call.name
            arguments = checked_edit(arguments, name, request.parameters_of(name))
        return self._decide(
            id, Decision(action="approve", reviewer=reviewer_name(reviewer), arguments=arguments)
        )

    def reject(self, id: str, *, reason: str | None = None, reviewer: str | None = None) -> Intervention:
        """Keep a pending call from running. When its run is resumed, the model is told so.

        Args:
            id: The `id` of the intervention.
            reason: Words for the model.
            reviewer: Who decides. The default is the name of the operating system's user.

        Returns:
            The call, which is now `done`.

        Raises:
            AlreadyDecidedError: Somebody has decided the call already.
            NotFoundError: The store has no such call.

        Example:
            runtime.reject(call.id, reason="That order was refunded last week.")
        """
        reason = mend(reason)
        decision = Decision(action="reject", reviewer=reviewer_name(reviewer), reason=reason)
        told = f"A reviewer rejected this call, so it did not run. {reason or ''}".strip()
        return self._decide(id, decision, told, is_error=True)

    def settle(
        self,
        id: str,
        *,
        result: Any = None,
        error: str | None = None,
        run_again: bool = False,
        reviewer: str | None = None,
    ) -> Intervention:
        """Say what became of a call whose outcome is unknown. Give one of `result`, `error` and `run_again`.

        Args:
            id: The `id` of the intervention.
            result: The call took effect, and the model is told this. It is text, or a value that JSON holds.
            error: The call failed, and the model is told this.
            run_again: The call never took effect, so the next resume runs it.
            reviewer: Who decides. The default is the name of the operating system's user.

        Returns:
            The call, which is now `done`, or `ready` after `run_again`.

        Raises:
            InvalidRequestError: None or several of the three were given.
            AlreadyDecidedError: Somebody has settled the call already.
            NotFoundError: The store has no such call.

        Example:
            runtime.settle(call.id, result="Refunded 5.")
        """
        given = [result is not None, error is not None, bool(run_again)]
        if given.count(True) != 1:
            raise InvalidRequestError("Settle with exactly one of result, error and run_again.")
        name = reviewer_name(reviewer)
        if run_again:
            return self._decide(id, Decision(action="run_again", reviewer=name))
        told = result_text(result) if error is None else mend(error)
        return self._decide(id, Decision(action="settle", reviewer=name), told, is_error=error is not None)

    def prune(self, older_than: timedelta = timedelta(days=30)) -> int:
        """Delete old runs that have finished or failed. A run that can still go on is never deleted.

        Args:
            older_than: How long ago a run must have ended.

        Returns:
            The number of runs that were deleted.

        Example:
            runtime.prune(timedelta(days=7))
        """
        return self.location.open().prune(time.time() - older_than.total_seconds())

    apending = _async_form(pending)
    aintervention = _async_form(intervention)
    aresumable = _async_form(resumable)
    afailed = _async_form(failed)
    aapprove = _async_form(approve)
    areject = _async_form(reject)
    asettle = _async_form(settle)
    aprune = _async_form(prune)

    def _decide(
        self, id: str, decision: Decision, told: str | None = None, *, is_error: bool = False
    ) -> Intervention:
        """Of any number of people who decide at once, one succeeds. The model is `told` a call's result."""
        while True:
            call = self.intervention(id)
            if decision.action not in CALL_MOVES[call.state]:
                raise _wrong_state(call)
            result = None if told is None else call.answer(told, is_error=is_error)
            record = DecisionMade(call.id, decision, result)
            decided = advance_call(call, record)
            try:
                self.location.open().decide(text_of(record), relisting_of(decided, replacing=call))
            except ListingChanged:
                continue  # The next look says who was faster.
            return decided

    def _waiting(self, run_id: str | None) -> tuple[list[Intervention], set[str]]:
        """The calls that wait for a person, and the ids of the runs that cannot be read."""
        damaged = self._recover(run_id)
        waiting = []
        for listing in self.location.open().waiting(run_id):
            try:
                call = intervention_in(listing)
            except DamagedRecord as error:
                log.warning("%s It is left out of this list.", error)
                damaged.add(listing.run_id)
                continue
            is_retried_unasked = call.state == "unknown" and call.idempotent
            if not is_retried_unasked:
                waiting.append(call)
        return waiting, damaged

    def _recover(self, run_id: str | None) -> set[str]:
        """Mark as unknown the calls that dead processes left running. Gives the runs that cannot be read."""
        store = self.location.open()
        damaged = set()
        for abandoned in store.abandoned(run_id):
            claim = store.claim_abandoned(abandoned)
            if claim is None:
                continue  # Somebody else has been faster.
            try:
                mark_lost_calls(self.location, abandoned, claim)
            except DamagedRecord as error:
                log.warning("%s", error)
                damaged.add(abandoned)
        return damaged


def _wrong_state(call: Intervention) -> StoreError:
    if call.state in WAITS_FOR_A_PERSON:
        if call.state == "pending":
            return StoreError(f"{call.id} is pending, not unknown; approve or reject it instead.")
        return StoreError(f"{call.id} is unknown, not pending; settle it instead.")
    if call.state == "started":
        return AlreadyDecidedError(f"{call.id} is running now, so there is nothing to decide.")
    if not call.decisions:
        return AlreadyDecidedError(f"{call.id} needs no further decision.")
    last = call.decisions[-1]
    return AlreadyDecidedError(
        f"{call.id} needs no further decision: {last.action}, by {last.reviewer} at "
        f"{last.at:%Y-%m-%d %H:%M:%S} UTC."
    )
