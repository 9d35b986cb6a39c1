"""What the parts of a store share: whose rows they see, and the way to the database."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from praval.errors import InvalidRequestError, NotFoundError
from praval.models.names import is_name
from praval.store.claims import Owner, RunRow, find_run
from praval.store.formats import make_ready
from praval.store.tenants import EVERY_TENANT, NO_TENANT, only


class View:
    """A store as one tenant sees it. `find_owner` gives what this process shares among its stores there."""

    def __init__(self, find_owner: Callable[[], Owner], tenant: str | None, *, all_tenants: bool) -> None:
        self._find_owner = find_owner
        self._owner: Owner | None = None
        self.tenant = tenant or NO_TENANT
        self.all_tenants = all_tenants
        self.visible = EVERY_TENANT if all_tenants else only(self.tenant)
        """The runs that lists cover."""

    def owner(self) -> Owner:
        if self._owner is None or not self._owner.is_this_process:
            self._owner = self._find_owner()
        return self._owner

    @contextmanager
    def opened(self, *ids: str) -> Iterator[Owner | None]:
        """Gives `None` where there is nothing to find: the store is not there, or an id cannot be in it."""
        if not all(can_be_stored(id) for id in ids):
            yield None
            return
        owner = self.owner()
        with owner.database:
            yield owner if make_ready(owner.database, create=False) else None

    @contextmanager
    def created(self) -> Iterator[Owner]:
        owner = self.owner()
        with owner.database:
            make_ready(owner.database, create=True)
            yield owner

    @contextmanager
    def run_named(self, run_id: str) -> Iterator[tuple[Owner, RunRow]]:
        """Raises `NotFoundError`."""
        with self.opened(run_id) as owner:
            run = self.find(owner, run_id)
            if owner is None or run is None:
                raise not_found("run", run_id)
            yield owner, run

    def find(self, owner: Owner | None, run_id: str) -> RunRow | None:
        return find_run(owner.database, self.tenant, run_id) if owner else None

    def close(self) -> None:
        if self._owner is not None and self._owner.is_this_process:
            self._owner.database.close_if_idle()


def can_be_stored(id: object) -> bool:
    if not isinstance(id, str):
        raise InvalidRequestError(
            f"An id is text, not {type(id).__name__}. Pass the `id` of a call, or the `run_id` of a run."
        )
    return is_name(id)


def given(*ids: str | None) -> list[str]:
    return [id for id in ids if id is not None]


def not_found(what: str, id: str) -> NotFoundError:
    """It is the same whether or not another tenant has the id."""
    advice = "Check the id, the tenant, and `store=` or PRAVAL_STORE."
    if what == "intervention" and id.startswith("run_"):
        advice = "That is a run's id. Give a call's, which begins with int_: `pending(run_id)` lists them."
    elif what == "run" and id.startswith("int_"):
        advice = "That is a call's id. Give its `run_id`."
    return NotFoundError(f"The store has no {what} {id!r}. {advice}")
