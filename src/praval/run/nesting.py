"""What a run that starts inside a tool takes over from the run that called the tool."""

from praval.policies.budget import Account
from praval.store.location import StoreLocation


def outer_accounts() -> tuple[Account, ...]:
    """The budgets of the runs whose tools the caller is inside."""
    return ()


def inherited_store(own: StoreLocation) -> StoreLocation:
    """The store and tenant for work that begins here."""
    return own
