"""What the commands for operators share: the options that choose a store and a tenant, and their reports."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, TypeVar

import click
from pydantic import BaseModel

from praval._json import mend, spelled
from praval.cli.options import F, with_options
from praval.cli.terminal import json_line, printable, shown, write
from praval.errors import NotFoundError, StoreError
from praval.store.location import StoreLocation

Opened = TypeVar("Opened")
Listed = TypeVar("Listed", bound=BaseModel)

_WIDEST_JSON = 60
_MOST_TENANTS_NAMED = 10


class Report(NamedTuple):
    """What a subcommand has to say, in both of the forms that may be asked for."""

    data: Any
    text: str


class StoreChoice(NamedTuple):
    """The options that may stand before a subcommand's name or after it."""

    store: str | None
    tenant: str | None
    no_tenant: bool

    @property
    def all_tenants(self) -> bool:
        # An empty name, as from an unset variable, must be refused and not taken for every tenant.
        return self.tenant is None and not self.no_tenant

    def over(self, earlier: "StoreChoice") -> "StoreChoice":
        """These options, with the `earlier` ones in place of those that were not given."""
        whose = earlier if self.all_tenants else self
        if whose.no_tenant and whose.tenant is not None:
            raise click.UsageError("Give either --tenant or --no-tenant, and not both.")
        return whose._replace(store=self.store or earlier.store)

    def open(self, kind: Callable[..., Opened]) -> Opened:
        """An `Approvals` or a `RunStore` that sees the chosen tenants."""
        return kind(self.store, tenant=self.tenant, all_tenants=self.all_tenants)

    def narrowed(self, what: str, name: str, tenants: list[str | None]) -> "StoreChoice":
        """The choice of the one tenant that has a run or a conversation, of the `tenants` that do."""
        if not tenants:
            whose = " without a tenant" if self.no_tenant else self.whose
            raise NotFoundError(f"There is no {what} {name!r}{whose}. See `praval {what}s list`.")
        if len(tenants) > 1:
            options = sorted("--no-tenant" if one is None else f"--tenant {shown(one)}" for one in tenants)
            if len(options) > _MOST_TENANTS_NAMED:
                options[_MOST_TENANTS_NAMED:] = ["..."]
            raise click.UsageError(
                f"Several tenants have a {what} {name!r}. Choose one with: {', '.join(options)}"
            )
        return StoreChoice(self.store, tenants[0], no_tenant=tenants[0] is None)

    @property
    def where(self) -> str:
        """For an empty list, since the commonest cause is that the program names another store."""
        return "" if StoreLocation(self.store).is_chosen else " in the default store. See --store"

    @property
    def whose(self) -> str:
        """What follows the name of a run or a conversation in a message."""
        return "" if self.tenant is None else f" of the tenant {shown(self.tenant)}"


def _choice_options(function: F) -> F:
    return with_options(
        function,
        click.option("--store", metavar="PATH|URL", help="Default: PRAVAL_STORE, else your data folder."),
        click.option("--tenant", help="Only what belongs to this tenant. Default: every tenant."),
        click.option("--no-tenant", is_flag=True, help="Only what belongs to no tenant."),
    )


def store_group(name: str, purpose: str) -> click.Group:
    """A command whose subcommands work on a store."""

    @click.group(name, help=purpose)
    @_choice_options
    def group(**options: Any) -> None:
        click.get_current_context().obj = StoreChoice(**options)

    return group


def on_a_store(function: Callable[..., Any]) -> Callable[..., Any]:
    """Give a subcommand the options of its group. The function gets them first, as a `StoreChoice`."""

    @_choice_options
    @wraps(function)
    def run(store: str | None, tenant: str | None, no_tenant: bool, **arguments: Any) -> Any:
        choice = StoreChoice(store, tenant, no_tenant).over(click.get_current_context().obj)
        _require_store(choice.store)
        return function(choice, **arguments)

    return run


def _require_store(given: str | None) -> None:
    """A mistyped path must not pass for an empty store. That of PRAVAL_STORE may be yet to be created."""
    if given and not StoreLocation(given).open().database.find(create=False):
        raise StoreError(f"There is no store at {given!r}. Check the path given to --store.")


def reporting(function: Callable[..., Report]) -> Callable[..., None]:
    """As `on_a_store`, for a function that gives a report. `--json` chooses the form that is printed."""

    @on_a_store
    @click.option("--json", "as_json", is_flag=True, help="Print JSON.")
    @wraps(function)
    def run(choice: StoreChoice, as_json: bool, **arguments: Any) -> None:
        report = function(choice, **arguments)
        write(json_line(report.data) if as_json else printable(report.text) + "\n")

    return run


def as_data(model: BaseModel) -> Any:
    """A call that the first release stored may hold infinity, which pydantic would print as null."""
    return spelled(mend(model.model_dump()))


def briefly(value: Any) -> str:
    text = shown(value)
    return text if len(text) <= _WIDEST_JSON else f"{text[:_WIDEST_JSON]}... (see `show`)"


def tenant_cell(tenant: str | None) -> str:
    return "" if tenant is None else shown(tenant)


def table(rows: list[dict[str, str]]) -> str:
    """Each row has its cells by their headings. A column that is empty in every row is left out."""
    columns = []
    for heading in rows[0]:
        cells = [row[heading] for row in rows]
        if any(cells):
            width = max(map(len, [heading, *cells]))
            columns.append([cell.ljust(width) for cell in [heading, *cells]])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


limit_option = click.option(
    "--limit", type=click.IntRange(0, 10**9), default=50, help="The most to list: 50, or 0 for all."
)


def listing(
    fetch: Callable[..., list[Listed]], limit: int, row_of: Callable[[Listed], dict[str, str]], if_empty: str
) -> Report:
    """A table of what `fetch(limit=)` gives, which says so if there is more."""
    found = fetch(limit=limit + 1 if limit else None)
    listed = found[: limit or None]
    text = table([row_of(one) for one in listed]) if listed else if_empty
    if len(found) > len(listed):
        text += "\nThere are more. Raise --limit, or give 0 for all."
    return Report([as_data(one) for one in listed], text)
