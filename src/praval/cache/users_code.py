"""A user's adapter, wrapper or HTTP client may answer by anything, such as who is logged in.

No look at the object could tell, so it is cached only if its `cache_key` says what its answers depend on.
"""

import json
import logging
from functools import cache

from praval.errors import ConfigurationError
from praval.models import ModelRequest

log = logging.getLogger("praval")


def reason_to_distrust(users_objects: list[object]) -> str | None:
    """Why their answers cannot be cached, in words that can follow "since"."""
    for one in users_objects:
        if _own_cache_key(one) is None:
            return f"{type(one).__name__} has no `cache_key` attribute to say what its answers depend on"
    return None


@cache
def warn_once(reason: str) -> None:
    log.warning("The cache is not used, since %s. Give it one, or pass cache=False.", reason)


def identity_of(one: object, request: ModelRequest | None = None) -> str:
    """Its class and its `cache_key`. Where there is a `request`, that may be a method which takes it."""
    kind = type(one)
    key = _own_cache_key(one)
    if request is not None and callable(key):
        key = key(request)
    if not is_plain_json(key):
        raise ConfigurationError(
            f"{kind.__name__}.cache_key is not plain JSON. Give a string, a number or a list of those."
        )
    return json.dumps([kind.__module__, kind.__qualname__, key])


def is_plain_json(value: object) -> bool:
    """Other objects cannot be told apart by what is written of them. Two secrets have the same repr."""
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return True


def _own_cache_key(one: object) -> object:
    """`getattr` would let a wrapper pass off that of the adapter inside it as its own."""
    try:
        return object.__getattribute__(one, "cache_key")
    except AttributeError:
        return None
