import socket

import pytest

from praval import ModelRuntime, Retry


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    """The clouds' SDKs know real hosts, so here a slip fails its test before anything leaves the machine."""
    strangers = []
    resolve = socket.getaddrinfo

    def guarded(host, *arguments, **keywords):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            strangers.append(host)
            raise socket.gaierror("Only loopback is allowed.")
        return resolve(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert strangers == []


@pytest.fixture
def setenv(monkeypatch):
    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_all


@pytest.fixture
def make():
    """Makes a runtime that is given no address and no key, and retries without waiting."""
    runtimes = []

    def new(model, **options):
        runtimes.append(ModelRuntime(model, **{"retry": Retry(initial_delay=0.001)} | options))
        return runtimes[-1]

    yield new
    for runtime in runtimes:
        runtime.close()
