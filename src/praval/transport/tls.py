"""Whom we trust, and the TLS sessions that spare a new connection a part of its handshake."""

import os
import ssl
import time
from functools import cache
from typing import Any, NamedTuple

import certifi

from praval.transport.exchange import HttpRequest

MAX_SESSIONS = 256
SESSION_SECONDS = 3600.0
"""A resumed session is not shown the certificate again, so this is how long one check of it may stand."""
_RENEWAL_SECONDS = 60.0
"""A host's session is replaced no more often, since many releases of Python leak 6 KB at each reading."""


class _Ticket(NamedTuple):
    """The session of a full handshake, in which the host's certificate was checked."""

    session: ssl.SSLSession
    expires_at: float
    renew_at: float


_tickets: dict[tuple[ssl.SSLContext, str | None], _Ticket] = {}
"""By context and host, the oldest first. Threads share it, so it is copied before any iteration."""


class _Resuming(ssl.SSLObject):
    """Offers the host's last session. A server that no longer knows it makes a full handshake instead."""

    _has_begun = False

    def do_handshake(self) -> None:
        if not self._has_begun:  # It is called again for each message.
            self._has_begun = True
            ticket = _tickets.get((self.context, self.server_hostname))
            if ticket is not None and time.time() < ticket.expires_at:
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
    if known is not None and now < known.renew_at:
        return
    try:
        certificate_ends = ssl.cert_time_to_seconds(tls.getpeercert()["notAfter"])
        session = tls.session
    except (ValueError, KeyError):
        return  # The connection has broken, truststore made the check, or the session is too large to copy.
    _tickets.pop(key, None)
    _tickets[key] = _Ticket(session, min(now + SESSION_SECONDS, certificate_ends), now + _RENEWAL_SECONDS)
    for oldest in list(_tickets)[:-MAX_SESSIONS]:
        _tickets.pop(oldest, None)


def pause_resuming(failed: HttpRequest) -> None:
    """In case it is the session that the server or the proxy cannot bear."""
    addresses = f"{failed.url} {failed.proxy}".lower()  # Not parsed, since the proxy may be malformed.
    for (context, host), ticket in _tickets.copy().items():
        if host and host in addresses:
            _tickets[context, host] = _Ticket(ticket.session, 0, time.time() + _RENEWAL_SECONDS)


def tls_context() -> ssl.SSLContext:
    """Trusts the authorities that the environment names, or else those of the system and of certifi."""
    return _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _tls_context(file: str | None, folder: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()  # OpenSSL reads both variables itself.
    if not file and not folder:
        context.load_verify_locations(certifi.where())
    context.set_alpn_protocols(["http/1.1"])
    context.sslobject_class = _Resuming
    return context
