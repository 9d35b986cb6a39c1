"""Where to go and whom to be, as a caller gave them, and how much of that survives a change."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace

from pydantic import SecretStr
from typing_extensions import TypedDict

from praval.providers.clouds.options import Cloud

Key = str | SecretStr
ApiKey = Key | Callable[[], Key | Awaitable[Key]]
"""A key, or a function that gives the key of the moment."""


class AccessOptions(TypedDict, total=False):
    """The fields of `Access`, where one that is left out differs from `None`."""

    base_url: str | None
    api_key: ApiKey | None
    headers: Mapping[str, str] | None
    cloud: Cloud | None


@dataclass(frozen=True, slots=True, repr=False)
class Access:
    """`None` stands for the provider's usual address, the credentials in the environment, and no headers."""

    base_url: str | None = None
    api_key: ApiKey | None = None
    headers: Mapping[str, str] | None = None
    cloud: Cloud | None = None

    def changed(self, changes: AccessOptions, *, has_moved: bool) -> "Access":
        """The key, the cloud, and the headers, which may hold a key, do not follow to another address."""
        return Access(**changes) if has_moved else replace(self, **changes)
