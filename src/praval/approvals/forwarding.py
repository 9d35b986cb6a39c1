"""Give a runtime or an agent the methods of the `Approvals` that it holds."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from praval.approvals.review import Approvals
from praval.run.nesting import current_outer_call, inherited_store

P = ParamSpec("P")
T = TypeVar("T")


def _approvals_for(holder: "HasApprovals", args: tuple[object, ...]) -> Approvals:
    """A tool may ask about a run that it has begun, which is in the outer run's store."""
    outer = current_outer_call()
    if outer is not None and args and outer.has_paused_for(args[0]):
        return Approvals.at(inherited_store(holder.approvals.location))
    return holder.approvals


def _forwarded(method: Callable[Concatenate[Approvals, P], T]) -> Callable[Concatenate["HasApprovals", P], T]:
    @wraps(method)
    def forward(self: "HasApprovals", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return method(_approvals_for(self, args), *args, **kwargs)

    return forward


def _forwarded_async(
    method: Callable[Concatenate[Approvals, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["HasApprovals", P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def forward(self: "HasApprovals", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await method(_approvals_for(self, args), *args, **kwargs)

    return forward


class HasApprovals:
    """Each method passes its call on to `approvals`, and has the signature and the docstring that it has."""

    approvals: Approvals
    """The paused runs of this object's store."""

    pending = _forwarded(Approvals.pending)
    intervention = _forwarded(Approvals.intervention)
    resumable = _forwarded(Approvals.resumable)
    failed = _forwarded(Approvals.failed)
    approve = _forwarded(Approvals.approve)
    reject = _forwarded(Approvals.reject)
    settle = _forwarded(Approvals.settle)
    prune = _forwarded(Approvals.prune)

    apending = _forwarded_async(Approvals.apending)
    aintervention = _forwarded_async(Approvals.aintervention)
    aresumable = _forwarded_async(Approvals.aresumable)
    afailed = _forwarded_async(Approvals.afailed)
    aapprove = _forwarded_async(Approvals.aapprove)
    areject = _forwarded_async(Approvals.areject)
    asettle = _forwarded_async(Approvals.asettle)
    aprune = _forwarded_async(Approvals.aprune)
