"""Take a ready call through its wait for a place, its last check, and its tool."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import Any

import anyio

from praval.errors import ToolError
from praval.models.interventions import CallRecord
from praval.models.tool_context import ToolContext
from praval.tools.progress import ProgressReports
from praval.tools.results import Outcome
from praval.tools.running import Execution, Threads
from praval.tools.toolbox import Toolbox

Observer = Callable[[CallRecord, list[Outcome]], AbstractContextManager[None]]
"""Wraps each tool while it runs. The list has the tool's outcome by the time the block ends."""


class Executor:
    """Runs the calls of one run, within the limits of its tool policy."""

    def __init__(
        self, toolbox: Toolbox, enclose: Observer, observe: Observer | None, *, reports_progress: bool
    ) -> None:
        self.toolbox = toolbox
        self.progress = ProgressReports()
        self._reports_progress = reports_progress
        self._enclose = enclose
        self._observe = observe
        self._threads = Threads()

    @cached_property
    def slot(self) -> AbstractAsyncContextManager[Any]:
        """Put this around `run`, and around whatever must be done before the next call may start."""
        concurrency = self.toolbox.policy.concurrency
        return nullcontext() if concurrency is None else anyio.Semaphore(concurrency)

    async def run(
        self,
        call: CallRecord,
        on_outcome: Callable[[Outcome], None],
        on_start: Callable[[CallRecord], Awaitable[None]] | None = None,
    ) -> None:
        """`on_start` gets the call as it will run, just before its tool does, and may stop it by raising.

        The outcome goes to `on_outcome`, since a cancel may come between a tool's end and our return.
        """
        toolbox = self.toolbox
        tool = toolbox.tools.get(call.tool_call.name)
        if tool is None:  # The run was resumed without it.
            on_outcome(toolbox.refusal_of_unknown_tool(call))
            return
        execution = Execution(tool, toolbox.timeout_of(tool))
        async with self._threads.place_for(execution) as leave_thread:
            await anyio.lowlevel.checkpoint_if_cancelled()
            admission = toolbox.admit(tool, call)
            if isinstance(admission, Outcome):
                on_outcome(admission)
                return
            obstacle = self._threads.obstacle_to(tool)
            if obstacle is not None:
                on_outcome(Outcome.failed(ToolError(f"It did not run: {obstacle}")))
                return

            call, values = admission
            function = tool.bind(values, self._context_of(call))
            if on_start is not None:
                await on_start(call)
            try:
                span = self._observe(call, execution.outcomes) if self._observe else nullcontext()
                with span, self._enclose(call, execution.outcomes):
                    await execution.run(function, leave_thread)
            finally:
                if execution.outcomes:
                    on_outcome(execution.outcomes[0])

    def _context_of(self, call: CallRecord) -> ToolContext:
        if not self._reports_progress:
            return self.toolbox.context_of(call)
        self.progress.open(call)
        return self.toolbox.context_of(call, partial(self.progress.report, call))
