import pytest

from praval import ModelRuntime, Retry
from tests.conftest import service


def pytest_collection_modifyitems(items):
    for item in items:
        if "live" in item.path.parts[-2:]:
            item.add_marker(pytest.mark.live)


@pytest.fixture
def live():
    """A runtime for the real model on a local server, through its own preset or another protocol."""
    runtimes = []

    def make(server, provider=None, **options):
        provider = provider or server.removesuffix("-plain")
        url = service(server) + ("/v1" if provider.startswith("openai") else "")
        capabilities = dict.fromkeys(("tools", "structured_output", "image_input"), True) | options.pop(
            "capabilities", {}
        )
        runtimes.append(
            ModelRuntime(
                f"{provider}:smol",
                base_url=url,
                capabilities=capabilities,
                retry=Retry(attempts=1),
                **options,
            )
        )
        return runtimes[-1]

    yield make
    for runtime in runtimes:
        runtime.close()
