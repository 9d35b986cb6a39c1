"""Google Cloud's tokens, from google-auth."""

import math
from datetime import UTC
from typing import Any

import google.auth
from google.auth.credentials import TokenState, with_scopes_if_required
from google.auth.exceptions import DefaultCredentialsError, TransportError
from google.auth.transport.requests import Request

from praval.errors import ConfigurationError, PravalError
from praval.providers.clouds.grant import Grant, sign_in_failure
from praval.providers.clouds.options import GoogleCloud

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_EARLY_SECONDS = 220
"""google-auth calls a token stale a little before this."""


class GoogleSource:
    """The caller's credentials, or the application's default ones."""

    def __init__(self, cloud: GoogleCloud) -> None:
        self._given = cloud.credentials
        self._credentials: Any = None
        self._project: str | None = None

    def fetch(self, *, anew: bool) -> Grant:
        if self._credentials is None or anew:
            self._load()
        credentials = self._credentials
        if anew or credentials.token_state is not TokenState.FRESH:
            credentials.refresh(Request())
        expiry = credentials.expiry  # It is in UTC, and does not say so.
        expires_at = math.inf if expiry is None else expiry.replace(tzinfo=UTC).timestamp()
        return Grant(
            credentials.token,
            expires_at - _EARLY_SECONDS,
            expires_at,
            project=self._project,
            quota_project=credentials.quota_project_id,
            principal=_principal_of(credentials),
        )

    def _load(self) -> None:
        if self._given is None:
            self._credentials, self._project = google.auth.default(scopes=_SCOPES)
        else:
            self._credentials = with_scopes_if_required(self._given, _SCOPES)  # type: ignore[no-untyped-call]
            self._project = getattr(self._given, "project_id", None)

    def failure_for(self, error: BaseException) -> PravalError:
        self._credentials = None  # The next call sees what the user has mended by then.
        cure = (
            "Run `gcloud auth application-default login`, set GOOGLE_APPLICATION_CREDENTIALS to a valid key "
            "file, or pass cloud=GoogleCloud(credentials=)."
        )
        if isinstance(error, DefaultCredentialsError):
            return ConfigurationError(f"No Google Cloud credentials were found. {cure}")
        return sign_in_failure("google-auth", error, _may_pass, cure)


def _principal_of(credentials: Any) -> str:
    """A user's login has no name, but keeps its refresh token. A machine's own account may be "default"."""
    email = getattr(credentials, "service_account_email", None) or ""
    return email if "@" in email else getattr(credentials, "refresh_token", None) or ""


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, TransportError) or getattr(error, "retryable", False) is True
