"""Where and how a model is reached over HTTP."""

import ipaddress
from dataclasses import dataclass

from praval.providers.address import Address
from praval.providers.credentials import Credentials
from praval.providers.services import Service
from praval.transport.body import Body
from praval.transport.exchange import HttpRequest, SecretHeaders
from praval.transport.framing import Lines
from praval.wire.codec import Outgoing
from praval.wire.protocols import Codec

# A compressed stream is held back by the server's buffer, so none is asked for.
_OUR_HEADERS = {"user-agent": "praval", "accept-encoding": "identity"}


@dataclass(frozen=True, slots=True, repr=False)
class Endpoint:
    """The four parts vary apart: a cloud may serve a vendor's protocol with its own frames and signatures."""

    service: Service
    codec: Codec
    framing: type[Lines]
    """How the bytes of a stream are cut into events."""
    address: Address
    credentials: Credentials

    def request_for(
        self, outgoing: Outgoing, body: Body | None, connect_timeout: float | None, *, use_proxy: bool
    ) -> HttpRequest:
        """The whole request but for its credentials, which may depend on all the rest."""
        headers = SecretHeaders(outgoing.headers)
        headers.update(_OUR_HEADERS)
        if body is not None:
            headers["content-type"] = body.content_type
            headers["content-length"] = str(body.size)
        method = "GET" if body is None else "POST"
        proxy = self.address.proxy if use_proxy else None
        return HttpRequest(method, self.address.url(outgoing.path), headers, body, proxy, connect_timeout)

    async def authorise(self, request: HttpRequest) -> None:
        """Add the credentials of this moment to a request. Each attempt asks anew, since they may expire."""
        request.headers.update(await self.credentials.headers_for(request))

    @property
    def is_local_and_anonymous(self) -> bool:
        """Whether it is a model server on this machine that serves no particular tenant."""
        if not self.service.local or not self.credentials.is_anonymous or self.address.has_query:
            return False
        try:
            return ipaddress.ip_address(self.address.host).is_loopback
        except ValueError:
            return self.address.host == "localhost"
