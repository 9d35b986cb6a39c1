"""The methods that a `RunStore`, a `ModelRuntime` and an `Agent` have for stored runs and conversations."""

from praval._forms import sync_form
from praval.durable import listing
from praval.durable.following import Following, SyncFollowing
from praval.durable.posting import cancel_run, make_due_again, post_message
from praval.durable.reports import ConversationExport, ConversationInfo, RunExport, RunInfo, RunStatus
from praval.errors import ConfigurationError, InvalidRequestError
from praval.models.plain_arguments import require_flag
from praval.run.inbox import Sendable
from praval.run.nesting import durable_store
from praval.store.location import StoreLocation
from praval.store.view import can_be_stored

MAX_GRACE_SECONDS = 24 * 60 * 60


class DurableMethods:
    """Any of them raises `StoreError` if the store cannot be used."""

    store_location: StoreLocation
    """The store and the tenant. It is for Praval's own modules, and is no part of the public API."""

    @property
    def _store(self) -> StoreLocation:
        """Inside a tool, that which a run begun there would have."""
        return durable_store(self.store_location)

    @property
    def _one_tenants_store(self) -> StoreLocation:
        if self.store_location.all_tenants:
            raise ConfigurationError(
                "A run or a conversation is named within its tenant, so all_tenants=True is only for lists. "
                "Use RunStore(store, tenant=run.tenant)."
            )
        return self._store

    def afollow(self, run_id: str, *, after: str | None = None, through_pauses: bool = False) -> Following:
        """Read a stored run's events, from any process. A reader neither slows the run nor cancels it.

        Args:
            run_id: The run.
            after: The cursor of the last event that you have had. By default, it begins at the start.
            through_pauses: Wait while the run is paused. By default a pause ends the loop, with
                `approval_required` and then a `final` whose `finish_reason` is `paused`.

        Returns:
            Pairs of a cursor and an event for `async for`: first what has happened, then what happens. A
            `retry` event withdraws the text of the latest turn.

        Raises:
            InvalidRequestError: `after` is no cursor of this run.
            NotFoundError: From the loop, if the store has no such run.
            PravalError: From the loop, if the run has failed. It has the class of the run's own error.

        Example:
            ```python
            async for cursor, event in runtime.afollow("order-7"):
                if event.type == "delta":
                    print(event.delta, end="")
            ```
        """
        can_be_stored(run_id)
        require_flag("through_pauses", through_pauses)
        return Following(self._one_tenants_store, run_id, after, through_pauses)

    def follow(self, run_id: str, *, after: str | None = None, through_pauses: bool = False) -> SyncFollowing:
        """Read a stored run's events from sync code.

        Args:
            run_id: The run.
            after: The cursor of the last event that you have had, as for `afollow`.
            through_pauses: Wait while the run is paused, as for `afollow`.

        Returns:
            Pairs of a cursor and an event, for `for` or `with`.

        Raises:
            PravalError: As from `afollow`.

        Example:
            ```python
            for cursor, event in runtime.follow("order-7"):
                print(event.type)
            ```
        """
        return SyncFollowing(self.afollow(run_id, after=after, through_pauses=through_pauses))

    async def asend(self, run_id: str, message: Sendable) -> None:
        """Add a user's message to a stored run, from any process.

        It joins the history before the next step, survives a pause or a crash, and keeps a run going that
        was about to end.

        Args:
            run_id: The run.
            message: Text, parts, or a whole `user` message.

        Raises:
            RunEndedError: The run has finished or failed.
            InvalidRequestError: The message is empty, or is not a user's.
            NotFoundError: The store has no such run.

        Example:
            ```python
            await runtime.asend("order-7", "Also check C2.")
            ```
        """
        store = self._one_tenants_store
        await store.call(post_message, store, run_id, message)

    send = sync_form(asend)

    async def acancel(self, run_id: str, *, grace: float = 5.0) -> None:
        """End a stored run for good, from any process, and wait until it has ended.

        A request to the model ends at once, and no further tool starts. The run's response has the
        `finish_reason` `stopped`. A run that has finished stays as it is.

        Args:
            run_id: The run.
            grace: How many seconds its running tools get to finish, before they are cancelled too.

        Raises:
            NotFoundError: The store has no such run.
            RunBusyError: The process that has the run does not answer. The cancel is stored all the same.

        Example:
            ```python
            await runtime.acancel("order-7")
            ```
        """
        is_number = isinstance(grace, int | float) and not isinstance(grace, bool)
        if not (is_number and 0 <= grace <= MAX_GRACE_SECONDS):
            raise InvalidRequestError(f"grace must be a number of seconds, from 0 to {MAX_GRACE_SECONDS:,}.")
        await cancel_run(self._one_tenants_store, run_id, grace)

    cancel = sync_form(acancel)

    async def aretry(self, run_id: str) -> None:
        """Have its worker go on with a run that has failed, from any process. Any other run stays as it is.

        Args:
            run_id: A run that a `Worker` has started.

        Raises:
            NotFoundError: The store has no such run.
            InvalidRequestError: No worker has started it. Make the same call again, or resume it.

        Example:
            ```python
            for run in await runtime.alist_runs(status="failed"):
                await runtime.aretry(run.id)
            ```
        """
        store = self._one_tenants_store
        await store.call(make_due_again, store, run_id)

    retry = sync_form(aretry)

    async def alist_runs(
        self,
        *,
        status: RunStatus | None = None,
        conversation: str | None = None,
        run_id: str | None = None,
        limit: int | None = 100,
    ) -> list[RunInfo]:
        """List stored runs, without reading their logs.

        Args:
            status: Only the runs that have this status.
            conversation: Only the turns of this conversation.
            run_id: Only the run with this id. Without it, runs that began inside a tool are left out.
            limit: At most so many, or `None` for all.

        Returns:
            The newest first.

        Example:
            ```python
            for run in await runtime.alist_runs(status="paused"):
                print(run.id, run.updated_at)
            ```
        """
        store = self._store
        return await store.call(listing.runs_in, store, status, conversation, run_id, _checked(limit))

    list_runs = sync_form(alist_runs)

    async def aexport_run(self, run_id: str) -> RunExport:
        """Read all that a stored run has been asked, has done and has said.

        Args:
            run_id: The run. It need not have ended.

        Returns:
            Its status, prompt, response and timeline. `to_json()` writes them out.

        Raises:
            NotFoundError: The store has no such run.

        Example:
            ```python
            exported = await runtime.aexport_run("order-7")
            print(exported.info.status, exported.response.cost)
            ```
        """
        store = self._one_tenants_store
        return await store.call(listing.export_of_run, store, run_id)

    export_run = sync_form(aexport_run)

    async def adelete_run(self, run_id: str) -> None:
        """Delete a run, with the runs inside its tools. Its bare id stays, so that it never runs again.

        Args:
            run_id: The run. What it has added to a conversation stays there.

        Raises:
            RunBusyError: A process is advancing it. Cancel it first.
            NotFoundError: The store has no such run.

        Example:
            ```python
            await runtime.adelete_run("order-7")
            ```
        """
        store = self._one_tenants_store
        await store.call(listing.delete_run, store, run_id)

    delete_run = sync_form(adelete_run)

    async def alist_conversations(
        self, *, prefix: str = "", limit: int | None = 100
    ) -> list[ConversationInfo]:
        """List stored conversations.

        Args:
            prefix: Only those whose name begins with this.
            limit: At most so many, or `None` for all.

        Returns:
            The one that was changed last comes first.

        Example:
            ```python
            for conversation in await runtime.alist_conversations(prefix="chat-"):
                print(conversation.name)
            ```
        """
        if not isinstance(prefix, str):
            raise InvalidRequestError(f"prefix must be text, not {type(prefix).__name__}.")
        store = self._store
        return await store.call(listing.conversations_in, store, prefix, _checked(limit))

    list_conversations = sync_form(alist_conversations)

    async def aexport_conversation(self, name: str) -> ConversationExport:
        """Read a conversation's whole history.

        Args:
            name: The conversation.

        Returns:
            Its `messages`. `to_json()` writes them in the form that `Agent.load` reads.

        Raises:
            NotFoundError: The store has no such conversation.

        Example:
            ```python
            exported = await runtime.aexport_conversation("chat-42")
            Path("chat-42.json").write_text(exported.to_json())
            ```
        """
        store = self._one_tenants_store
        return await store.call(listing.export_of_conversation, store, name)

    export_conversation = sync_form(aexport_conversation)

    async def adelete_conversation(self, name: str) -> None:
        """Delete a conversation and the runs of its turns. Its name may then begin a new one.

        Args:
            name: The conversation.

        Raises:
            RunBusyError: One of its turns is running. Cancel that run first.
            NotFoundError: The store has no such conversation.

        Example:
            ```python
            await runtime.adelete_conversation("chat-42")
            ```
        """
        store = self._one_tenants_store
        await store.call(lambda: store.open().conversations.delete(name))

    delete_conversation = sync_form(adelete_conversation)


def _checked(limit: object) -> int | None:
    if limit is None:
        return None
    if isinstance(limit, bool) or not isinstance(limit, int) or not 0 < limit < 2**31:
        raise InvalidRequestError("limit must be a whole number above 0, or None for all.")
    return limit
