"""The SQL of tenants' budgets. Each function blocks, and is safe to call again after an error.

A reservation is `held`, `slow` or `stalled` until it is `settled`. One that has expired is unchanged, but is
read as spent. So if its process is alive after all, the settlement replaces it, and nothing counts twice.

That of a provider's batch is `aside` until it is settled. It never expires, as a batch outlives its process.
"""

import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from praval.policies.budget.amounts import Amount, Charge, Period, Standing
from praval.policies.budget.forecast import Estimate
from praval.policies.budget.hold import Pace
from praval.store.database import Database, Transaction, new_token

EXPIRY_SECONDS = 30.0
_GIVEN_UP_SECONDS = 86_400
"""A reservation that expired this long ago is added to the settled ones."""
_CLOCK_SKEW_SECONDS = 60
_LARGEST = 2**54
"""A provider may report any number, and sums must fit in 64 bits."""

_OF_A_SHEET = "tenant = ? AND starts = ? AND ends = ?"
_INSERT = "INSERT INTO praval_spending (id, tenant, starts, ends, state, tokens, cost, requests, unpriced"
_INSERT_SETTLED = f"{_INSERT}) VALUES (?, ?, ?, ?, 'settled', ?, ?, ?, ?) ON CONFLICT DO NOTHING"


class Sheet(NamedTuple):
    """The rows of one tenant in one period."""

    tenant: str
    starts: int
    ends: int


class Reading(NamedTuple):
    standing: Standing
    settled_rows: int


def read(database: Database, sheet: Sheet, *, without: int = 0) -> Reading:
    rows = database.rows(
        f"""SELECT CASE WHEN state != 'settled' AND expires < ? THEN 'expired' ELSE state END, count(*),
            sum(tokens), sum(cost), sum(requests), sum(unpriced),
            sum(most_tokens), sum(most_cost), max(most_tokens), max(most_cost)
        FROM praval_spending WHERE {_OF_A_SHEET} AND id != ? GROUP BY 1""",
        time.time(),
        *sheet,
        without,
    )
    spent = Charge()
    held = Amount()
    largest_stalled = Amount()
    counts = {}
    for state, *numbers in rows:
        count, tokens, cost, requests, unpriced, most_tokens, most_cost, *largest = map(int, numbers)
        counts[state] = count
        if state in ("settled", "expired"):
            spent = spent.plus(Charge(tokens, cost, requests, unpriced))
            continue
        spent = spent.plus(Charge(requests=requests))
        held = Amount(held.tokens + most_tokens, held.cost + most_cost)
        if state in ("slow", "stalled"):
            largest_stalled = Amount(*map(max, largest_stalled, largest))
    period = Period(sheet.starts, sheet.ends)
    standing = Standing(period, spent, held, counts.get("held", 0), largest_stalled, counts.get("slow", 0))
    return Reading(standing, counts.get("settled", 0))


def hold(database: Database, row: int, sheet: Sheet, estimate: Estimate, holder: int) -> None:
    database.change(
        f"""{_INSERT}, most_tokens, most_cost, holder, expires)
        VALUES (?, ?, ?, ?, 'held', ?, ?, 1, 0, ?, ?, ?, ?) ON CONFLICT DO NOTHING""",
        row,
        *sheet,
        *_bounded([*estimate.likely, *estimate.most]),
        holder,
        time.time() + EXPIRY_SECONDS,
    )


def set_aside(database: Database, row: int, sheet: Sheet, most: Charge) -> None:
    database.change(
        f"""{_INSERT}, most_tokens, most_cost, expires)
        VALUES (?, ?, ?, ?, 'aside', ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING""",
        row,
        *sheet,
        *_bounded([*most, most.tokens, most.cost]),
        _LARGEST,
    )


def settle_as_reserved(database: Database, row: int) -> None:
    database.change("UPDATE praval_spending SET state = 'settled' WHERE id = ?", row)


def withdraw(database: Database, row: int) -> None:
    database.change("DELETE FROM praval_spending WHERE id = ?", row)


def renew(database: Database, sheet: Sheet, holder: int) -> None:
    database.change(
        f"UPDATE praval_spending SET expires = ? WHERE {_OF_A_SHEET} AND holder = ? AND state != 'settled'",
        time.time() + EXPIRY_SECONDS,
        *sheet,
        holder,
        retry=False,
    )


def mark_stalled(database: Database, row: int, pace: Pace, amount: Amount) -> bool:
    """Gives `False` if the row is not there."""
    changed = database.change(
        """UPDATE praval_spending SET state = ?, most_tokens = ?, most_cost = ?
        WHERE id = ? AND state != 'settled'""",
        pace,
        *_bounded(amount),
        row,
        retry=False,
    )
    return changed > 0


def settle(database: Database, charges: Mapping[int, Charge]) -> None:
    """`charges` is by row. One statement takes them all, since each must wait for the disk."""
    values = [value for row, charge in charges.items() for value in (row, *_bounded(charge))]
    places = ", ".join(["(?, ?, ?, ?, ?)"] * len(charges))
    database.change(
        f"""WITH given (id, tokens, cost, requests, unpriced) AS (VALUES {places})
        UPDATE praval_spending SET state = 'settled', (tokens, cost, requests, unpriced) = (
            SELECT tokens, cost, requests, unpriced FROM given WHERE given.id = praval_spending.id)
        WHERE id IN (SELECT id FROM given)""",
        *values,
        retry=False,
    )


def add(database: Database, row: int, sheet: Sheet, charge: Charge) -> None:
    database.change(_INSERT_SETTLED, row, *sheet, *_bounded(charge), retry=False)


def add_up(database: Database, sheet: Sheet) -> None:
    """Put one row in place of those that will not change again."""

    def work(transaction: Transaction) -> None:
        rows = transaction.rows(
            f"""SELECT id, tokens, cost, requests, unpriced FROM praval_spending
            WHERE {_OF_A_SHEET} AND (state = 'settled' OR expires < ?)""",
            *sheet,
            time.time() - _GIVEN_UP_SECONDS,
        )
        if len(rows) < 2:
            return  # Another process was faster.
        ids, *columns = zip(*rows, strict=True)
        transaction.execute_many("DELETE FROM praval_spending WHERE id = ?", [(row,) for row in ids])
        transaction.execute(_INSERT_SETTLED, new_token(), *sheet, *map(sum, columns))

    database.alter(work)


def drop_past_periods(database: Database) -> None:
    """Those of all tenants, since one that has left would never drop its own."""
    ended_by = int(time.time()) - _CLOCK_SKEW_SECONDS
    database.change("DELETE FROM praval_spending WHERE ends < ?", ended_by, retry=False)


def _bounded(numbers: Iterable[int]) -> list[int]:
    return [min(number, _LARGEST) for number in numbers]
