"""Whether an endpoint signs in to its cloud, and what it then sends with each attempt."""

import re
from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial

from praval._concurrency import Expired
from praval._secrets import Secrets
from praval.errors import AuthenticationError, ConfigurationError
from praval.providers.access import Access
from praval.providers.address import Address
from praval.providers.clouds.aws_places import region_for
from praval.providers.clouds.google_places import NO_PROJECT
from praval.providers.clouds.grant import Grant
from praval.providers.clouds.login import Login
from praval.providers.clouds.options import AWS, GOOGLE_PROJECT, Cloud, Entra, GoogleCloud, require_form
from praval.providers.clouds.signing import SigningCredentials
from praval.providers.credentials import KEY_HEADERS, StaticCredentials, has_key_in_environment
from praval.providers.pasted import key_from
from praval.providers.services import Service
from praval.providers.timing import Timer
from praval.transport.exchange import SecretHeaders

_QUOTA_PROJECT_HEADER = "x-goog-user-project"
_OPENAI_SCOPE = "https://cognitiveservices.azure.com/.default"
_CLAUDE_SCOPE = "https://ai.azure.com/.default"
# AWS answers 403 both to keys that it does not take and to a missing permission.
_BAD_AWS_KEYS = r"(?i)ExpiredToken|UnrecognizedClient|InvalidSignature|security token|signature"

CredentialsWith = Callable[[Grant], StaticCredentials]


class CloudKeys:
    """A `KeyIssuer` that draws on a login. `secrets` is told of every grant."""

    name = "The cloud's SDK"

    def __init__(self, login: Login, credentials_with: CredentialsWith, secrets: Secrets) -> None:
        self.identity: Hashable = login.account
        self._login = login
        self._credentials_with = credentials_with
        self._secrets = secrets
        self._latest: tuple[Grant, StaticCredentials] | None = None

    async def ask(self, timer: Timer) -> StaticCredentials:
        return await self._credentials_from(self._login.grant, timer)

    async def ask_again(self, refused: StaticCredentials, timer: Timer) -> StaticCredentials:
        return await self._credentials_from(partial(self._login.grant_after, refused.secret_values), timer)

    def is_refused_by(self, error: AuthenticationError) -> bool:
        if error.status == 403 and isinstance(self._login.account.cloud, AWS):
            return re.search(_BAD_AWS_KEYS, f"{error.code} {error}") is not None
        return error.status == 401

    async def _credentials_from(self, get: Callable[[], Awaitable[Grant]], timer: Timer) -> StaticCredentials:
        try:
            with timer.waiting():
                grant = await get()
        except Expired:
            raise timer.timed_out("The cloud's sign-in") from None
        latest = self._latest
        if latest is None or latest[0] is not grant:
            for value in filter(None, grant.secret_values):
                self._secrets.remember(value)
            latest = (grant, self._credentials_with(grant))
            self._latest = latest
        return latest[1]


def cloud_to_sign_in_to(service: Service, address: Address, access: Access) -> Cloud | None:
    """A key comes first, then credentials that were passed, then a key in the environment, then the SDK's."""
    headers = access.headers or {}
    cloud = access.cloud or (service.cloud() if service.cloud else None)
    if cloud is None or access.api_key is not None or "authorization" in headers:
        return None
    if isinstance(cloud, Entra) and cloud.scope is None:
        cloud = replace(cloud, scope=_CLAUDE_SCOPE if service.protocol == "messages" else _OPENAI_SCOPE)
    if cloud.names_credentials:
        return cloud
    if isinstance(access.cloud, Entra):
        if not address.takes_cloud_credentials:
            raise ConfigurationError(
                f"This machine's Entra credentials are not sent to {address.host}. To send a token there, "
                "pass cloud=Entra(DefaultAzureCredential())."
            )
        return cloud
    has_own_key = address.login or service.key_is_configured or any(name in KEY_HEADERS for name in headers)
    if has_own_key or (address.is_home and has_key_in_environment(service)):
        return None
    if isinstance(cloud, Entra):
        # Nobody has asked for Entra. A gateway may need no key, and Azure reads one under several names.
        may_hold_a_key = bool(headers) or any(address.secret_parts) or has_key_in_environment(service)
        return cloud if address.is_the_clouds_own and not may_hold_a_key else None
    return cloud if address.takes_cloud_credentials else None


def as_located(cloud: Cloud, address: Address) -> Cloud:
    """With its region, by which botocore chooses where to ask for a role's keys."""
    return replace(cloud, region=region_for(cloud, address.host)) if isinstance(cloud, AWS) else cloud


def credentials_for(
    cloud: Cloud, name: str, service: Service, address: Address, own_headers: Mapping[str, str]
) -> CredentialsWith:
    """What makes an attempt's credentials from a grant."""
    if isinstance(cloud, AWS):
        region = region_for(cloud, address.host)
        return partial(SigningCredentials, name, service, address, own_headers, region)
    return partial(_with_token, name, service._replace(key_header="authorization"), address, own_headers)


def with_quota_project(headers: SecretHeaders, cloud: Cloud | None) -> SecretHeaders:
    """The option holds however the request is authorised."""
    if isinstance(cloud, GoogleCloud) and cloud.quota_project:
        return SecretHeaders({_QUOTA_PROJECT_HEADER: cloud.quota_project, **headers})
    return headers


def _with_token(
    name: str, service: Service, address: Address, own_headers: Mapping[str, str], grant: Grant
) -> StaticCredentials:
    token = key_from(grant.token, "The token that the cloud's SDK gave")
    if not token:
        raise ConfigurationError("The cloud's SDK gave an empty token, so nothing was sent.")
    if address.lacks_project and not grant.project:
        raise ConfigurationError(NO_PROJECT)
    if address.lacks_project:
        require_form(grant.project, GOOGLE_PROJECT, "The project of the credentials", "my-project")
    require_form(grant.quota_project, GOOGLE_PROJECT, "The quota project of the credentials", "my-project")
    credentials = StaticCredentials(name, service, address, own_headers, token)
    credentials.project = grant.project
    credentials.principal = grant.principal
    if grant.quota_project:
        credentials.add_header(_QUOTA_PROJECT_HEADER, grant.quota_project)
    return credentials
