"""The tables of conversations. A conversation is a list of revisions, each of which is appended once.

A writer names the revision that it wants, and the key gives each to one writer. So of two processes that
change a conversation at once, one is refused, and begins again from what the other has written.
"""

import time
from typing import NamedTuple

from praval.errors import NotFoundError, RunBusyError
from praval.store.claims import RUN_ROWS, Owner, RunRow
from praval.store.database import NewRun, new_token, place_of
from praval.store.pruning import delete_runs
from praval.store.tables import OWN_PLACES
from praval.store.tenants import Condition
from praval.store.view import View, given, not_found

_LISTED = f"""
    SELECT number, tenant, name, created,
        coalesce((SELECT at FROM praval_revisions WHERE {OWN_PLACES} ORDER BY place DESC LIMIT 1), created)
            AS updated
    FROM praval_conversations
"""


class ConversationRow(NamedTuple):
    number: int
    """One that is deleted and begun again under the same name has another."""
    tenant: str
    name: str
    created: float
    updated: float


class Conversations:
    """Those of one tenant."""

    def __init__(self, view: View) -> None:
        self._view = view

    def find(self, name: str) -> ConversationRow | None:
        with self._view.opened(name) as owner:
            query = f"{_LISTED} WHERE name = ? AND tenant = ?"
            found = owner.database.rows(query, name, self._view.tenant) if owner else []
        return ConversationRow(*found[0]) if found else None

    def find_or_add(self, name: str) -> ConversationRow:
        while (found := self.find(name)) is None:
            with self._view.created() as owner:
                owner.database.change(
                    """INSERT INTO praval_conversations (tenant, name, created) VALUES (?, ?, ?)
                    ON CONFLICT DO NOTHING""",
                    self._view.tenant,
                    name,
                    time.time(),
                )
        return found

    def listed(self, prefix: str, limit: int | None) -> list[ConversationRow]:
        """The one that was changed last comes first."""
        view = self._view
        visible = Condition("TRUE") if view.all_tenants else Condition("tenant = ?", (view.tenant,))
        query = f"""{_LISTED} WHERE {visible.sql} AND substr(name, 1, {len(prefix):d}) = ?
            ORDER BY updated DESC, number DESC"""
        if limit is not None:
            query += f" LIMIT {limit:d}"
        with view.opened(*given(prefix or None)) as owner:
            rows = owner.database.rows(query, *visible.values, prefix) if owner else []
        return [ConversationRow(*row) for row in rows]

    def revisions(self, number: int, after: int, last: int | None = None) -> dict[int, str]:
        """Those that follow `after`, by their count from 1, less any that a later one wholly replaces."""
        start = place_of(number, 0)
        end = place_of(number + 1, 0) - 1 if last is None else start + last
        query = """SELECT place, CAST(text AS TEXT) FROM praval_revisions
            WHERE place <= ? AND place >= coalesce((
                SELECT place FROM praval_revisions WHERE place > ? AND place <= ? AND kept = 0
                ORDER BY place DESC LIMIT 1
            ), ?) ORDER BY place"""
        with self._view.created() as owner:
            rows = owner.database.rows(query, end, start + after, end, start + after + 1)
        return {place - start: text for place, text in rows}

    def append(self, number: int, revision: int, kept: int, text: str) -> bool:
        """Gives `False` if another writer has that revision, or if the conversation has been deleted."""
        place = place_of(number, revision)
        write_id = new_token()
        with self._view.created() as owner:
            is_written = owner.database.change(
                """INSERT INTO praval_revisions (place, write_id, at, kept, text)
                SELECT ?, ?, ?, ?, ? FROM praval_conversations WHERE number = ? AND name IS NOT NULL
                ON CONFLICT DO NOTHING""",
                place,
                write_id,
                time.time(),
                kept,
                text,
                number,
            )
            if is_written:
                return True
            # It may have been sent twice, since the first reply was lost.
            query = "SELECT 1 FROM praval_revisions WHERE place = ? AND write_id = ?"
            return bool(owner.database.rows(query, place, write_id))

    def unjoined(self, number: int) -> list[RunRow]:
        """Oldest first, the turns that nobody is advancing, and that the history may not be up with."""
        query = f"{RUN_ROWS} WHERE conversation = ? AND unjoined = 1 AND status != 'pruning' ORDER BY number"
        with self._view.created() as owner:
            runs = [RunRow(*row) for row in owner.database.rows(query, number)]
            busy = owner.busy_among([run for run in runs if run.status == "open"])
        return [run for run in runs if run not in busy]

    def mark_joined(self, run: RunRow) -> None:
        """Unless the run has been claimed since it was read."""
        with self._view.created() as owner:
            owner.database.change(
                "UPDATE praval_runs SET unjoined = 0 WHERE number = ? AND fence = ? AND status = ?",
                run.number,
                run.fence,
                run.status,
            )

    def delete(self, name: str) -> None:
        """With its runs. Raises `NotFoundError`, and `RunBusyError` while one of them is being advanced."""
        found = self.find(name)
        if found is None:
            raise not_found("conversation", name)
        with self._view.created() as owner:
            database = owner.database
            runs = database.rows(f"{RUN_ROWS} WHERE conversation = ? AND owner IS NOT NULL", found.number)
            if owner.busy_among([RunRow(*row) for row in runs]):
                raise RunBusyError(f"A turn of the conversation {name!r} is running. Cancel its run first.")
            # Without a name it is gone for everybody. The next delete ends what a crash leaves undone.
            database.change("UPDATE praval_conversations SET name = NULL WHERE number = ?", found.number)
            for number, tenant in database.rows(
                "SELECT number, tenant FROM praval_conversations WHERE name IS NULL"
            ):
                _erase(owner, tenant, number)
            database.forget_deleted()


def require_conversation(owner: Owner, run: NewRun) -> None:
    """Ask once a turn is stored. Either this finds its conversation deleted, or the delete finds the turn."""
    query = "SELECT 1 FROM praval_conversations WHERE number = ? AND name IS NOT NULL"
    if run.conversation is not None and not owner.database.rows(query, run.conversation):
        _erase(owner, run.tenant, run.conversation)
        raise NotFoundError("The conversation was deleted just as this turn began, and the turn with it.")


def _erase(owner: Owner, tenant: str, number: int) -> None:
    database = owner.database
    # A turn that has begun since the look for busy ones is stopped by the new fence.
    fence_off = "UPDATE praval_runs SET owner = NULL, fence = ? WHERE conversation = ? AND owner IS NOT NULL"
    while not delete_runs(owner, tenant, Condition("conversation = ?", (number,))):
        database.change(fence_off, new_token(), number)
    ends = (place_of(number, 0), place_of(number + 1, 0))
    database.change("DELETE FROM praval_revisions WHERE place > ? AND place < ?", *ends)
    database.change("DELETE FROM praval_conversations WHERE number = ?", number)
