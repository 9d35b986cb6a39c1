"""Which store a runtime or a reviewer means."""

import os
from functools import cached_property

from platformdirs import user_data_path

from praval.store.log import Store
from praval.store.opening import store_at


class StoreLocation:
    """The store that was given, else `PRAVAL_STORE`, else a file in the user's data folder."""

    def __init__(self, given: str | os.PathLike[str] | None) -> None:
        location = os.fspath(given or os.environ.get("PRAVAL_STORE") or "")
        is_path = bool(location) and ":" not in location
        # A path is fixed now, so that a later change of directory cannot point us at another store.
        self._location = os.path.abspath(os.path.expanduser(location)) if is_path else location

    def open(self) -> Store:
        return self._store

    @cached_property
    def _store(self) -> Store:
        return store_at(self._location or _default_path())


def _default_path() -> str:
    return str(user_data_path("praval", appauthor=False) / "runs.sqlite3")
