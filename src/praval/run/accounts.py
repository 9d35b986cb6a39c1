"""Which budgets hold a run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from praval.errors import ConfigurationError
from praval.models import AttemptRecord, Budget
from praval.policies.budget import Account
from praval.policies.budget.in_memory import MemoryAccount
from praval.policies.budget.reservation import until_written
from praval.policies.budget.stored import StoredAccount
from praval.policies.route import Setup
from praval.store.budgets import book_of, stored_account
from praval.store.location import StoreLocation


def accounts_for(
    setup: Setup, store: StoreLocation, spent: Sequence[AttemptRecord], outer: Sequence[Account]
) -> tuple[Account, ...]:
    """The run's own, and those of the `outer` runs, each once. `spent` has its attempts before a resume."""
    own = own_accounts(setup, store, spent)
    if not outer:
        return own
    accounts: dict[object, Account] = {}
    for account in (*outer, *own):
        counted = _what_is_counted(account)
        accounts[counted] = _stricter(accounts.get(counted, account), account)
    return tuple(accounts.values())


def own_accounts(
    setup: Setup, store: StoreLocation, spent: Sequence[AttemptRecord] = ()
) -> tuple[Account, ...]:
    """One for each of the runtime's budgets, the widest first."""
    if not setup.budgets:
        return ()
    return tuple([_account_of(budget, setup, store, spent) for budget in setup.budgets])


def _account_of(
    budget: Budget, setup: Setup, store: StoreLocation, spent: Sequence[AttemptRecord]
) -> Account:
    if budget.scope == "runtime":
        assert setup.account is not None
        return setup.account
    if budget.scope == "run":
        account = MemoryAccount(budget)
        if spent:
            account.add(spent)
        return account
    if store.tenant is None:
        raise ConfigurationError(
            "Budget(scope='tenant') needs a tenant, and this runtime has none. Call "
            "runtime.with_options(tenant=...), or remove the budget with budget=None."
        )
    book = setup.book_of(store.tenant) if setup.book_of else book_of(store, store.tenant)
    return stored_account(budget, store.tenant, book)


def _what_is_counted(account: Account) -> object:
    """Not in which store: two addresses may mean one database, where a request would wait for itself."""
    return (account.tenant, account.budget.per) if isinstance(account, StoredAccount) else account


def _stricter(first: Account, second: Account) -> Account:
    """Two budgets on one tenant's spending become one, which has the lower of each amount."""
    if first is second:
        return first
    assert isinstance(first, StoredAccount)
    lowest: dict[str, Any] = {}
    for name in ("tokens", "cost", "requests"):
        amounts = (getattr(first.budget, name), getattr(second.budget, name))
        lowest[name] = min((amount for amount in amounts if amount is not None), default=None)
    return stored_account(replace(first.budget, **lowest), first.tenant, first.book)


async def charge(accounts: Sequence[Account], records: Sequence[AttemptRecord]) -> None:
    """Count attempts that another process made for the run. A store that is down is written to later."""
    if records:
        writes = [account.add(records) for account in accounts]
        await until_written([written for written in writes if written is not None])
