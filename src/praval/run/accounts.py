"""Which budgets hold a run."""

from collections.abc import Sequence

from praval.models import AttemptRecord
from praval.policies.budget import Account, ledger_of_a_run
from praval.policies.route import Setup
from praval.store.location import StoreLocation


def accounts_for(
    setup: Setup, store: StoreLocation, spent: Sequence[AttemptRecord], outer: Sequence[Account]
) -> tuple[Account, ...]:
    """The run's own, and those of the `outer` runs, each once. `spent` has its attempts before a resume."""
    budget = setup.budget
    if budget is None:
        return tuple(outer)
    own = Account(budget, ledger_of_a_run(spent)) if budget.scope == "run" else setup.account
    assert own is not None
    return tuple(dict.fromkeys([own, *outer]))


async def charge(accounts: Sequence[Account], records: Sequence[AttemptRecord]) -> None:
    """Count attempts that another process made for the run."""
    for account in accounts:
        account.ledger.add(records)
