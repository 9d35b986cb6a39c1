"""Lists runs by what their rows say, without reading any log or prompt."""

from typing import NamedTuple

from praval.store.claims import RUN_COLUMNS, Owner, RunRow
from praval.store.tables import IS_KEPT, OWN_PLACES
from praval.store.tenants import Condition
from praval.store.view import View, given

_PAGE = 500

_QUERY = f"""
    SELECT {RUN_COLUMNS}, outcome, created,
        coalesce((SELECT at FROM praval_log WHERE {OWN_PLACES} ORDER BY place DESC LIMIT 1), updated),
        worker,
        (SELECT name FROM praval_conversations WHERE praval_conversations.number = conversation),
        (SELECT metadata FROM praval_requests WHERE run = number)
    FROM praval_runs
"""


class ListedRun(NamedTuple):
    row: RunRow
    is_busy: bool
    """A live process has its claim."""
    outcome: str | None
    created: float
    updated: float
    worker: str | None
    conversation: str | None
    metadata: str | None


class RunFilter(NamedTuple):
    status: str | None = None
    conversation: str | None = None
    run_id: str | None = None
    """Only a run that is asked for by its id may be an inner run."""


def page_of_runs(view: View, wanted: RunFilter, before: int | None, size: int | None) -> list[ListedRun]:
    """The newest of the runs whose number is below `before`."""
    conditions = [view.visible, Condition(IS_KEPT), *_conditions_for(wanted)]
    if before is not None:
        conditions.append(Condition("number < ?", (before,)))
    where = " AND ".join(condition.sql for condition in conditions)
    values = [value for condition in conditions for value in condition.values]
    query = f"{_QUERY} WHERE {where} ORDER BY number DESC LIMIT {min(size or _PAGE, _PAGE):d}"
    with view.opened(*given(wanted.conversation, wanted.run_id)) as owner:
        return _listed(owner, query, values) if owner else []


def _conditions_for(wanted: RunFilter) -> list[Condition]:
    conditions = []
    if wanted.run_id is None:
        conditions.append(Condition("outer_id IS NULL"))
    else:
        conditions.append(Condition("id = ?", (wanted.run_id,)))
    if wanted.status is not None:
        conditions.append(Condition("status = ?", (wanted.status,)))
    if wanted.conversation is not None:
        named = "SELECT number FROM praval_conversations WHERE name = ?"
        conditions.append(Condition(f"conversation IN ({named})", (wanted.conversation,)))
    return conditions


def _listed(owner: Owner, query: str, values: list[str | float]) -> list[ListedRun]:
    width = len(RunRow._fields)
    details = {RunRow(*row[:width]): row[width:] for row in owner.database.rows(query, *values)}
    busy = owner.busy_among(list(details))
    return [ListedRun(run, run in busy, *rest) for run, rest in details.items()]
