"""The client and the poller of Temporal's SDK. They speak only asyncio, so this runs on `SHARED_SERVICES`."""

import logging
from datetime import timedelta
from typing import Self, cast

import anyio
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import UnsandboxedWorkflowRunner
from temporalio.worker import Worker as SdkWorker

from praval._portal import Latch
from praval._secrets import Secrets, revealed
from praval._task_group import task_group
from praval.errors import ConfigurationError
from praval.store.log import RunName
from praval.workers.temporal import names
from praval.workers.temporal.attempts import BEATS_PER_TIMEOUT, ActivityAttempts
from praval.workers.temporal.settings import Temporal
from praval.workers.temporal.workflow import NO_TIME_LIMIT, WAKE, WORKFLOW, RunOrder, RunWorkflow

log = logging.getLogger("praval")

_CALL_SECONDS = 10.0
_RESTART_SECONDS = 5.0
_WORKFLOW_TASKS_AT_ONCE = 8  # The SDK starts a thread for each.
_SHORTEST_WORKFLOW_TASK_TIMEOUT = 3.0
_LONGEST_WORKFLOW_TASK_TIMEOUT = 10.0

_CHECK_THE_ADDRESS = "Check that the server is up, and the address and the setting tls."
_CURES = {
    RPCStatusCode.NOT_FOUND: "Create that namespace, or name another.",
    RPCStatusCode.UNAUTHENTICATED: "Check the api_key.",
    RPCStatusCode.PERMISSION_DENIED: "Check the api_key and the namespace.",
}


class TemporalLink:
    """A connection to Temporal, for the runs of one queue of one store."""

    def __init__(self, client: Client, settings: Temporal, store_id: str, queue: str) -> None:
        self._client = client
        self._settings = settings
        self._store_id = store_id
        self._task_queue = names.task_queue(store_id, queue)

    @classmethod
    async def connect(cls, settings: Temporal, store_id: str, queue: str) -> Self:
        """Raises `ConfigurationError` unless the server answers and has the namespace."""
        cure = _CHECK_THE_ADDRESS
        try:
            with anyio.fail_after(_CALL_SECONDS):
                return cls(await _checked_client(settings), settings, store_id, queue)
        except TimeoutError:
            cause = f"It did not answer within {_CALL_SECONDS:g} seconds."
        except RPCError as error:
            cause = str(error)
            cure = _CURES.get(error.status, cure)
        except AssertionError as error:  # That is how the SDK refuses a forked child.
            cause = str(error)
            cure = "Enter no worker before a fork, or start processes by spawning them."
        except (RuntimeError, ValueError) as error:
            cause = str(error)
        # Outside the `except`, so that nothing links it to an error that may quote the key.
        place = f"Temporal at {settings.address}, in the namespace {settings.namespace!r}"
        failure = ConfigurationError(f"Cannot use {place}. {cure} The cause: {cause}")
        raise Secrets([settings.api_key]).clean(failure)

    def describe(self, error: Exception) -> str:
        """An error of the SDK, in words that may be logged."""
        return Secrets([self._settings.api_key]).redact(f"{type(error).__name__}: {error}")

    async def wake(self, run: RunName) -> None:
        """Signal the run's workflow, which is started if there is none. Temporal has stored it on return."""
        heartbeat_timeout = self._settings.heartbeat_timeout
        # A worker can die with a workflow task too, and that should not hold a run up for longer.
        task_timeout = max(heartbeat_timeout, _SHORTEST_WORKFLOW_TASK_TIMEOUT)
        await self._client.start_workflow(
            WORKFLOW,
            RunOrder(run.tenant, run.id, heartbeat_timeout),
            id=names.workflow_id(self._store_id, run),
            task_queue=self._task_queue,
            task_timeout=timedelta(seconds=min(task_timeout, _LONGEST_WORKFLOW_TASK_TIMEOUT)),
            start_signal=WAKE,
            rpc_timeout=timedelta(seconds=_CALL_SECONDS),
        )

    async def poll(self, attempts: ActivityAttempts, concurrency: int, stopping: Latch) -> None:
        """Take tasks until `stopping` is set, and then report the outcomes of those that were taken."""
        while not stopping.is_set:
            try:
                await _run_until(stopping, self._new_poller(attempts, concurrency))
            except Exception as error:
                # The SDK outlasts a server that is away, but gives up on one that keeps refusing it.
                log.error("Temporal gives this worker no tasks. It will ask again. %s", self.describe(error))
                with anyio.move_on_after(_RESTART_SECONDS):
                    await stopping.wait()

    def _new_poller(self, attempts: ActivityAttempts, concurrency: int) -> SdkWorker:
        between_beats = timedelta(seconds=self._settings.heartbeat_timeout / BEATS_PER_TIMEOUT)
        return SdkWorker(
            self._client,
            task_queue=self._task_queue,
            workflows=[RunWorkflow],
            activities=[attempts.advance],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_concurrent_activities=concurrency,
            max_concurrent_workflow_tasks=_WORKFLOW_TASKS_AT_ONCE,
            # Temporal would offer a cached workflow's next task to this worker first, even after its death.
            max_cached_workflows=0,
            max_heartbeat_throttle_interval=between_beats,
            # The worker halts its runs itself. The SDK's cancels would race with their ends, and warn.
            graceful_shutdown_timeout=NO_TIME_LIMIT,
            # Without one, the SDK reads and hashes every loaded module, and blocks the loop meanwhile.
            build_id="praval",
        )


async def _checked_client(settings: Temporal) -> Client:
    client = await Client.connect(
        settings.address,
        namespace=settings.namespace,
        api_key=cast("str | None", revealed(settings.api_key)),
        tls=settings.tls,
    )
    await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=settings.namespace))
    return client


async def _run_until(stopping: Latch, poller: SdkWorker) -> None:
    async def shut_down() -> None:
        await stopping.wait()
        await poller.shutdown()  # A cancel of `run` would also cut short its reports to the server.

    async with task_group() as group:
        group.start_soon(shut_down)
        await poller.run()
