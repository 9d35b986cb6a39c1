"""The legal moves of a submission. Each is in the store before whatever it allows is done.

    planned ---- send ----> sending ---- find ----> running ---- collect ----> collected
       |    <--- refuse ----   |
       | abandon               | rule out
       +------> dropped <------+

Only `sending` is in doubt after a kill. Its rows are not submitted again until the batch has been ruled out.
"""

from typing import Literal

from praval.models.map_job import SubmissionState
from praval.run.moves import IllegalMove

SubmissionMove = Literal[
    "stage", "send", "abandon", "refuse", "find", "rule_out", "poll", "collect", "give_up"
]

SUBMISSION_MOVES: dict[SubmissionState, dict[SubmissionMove, SubmissionState]] = {
    "planned": {
        "stage": "planned",
        "send": "sending",
        "abandon": "dropped",
    },
    "sending": {
        "refuse": "planned",
        "find": "running",  # By the reply, by a search, or by a person.
        "rule_out": "dropped",
    },
    "running": {
        "poll": "running",
        "collect": "collected",
        "give_up": "collected",  # The provider has lost or removed it, and a person has said to go on.
    },
    "collected": {},
    "dropped": {},
}


def state_after(state: SubmissionState, move: SubmissionMove) -> SubmissionState:
    try:
        return SUBMISSION_MOVES[state][move]
    except KeyError:
        raise IllegalMove(f"A submission that is {state} has no move {move!r}.") from None
