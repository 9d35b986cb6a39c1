"""Entra's tokens, from azure-identity."""

import base64
import re

from azure.core.exceptions import ServiceRequestError, ServiceResponseError
from azure.identity import DefaultAzureCredential

from praval._json import loads
from praval.errors import PravalError
from praval.providers.clouds.grant import Grant, sign_in_failure
from praval.providers.clouds.options import Entra

_EARLY_SECONDS = 295
"""azure-identity gives its cached token until a little before this."""
_OUTAGE = (
    r"temporarily_unavailable|AADSTS90033|HTTP Error: (5\d\d|429)"
    r"|Failed to establish a new connection|Failed to resolve|timed out"
)
"""The default chain gives only the words of what went wrong with each of its credentials."""


class EntraSource:
    """The caller's credential, or the default chain."""

    def __init__(self, cloud: Entra) -> None:
        self._cloud = cloud
        self._credential = cloud.credential

    def fetch(self, *, anew: bool) -> Grant:
        # A credential has no way to forget a token, so one of ours is replaced.
        if self._credential is None or (anew and self._cloud.credential is None):
            self._credential = DefaultAzureCredential()
        token = self._credential.get_token(self._cloud.scope)
        refresh_at = token.expires_on - _EARLY_SECONDS
        return Grant(token.token, refresh_at, token.expires_on, principal=_principal_in(token.token))

    def failure_for(self, error: BaseException) -> PravalError:
        self._credential = self._cloud.credential  # The next call sees what the user has mended by then.
        cure = (
            "Run `az login`, check AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET, or pass "
            "cloud=Entra(credential). To use a key instead, remove any cloud= and set AZURE_OPENAI_API_KEY."
        )
        return sign_in_failure("azure-identity", error, _may_pass, cure)


def _principal_in(token: str) -> str:
    """The directory and the object that a JWT names. A credential of the user's may give any other text."""
    try:
        claims = loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return f"{claims['tid']} {claims['oid']}"
    except (ValueError, LookupError, TypeError, AttributeError):
        return ""


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, ServiceRequestError | ServiceResponseError):
        return True
    status = getattr(error, "status_code", None) or 0
    return status >= 500 or status == 429 or re.search(_OUTAGE, str(error)) is not None
