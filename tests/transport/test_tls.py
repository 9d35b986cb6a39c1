"""Resumed TLS sessions, as the server sees them, and the authorities that are trusted."""

import ssl
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import certifi
import pytest
import trustme

from praval import Retry, errors
from praval.transport import tls
from tests.transport.test_connections import ONCE, with_headers
from tests.transport.test_idle import use_as_proxy


class Witness(ssl.SSLContext):
    """A server's context that notes whether each connection resumed a session."""

    bears_sessions = True

    def wrap_socket(self, *arguments, **options):
        sock = super().wrap_socket(*arguments, **options)
        self.resumed.append(sock.session_reused)
        if sock.session_reused and not self.bears_sessions:
            sock.close()
        return sock


@pytest.fixture
def trust(monkeypatch, tmp_path):
    def trust(authority, name="ca.pem"):
        authority.cert_pem.write_to_path(tmp_path / name)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / name))

    return trust


@pytest.fixture
def serve(new_server, trust):
    """Starts a server that closes each connection after one reply."""
    authority = trustme.CA()
    trust(authority)

    def serve(names=("127.0.0.1",), version=ssl.TLSVersion.TLSv1_3, **certificate):
        context = Witness(ssl.PROTOCOL_TLS_SERVER)
        context.maximum_version = version
        context.resumed = []
        authority.issue_cert(*names, **certificate).configure_cert(context)
        server = new_server(tls=context)
        server.default = with_headers({"connection": "close"})
        server.context = context
        server.resumed = context.resumed
        return server

    return serve


def put_clock_forward(monkeypatch, seconds):
    monkeypatch.setattr(tls, "time", SimpleNamespace(time=lambda: time.time() + seconds))


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
def test_later_connections_resume_the_session(via, serve, connect, version):
    server = serve(version=version)
    for _ in range(3):
        assert via.invoke(connect(base_url=server.url)).content == "Fine"
    assert server.resumed == [False, True, True]


def test_a_server_that_has_lost_the_session_makes_a_new_one(via, serve, connect, monkeypatch):
    via.invoke(connect(base_url=serve().url))
    restarted = serve()
    put_clock_forward(monkeypatch, 61)
    for _ in range(2):
        via.invoke(connect(base_url=restarted.url, retry=ONCE))
    assert restarted.resumed == [False, True]


def test_a_session_is_replaced_at_most_once_a_minute(serve, connect, monkeypatch):
    """Each replacement leaks memory in Python, and some servers never resume."""
    connect(base_url=serve().url).invoke("Hi")
    other = serve()
    for seconds in (5, 50, 61, 62):
        put_clock_forward(monkeypatch, seconds)
        connect(base_url=other.url).invoke("Hi")
    assert other.resumed == [False, False, False, True]


@pytest.mark.parametrize("is_a_proxy", [False, True])
def test_a_session_is_not_offered_again_soon_after_a_failure(via, serve, connect, monkeypatch, is_a_proxy):
    server = serve()
    server.context.bears_sessions = False
    use_as_proxy(monkeypatch, server)
    url = "http://models.test" if is_a_proxy else server.url
    for _ in range(4):
        assert via.invoke(connect(base_url=url, retry=Retry(initial_delay=0))).content == "Fine"
    assert server.resumed == [False, True, False, False, False]


@pytest.mark.slow
def test_a_certificate_too_large_for_a_session_still_connects(via, serve, connect):
    server = serve(names=["127.0.0.1", *(f"{'a' * 50}{number}.example.com" for number in range(1100))])
    for _ in range(2):
        assert via.invoke(connect(base_url=server.url, retry=ONCE)).content == "Fine"


def test_a_session_does_not_vouch_for_another_name(via, serve, connect):
    server = serve()
    via.invoke(connect(base_url=server.url))
    with pytest.raises(errors.ProviderUnavailableError, match="Cannot trust"):
        via.invoke(connect(base_url=server.url.replace("127.0.0.1", "localhost")))
    assert len(server.requests) == 1


def test_a_session_does_not_outlast_the_trust_in_its_authority(via, serve, trust, connect):
    server = serve()
    via.invoke(connect(base_url=server.url))
    trust(trustme.CA(), "other.pem")
    with pytest.raises(errors.ProviderUnavailableError, match="Cannot trust"):
        via.invoke(connect(base_url=server.url))


@pytest.mark.parametrize(("valid_for", "later"), [(10**6, 3601), (100, 101)])
def test_the_certificate_is_shown_again_after_an_hour_or_at_its_end(
    serve, connect, monkeypatch, valid_for, later
):
    server = serve(not_after=datetime.now(UTC) + timedelta(seconds=valid_for))
    runtime = connect(base_url=server.url)
    for seconds in (0, later - 10, later):
        put_clock_forward(monkeypatch, seconds)
        runtime.invoke("Hi")
    assert server.resumed == [False, True, False]


def test_only_so_many_sessions_are_kept(serve, connect, monkeypatch):
    monkeypatch.setattr(tls, "MAX_SESSIONS", 1)
    server = serve(names=("127.0.0.1", "localhost"))
    for host in ("127.0.0.1", "localhost", "127.0.0.1", "127.0.0.1"):
        connect(base_url=f"https://{host}:{server.port}").invoke("Hi")
    assert server.resumed == [False, False, False, True]


@pytest.mark.slow
def test_a_program_that_injects_truststore_still_connects(serve):
    pytest.importorskip("truststore")
    server = serve()
    program = f"""
import os, truststore
truststore.inject_into_ssl()
import praval
from praval.transport.tls import tls_context
authority = os.environ.pop("SSL_CERT_FILE")
os.environ.pop("SSL_CERT_DIR", None)
tls_context().load_verify_locations(authority)
runtime = praval.ModelRuntime("openai-chat:test", base_url="{server.url}", api_key="x")
print(runtime.generate_text("Hi"), runtime.generate_text("Hi"))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "Fine Fine\n"


def test_by_default_the_system_and_certifi_are_trusted(monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    both = ssl.create_default_context()
    both.load_verify_locations(certifi.where())
    assert set(tls.tls_context().get_ca_certs(binary_form=True)) == set(both.get_ca_certs(binary_form=True))
