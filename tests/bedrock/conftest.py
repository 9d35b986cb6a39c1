import pytest

from praval import Retry
from tests.bedrock.models import CLAUDE
from tests.support.strict import StrictService


@pytest.fixture
def once(connect):
    """A runtime that makes one attempt."""
    return lambda model=CLAUDE, **options: connect(model, retry=Retry(attempts=1), **options)


@pytest.fixture
def mock(server):
    server.default = StrictService("bedrock")
    return server.default
