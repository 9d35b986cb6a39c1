"""One visitor's conversation: what they may read of it, and what they may do to it."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from praval.durable import RunExport, RunInfo
from praval.errors import AlreadyDecidedError, InvalidRequestError, NotFoundError
from praval.models import Intervention, ModelMessage
from praval.ui.refusals import RequestRefused, edit_refused
from praval.ui.shown import UNFINISHED, Disclosure, ShownTurn, ended_calls_in
from praval.ui.stored_turns import as_streamed, needs_its_log, question_of, split_into_turns
from praval.ui.submissions import Question, Submission, Verdict, malformed
from praval.ui.visitors import Visitor, message_id_for
from praval.workers import Worker

log = logging.getLogger("praval")

_ENDED = ("finished", "cancelled", "failed")


class Watch(NamedTuple):
    """The run that a response follows, as it stood then, and what the browser has of it already."""

    run: RunExport
    steps_held: int = 0
    calls_held: Sequence[Intervention] = ()
    """Those that the browser has just decided, or shows as waiting."""


class Chat:
    """It reaches only the runs of the conversation `name`, within the tenant, and so nobody else's."""

    def __init__(self, worker: Worker, visitor: Visitor, name: str, disclosure: Disclosure) -> None:
        self.runtime = worker.runtime_of(visitor.tenant)
        self.visitor = visitor
        self.name = name
        self.disclosure = disclosure
        self._worker = worker

    def _run_id(self, message_id: str) -> str:
        return f"{self.name}:{message_id}"

    def _message_id(self, run_id: str) -> str:
        if self._was_begun_here(run_id):
            return run_id.removeprefix(self._run_id(""))
        return message_id_for(run_id)

    def _was_begun_here(self, run_id: str) -> bool:
        return run_id.startswith(self._run_id(""))

    def _run_of(self, message_id: str, runs: list[RunInfo]) -> RunInfo | None:
        return next((run for run in runs if self._message_id(run.id) == message_id), None)

    async def _runs(self) -> list[RunInfo]:
        """The newest is first."""
        return await self.runtime.alist_runs(conversation=self.name, limit=None)

    async def was_cancelled(self, run_id: str) -> bool:
        return bool(await self.runtime.alist_runs(run_id=run_id, status="cancelled"))

    def question_in(self, run: RunExport) -> ShownTurn:
        question = next((message for message in run.prompt if message.role == "user"), None)
        return ShownTurn(self._message_id(run.info.id), question)

    async def history(self) -> list[ShownTurn]:
        # The runs are read first, or a turn that ends in between would be in neither list.
        runs = {run.id: run for run in await self._runs()}
        unfinished = [run for run in reversed(runs.values()) if run.status not in _ENDED]
        turns: list[ShownTurn] = []
        for messages in split_into_turns(await self._stored_messages()):
            run = runs.get(messages[0].run_id or "")
            if run is None or run.status in _ENDED:
                turns.append(await self._ended_turn(messages, run, len(turns)))
        for run in unfinished:
            turns.append(await self._unfinished_turn(run))
        return turns

    async def _stored_messages(self) -> list[ModelMessage]:
        try:
            return (await self.runtime.aexport_conversation(self.name)).messages
        except NotFoundError:
            return []

    async def _ended_turn(
        self, messages: list[ModelMessage], run: RunInfo | None, position: int
    ) -> ShownTurn:
        """A turn outlives its run, which may have been pruned."""
        export = None
        if run is not None and (needs_its_log(messages, run) or not self._was_begun_here(run.id)):
            with suppress(NotFoundError):  # It has been pruned just now.
                export = await self.runtime.aexport_run(run.id)
        run_id = messages[0].run_id
        turn_id = self._message_id(run_id) if run_id else f"turn:{position}"
        question = question_of(messages, export)
        turn = ShownTurn(turn_id, question, "finished")
        if run is not None and run.status in ("cancelled", "failed"):
            turn.status = run.status
        answer = messages if question is None else messages[1:]
        self.disclosure.add_steps(turn, as_streamed(answer, export), export)
        for call in turn.open_calls():
            call.result = UNFINISHED
        return turn

    async def _unfinished_turn(self, run: RunInfo) -> ShownTurn:
        """The answer of a turn that is running comes from its stream."""
        export = await self.runtime.aexport_run(run.id)
        turn = self.question_in(export)
        if export.info.status == "paused":
            turn.status = "paused"
            # The messages also have a stand-in for each result that is still to come.
            ended = ended_calls_in(export)
            answer = [
                message
                for message in export.response.messages
                if message.role != "tool" or message.tool_call_id in ended
            ]
            self.disclosure.add_steps(turn, as_streamed(answer, export), export)
            for intervention in await self.runtime.apending(run.id):
                turn.mark_waiting(intervention, self.visitor)
        return turn

    async def rejoin(self, message_id: str | None) -> Watch | None:
        """The turn of this message, or else the one that is unfinished."""
        runs = await self._runs()
        if message_id is None:
            run_ids = _unfinished_among(runs)
        else:
            run_ids = [run.id] if (run := self._run_of(message_id, runs)) else []
        return Watch(await self.runtime.aexport_run(run_ids[0])) if run_ids else None

    async def cancel(self) -> None:
        for run_id in _unfinished_among(await self._runs()):
            await self.runtime.acancel(run_id)

    async def submit(self, submission: Submission) -> Watch:
        """Everything is checked before anything is changed."""
        if len({verdict.id for verdict in submission.verdicts}) < len(submission.verdicts):
            raise malformed("A request may decide each call only once.")
        runs = await self._runs()
        unfinished = _unfinished_among(runs)
        calls = [await self._checked_call(verdict, runs) for verdict in submission.verdicts]
        if submission.question is not None:
            run_id = await self._ask(submission.question, runs, submission.is_regeneration)
        elif runs:
            run_id = _run_meant(submission, calls, runs)
            if run_id == runs[0].id and runs[0].status == "failed":
                await self._try_again(run_id)
        else:
            raise malformed("This conversation has no turn yet. The last message must be the user's.")
        held = [
            await self._decide(verdict, call) if _waits_in(call, unfinished) else call
            for verdict, call in zip(submission.verdicts, calls, strict=True)
        ]
        held += [call for call_id in submission.waiting_held if (call := await self._call_in(runs, call_id))]
        of_this_run = [call for call in held if _turn_run_of(call) == run_id]
        return Watch(await self.runtime.aexport_run(run_id), submission.steps_held, of_this_run)

    async def _try_again(self, run_id: str) -> None:
        with suppress(InvalidRequestError):  # It is not this worker's, so its failure stands.
            await self._worker.retry(run_id, tenant=self.visitor.tenant)

    async def _ask(self, question: Question, runs: list[RunInfo], is_regeneration: bool) -> str:
        run_id = self._run_id(question.id)
        known = self._run_of(question.id, runs)
        if known is None and _unfinished_among(runs):
            raise RequestRefused(
                "turn_unfinished", "The last message is still being answered. Wait for that, or cancel it."
            )
        if known is not None:
            # A client's "try again" is a regeneration, and a turn that has failed has no answer to replace.
            is_past = known is not runs[0] and known.status in _ENDED
            if is_past or (is_regeneration and known.status != "failed"):
                raise edit_refused()
            if known.id != run_id:  # The app's own code began it, so the browser's text is not its prompt.
                await self._try_again(known.id)
                return known.id
        metadata = {**self._worker.metadata, **self.visitor.metadata, "user": self.visitor.user}
        try:
            return await self._worker.start(
                [question.message],
                run_id=run_id,
                tenant=self.visitor.tenant,
                conversation=self.name,
                metadata=metadata,
            )
        except NotFoundError:  # The id is that of a run which has been pruned or deleted.
            raise RequestRefused(
                "cannot_edit", "An earlier message of this chat had the same id. Send it with a new one."
            ) from None
        except InvalidRequestError as error:
            if known is not None:
                raise edit_refused() from None
            log.warning("A message to %s was refused: %s", self.name, error)
            raise malformed("The assistant cannot take this message.") from None

    async def _call_in(self, runs: list[RunInfo], call_id: str) -> Intervention | None:
        try:
            call = await self.runtime.aintervention(call_id)
        except NotFoundError:
            return None
        return call if any(run.id == _turn_run_of(call) for run in runs) else None

    async def _checked_call(self, verdict: Verdict, runs: list[RunInfo]) -> Intervention:
        call = await self._call_in(runs, verdict.id)
        if call is None:
            raise RequestRefused("unknown_call", "This conversation has no such call.")
        if not _waits_in(call, _unfinished_among(runs)):
            _require_agreement(verdict, call)
        elif call.tool_call.name not in self.visitor.may_approve:
            raise RequestRefused("not_allowed", "You may not decide this call. It waits for someone else.")
        return call

    async def _decide(self, verdict: Verdict, call: Intervention) -> Intervention:
        reviewer = self.visitor.user
        try:
            if verdict.approved:
                return await self.runtime.aapprove(call.id, reviewer=reviewer)
            return await self.runtime.areject(call.id, reason=verdict.reason, reviewer=reviewer)
        except AlreadyDecidedError:
            call = await self.runtime.aintervention(call.id)
        _require_agreement(verdict, call)
        return call


def _turn_run_of(call: Intervention) -> str:
    return call.outer_run_id or call.run_id


def _unfinished_among(runs: list[RunInfo]) -> list[str]:
    """It need not be the newest, since `retry` revives any turn that has failed."""
    return [run.id for run in runs if run.status not in _ENDED]


def _waits_in(call: Intervention, unfinished: list[str]) -> bool:
    return call.state == "pending" and _turn_run_of(call) in unfinished


def _run_meant(submission: Submission, calls: list[Intervention], runs: list[RunInfo]) -> str:
    """That of the verdicts, or else the one that is unfinished, or else the newest."""
    unfinished = _unfinished_among(runs)
    for run_id in map(_turn_run_of, calls):
        if submission.adds_to_its_answer or run_id in unfinished:
            return run_id
    return unfinished[0] if unfinished else runs[0].id


def _require_agreement(verdict: Verdict, call: Intervention) -> None:
    """Clients repeat a decision until they see the call end. That changes nothing, so it is let through."""
    action = "approve" if verdict.approved else "reject"
    if not verdict.is_dismissal and not any(decision.action == action for decision in call.decisions):
        raise RequestRefused("already_decided", "This call no longer waits for a decision.")
