"""The method of `ModelRuntime` that reads its budget."""

from praval._forms import sync_form
from praval.errors import ConfigurationError
from praval.models.spending import Spending
from praval.policies.budget.amounts import dollars
from praval.run.accounts import own_accounts
from praval.runtime.assembly import Assembly


class BudgetMethods:
    assembly: Assembly

    async def aspent(self) -> Spending:
        """Read what has been used of the budget. For a tenant, that is by every process with this store.

        A runtime that has budgets of both scopes gives the tenant's.

        Returns:
            The `tokens`, `cost` and `requests` of the present period, and when that ends.

        Raises:
            ConfigurationError: The runtime has no budget whose scope is `"tenant"` or `"runtime"`.
            StoreError: The store cannot be read.

        Example:
            ```python
            spent = await runtime.with_options(tenant="acme").aspent()
            ```
        """
        accounts = own_accounts(self.assembly.setup, self.assembly.store)
        if not accounts or accounts[0].budget.scope == "run":
            raise ConfigurationError(
                "Only a Budget with scope='tenant' or scope='runtime' keeps count between runs. Set one, "
                "or read `usage` and `cost` of the runtime or of a response."
            )
        account = accounts[0]
        standing = await account.standing()
        spent = standing.spent
        cost = dollars(spent.cost) if account.is_priced and not spent.unpriced else None
        return Spending(spent.tokens, cost, spent.requests, standing.period.end)

    spent = sync_form(aspent)
