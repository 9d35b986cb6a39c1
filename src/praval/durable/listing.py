"""Lists, exports and deletes runs and conversations. All of this blocks."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from typing import get_args

from praval.approvals.listed_calls import waiting_calls
from praval.conversations.stored import StoredConversation
from praval.durable.reports import ConversationExport, ConversationInfo, RunExport, RunInfo, RunStatus
from praval.durable.timeline import Timeline
from praval.errors import InvalidRequestError
from praval.run.stored_form import DamagedRecord, object_in
from praval.run.stored_request import read_request
from praval.run.stored_response import response_in
from praval.store.catalogue import ListedRun, RunFilter
from praval.store.conversations import ConversationRow
from praval.store.location import StoreLocation
from praval.store.schedule import name_of_worker
from praval.store.view import not_found

_STORED_STATUS = {"failed": "failed", "finished": "finished", "cancelled": "finished"}
"""Any other is `open` in the store."""


def runs_in(
    location: StoreLocation,
    status: str | None,
    conversation: str | None,
    run_id: str | None,
    limit: int | None,
) -> list[RunInfo]:
    if status is not None and status not in get_args(RunStatus):
        raise InvalidRequestError(f"status must be one of {', '.join(get_args(RunStatus))}, or None.")
    stored_status = None if status is None else _STORED_STATUS.get(status, "open")
    listed = _listed(location, RunFilter(stored_status, conversation, run_id), None if status else limit)
    infos = (_info_of(location, run) for run in listed)
    return list(islice((info for info in infos if status in (None, info.status)), limit))


def _listed(location: StoreLocation, wanted: RunFilter, page_size: int | None) -> Iterator[ListedRun]:
    before = None
    while page := location.open().page_of_runs(wanted, before, page_size):
        yield from page
        before = page[-1].row.number


def _info_of(location: StoreLocation, run: ListedRun) -> RunInfo:
    status = _status_of(location, run)
    return RunInfo(
        id=run.row.id,
        tenant=run.row.name.tenant,
        status=status,
        error=run.outcome if status == "failed" else None,
        created_at=datetime.fromtimestamp(run.created, UTC),
        updated_at=datetime.fromtimestamp(run.updated, UTC),
        worker=None if run.worker is None else name_of_worker(run.worker),
        conversation=run.conversation,
        metadata=object_in(run.row.id, run.metadata) if run.metadata else {},
    )


def _status_of(location: StoreLocation, run: ListedRun) -> RunStatus:
    if run.row.status == "finished":
        return "cancelled" if run.outcome == "cancelled" else "finished"
    if run.row.status == "failed":
        return "failed"
    if run.is_busy:
        return "running"
    if waiting_calls(location.for_tenant(run.row.name.tenant), run.row.id, with_metadata=False).calls:
        return "paused"
    return "interrupted" if run.worker is None else "queued"


def export_of_run(location: StoreLocation, run_id: str) -> RunExport:
    request = read_request(location, run_id)
    infos = runs_in(location, None, None, run_id, 1)
    if not infos:
        raise not_found("run", run_id)
    timeline = Timeline(run_id, location.open().tail(run_id).read().writes)
    return RunExport(
        info=infos[0],
        agent=request.origin.agent,
        prompt=request.prompt(),
        response=response_in(timeline.state, run_id, request),
        timeline=timeline.entries,
    )


def delete_run(location: StoreLocation, run_id: str) -> None:
    """A turn joins its conversation first, or the model would never learn what its tools have done."""
    run = location.open().listed_run(run_id)
    if run is not None and run.conversation is not None:
        with suppress(DamagedRecord):  # Deleting the run is the cure for that.
            StoredConversation(location, run.conversation).read()
    location.open().delete(run_id)


def conversations_in(location: StoreLocation, prefix: str, limit: int | None) -> list[ConversationInfo]:
    return list(map(_conversation_info, location.open().conversations.listed(prefix, limit)))


def export_of_conversation(location: StoreLocation, name: str) -> ConversationExport:
    history = StoredConversation(location, name).read().history
    row = location.open().conversations.find(name)
    if row is None:
        raise not_found("conversation", name)
    return ConversationExport(info=_conversation_info(row), messages=history)


def _conversation_info(row: ConversationRow) -> ConversationInfo:
    return ConversationInfo(
        name=row.name,
        tenant=row.tenant or None,
        created_at=datetime.fromtimestamp(row.created, UTC),
        updated_at=datetime.fromtimestamp(row.updated, UTC),
    )
