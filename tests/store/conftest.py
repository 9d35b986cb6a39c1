import pytest

from praval.store.opening import store_at
from tests.store.helpers import sql
from tests.store.servers import own_postgres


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


@pytest.fixture(scope="module")
def _own_server():
    with own_postgres() as server:
        yield server


@pytest.fixture
def postgres(_own_server):
    """A running server with an empty database, which the test may stop."""
    _own_server.start()
    sql(_own_server.url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return _own_server
