"""A run that is in the store from its first step. The same call again goes on from its log."""

from typing import Any

from praval.errors import InvalidRequestError, NotFoundError, RunBusyError
from praval.models import ModelRequest
from praval.run.agent_link import AgentLink
from praval.run.journal import ClaimedJournal
from praval.run.nesting import OuterCall
from praval.run.open_run import OpenRun, RunSettings
from praval.run.opening import open_new
from praval.run.prompts import digest_of
from praval.run.resuming import StoredRun
from praval.run.state import START
from praval.run.stored_form import write_for
from praval.run.stored_request import request_text
from praval.run.uncancellable import to_the_end
from praval.store.log import RunExists, Ties, Write


def is_durable(request: ModelRequest, link: AgentLink | None) -> bool:
    return request.run_id is not None or (link is not None and link.origin.conversation is not None)


def fields_of(request: ModelRequest) -> dict[str, Any]:
    """Those with which a call that finds its run in the store resumes it."""
    return {name: getattr(request, name) for name in request.model_fields_set - {"messages", "run_id"}}


class DurableRun:
    """A driver's source. Making one validates the request, and does no I/O."""

    def __init__(
        self,
        settings: RunSettings,
        request: ModelRequest,
        link: AgentLink | None,
        *,
        stream: bool,
        run_id: str | None = None,
        outer: OuterCall | None = None,
    ) -> None:
        self._request = request
        self._link = link
        run_id = request.run_id or run_id
        self.fresh = open_new(
            settings, request, link, stream=stream, run_id=run_id, outer=outer, durable=True
        )
        """The run as it is if the store does not have it yet."""
        self._prompt_digest = digest_of(request, self.fresh.origin)
        self.id = self.fresh.id
        self.trace = self.fresh.trace
        fields = fields_of(request) | (outer.nest.accepted_changes if outer else {})
        self._stored = StoredRun(
            settings, self.id, fields, link, stream=stream, outer=outer, trace=self.trace
        )

    async def open(self) -> OpenRun:
        """The run's journal holds its claim, and must be closed."""
        if not await self._is_known():
            run = await self._with_its_history()
            try:
                await store_from_the_start(run, self._prompt_digest)
            except RunExists:
                pass
            else:
                return run
        try:
            await self._require_same_prompt()
            run = await self._stored.open()
        except RunBusyError:
            raise RunBusyError(
                f"The run {self.id} is going on in another call. Follow it, or ask again once it has ended."
            ) from None
        run.replays_answer = True
        if run.journal.state.phase != "finished":
            await _hand_to_its_caller(run)
        return run

    async def submit(self, worker: str) -> bool:
        """Store the run without a claim, for a worker. Gives `False` if the store had it already."""
        store = self.fresh.settings.store
        if not await self._is_known():
            run = await self._with_its_history()
            request, write, ties = _first_entry(run, self._prompt_digest)
            ties = ties._replace(worker=worker)
            try:
                async with store.thread_slot():
                    await to_the_end(lambda: store.open().add(self.id, request, write, None, ties))
            except RunExists:
                pass
            else:
                return True
        await self._require_same_prompt()
        return False

    async def _is_known(self) -> bool:
        """For a turn that would not fit its conversation a second time. Any other just tries to be added."""
        if self.fresh.origin.conversation is None:
            return False
        store = self.fresh.settings.store
        return await store.call(lambda: store.open().has(self.id))

    async def _with_its_history(self) -> OpenRun:
        fresh = self.fresh
        history = self._link.stored_history if self._link else None
        if history is None:
            return fresh
        request = self._request.replace(messages=await history.recall(fresh.settings.store))
        return open_new(
            fresh.settings,
            request,
            self._link,
            stream=fresh.turns.stream,
            run_id=self.id,
            outer=fresh.outer,
            durable=True,
            trace=self.trace,
        )

    async def _require_same_prompt(self) -> None:
        try:
            stored = await self._stored.request()
        except NotFoundError:
            raise NotFoundError(
                f"The run {self.id} has been pruned or deleted, and never runs again. Use another run_id."
            ) from None
        if stored.origin.conversation_name != self.fresh.origin.conversation_name:
            raise InvalidRequestError(
                f"The run {self.id} belongs to another conversation, or to none. A run_id names one run of "
                "the whole tenant, so put the conversation's name into it."
            )
        if stored.prompt_digest != self._prompt_digest:
            raise InvalidRequestError(
                f"The run {self.id} was begun with another prompt. Give each task a run_id of its own, or go "
                "on with that run by `resume`."
            )


async def store_from_the_start(run: OpenRun, prompt_digest: str | None = None) -> None:
    """Give a new run a claim and a journal that writes. Raises `RunExists`."""
    store = run.settings.store
    request, write, ties = _first_entry(run, prompt_digest)
    outer = _stored_outer_of(run)

    def claim() -> ClaimedJournal:
        claim = store.open().add_claimed(run.id, request, outer, write, ties)
        return ClaimedJournal(store, run.id, claim, run.journal.state)

    async with store.thread_slot():
        journal = await to_the_end(claim, undo=ClaimedJournal.close_blocking)
    run.journal = journal
    if run.nest is not None:
        run.nest.journal = journal


async def _hand_to_its_caller(run: OpenRun) -> None:
    """It may have begun inside another run, whose end would hide its calls from reviewers."""
    store = run.settings.store
    try:
        await store.call(lambda: store.open().adopt(run.id, _stored_outer_of(run)))
    except BaseException:
        await run.journal.close()
        raise


def _stored_outer_of(run: OpenRun) -> str | None:
    """A durable run outlives an outer run that is only in memory."""
    return run.outermost_id if run.outer and run.outer.nest.journal.is_stored else None


def _first_entry(run: OpenRun, prompt_digest: str | None) -> tuple[str, Write, Ties]:
    """The scope of the run's keys is stored with the run itself, so that no crash can part them."""
    run.note_keys()
    run.note_whereabouts()
    request = request_text(run.assignment, run.origin, run.hooks, prompt_digest)
    conversation = run.origin.conversation
    ties = Ties(conversation=conversation.number if conversation else None)
    return request, write_for(START, run.journal.unsaved), ties
