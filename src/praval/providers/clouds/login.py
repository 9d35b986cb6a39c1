"""One account's grant: fetched in a thread, before it expires, and once for all who wait on any loop."""

import copy
import os
import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import lru_cache, partial

from praval._background import start_upkeep
from praval._portal import Latch
from praval.errors import ConfigurationError, PravalError
from praval.providers.clouds.grant import Grant, Source
from praval.providers.clouds.options import AWS, Cloud, GoogleCloud

MAX_LOGINS = 256
"""For each family. An account that has dropped out signs in again, unless a runtime still has it."""

_LAST_SECONDS = 30
"""A grant with less time left might expire on its way."""
_PAUSE_SECONDS = 10
"""Between two early refreshes, if the first has failed or has given nothing newer."""
_HUNG_SECONDS = 120
"""A fetch that has taken this long is no longer joined."""


@dataclass(frozen=True, slots=True, repr=False)
class CloudAccount:
    """The part of `cloud=` that says who we are. Objects count by identity, so that no two tenants meet."""

    key: Hashable
    cloud: Cloud = field(compare=False)
    """It keeps alive the objects whose ids are in the key."""

    @classmethod
    def of(cls, cloud: Cloud) -> "CloudAccount":
        if isinstance(cloud, AWS):
            region = cloud.region if cloud.session is None else None  # A session has its own way to sign in.
            return cls(("aws", cloud.profile, region, id(cloud.session)), cloud)
        if isinstance(cloud, GoogleCloud):
            return cls(("google", id(cloud.credentials)), cloud)
        return cls(("azure", cloud.scope, id(cloud.credential)), cloud)


class _Fetch:
    """One call of the SDK."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.ended = Latch()
        self.outcome: Grant | PravalError | None = None


class Login:
    """Safe from any thread and loop. A caller that is cancelled leaves the fetch to the others."""

    def __init__(self, account: CloudAccount) -> None:
        self.account = account
        self._sources: dict[int, Source] = {}
        """By process, since a fork may have left an SDK's lock held."""
        self._grant: Grant | None = None
        self._paused_until = 0.0
        self._fetches: dict[int, _Fetch] = {}
        """The one in progress, by process, since a forked child lacks the thread of its parent's."""

    async def grant(self) -> Grant:
        grant = self._grant
        now = time.time()
        if grant is None or now >= grant.expires_at - _LAST_SECONDS:
            return await _outcome_of(self._fetch(anew=False))
        if now >= grant.refresh_at and now >= self._paused_until:
            self._fetch(anew=False)
        return grant

    async def grant_after(self, refused: list[str]) -> Grant:
        """`refused` has the secrets that a server did not take. Another call may have replaced them."""
        grant = self._grant
        if grant is not None and not set(filter(None, grant.secret_values)).issubset(refused):
            return await self.grant()
        return await _outcome_of(self._fetch(anew=True))

    def _fetch(self, *, anew: bool) -> _Fetch:
        """The fetch in progress, which this starts if there is none."""
        process = os.getpid()
        new = _Fetch()
        fetch = self._fetches.setdefault(process, new)
        if new.began - fetch.began > _HUNG_SECONDS:
            fetch = new
            self._fetches[process] = new
        if fetch is new:
            try:
                start_upkeep(partial(self._run, new, anew), "praval-login")
            except RuntimeError:
                self._end(new, ConfigurationError("No thread can be started to fetch the credentials."))
        return fetch

    def _run(self, fetch: _Fetch, anew: bool) -> None:
        source = self._sources.get(os.getpid())
        try:
            source = source or _source_for(self.account.cloud)
            self._sources[os.getpid()] = source
            self._grant = source.fetch(anew=anew)
        except BaseException as error:  # Nobody above this thread could hear of it.
            self._end(fetch, source.failure_for(error) if source else _no_sdk(self.account.cloud, error))
        else:
            self._end(fetch, self._grant)

    def _end(self, fetch: _Fetch, outcome: Grant | PravalError) -> None:
        fetch.outcome = outcome
        self._paused_until = time.time() + _PAUSE_SECONDS
        if self._fetches.get(os.getpid()) is fetch:
            self._fetches.pop(os.getpid(), None)
        fetch.ended.set()


class Logins:
    """Those of one family of runtimes, so that a runtime that is derived for each request signs in once."""

    def __init__(self) -> None:
        self._login_of = lru_cache(maxsize=MAX_LOGINS)(Login)

    def of(self, cloud: Cloud) -> Login:
        return self._login_of(CloudAccount.of(cloud))


async def _outcome_of(fetch: _Fetch) -> Grant:
    await fetch.ended.wait()
    if isinstance(fetch.outcome, PravalError):
        raise copy.copy(fetch.outcome)  # Each caller adds its own `partial` to its error.
    assert fetch.outcome is not None
    return fetch.outcome


def _source_for(cloud: Cloud) -> Source:
    if isinstance(cloud, AWS):
        from praval.providers.clouds.on_botocore import AwsSource

        return AwsSource(cloud)
    if isinstance(cloud, GoogleCloud):
        from praval.providers.clouds.on_google_auth import GoogleSource

        return GoogleSource(cloud)
    from praval.providers.clouds.on_azure_identity import EntraSource

    return EntraSource(cloud)


def _no_sdk(cloud: Cloud, error: BaseException) -> ConfigurationError:
    if not isinstance(error, ImportError):
        return ConfigurationError(f"The cloud's SDK failed to load ({type(error).__name__}: {error}).")
    if isinstance(cloud, AWS):
        return ConfigurationError.missing_extra("Without AWS_BEARER_TOKEN_BEDROCK or api_key=, AWS", "aws")
    if isinstance(cloud, GoogleCloud):
        return ConfigurationError.missing_extra("Without an access token as api_key=, Vertex", "google")
    return ConfigurationError.missing_extra("Without AZURE_OPENAI_API_KEY or api_key=, Azure", "azure")
