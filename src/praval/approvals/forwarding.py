"""Give a runtime or an agent the methods of the `Approvals` that it holds."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from praval._forms import async_form
from praval.approvals.review import Approvals

P = ParamSpec("P")
T = TypeVar("T")


def _forwarded(method: Callable[Concatenate[Approvals, P], T]) -> Callable[Concatenate["HasApprovals", P], T]:
    @wraps(method)
    def forward(self: "HasApprovals", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return method(self.approvals, *args, **kwargs)

    return forward


class HasApprovals:
    """Each method passes its call on to `approvals`, and has the signature and the docstring that it has."""

    approvals: Approvals
    """The paused runs of this object's store."""

    pending = _forwarded(Approvals.pending)
    intervention = _forwarded(Approvals.intervention)
    resumable = _forwarded(Approvals.resumable)
    approve = _forwarded(Approvals.approve)
    reject = _forwarded(Approvals.reject)
    settle = _forwarded(Approvals.settle)
    prune = _forwarded(Approvals.prune)

    apending = async_form(pending)
    aintervention = async_form(intervention)
    aresumable = async_form(resumable)
    aapprove = async_form(approve)
    areject = async_form(reject)
    asettle = async_form(settle)
    aprune = async_form(prune)
