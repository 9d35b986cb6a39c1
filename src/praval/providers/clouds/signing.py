"""Credentials that sign each request for AWS."""

import hashlib
from collections.abc import Hashable, Mapping
from functools import cached_property

from praval._concurrency import in_thread
from praval.providers.address import Address
from praval.providers.clouds.aws_places import signing_name
from praval.providers.clouds.grant import Grant
from praval.providers.credentials import StaticCredentials
from praval.providers.services import Service
from praval.transport.body import Body
from praval.transport.exchange import HttpRequest, SecretHeaders

# A proxy may change the others, which would break the signature.
_SIGNED_HEADERS = ("content-type", "host", "x-amz")


class SigningCredentials(StaticCredentials):
    """One set of AWS's keys. A signature covers the time, so each attempt gets its own."""

    def __init__(
        self,
        name: str,
        service: Service,
        address: Address,
        own_headers: Mapping[str, str],
        region: str,
        grant: Grant,
    ) -> None:
        super().__init__(name, service, address, own_headers, "")
        self.secret_values += grant.secret_values
        self._grant = grant
        self._region = region
        self._signing_name = signing_name(service, address.host)

    @cached_property
    def identity(self) -> Hashable:
        return hashlib.sha256(ascii(self.secret_values).encode()).digest()

    async def headers_for(self, request: HttpRequest) -> Mapping[str, str]:
        from praval.providers.clouds.on_botocore import signature_headers

        body_hash = await _hash_of(request.body)
        headers = SecretHeaders(await super().headers_for(request))
        sent = {**request.headers, **headers}
        signed = {name: value for name, value in sent.items() if name.startswith(_SIGNED_HEADERS)}
        signature = signature_headers(
            self._grant, self._signing_name, self._region, request.method, request.url, signed, body_hash
        )
        headers.update(signature)
        return headers


async def _hash_of(body: Body | None) -> str:
    if body is None:
        return hashlib.sha256().hexdigest()
    if body.whole is not None:
        return hashlib.sha256(body.whole).hexdigest()
    return await in_thread(_hash_in_slices, body)


def _hash_in_slices(body: Body) -> str:
    digest = hashlib.sha256()
    for data in body.slices():
        digest.update(data)
    return digest.hexdigest()
