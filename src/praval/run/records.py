"""The records of a run's log. Each says one thing that has happened, and none is ever changed."""

from dataclasses import dataclass, field
from typing import Any

from praval.models import AttemptRecord, Decision, Downgrade, ModelMessage, ModelResponse
from praval.models.compaction import Abridgement
from praval.models.interventions import CallRecord
from praval.tools.keys import KeyChanges

# The model's side


@dataclass(frozen=True, slots=True)
class ModelAnswered:
    """A turn has finished. The answer has that turn's own message, attempts and downgrades."""

    answer: ModelResponse
    is_held: bool = False
    """Nobody may see it until hooks have accepted it."""
    needs_review: bool = False
    """The run has an `after_step`."""


@dataclass(frozen=True, slots=True)
class StepChanged:
    """Hooks had changed the step that was just answered, in what still matters after its turn."""

    fields: dict[str, Any]
    """As `stored_step.py` writes them."""


@dataclass(frozen=True, slots=True)
class AnswerAccepted:
    """Every `after_step` has let the answer pass."""


@dataclass(frozen=True, slots=True)
class TurnFailed:
    """A turn failed or was cancelled. It adds nothing to the history, but its attempts may be billed."""

    attempts: list[AttemptRecord]
    downgrades: list[Downgrade] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Reasked:
    """The answer does not fit the response schema, or a hook has refused it. The model is told why."""

    correction: ModelMessage
    withholds_answer: bool = False
    """Nobody has seen the answer, and it leaves the history."""


@dataclass(frozen=True, slots=True)
class AnswerDropped:
    """The answer leaves the history: the run has failed on it, or has stopped before it was accepted."""


@dataclass(frozen=True, slots=True)
class HistoryCompacted:
    """From now on the model is shown this in place of the whole history."""

    abridgement: Abridgement
    downgrades: list[Downgrade] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class CompactionReported:
    """A compaction is over. It changes nothing, and is there for those who read the log."""

    report: dict[str, Any]
    """The fields of its event, but for the summary, which the log has already."""


@dataclass(frozen=True, slots=True)
class AttemptsAdded:
    """Requests were made for the run beside its own turns: for a summary, or inside one of its tools."""

    attempts: list[AttemptRecord]
    inner_run: str | None = None
    total: int = 0
    """How many of that run's attempts have now been counted, so that none is again on a later entry."""


# Steering


@dataclass(frozen=True, slots=True)
class MessageSent:
    """The caller has sent a message into the run. It waits for the next step."""

    message: ModelMessage
    was_posted: bool = False
    """It is that of the oldest `MessagePosted` which the run had yet to take."""


@dataclass(frozen=True, slots=True)
class MessagesDelivered:
    """The messages that wait join the history, and the model is asked to answer them."""


@dataclass(frozen=True, slots=True)
class RunStopped:
    """A hook or a tool has raised `Stop`. Calls that have started finish, and nothing else happens."""

    reason: str
    is_cancel: bool = False
    """It comes from `cancel` instead, and no call is running any more."""


# Posts. Anybody may append one without the claim, so each changes nothing until the run has taken it.


@dataclass(frozen=True, slots=True)
class MessagePosted:
    """Somebody has sent a message to the run by its id."""

    message: ModelMessage


@dataclass(frozen=True, slots=True)
class CancelPosted:
    """Somebody has cancelled the run. Its running tools get `grace` seconds."""

    grace: float = 0.0


@dataclass(frozen=True, slots=True)
class MessageRefused:
    """The model cannot take the oldest `MessagePosted`. Once in the history, it would spoil the whole run."""

    message: ModelMessage
    reason: str


Post = MessagePosted | CancelPosted


# A round


@dataclass(frozen=True, slots=True)
class RoundOpened:
    """The answer's calls have been checked. Each is ready, pending, external, or done with an error."""

    calls: list[CallRecord]


@dataclass(frozen=True, slots=True)
class RoundEnded:
    """Every call has its result, and the results join the history."""


# One call of the round


@dataclass(frozen=True, slots=True)
class DecisionMade:
    """A person has decided. A rejection or a settlement brings the `result` that the model is told."""

    call_id: str
    decision: Decision
    result: ModelMessage | None = None


@dataclass(frozen=True, slots=True)
class CallStarted:
    """The tool is about to run. In a stored run, this is on disk first."""

    call_id: str
    changes: dict[str, Any] = field(default_factory=dict)
    """The fields of the call that its last check has changed, such as the key of an edited call."""


@dataclass(frozen=True, slots=True)
class CallWithdrawn:
    """The tool did not run after all, because of a cancel or because its start could not be stored."""

    call_id: str


@dataclass(frozen=True, slots=True)
class CallFinished:
    """The call has a result: the tool's own, or the reason why it was not run."""

    call_id: str
    result: ModelMessage
    may_have_run: bool = False
    was_stopped: bool = False


@dataclass(frozen=True, slots=True)
class CallDropped:
    """The run has stopped, so the call waits no longer for a person or for the caller."""

    call_id: str
    result: ModelMessage


@dataclass(frozen=True, slots=True)
class CallReplaced:
    """After a resume, `before_call` has given other arguments. What was decided about the call is void."""

    call_id: str
    successor: CallRecord


@dataclass(frozen=True, slots=True)
class CallPaused:
    """A run inside the tool has paused for a person, and the tool has let that through."""

    call_id: str
    inner_runs: list[str] = field(default_factory=list)
    validated_arguments: dict[str, Any] | None = None
    """Those of this entry, which the next must get too, unless the call has them already."""


@dataclass(frozen=True, slots=True)
class CallLost:
    """The call had started when its run was cancelled or its process died, so its outcome is unknown."""

    call_id: str


@dataclass(frozen=True, slots=True)
class CallRetried:
    """A lost or paused call is ready again without a person's word, since entering it again is safe."""

    call_id: str


@dataclass(frozen=True, slots=True)
class CallHeld:
    """A lost or paused call waits for a person, because its tool is gone or is not idempotent."""

    call_id: str


# The run as a whole


@dataclass(frozen=True, slots=True)
class RunFinished:
    """The run has its last answer."""


@dataclass(frozen=True, slots=True)
class RunFailed:
    """The run cannot go on with the settings that it has."""

    error: str
    """The name of the error's class. Its text may quote a prompt or a secret."""
    may_pass: bool = False
    """The cause lay outside the run, as in an outage. So its last answer still holds if it goes on."""


@dataclass(frozen=True, slots=True)
class RunReopened:
    """Somebody has resumed a failed run, perhaps with other settings."""


@dataclass(frozen=True, slots=True)
class RunImported:
    """The records before this one sum up a run of format 1, which kept totals and no log."""

    rounds: int
    reasks: int
    old_keys: dict[str, str] | None
    """If the first release stored it, the keys of its calls of unknown outcome, by its own fingerprints."""


# What a later process needs in order to go on


@dataclass(frozen=True, slots=True)
class KeysChanged:
    """Idempotency keys were given out, or calls have timed out."""

    changes: KeyChanges


@dataclass(frozen=True, slots=True)
class Destination:
    """Where a run is being sent. Addresses are digests, since a path or a query may hold a secret."""

    model: str
    digest: str | None = None
    """Of the route that last answered. The first release stored none."""
    allowed: list[str] = field(default_factory=list)
    """The routes that the run may fall back to: their digests, or their names if it has no `digest`."""
    local_port: int | None = None
    """Set for a keyless server on this machine, which may come back on another port."""
    local_digest: str | None = None
    """Of that server's address without its port."""


@dataclass(frozen=True, slots=True)
class DestinationChanged:
    """The run has been stored, or another model has answered it."""

    destination: Destination


@dataclass(frozen=True, slots=True)
class SpanChanged:
    """The run is traced under this span, which the next resume links back to."""

    span: list[str]


CallMove = (
    DecisionMade
    | CallStarted
    | CallWithdrawn
    | CallFinished
    | CallDropped
    | CallReplaced
    | CallPaused
    | CallLost
    | CallRetried
    | CallHeld
)
"""The records that move one call."""

Record = (
    ModelAnswered
    | StepChanged
    | AnswerAccepted
    | MessageSent
    | MessagesDelivered
    | RunStopped
    | Post
    | MessageRefused
    | CompactionReported
    | TurnFailed
    | Reasked
    | AnswerDropped
    | HistoryCompacted
    | AttemptsAdded
    | RoundOpened
    | RoundEnded
    | CallMove
    | RunFinished
    | RunFailed
    | RunReopened
    | RunImported
    | KeysChanged
    | DestinationChanged
    | SpanChanged
)
