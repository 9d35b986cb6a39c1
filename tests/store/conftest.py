import pytest

from praval.store.opening import store_at


@pytest.fixture
def location(store):
    """A SQLite path, and in live tests a PostgreSQL URL too."""
    return store


@pytest.fixture
def runs(location):
    """The store at that location."""
    opened = store_at(location)
    yield opened
    opened.close()
