"""The budgets that hold a job's batches.

A tenant's reservation is a row in the store under the submission's id, so making it or settling it a second
time changes nothing. A runtime's is in memory, and is made again from the submission after a restart.
"""

import time
from collections.abc import Sequence
from decimal import Decimal

from praval._json import loads
from praval.errors import InvalidRequestError
from praval.models import AttemptRecord
from praval.policies.budget.amounts import Amount, Charge, Standing, nanodollars, period_at
from praval.policies.budget.batches import most_for_an_entry
from praval.policies.budget.in_memory import MemoryAccount
from praval.policies.budget.prices import require_price
from praval.policies.budget.stored import StoredAccount
from praval.policies.ledger import Ledger
from praval.providers.prepared import Prepared
from praval.run.accounts import accounts_for
from praval.run.nesting import outer_accounts
from praval.run.open_run import RunSettings
from praval.store import spending
from praval.store.budgets import book_of
from praval.store.database import Database
from praval.store.location import StoreLocation
from praval.store.map_rows import SubmissionRow


class BatchBill:
    """What one batch has used, also in the rows that an earlier process has collected."""

    def __init__(self) -> None:
        self._ledger = Ledger()
        self._tokens = 0
        self._requests = 0

    def add(self, records: Sequence[AttemptRecord]) -> None:
        self._ledger.add(records)
        self._tokens += sum(record.charged.total_tokens for record in records)
        self._requests += len(records)

    @property
    def cost(self) -> Decimal | None:
        return self._ledger.cost

    def charge(self, *, counts_money: bool) -> Charge:
        """An unknown price under a budget in tokens must not stop the same tenant's budget in money."""
        cost = self._ledger.budgeted_cost
        if cost is None and counts_money:
            return Charge(self._tokens, 0, self._requests, unpriced=1)
        return Charge(self._tokens, nanodollars(cost or 0), self._requests)


class Funds:
    """Inside a tool, the budgets of its run hold too. Sync methods block."""

    def __init__(self, settings: RunSettings, database: Database) -> None:
        self._database = database
        self._ledger = settings.setup.ledger
        outer = outer_accounts()
        accounts = accounts_for(settings.setup, settings.store, (), outer)
        # A row's own budget reserves nothing, since that never refuses a run's first request.
        self._accounts = [one for one in accounts if one.budget.scope != "run" or one in outer]
        self._in_memory = [account for account in self._accounts if isinstance(account, MemoryAccount)]
        self._stored = [account for account in self._accounts if isinstance(account, StoredAccount)]
        self._needs_a_price = any(account.budget.cost is not None for account in accounts)
        _require_one_book(self._stored, settings.store)

    def most_for(self, prepared: Prepared) -> Charge:
        if self._needs_a_price:
            require_price(prepared)
        return most_for_an_entry(prepared) if self._accounts else Charge()

    def set_aside(self, submission: SubmissionRow) -> None:
        """Call `confirm_room` next. Of two who do this at once, at least one sees the other's amount."""
        self.remember(submission)
        for account in self._stored:
            sheet = spending.Sheet(account.tenant, *period_at(time.time(), account.budget.per))
            spending.set_aside(self._database, submission.id, sheet, _reserved_for(submission))

    async def require_room(self, most: Charge) -> None:
        """Before `set_aside`, since a reservation that is too large would turn others' requests away."""
        for account in self._accounts:
            account.allowance.require_room_for_batch(await account.standing(), most)

    async def confirm_room(self, submission: SubmissionRow) -> None:
        most = _reserved_for(submission)
        for account in self._accounts:
            account.allowance.require_room_for_batch(_without(most, await account.standing()), most)

    def remember(self, submission: SubmissionRow) -> None:
        for account in self._in_memory:
            account.set_aside(submission.id, _reserved_for(submission))

    def forget(self, submission: SubmissionRow) -> None:
        for account in self._in_memory:
            account.take_back(submission.id)

    def withdraw(self, submission: SubmissionRow) -> None:
        spending.withdraw(self._database, submission.id)
        self.forget(submission)

    def count(self, records: Sequence[AttemptRecord]) -> None:
        """For rows that this process has just stored."""
        self._ledger.add(records)
        for account in self._in_memory:
            account.add(records)

    def settle(self, submission: SubmissionRow, bill: BatchBill) -> None:
        counts_money = any(account.budget.cost is not None for account in self._stored)
        spending.settle(self._database, {submission.id: bill.charge(counts_money=counts_money)})
        self.forget(submission)

    def settle_as_reserved(self, submission: SubmissionRow) -> None:
        spending.settle_as_reserved(self._database, submission.id)
        self.forget(submission)


def _require_one_book(accounts: list[StoredAccount], store: StoreLocation) -> None:
    """A submission has one reservation, in the job's own store."""
    is_elsewhere = any(account.book is not book_of(store, account.tenant) for account in accounts)
    if is_elsewhere or len(accounts) > 1:
        raise InvalidRequestError(
            "This batch is inside a tool, and cannot be reserved in the tenant's budget of that tool's run. "
            "Give both runtimes the same store, tenant and budget, or start the batch outside the tool."
        )


def _without(reserved: Charge, standing: Standing) -> Standing:
    spent = standing.spent._replace(requests=standing.spent.requests - reserved.requests)
    held = Amount(standing.held.tokens - reserved.tokens, standing.held.cost - reserved.cost)
    return standing._replace(spent=spent, held=held)


def _reserved_for(submission: SubmissionRow) -> Charge:
    return Charge._make(loads(submission.reserved))
