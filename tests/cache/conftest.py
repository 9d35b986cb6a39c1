import pytest

from praval import Cache
from tests.support.speakers import say


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cache" / "answers.sqlite3"


@pytest.fixture
def cache(path):
    with Cache(path) as made:
        yield made


@pytest.fixture
def numbered(server):
    """The server's answers are "Answer 1.", "Answer 2." and so on."""
    server.default = lambda request: say(f"Answer {len(server.requests)}.")(request)
    return server
