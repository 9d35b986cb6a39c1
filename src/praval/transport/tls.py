"""Whom we trust, and the TLS sessions that spare a new connection a part of its handshake."""

import os
import re
import ssl
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import certifi

MAX_SESSIONS = 256
SESSION_SECONDS = 3600.0
"""A resumed session is not shown the certificate again, so this is how long one check of it may stand."""
_BURST_SECONDS = 1.0
"""Of the handshakes within this time only the first is kept, since a session is slow to copy."""
_CERTIFICATE = re.compile(f"{ssl.PEM_HEADER}.+?{ssl.PEM_FOOTER}", re.DOTALL)


class _Ticket(NamedTuple):
    """The session of a full handshake, in which the host's certificate was checked."""

    session: ssl.SSLSession
    checked_at: float
    certificate_ends: str

    @property
    def is_valid(self) -> bool:
        now = time.time()
        is_recent = now < self.checked_at + SESSION_SECONDS
        return is_recent and now < ssl.cert_time_to_seconds(self.certificate_ends)


_tickets: dict[tuple[ssl.SSLContext, str | None], _Ticket] = {}
"""By context and host, the oldest first. Threads share it, so it is copied before any iteration."""


class _Resuming(ssl.SSLObject):
    """Offers the host's last session. A server that no longer knows it makes a full handshake instead."""

    _has_begun = False

    def do_handshake(self) -> None:
        if not self._has_begun:  # It is called again for each message.
            self._has_begun = True
            ticket = _tickets.get((self.context, self.server_hostname))
            if ticket is not None and ticket.is_valid:
                self.session = ticket.session
        super().do_handshake()


def keep_session_of(tls: Any) -> None:
    """Call this at a new connection's first reply, since TLS 1.3 sends its ticket after the handshake.

    `tls` is an `SSLObject`, trio's stream around one, or `None`.
    """
    # Never that of a resumed connection, or a chain of them could put off the next check for good.
    if tls is None or tls.session_reused:
        return
    key = (tls.context, tls.server_hostname)
    now = time.time()
    known = _tickets.get(key)
    if known is not None and 0 <= now - known.checked_at < _BURST_SECONDS:
        return
    try:
        certificate_ends = tls.getpeercert()["notAfter"]
    except (ValueError, KeyError):  # The connection has broken since, or truststore made the check.
        return
    _tickets.pop(key, None)
    _tickets[key] = _Ticket(tls.session, now, certificate_ends)
    for oldest in list(_tickets)[:-MAX_SESSIONS]:
        _tickets.pop(oldest, None)


def forget_sessions_of(host: str | None) -> None:
    """After a failure, in case it is the session that the server cannot bear."""
    for context, name in list(_tickets):
        if name == host:
            _tickets.pop((context, name), None)


def tls_context() -> ssl.SSLContext:
    """Trusts the authorities that the environment names, or else those of the system and of certifi."""
    return _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _tls_context(file: str | None, folder: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()  # OpenSSL reads both variables itself.
    if not file and not folder:
        _trust_certifi(context)
    context.set_alpn_protocols(["http/1.1"])
    context.sslobject_class = _Resuming
    return context


def _trust_certifi(context: ssl.SSLContext) -> None:
    """The system has most of its authorities already, and each is slow to load."""
    bundle = Path(certifi.where()).read_text("latin-1")
    missing = set(map(ssl.PEM_cert_to_DER_cert, _CERTIFICATE.findall(bundle)))
    with suppress(NotImplementedError):  # truststore, once injected, does not list its own.
        missing -= set(context.get_ca_certs(binary_form=True))
    if missing:
        context.load_verify_locations(cadata=b"".join(missing))
