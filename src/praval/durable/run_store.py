"""`RunStore`: the stored runs and conversations, for a program that has no model."""

import os

from praval.approvals import Approvals
from praval.approvals.forwarding import HasApprovals
from praval.durable.methods import DurableMethods
from praval.store.location import location_for


class RunStore(DurableMethods, HasApprovals):
    """Follows, steers, approves, lists, exports and deletes, by the methods that a `ModelRuntime` has too.

    Args:
        store: The path of a SQLite file, or a `postgresql://` URL. The default is `PRAVAL_STORE`, or else
            a file in the user's data folder.
        tenant: Only this tenant's runs are seen. By default, only those that have no tenant are.
        all_tenants: The lists cover every tenant. This is for operators. An id names a run only within its
            tenant, so the other methods need a `RunStore` with that `tenant`.

    Raises:
        ConfigurationError: `tenant` is not a valid name, or comes together with `all_tenants`.

    Example:
        ```python
        for run in RunStore("runs.db", all_tenants=True).list_runs(status="failed"):
            print(run.tenant, run.id, run.error)
        ```
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        *,
        tenant: str | None = None,
        all_tenants: bool = False,
    ) -> None:
        self.store_location = location_for(store, tenant, all_tenants)
        self.approvals = Approvals.at(self.store_location)
