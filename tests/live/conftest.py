import os

import pytest

from praval import ModelRuntime, Retry


def pytest_collection_modifyitems(items):
    for item in items:
        if "live" in item.path.parts[-2:]:
            item.add_marker(pytest.mark.live)


def address(name):
    variable = f"PRAVAL_TEST_{name.upper().replace('-', '_')}"
    return os.environ.get(variable) or pytest.fail(
        f"{variable} is not set. Run the live tests through .ci/servers."
    )


@pytest.fixture
def live():
    """A runtime for the real model on a local server, through its own preset or another protocol."""
    runtimes = []

    def make(server, provider=None, **options):
        provider = provider or server.removesuffix("-plain")
        url = address(server) + ("/v1" if provider.startswith("openai") else "")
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
