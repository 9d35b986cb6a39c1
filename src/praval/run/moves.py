"""The legal moves of a run and of a call. A record that these tables lack is refused by the fold.

A run:                                    A call:

    asking <-------------------+              pending ---- reject ----------------+
      | ModelAnswered          |                 | approve                        |
      v                        |                 v                                v
    answered --- Reasked ------+               ready -- start --> started ----> done
      |   | RoundOpened        |                 ^                   | lose       ^
      |   v                    |                 |                   v            |
      | calling -- RoundEnded -+                 +-- run again -- unknown -- settle
      v   v
    finished

A pause is no phase of its own. It is a round in which nothing can run until a person decides.
"""

from typing import Literal

from praval.models.interventions import CallState
from praval.run import records

Phase = Literal["asking", "answered", "calling", "finished"]


class IllegalMove(Exception):
    """A record cannot follow those before it. In a stored log that means damage, and otherwise our bug."""


def _staying_in(phase: Phase) -> dict[type, Phase]:
    """The records that any unfinished phase takes, and that leave the run in it."""
    return {
        records.AttemptsAdded: phase,
        records.KeysChanged: phase,
        records.DestinationChanged: phase,
        records.SpanChanged: phase,
        records.RunImported: phase,
        records.RunFailed: phase,
        records.RunReopened: phase,
    }


RUN_MOVES: dict[Phase, dict[type, Phase]] = {
    "asking": {
        records.ModelAnswered: "answered",
        records.TurnFailed: "asking",
        records.HistoryCompacted: "asking",
        **_staying_in("asking"),
    },
    "answered": {
        records.RoundOpened: "calling",
        records.Reasked: "asking",
        records.AnswerDropped: "asking",
        records.RunFinished: "finished",
        **_staying_in("answered"),
    },
    "calling": {
        records.DecisionMade: "calling",
        records.CallStarted: "calling",
        records.CallWithdrawn: "calling",
        records.CallFinished: "calling",
        records.CallLost: "calling",
        records.CallRetried: "calling",
        records.CallHeld: "calling",
        records.RoundEnded: "asking",
        records.RunFinished: "finished",  # Some of the round's calls are the caller's to answer.
        **_staying_in("calling"),
    },
    "finished": {},
}

# A decision moves a call by its action, and any other record by its class.
CALL_MOVES: dict[CallState, dict[type | str, CallState]] = {
    "pending": {
        "approve": "ready",
        "reject": "done",
    },
    "ready": {
        records.CallStarted: "started",
        records.CallFinished: "done",  # Its last check refused it.
    },
    "started": {
        records.CallFinished: "done",
        records.CallWithdrawn: "ready",
        records.CallLost: "unknown",
    },
    "unknown": {
        "settle": "done",
        "run_again": "ready",
        records.CallRetried: "ready",
        records.CallHeld: "unknown",
    },
    "done": {},
    "external": {},  # It belongs to a ToolSpec, and goes back to the caller.
}

WAITS_FOR_A_PERSON: tuple[CallState, ...] = ("pending", "unknown")
