import compileall
import gc
import importlib
import os
import signal
import warnings
from pathlib import Path

import pytest

import praval
from praval import ModelRuntime, Retry
from tests.support.interfaces import Interface
from tests.support.no_clouds import shut_out_the_clouds
from tests.support.server import Server
from tests.support.speakers import MODELS


def pytest_configure():
    shut_out_the_clouds()
    # A shell's background job ignores Ctrl-C, and so would the programs that tests send one to.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_sessionstart():
    """Where Python writes no bytecode, each child process would compile the package."""
    compileall.compile_dir(Path(praval.__file__).parent, quiet=2)


def pytest_collection_finish():
    """A late import, or a collection over all the SDKs' objects, would use up a test's short timeout."""
    for name in ("httpcore", "trio", "praval.transport.on_aiohttp", "praval.transport.on_httpx"):
        importlib.import_module(name)
    gc.freeze()


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    """No test may see the developer's keys, proxies, config or store."""
    for name in list(os.environ):
        ours = name.startswith("PRAVAL_") and not name.startswith("PRAVAL_TEST_")
        endings = ("_API_KEY", "_AUTH_TOKEN", "_BASE_URL", "_API_URL", "OPENAI_ENDPOINT", "OLLAMA_HOST")
        if ours or name.endswith(endings):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture
def excuse_anyios_connects():
    """httpx connects through anyio, which drops a coroutine of its own that is cancelled before it begins.

    The collector waits until the end. If it ran inside a named tuple's `__new__`, which has no builtins, the
    warning would become a `KeyError` that no filter matches.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "coroutine .*try_connect.* was never awaited")
        gc.disable()
        yield
        gc.enable()
        gc.collect()


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(params=["asyncio", "trio", "sync"])
def via(request):
    return Interface(request.param)


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture(params=list(MODELS.values()), ids=list(MODELS))
def any_model(request):
    return request.param


@pytest.fixture
def new_server():
    servers = []

    def start(**options):
        servers.append(Server(**options))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def server(new_server):
    return new_server()


@pytest.fixture
def connect(server):
    """Makes a runtime that calls the test's server and retries without waiting."""
    runtimes = []

    def make(model="openai-chat:test", **options):
        defaults = {"base_url": server.url, "api_key": "CANARY-1", "retry": Retry(initial_delay=0.001)}
        if model.startswith("ollama"):
            defaults["capabilities"] = dict.fromkeys(
                ("tools", "structured_output", "reasoning", "image_input"), True
            )
        runtimes.append(ModelRuntime(model, **defaults | options))
        return runtimes[-1]

    yield make
    for runtime in runtimes:
        runtime.close()


def service(name):
    variable = f"PRAVAL_TEST_{name.upper().replace('-', '_')}"
    return os.environ.get(variable) or pytest.fail(
        f"{variable} is not set. Run live tests through .ci/servers."
    )


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.live)])
def store(request, tmp_path):
    if request.param == "sqlite":
        yield str(tmp_path / "store" / "runs.db")
        return
    import psycopg

    url, schema = service("postgres"), f"test_{os.urandom(6).hex()}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        yield f"{url}?options=-csearch_path%3D{schema}"
        connection.execute(f"DROP SCHEMA {schema} CASCADE")
