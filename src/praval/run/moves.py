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
A message that was sent in takes `answered` back to `asking`. A stopped run finishes from any phase.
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
        records.MessageSent: phase,
        records.RunStopped: phase,
        records.MessagePosted: phase,
        records.CancelPosted: phase,
        records.MessageRefused: phase,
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
        records.MessagesDelivered: "asking",
        records.RunFinished: "finished",  # It has been stopped.
        records.HistoryCompacted: "asking",
        records.CompactionReported: "asking",
        **_staying_in("asking"),
    },
    "answered": {
        records.StepChanged: "answered",
        records.AnswerAccepted: "answered",
        records.MessagesDelivered: "asking",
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
        records.CallDropped: "calling",
        records.CallReplaced: "calling",
        records.CallPaused: "calling",
        records.CallLost: "calling",
        records.CallRetried: "calling",
        records.CallHeld: "calling",
        records.RoundEnded: "asking",
        records.RunFinished: "finished",  # Some calls are the caller's to answer, or it was stopped.
        **_staying_in("calling"),
    },
    "finished": {},
}

# A decision moves a call by its action, and any other record by its class.
CALL_MOVES: dict[CallState, dict[type | str, CallState]] = {
    "pending": {
        "approve": "ready",
        "reject": "done",
        records.CallDropped: "done",
    },
    "ready": {
        records.CallStarted: "started",
        records.CallFinished: "done",  # Its last check refused it, or the run has stopped.
        records.CallReplaced: "done",
    },
    "started": {
        records.CallFinished: "done",
        records.CallWithdrawn: "ready",
        records.CallPaused: "paused",
        records.CallLost: "unknown",
    },
    "paused": {  # A run inside its tool waits for a person.
        records.CallRetried: "ready",
        records.CallHeld: "unknown",
        records.CallDropped: "done",
    },
    "unknown": {
        "settle": "done",
        "run_again": "ready",
        records.CallRetried: "ready",
        records.CallHeld: "unknown",
        records.CallDropped: "done",
    },
    "done": {},
    "external": {  # It belongs to a ToolSpec, and goes back to the caller.
        records.CallDropped: "done",
    },
}

WAITS_FOR_A_PERSON: tuple[CallState, ...] = ("pending", "unknown")
