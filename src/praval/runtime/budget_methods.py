"""The method of `ModelRuntime` that reads its budget."""

from praval._forms import sync_form
from praval.errors import ConfigurationError
from praval.models.spending import Spending
from praval.policies.budget.amounts import dollars
from praval.run.accounts import own_account
from praval.runtime.assembly import Assembly


class BudgetMethods:
    assembly: Assembly

    async def aspent(self) -> Spending:
        """Read what has been used of the budget. For a tenant, that is by every process with this store.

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
        account = own_account(self.assembly.setup, self.assembly.store)
        if account is None or account.budget.scope == "run":
            raise ConfigurationError(
                "Only a Budget with scope='tenant' or scope='runtime' keeps count between runs. Set one, "
                "or read `usage` and `cost` of the runtime or of a response."
            )
        standing = await account.standing()
        spent = standing.spent
        cost = dollars(spent.cost) if account.is_priced and not spent.unpriced else None
        return Spending(spent.tokens, cost, spent.requests, standing.period.end)

    spent = sync_form(aspent)
