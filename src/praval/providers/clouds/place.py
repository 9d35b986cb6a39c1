"""Where a cloud serves a model."""

from typing import NamedTuple


class Place(NamedTuple):
    """The address that a cloud's options, its variables and a `base_url` add up to."""

    origin: str
    """The scheme and the host. It is empty if an address was given."""
    root: str
    """The path of the API."""
    is_the_clouds_own: bool
    """The cloud itself answers there, so the credentials that are found on this machine are meant for it."""
