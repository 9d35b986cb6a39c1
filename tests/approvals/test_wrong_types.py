"""An argument of the wrong type is named, and decides nothing."""

import pytest

from praval import errors
from praval.approvals import Approvals
from tests.approvals.test_approvals import Shop, paused
from tests.tools.test_tools import call, scripted

MISTAKES = {
    "the call for its id": (lambda runtime, waiting: runtime.approve(waiting), "not Intervention"),
    "no id": (lambda runtime, waiting: runtime.reject(None), "An id is text, not NoneType"),
    "a number for a run": (lambda runtime, waiting: runtime.resume(3), "An id is text, not int"),
    "the call for its run": (lambda runtime, waiting: runtime.pending(waiting), "the `run_id` of a run"),
    "a reviewer's number": (lambda runtime, waiting: runtime.approve(waiting.id, reviewer=7), "reviewer"),
    "a reason's number": (lambda runtime, waiting: runtime.reject(waiting.id, reason=7), "reason must be"),
    "an exception": (lambda runtime, waiting: runtime.settle(waiting.id, error=OSError()), "error must be"),
    "text for a flag": (lambda runtime, waiting: runtime.settle(waiting.id, run_again="false"), "True or"),
    "a number of days": (lambda runtime, waiting: runtime.prune(30), "must be a timedelta"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named_and_the_call_still_waits(store, mistake):
    [waiting] = paused(store, Shop().tools, call("refund", amount=1)).interventions
    make, words = MISTAKES[mistake]
    with pytest.raises(errors.InvalidRequestError, match=words):
        make(scripted(store=store), waiting)
    assert Approvals(store).pending() == [waiting]


@pytest.mark.parametrize("flag", ["accept_changed_tools", "accept_changed_hooks", "accept_changed_model"])
def test_the_text_false_accepts_no_change(store, flag):
    shop = Shop()
    [waiting] = paused(store, shop.tools, call("refund", amount=1)).interventions
    Approvals(store).approve(waiting.id)
    with pytest.raises(errors.InvalidRequestError, match=f"{flag} must be True or False, not str"):
        scripted("Done", store=store).resume(waiting.run_id, tools=shop.tools, **{flag: "false"})
    assert shop.log == []
