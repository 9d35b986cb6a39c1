"""The methods of `ModelRuntime` that go on with a stored run."""

from __future__ import annotations

from typing import Unpack, overload

from praval.models import ModelResponse, ResumeOptions
from praval.models.options import TypedResumeOptions
from praval.models.response import Parsed
from praval.runtime.local_tools import remember_types_of, sync_form_with_tools
from praval.runtime.runs import Runs
from praval.runtime.stream import EventStream
from praval.runtime.sync_stream import SyncEventStream


class ResumeMethods:
    """Each takes the same run, and they differ in how the answer is handed back."""

    runs: Runs

    @overload
    async def aresume(
        self, run_id: str, **options: Unpack[TypedResumeOptions[Parsed]]
    ) -> ModelResponse[Parsed]: ...
    @overload
    async def aresume(self, run_id: str, **options: Unpack[ResumeOptions]) -> ModelResponse: ...
    async def aresume(self, run_id: str, **options: Unpack[ResumeOptions]) -> ModelResponse:
        """Go on with a paused run, in any process, or get the answer of one that has finished.

        A run that cannot go on as it is set, such as one at its round limit, is marked failed. It leaves
        `resumable()` and can be pruned, and you can still resume it with other options.

        Args:
            run_id: From `InterventionRequired`, an `approval_required` event or `resumable()`.
            **options: Code cannot be stored, so pass `tools` again, and `response_schema` and `deps` if
                the run had them. Other request fields replace the run's own. `accept_changed_tools=True`
                goes on even if the tools are not the run's, `accept_changed_hooks=True` even without its
                hooks, and `accept_changed_model=True` even if this
                runtime lacks the run's model and address.

        Returns:
            The last turn, with the messages and usage of the whole run.

        Raises:
            NotFoundError: The store has no such run.
            RunBusyError: Another caller is resuming it.
            InterventionRequired: A call still waits for a person, or the run has paused again.
            InvalidRequestError: The options do not suit the run, which is left unharmed.
            PravalError: Any other error of `invoke`.

        Example:
            ```python
            response = await runtime.aresume(run_id, tools=[refund])
            ```
        """
        return await self.runs.resumed(run_id, options, stream=False).result()

    resume = sync_form_with_tools(aresume)

    @overload
    def aresume_stream(
        self, run_id: str, **options: Unpack[TypedResumeOptions[Parsed]]
    ) -> EventStream[Parsed]: ...
    @overload
    def aresume_stream(self, run_id: str, **options: Unpack[ResumeOptions]) -> EventStream: ...
    def aresume_stream(self, run_id: str, **options: Unpack[ResumeOptions]) -> EventStream:
        """Go on with a paused run, and read its events as they happen.

        Args:
            run_id: The run, as for `resume`.
            **options: Its `tools` and the rest, as for `resume`.

        Returns:
            A stream like that of `astream`. The store is not opened until the stream is read.

        Raises:
            PravalError: From the loop, as from `resume`. A pause is an `approval_required` event instead.

        Example:
            ```python
            async for event in runtime.aresume_stream(run_id, tools=[refund]):
                print(event.type)
            ```
        """
        return EventStream(self.runs.resumed(run_id, options, stream=True))

    @overload
    def resume_stream(
        self, run_id: str, **options: Unpack[TypedResumeOptions[Parsed]]
    ) -> SyncEventStream[Parsed]: ...
    @overload
    def resume_stream(self, run_id: str, **options: Unpack[ResumeOptions]) -> SyncEventStream: ...
    def resume_stream(self, run_id: str, **options: Unpack[ResumeOptions]) -> SyncEventStream:
        """Go on with a paused run from sync code, and read its events as they happen.

        Args:
            run_id: The run, as for `resume`.
            **options: Its `tools` and the rest, as for `resume`.

        Returns:
            A stream like that of `stream`. The store is not opened until the stream is read.

        Raises:
            PravalError: From the loop, as from `resume`. A pause is an `approval_required` event instead.

        Example:
            ```python
            for event in runtime.resume_stream(run_id, tools=[refund]):
                print(event.type)
            ```
        """
        remember_types_of(options.get("tools"))
        return SyncEventStream(self.runs.resumed(run_id, options, stream=True))
