"""AWS's credentials and signatures, from botocore."""

import re
import time
from collections.abc import Mapping
from typing import Any

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    CredentialRetrievalError,
    HTTPClientError,
    NoCredentialsError,
)
from botocore.exceptions import ConnectionError as Unreachable
from botocore.session import Session

from praval.errors import ConfigurationError, PravalError
from praval.providers.clouds.grant import Grant, sign_in_failure
from praval.providers.clouds.options import AWS

_ASK_AGAIN_SECONDS = 60
_LIFETIMES = (600, 300, 120, 60, 0)
"""botocore tells only whether keys outlast a given time, so these are tried in turn."""


class AwsSource:
    """The caller's session, or one of ours. botocore refreshes its keys when it is asked for them in time."""

    def __init__(self, cloud: AWS) -> None:
        self._cloud = cloud
        self._session = cloud.session

    def fetch(self, *, anew: bool) -> Grant:
        # A session never reads its variables and files again, and somebody may have put new keys there.
        if self._session is None or (anew and self._cloud.session is None):
            self._session = Session(profile=self._cloud.profile)
            self._session.set_config_variable("region", self._cloud.region)
        credentials = self._session.get_credentials()
        if credentials is None:
            raise NoCredentialsError
        keys = credentials.get_frozen_credentials()
        now = time.time()
        expires_at = now + _seconds_left(credentials)
        return Grant(keys.token or "", now + _ASK_AGAIN_SECONDS, expires_at, keys.access_key, keys.secret_key)

    def failure_for(self, error: BaseException) -> PravalError:
        self._session = self._cloud.session  # The next call sees what the user has mended by then.
        if isinstance(error, NoCredentialsError):
            return ConfigurationError(
                "No AWS credentials were found. Set AWS_PROFILE, AWS_ACCESS_KEY_ID with "
                "AWS_SECRET_ACCESS_KEY, or AWS_BEARER_TOKEN_BEDROCK, or pass cloud=AWS(session=)."
            )
        cure = "Check the profile or the keys; `aws sts get-caller-identity` shows the whole error."
        return sign_in_failure("botocore", error, _may_pass, cure)


def _seconds_left(credentials: Any) -> float:
    """At least this long."""
    if not hasattr(credentials, "refresh_needed"):
        return _LIFETIMES[0]
    return next((seconds for seconds in _LIFETIMES if not credentials.refresh_needed(seconds)), 0)


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, ClientError):
        status: int = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        return status >= 500 or "Throttling" in error.response.get("Error", {}).get("Code", "")
    if isinstance(error, CredentialRetrievalError):
        return re.search(r"non 200 response (5\d\d|429)", str(error)) is not None
    return isinstance(error, Unreachable | HTTPClientError)


def region_in_profile(profile: str | None) -> str | None:
    try:
        region: str | None = Session(profile=profile).get_config_variable("region")
    except BotoCoreError as error:
        raise ConfigurationError(
            f"The AWS profile cannot be read ({type(error).__name__}). Check its name and ~/.aws/config."
        ) from None
    return region


class _HashedBodyAuth(SigV4Auth):  # type: ignore[misc]
    """Takes the hash of a body, so that a large one is never joined in memory."""

    def payload(self, request: AWSRequest) -> str:
        body_hash: str = request.context["body_hash"]
        return body_hash


def signature_headers(
    grant: Grant, name: str, region: str, method: str, url: str, headers: Mapping[str, str], body_hash: str
) -> dict[str, str]:
    """The headers that sign a request for the service `name`. All of `headers` are signed."""
    timestamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    added = {"x-amz-date": timestamp}
    if grant.token:
        added["x-amz-security-token"] = grant.token
    request = AWSRequest(method, url, {**headers, **added})
    request.context.update(timestamp=timestamp, body_hash=body_hash)

    # `add_auth` takes the same steps, but writes the session token to the debug log.
    auth = _HashedBodyAuth(ReadOnlyCredentials(grant.access_key, grant.secret_key, None), name, region)
    signature = auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)
    signed = auth.signed_headers(auth.headers_to_sign(request))
    added["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={auth.scope(request)}, SignedHeaders={signed}, Signature={signature}"
    )
    return added
