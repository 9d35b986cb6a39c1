"""What a reviewer can do: read the calls that wait, and add a decision to a run's log."""

import os
import time
from collections.abc import Callable, Coroutine
from datetime import timedelta
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from praval._forms import async_form
from praval._json import mend
from praval.approvals.listed_calls import look_up, store_decision, waiting_calls
from praval.approvals.reviewer_input import checked_edit, result_text, reviewer_name
from praval.errors import AlreadyDecidedError, InvalidRequestError, StoreError
from praval.models import Decision, Intervention
from praval.models.plain_arguments import require_flag, require_text_or_none
from praval.run.endings import give_up
from praval.run.expiry import has_timed_out
from praval.run.moves import CALL_MOVES, WAITS_FOR_A_PERSON
from praval.run.records import DecisionMade
from praval.run.stored_request import StoredRequest
from praval.store.location import StoreLocation, location_for
from praval.store.log import ListingChanged

P = ParamSpec("P")
T = TypeVar("T")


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

    A `ModelRuntime` and an `Agent` have these methods too, apart from `tenants`. Any of them raises
    `StoreError` if the store cannot be used.

    Args:
        store: The path of a SQLite file, or a `postgresql://` URL. The default is `PRAVAL_STORE`, or else
            a file in the user's data folder.
        tenant: Only this tenant's runs are seen. By default, only those that have no tenant are.
        all_tenants: Every run is seen, whatever its tenant. This is for operators.

    Raises:
        ConfigurationError: `tenant` is not a valid name, or comes together with `all_tenants`.

    Example:
        ```python
        approvals = Approvals("runs.db")
        for call in approvals.pending():
            approvals.approve(call.id, reviewer="support")
        ```
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        *,
        tenant: str | None = None,
        all_tenants: bool = False,
    ) -> None:
        self.location = location_for(store, tenant, all_tenants)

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
            run_id: Only the calls of this run, and of the runs inside its tools, are listed. By default,
                those of every run are.

        Returns:
            Oldest first, the calls in state `pending`, to approve or reject, and those in state `unknown`,
            to settle. A call whose `expires_at` has passed counts as rejected, and is left out.

        Example:
            ```python
            for call in runtime.pending():
                print(call.id, call.tool_call.name, call.validated_arguments)
            ```
        """
        return waiting_calls(self.location, run_id, with_metadata=True).calls

    def intervention(self, id: str) -> Intervention:
        """Look up a call that waits or has waited for a person.

        Args:
            id: The `id` of the intervention.

        Returns:
            The call in its present state, with its `decisions` and, once it has one, its `result`.

        Raises:
            NotFoundError: The store has no such call.

        Example:
            ```python
            assert runtime.intervention(call.id).state == "done"
            ```
        """
        return look_up(self.location, id).call

    def resumable(self) -> list[str]:
        """List the runs that are ready to go on.

        Returns:
            Oldest first, the ids of the runs that have neither finished nor failed, and that wait for
            nobody. A run that is being resumed right now is among them. One that began inside a tool is
            not, since it goes on with its outer run.

        Example:
            ```python
            for run_id in runtime.resumable():
                runtime.resume(run_id, tools=[refund])
            ```
        """
        # The runs are read first, or one that pauses in between would seem to wait for nobody.
        runs = self.location.open().runs("open")
        held_up = waiting_calls(self.location, None, with_metadata=False).held_up
        return [run.id for run in runs if run not in held_up]

    def failed(self) -> list[str]:
        """List the runs that cannot go on with the settings that they have.

        Returns:
            Oldest first, the ids of the runs that a resume has marked as failed.

        Example:
            ```python
            for run_id in runtime.failed():
                runtime.resume(run_id, tools=[refund], max_tool_rounds=50)
            ```
        """
        return [run.id for run in self.location.open().runs("failed")]

    def tenants(self) -> list[str | None]:
        """List the tenants that have unfinished runs. Without `all_tenants`, that is at most one's own.

        Returns:
            Their names in order, after `None` if there are such runs without a tenant.

        Example:
            ```python
            for tenant in Approvals("runs.db", all_tenants=True).tenants():
                print(tenant, Approvals("runs.db", tenant=tenant).resumable())
            ```
        """
        return self.location.open().tenants()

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
            AlreadyDecidedError: Somebody has decided the call already, or its time has run out.
            NotFoundError: The store has no such call.

        Example:
            ```python
            runtime.approve(call.id, arguments={"order": "B7", "amount": 5}, reviewer="support")
            ```
        """
        if arguments is not None:
            call = self.intervention(id)
            store = self.location.for_tenant(call.tenant).open()
            request = StoredRequest(call.run_id, store.request_of(call.run_id))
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
            AlreadyDecidedError: Somebody has decided the call already, or its time has run out.
            NotFoundError: The store has no such call.

        Example:
            ```python
            runtime.reject(call.id, reason="That order was refunded last week.")
            ```
        """
        require_text_or_none("reason", reason)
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
            ```python
            runtime.settle(call.id, result="Refunded 5.")
            ```
        """
        require_text_or_none("error", error)
        require_flag("run_again", run_again)
        given = [result is not None, error is not None, bool(run_again)]
        if given.count(True) != 1:
            raise InvalidRequestError("Settle with exactly one of result, error and run_again.")
        name = reviewer_name(reviewer)
        if run_again:
            return self._decide(id, Decision(action="run_again", reviewer=name))
        told = result_text(result) if error is None else mend(error)
        call = self._decide(id, Decision(action="settle", reviewer=name), told, is_error=error is not None)
        if call.inner_runs:
            give_up(self.location.for_tenant(call.tenant), call.inner_runs)
        return call

    def prune(self, older_than: timedelta = timedelta(days=30)) -> int:
        """Delete old runs that have finished or failed. A run that can still go on is never deleted.

        The results of old map jobs that are complete or cancelled go too.

        Args:
            older_than: How long ago a run must have ended.

        Returns:
            The number of runs that were deleted, with those that began inside their tools.

        Example:
            ```python
            runtime.prune(timedelta(days=7))
            ```
        """
        if not isinstance(older_than, timedelta):
            raise InvalidRequestError(
                f"older_than must be a timedelta, not {type(older_than).__name__}. Pass timedelta(days=...)."
            )
        return self.location.open().prune(time.time() - older_than.total_seconds())

    apending = _async_form(pending)
    aintervention = _async_form(intervention)
    aresumable = _async_form(resumable)
    afailed = _async_form(failed)
    atenants = _async_form(tenants)
    aapprove = _async_form(approve)
    areject = _async_form(reject)
    asettle = _async_form(settle)
    aprune = _async_form(prune)

    def _decide(
        self, id: str, decision: Decision, told: str | None = None, *, is_error: bool = False
    ) -> Intervention:
        """Of any number of people who decide at once, one succeeds. The model is `told` a call's result."""
        while True:
            call, takes_decisions = look_up(self.location, id)
            if decision.action not in CALL_MOVES[call.state]:
                raise _wrong_state(call)
            if not takes_decisions:
                raise StoreError(
                    f"The run {call.run_id} has ended. If it failed, resume it, and then decide."
                )
            result = None if told is None else call.answer(told, is_error=is_error)
            try:
                return store_decision(self.location, call, DecisionMade(call.id, decision, result))
            except ListingChanged:
                continue  # The next look says who was faster.


def _wrong_state(call: Intervention) -> StoreError:
    if call.state in WAITS_FOR_A_PERSON:
        if call.state == "pending":
            return StoreError(f"{call.id} is pending, not unknown; approve or reject it instead.")
        if call.inner_runs:
            return StoreError(
                f"{call.id} is unknown, not pending: a run inside {call.tool_call.name} has paused, and that "
                "tool is not idempotent. Settle it with run_again=True, or with a result."
            )
        return StoreError(f"{call.id} started and its outcome is unknown, so settle it instead.")
    if call.state == "started":
        return AlreadyDecidedError(f"{call.id} is running now, so there is nothing to decide.")
    if not call.decisions:
        return AlreadyDecidedError(f"{call.id} needs no further decision.")
    last = call.decisions[-1]
    if has_timed_out(call):
        return AlreadyDecidedError(
            f"{call.id} was rejected at {last.at:%Y-%m-%d %H:%M:%S} UTC, since nobody approved it in time."
        )
    return AlreadyDecidedError(
        f"{call.id} needs no further decision: {last.action}, by {last.reviewer} at "
        f"{last.at:%Y-%m-%d %H:%M:%S} UTC."
    )
