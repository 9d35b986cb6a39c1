"""Tenants' names, and the rows that each tenant may see."""

from typing import NamedTuple

from praval.errors import ConfigurationError

MAX_TENANT_LENGTH = 256
"""In characters. It keeps a name within what PostgreSQL can index."""

NO_TENANT = ""
"""What the tables hold for a run that has no tenant. NULL would not do, since it equals nothing."""


def checked_tenant(tenant: object) -> str | None:
    """The name as plain text. Raises `ConfigurationError` unless both databases would keep it exactly."""
    if tenant is None:
        return None
    if not isinstance(tenant, str):
        raise ConfigurationError(f"tenant must be text, not {type(tenant).__name__}. Pass str(...) of it.")
    if not tenant:
        raise ConfigurationError("tenant is empty. Give a name, or None for the runs that have no tenant.")
    if len(tenant) > MAX_TENANT_LENGTH:
        raise ConfigurationError(
            f"tenant has {len(tenant)} characters, and the limit is {MAX_TENANT_LENGTH}. Use a shorter id."
        )
    if "\0" in tenant:
        raise ConfigurationError("tenant holds a NUL character, which cannot be stored. Remove it.")
    try:
        # This also makes plain text of a subclass. psycopg would send an enum's name in place of its value.
        return tenant.encode().decode()
    except UnicodeEncodeError:
        raise ConfigurationError("tenant holds a surrogate, which cannot be stored. Remove it.") from None


class Condition(NamedTuple):
    """A piece of a `WHERE` clause, with the values for its `?`s."""

    sql: str
    values: tuple[str | float, ...] = ()


EVERY_TENANT = Condition("TRUE")


def only(tenant: str) -> Condition:
    return Condition("praval_runs.tenant = ?", (tenant,))
