"""What a cloud's SDK gives us, and what we say when it gives nothing."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from praval.errors import AuthenticationError, PravalError, ProviderUnavailableError

CLOUD_CREDENTIALS = "cloud_credentials"
"""The `code` of a failure to get credentials."""

# An SDK's message may quote a secret, so only the codes of OAuth, Entra and AWS are taken from it.
_ERROR_CODE = (
    r"\bAADSTS\d{4,8}\b|\b(?:invalid_(?:grant|client|scope|request)|unauthorized_client|access_denied)\b"
    r"|(?<=An error occurred \()[A-Za-z]{1,40}(?=\))"
)
_MOST_CAUSES = 10


@dataclass(frozen=True, slots=True, repr=False)
class Grant:
    """A token, or the keys for a signature. Times are seconds since 1970."""

    token: str
    """A bearer token, or the session token that goes with AWS's temporary keys."""
    refresh_at: float
    """From then on its successor is fetched, while it is still used."""
    expires_at: float
    access_key: str = ""
    secret_key: str = ""
    project: str | None = None
    quota_project: str | None = None
    principal: str = ""
    """It is the same for all the tokens of one account, if the SDK tells which that is."""

    @property
    def secret_values(self) -> tuple[str, ...]:
        return self.token, self.access_key, self.secret_key


class Source(Protocol):
    """One account, as its cloud's SDK knows it. Its methods run in a thread."""

    def fetch(self, *, anew: bool) -> Grant:
        """`anew` says that the last grant was refused, so that no cache will do."""

    def failure_for(self, error: BaseException) -> PravalError:
        """Our error for what `fetch` has raised."""


def sign_in_failure(
    sdk: str, error: BaseException, may_pass: Callable[[BaseException], bool], cure: str
) -> PravalError:
    """`may_pass` says whether the error, or one that caused it, is an outage and no refusal."""
    codes = dict.fromkeys(re.findall(_ERROR_CODE, str(error)))
    reason = ", ".join([type(error).__name__, *codes])
    if any(map(may_pass, _causes_of(error))):
        message = f"{sdk} got no answer from its sign-in service ({reason}), so nothing was sent."
        return ProviderUnavailableError(message, code=CLOUD_CREDENTIALS)
    message = f"{sdk} could not get credentials ({reason}), so nothing was sent. {cure}"
    return AuthenticationError(message, code=CLOUD_CREDENTIALS)


def _causes_of(error: BaseException) -> Iterator[BaseException]:
    cause: BaseException | None = error
    for _ in range(_MOST_CAUSES):
        if cause is None:
            return
        yield cause
        cause = cause.__cause__ or cause.__context__
