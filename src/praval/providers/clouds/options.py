"""What `cloud=` takes: where a model is in its cloud, and whose credentials reach it."""

import inspect
import re
from dataclasses import dataclass, field
from typing import Any

from praval.errors import ConfigurationError

# Each of these becomes a part of a host or a path, so nothing else may pass.
AWS_REGION = r"[a-z]{2,4}(?:-[a-z]+)+-[0-9]+"
GOOGLE_LOCATION = r"[a-z]+(?:-[a-z]+[0-9]*)*"
GOOGLE_PROJECT = r"[a-z0-9][a-z0-9.:-]*"


@dataclass(frozen=True, slots=True)
class AWS:
    """The account and the region for `bedrock` and `bedrock-mantle`. What is left out is found as usual.

    Example:
        ```python
        ModelRuntime("bedrock:us.amazon.nova-pro-v1:0", cloud=AWS(region="us-west-2", profile="work"))
        ```
    """

    region: str | None = None
    """Such as `us-east-1`."""
    profile: str | None = None
    """The name of a profile in the AWS config files."""
    session: Any = field(default=None, repr=False)
    """A boto3 or botocore `Session`, which gives the credentials, and the region unless that is set."""

    def __post_init__(self) -> None:
        require_form(self.region, AWS_REGION, "AWS(region=)", "us-east-1")
        require_form(self.profile, r".+", "AWS(profile=)", "default")
        _require_method(self.session, "get_credentials", "AWS(session=)", "a boto3 or botocore Session")
        if self.profile is not None and self.session is not None:
            raise ConfigurationError("AWS takes a profile or a session, not both. Remove one.")

    @property
    def names_credentials(self) -> bool:
        """Whether it says whose credentials to use, so that those of this machine are not looked for."""
        return self.profile is not None or self.session is not None


@dataclass(frozen=True, slots=True)
class GoogleCloud:
    """The account, the project and the location for `vertex`. What is left out is found as usual.

    Example:
        ```python
        ModelRuntime("vertex:gemini-3.8-flash", cloud=GoogleCloud(project="acme", location="eu"))
        ```
    """

    project: str | None = None
    """The project's id or number."""
    location: str | None = None
    """`global`, a multi-region (`us` or `eu`), or a region such as `europe-west4`."""
    credentials: Any = field(default=None, repr=False)
    """Credentials of google-auth, in place of the application's default ones."""
    quota_project: str | None = None
    """The project that is charged, in place of the one that the credentials name for that."""

    def __post_init__(self) -> None:
        require_form(self.project, GOOGLE_PROJECT, "GoogleCloud(project=)", "my-project")
        require_form(self.location, GOOGLE_LOCATION, "GoogleCloud(location=)", "us-central1")
        require_form(self.quota_project, GOOGLE_PROJECT, "GoogleCloud(quota_project=)", "my-project")
        _require_method(self.credentials, "refresh", "GoogleCloud(credentials=)", "google-auth's Credentials")

    @property
    def names_credentials(self) -> bool:
        """Whether it says whose credentials to use, so that those of this machine are not looked for."""
        return self.credentials is not None


@dataclass(frozen=True, slots=True)
class Entra:
    """Sign in to Azure with Microsoft Entra, in place of a key.

    Example:
        ```python
        ModelRuntime("azure:my-deployment", cloud=Entra(ManagedIdentityCredential()))
        ```
    """

    credential: Any = field(default=None, repr=False)
    """A sync credential of azure-identity. By default it is a `DefaultAzureCredential`."""
    scope: str | None = None
    """What the token is for, if that is not Azure's public AI services."""

    def __post_init__(self) -> None:
        _require_method(self.credential, "get_token", "Entra(credential=)", "a credential of azure.identity")
        require_form(self.scope, r"\S+", "Entra(scope=)", "https://cognitiveservices.azure.us/.default")
        if inspect.iscoroutinefunction(getattr(self.credential, "get_token", None)):
            raise ConfigurationError(
                "An async credential belongs to one event loop, and a runtime serves many. Take the class "
                "from azure.identity, not from azure.identity.aio. It is called in a thread."
            )

    @property
    def names_credentials(self) -> bool:
        """Whether it says whose credentials to use, so that those of this machine are not looked for."""
        return self.credential is not None


Cloud = AWS | GoogleCloud | Entra


def require_form(value: object, pattern: str, source: str, example: str) -> None:
    """The error does not repeat the value, since a key may have been pasted there."""
    if value is not None and not (isinstance(value, str) and re.fullmatch(pattern, value)):
        raise ConfigurationError(f"{source} must be a name such as {example!r}.")


def _require_method(value: object, method: str, source: str, expected: str) -> None:
    if value is not None and not hasattr(value, method):
        raise ConfigurationError(f"{source} must be {expected}, not {type(value).__name__}.")
