"""`Worker`: owns the tasks of durable runs, so that they outlive whoever asked for them."""

from __future__ import annotations

import inspect
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import copy_context
from difflib import get_close_matches
from typing import Any, NoReturn, Self, Unpack

import anyio

from praval._background import SYNC_CALLS
from praval._forms import sync_form
from praval._portal import Stay
from praval._task_group import task_group
from praval.agent import Agent
from praval.agent.turn_methods import UserInput
from praval.durable.posting import make_due_again
from praval.errors import ConfigurationError, PravalError
from praval.models import RequestOptions, ResumeOptions
from praval.models.settings import require_number
from praval.run.nesting import durable_store
from praval.run.uncancellable import to_the_end
from praval.runtime.model_runtime import ModelRuntime
from praval.runtime.runs import Prompt
from praval.store.location import StoreLocation
from praval.store.schedule import checked_worker_name
from praval.workers.desk import Desk
from praval.workers.engine import Engine
from praval.workers.local import LocalEngine
from praval.workers.recipe import Recipe, RuntimeFor
from praval.workers.temporal.settings import Temporal

log = logging.getLogger("praval")

_OWN_SETTINGS = ("name", "engine", "concurrency", "runtime_for", "shutdown_timeout")


class Worker:
    """Advances durable runs in the background, for as long as its `async with` block lasts.

    It goes on with its runs once they are approved, and takes up those of a worker of the same name that has
    died or left. Leaving the block lets running tools finish, and leaves the rest for the next worker.

    Args:
        served: The runtime that its runs use, or the agent whose turns they are.
        name: Workers of one name share their runs, so they must have the same tools. The default is the
            agent's name, or `"default"`.
        engine: `"temporal://host:7233"` or a `Temporal`, for many machines. By default no server is needed.
        concurrency: How many runs it advances at once. With 0 it only starts runs, for other workers.
        runtime_for: Gives the runtime of a tenant, as with that tenant's key. The default is
            `runtime.with_options(tenant=tenant)`.
        shutdown_timeout: How many seconds running tools get once the block is left. By default they get
            as long as they take.
        **options: `tools` and other request fields for every run, and the `accept_changed` flags of
            `resume`. `deps` may be a function of a run's tenant and metadata, sync or async.

    Raises:
        ConfigurationError: An option is wrong. On entering: Temporal or its extra is missing.
        InvalidRequestError: A request field is wrong.
        StoreError: On entering, if the store cannot be used.

    Example:
        ```python
        async with Worker(runtime, tools=[refund]) as worker:
            run_id = await worker.start("Refund order 7.")
            async for cursor, event in runtime.afollow(run_id):
                print(event.type)
        ```
    """

    def __init__(
        self,
        served: ModelRuntime | Agent[Any],
        *,
        name: str | None = None,
        engine: str | Temporal | None = None,
        concurrency: int = 1000,
        runtime_for: RuntimeFor | None = None,
        shutdown_timeout: float | None = None,
        **options: Unpack[ResumeOptions],
    ) -> None:
        if not isinstance(served, ModelRuntime | Agent):
            raise ConfigurationError(
                f"A worker needs a ModelRuntime or an Agent, not {type(served).__name__}."
            )
        if isinstance(concurrency, bool) or not isinstance(concurrency, int) or concurrency < 0:
            raise ConfigurationError("concurrency must be a whole number, 0 or more.")
        if shutdown_timeout is not None:
            require_number("Worker", "shutdown_timeout", shutdown_timeout, allow_zero=True)
        if runtime_for is not None and not callable(runtime_for):
            raise ConfigurationError("runtime_for must be a function that gives a tenant's runtime.")
        if inspect.iscoroutinefunction(runtime_for):
            raise ConfigurationError(
                "runtime_for cannot be async. Have it read each tenant's settings from memory."
            )
        _refuse_misspelt_settings(options)
        self._recipe = Recipe(served, runtime_for, options)
        self.agent = self._recipe.agent
        """The agent that it serves, if it was given one."""
        usual_name = self.agent.name if self.agent else "default"
        self.name = checked_worker_name(usual_name if name is None else name)
        self._temporal = _temporal_in(engine)
        self._concurrency = concurrency
        self._shutdown_timeout = shutdown_timeout
        self._block: AbstractAsyncContextManager[None] | None = None
        self._at_work: tuple[Desk, Engine] | None = None

    def __repr__(self) -> str:
        return f"Worker({self.agent or self._recipe.runtime!r}, name={self.name!r})"

    @property
    def metadata(self) -> Mapping[str, Any]:
        """What a run gets unless `start` gives its own: the worker's `metadata`, or else its agent's."""
        return self._recipe.metadata

    @property
    def sync(self) -> BlockingWorker:
        """The same worker for sync code, which writes `with Worker(runtime).sync as worker:`."""
        return BlockingWorker(self)

    def runtime_of(self, tenant: str | None) -> ModelRuntime:
        """Give the runtime that sees a tenant's runs, for `follow`, `approve` and the rest.

        Args:
            tenant: As it was given to `start`.

        Returns:
            The runtime that those runs use.

        Raises:
            ConfigurationError: The worker's own runtime has another tenant.

        Example:
            ```python
            await worker.runtime_of("acme").acancel(run_id)
            ```
        """
        if tenant is None:
            tenant = durable_store(self._recipe.runtime.store_location).tenant
        return self._recipe.runtime_of(tenant)

    async def start(
        self,
        prompt: Prompt | UserInput,
        *,
        tenant: str | None = None,
        conversation: str | None = None,
        **options: Unpack[RequestOptions],
    ) -> str:
        """Store a new run, which this worker or another of its name then advances.

        With the `run_id` and the prompt of an earlier run it starts nothing, unless that run has failed.

        Args:
            prompt: What you would give to `invoke`, or to an agent's `generate`.
            tenant: Whose run it is. The default is the tenant of the worker's runtime, or inside a tool
                that of the tool's run.
            conversation: The stored conversation that it is a turn of. The worker must serve an agent.
            **options: `run_id`, and request fields that can be stored, such as `metadata`. Tools, hooks,
                `deps`, `response_schema` and `compaction` are the worker's.

        Returns:
            The run's id, once the run is safe in the store.

        Raises:
            InvalidRequestError: The request is invalid, or its `run_id` was begun with another prompt.
            ConfigurationError: The worker's block has not been entered.

        Example:
            ```python
            run_id = await worker.start("Refund order 7.", run_id="order-7", tenant="acme")
            ```
        """
        desk, engine = self._require_block()
        runtime = self.runtime_of(tenant)
        run = self._recipe.new_run(runtime, prompt, conversation, options)
        if not await run.submit(desk.queue):
            await runtime.store_location.call(make_due_again, runtime.store_location, run.id, desk.queue)
        engine.nudge()
        return run.id

    async def retry(self, run_id: str, *, tenant: str | None = None) -> None:
        """Go on with a run that has failed, from its log. Any other run stays as it is.

        Args:
            run_id: A run that a worker of this name has started.
            tenant: As it was given to `start`.

        Raises:
            NotFoundError: The store has no such run.
            InvalidRequestError: The run is not this worker's.

        Example:
            ```python
            for run in await runtime.alist_runs(status="failed"):
                await worker.retry(run.id)
            ```
        """
        desk, engine = self._require_block()
        location = self.runtime_of(tenant).store_location
        await location.call(make_due_again, location, run_id, desk.queue)
        engine.nudge()

    def _require_block(self) -> tuple[Desk, Engine]:
        if self._at_work is None:
            raise ConfigurationError("The worker is not running. Call this inside `async with worker:`.")
        return self._at_work

    def __enter__(self) -> NoReturn:
        raise ConfigurationError("Write `async with Worker(...)`, or in sync code `with Worker(...).sync`.")

    def __exit__(self, *exception: object) -> None:
        """Python calls `__enter__` only on an object that has this too."""

    async def __aenter__(self) -> Self:
        if self._block is not None:
            raise ConfigurationError("The worker is running already. Make another for a second block.")
        self._block = self._working()
        try:
            await self._block.__aenter__()
        except BaseException:
            self._block = None
            raise
        return self

    async def __aexit__(self, *exception: Any) -> bool | None:
        assert self._block is not None
        try:
            return await self._block.__aexit__(*exception)
        finally:
            self._at_work = None  # Only now, since a tool that is finishing may still start a run.
            self._block = None

    @asynccontextmanager
    async def _working(self) -> AsyncIterator[None]:
        desk = Desk(self._recipe, self.name, self._concurrency)
        engine = _engine_for(self._temporal, desk)
        scope = anyio.CancelScope()
        ready = anyio.Event()
        async with _kept_open(self._recipe.runtime.store_location), task_group() as group:
            group.start_soon(_serve, engine, scope, ready)
            await ready.wait()
            # However the block ends, even by a cancel, no tool is cut off half-way.
            scope.shield = True
            self._at_work = (desk, engine)
            log.info("A worker takes the runs of the name %r.", self.name)
            try:
                yield
            finally:
                desk.close()
                engine.stop()
                if self._shutdown_timeout is not None:
                    scope.deadline = anyio.current_time() + self._shutdown_timeout
        if self._at_work is None:
            raise PravalError("The worker's task was cancelled as it started. Enter its block again.")


class BlockingWorker:
    """A worker for sync code. Its runs go on in the background thread that serves sync calls.

    Example:
        ```python
        with Worker(runtime, tools=[refund]).sync as worker:
            run_id = worker.start("Refund order 7.")
        ```
    """

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._stay: Stay[Worker] | None = None
        self.start = sync_form(worker.start)
        """The sync form of `Worker.start`, which stores a new run and gives its id."""
        self.retry = sync_form(worker.retry)
        """The sync form of `Worker.retry`, which goes on with a failed run."""
        self.runtime_of = worker.runtime_of
        """The same as `Worker.runtime_of`, which gives a tenant's runtime."""

    def __enter__(self) -> Self:
        self._stay = Stay(SYNC_CALLS.portal(), self._worker, copy_context())
        self._stay.enter()
        return self

    def __exit__(self, *exception: object) -> None:
        assert self._stay is not None
        self._stay.leave()


async def _serve(engine: Engine, scope: anyio.CancelScope, ready: anyio.Event) -> None:
    with scope:
        await engine.serve(ready)


@asynccontextmanager
async def _kept_open(location: StoreLocation) -> AsyncIterator[None]:
    """A store closes its connections when idle, and a worker would open them again for each look."""
    await location.call(lambda: location.open().prepare())
    database = location.open().database
    database.add_user()
    try:
        yield
    finally:
        await to_the_end(database.remove_user)


def _refuse_misspelt_settings(options: Mapping[str, Any]) -> None:
    """They would be taken for request fields, and the error would offer only those."""
    for name in options:
        if close := get_close_matches(name, _OWN_SETTINGS, n=1, cutoff=0.8):
            raise ConfigurationError(f"A worker has no option {name!r}. Did you mean {close[0]!r}?")


def _temporal_in(engine: object) -> Temporal | None:
    if engine is None or isinstance(engine, Temporal):
        return engine
    if not isinstance(engine, str):
        raise ConfigurationError("engine must be a temporal:// URL, a Temporal, or None for no server.")
    return Temporal.from_url(engine)


def _engine_for(temporal: Temporal | None, desk: Desk) -> Engine:
    if temporal is None:
        return LocalEngine(desk)
    try:
        from praval.workers.temporal.engine import TemporalEngine
    except ImportError:
        raise ConfigurationError.missing_extra("A worker on Temporal", "temporal") from None
    return TemporalEngine(temporal, desk)
