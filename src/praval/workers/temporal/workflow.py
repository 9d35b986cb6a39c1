"""The workflow of one run. It knows the run's ids and when to go on with it. All else is in the store.

Temporal replays this code against histories that earlier releases wrote. So a change to which activities and
timers it starts, or when, needs `workflow.patched`. That goes for the two limits on the history as well.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

WORKFLOW = "praval.run"
ADVANCE = "praval.advance"
WAKE = "wake"

_EVENTS_BEFORE_RENEWAL = 200
"""No worker keeps a workflow in memory, so each wake replays its history. This keeps that cheap."""
_EVENTS_BEFORE_HALT = 1000
"""Only wakes add events while the activity runs. After this many it is halted, so as to start anew."""

_SHORTEST_WAIT = 0.1
_LONGEST_WAIT = 24 * 3600.0
"""A paused run that is deleted wakes nobody, and its workflow would stay open for ever."""

NO_TIME_LIMIT = timedelta(days=3650)  # Temporal demands one. A run has its own limits.
_AFTER_A_TIMEOUT = RetryPolicy(initial_interval=timedelta(seconds=0.1), maximum_interval=timedelta(seconds=2))


@dataclass(frozen=True)
class RunOrder:
    """All that Temporal is told about a run."""

    tenant: str | None
    run_id: str
    heartbeat_timeout: float


@dataclass(frozen=True)
class Standstill:
    """The run has ended or paused, and needs no worker for now."""

    is_paused: bool
    deadline: float | None = None
    """When the first approval times out, in Unix time by the Temporal server's clock."""


# The sandbox guards against workflow code that does I/O or shares state, and this does neither. It would
# import all of praval again for each workflow task.
@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    """Has a worker advance the run, waits while it is paused, and ends with it."""

    def __init__(self) -> None:
        self._is_woken = False

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        """The store has news for the run."""
        self._is_woken = True

    @workflow.run
    async def run(self, order: RunOrder) -> None:
        while not _history_has(_EVENTS_BEFORE_RENEWAL):
            # The activity reads the store after this, so it sees the news of every wake so far.
            self._is_woken = False
            standstill = await self._advance(order)
            if standstill is None:
                break
            if standstill.is_paused:
                await self._wait_for_news(standstill.deadline)
            elif not self._is_woken:
                # Temporal refuses this end if a wake has come meanwhile. A later one starts a new workflow.
                return
        workflow.continue_as_new(order)  # It begins with the activity, so no wake has to be handed on.

    async def _advance(self, order: RunOrder) -> Standstill | None:
        """Gives `None` if the history has filled up first."""
        advancing = workflow.start_activity(
            ADVANCE,
            order,
            result_type=Standstill,
            start_to_close_timeout=NO_TIME_LIMIT,
            heartbeat_timeout=timedelta(seconds=order.heartbeat_timeout),
            retry_policy=_AFTER_A_TIMEOUT,
            # Or the next attempt would displace this one in the middle of a tool.
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        await workflow.wait_condition(lambda: advancing.done() or _history_has(_EVENTS_BEFORE_HALT))
        if advancing.done():
            standstill: Standstill = advancing.result()
            return standstill
        advancing.cancel()
        with suppress(ActivityError):
            await advancing
        return None

    async def _wait_for_news(self, deadline: float | None) -> None:
        if self._is_woken:
            return
        seconds = _LONGEST_WAIT
        if deadline is not None:
            seconds = min(max(deadline - workflow.time(), _SHORTEST_WAIT), _LONGEST_WAIT)
        with suppress(TimeoutError):
            await workflow.wait_condition(lambda: self._is_woken, timeout=seconds)


def _history_has(events: int) -> bool:
    return workflow.info().get_current_history_length() >= events
