"""A fixture for pytest. Import it into your `conftest.py`."""

import re
import zlib
from collections.abc import Iterator

import pytest

from praval.cache import Cache
from praval.testing.recordings import recording

_LONGEST_NAME = 80


@pytest.fixture
def recorded(request: pytest.FixtureRequest) -> Iterator[Cache]:
    """A `Cache` that replays this test's own recording, or that makes it if `PRAVAL_RECORD` is `1`.

    The file is `recordings/<module>/<test>.sqlite3`, in the folder of the test's module.

    Example:
        ```python
        def test_river(recorded):
            runtime = ModelRuntime("openai:gpt-6.2-sol", cache=recorded)
            assert "Nile" in runtime.generate_text("Name the longest river.")
        ```
    """
    test = request.node.nodeid.partition("::")[2]
    name = re.sub(r"\W+", "-", test, flags=re.ASCII).strip("-")[:_LONGEST_NAME]
    if name != test:
        name += f"-{zlib.crc32(test.encode()):08x}"  # Two sets of parameters may be spelled alike here.
    with recording(request.path.parent / "recordings" / request.path.stem / f"{name}.sqlite3") as cache:
        yield cache
