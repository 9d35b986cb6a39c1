"""The user's TOML file of profiles and providers.

It can say where keys go, so it is never picked up from the working directory.
"""

import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from platformdirs import user_config_path

from praval.errors import ConfigurationError
from praval.models._validation import suggest
from praval.profiles.capabilities import Profile
from praval.profiles.resolution import Row

MAX_CONFIG_BYTES = 4 * 2**20
_PROVIDER_KEYS = ("like", "base_url", "api_key_env")


class Config(NamedTuple):
    """What the file holds, once it is validated."""

    profiles: Sequence[Row] = ()
    providers: Mapping[str, dict[str, str]] = MappingProxyType({})
    """The settings of each `[provider.NAME]`, by its name in lower case."""


def load_config(path: str | os.PathLike[str] | None) -> Config:
    """Read `path`, else `PRAVAL_CONFIG`, else `config.toml` in the user's config folder if it is there."""
    if named := path or os.environ.get("PRAVAL_CONFIG"):
        file = Path(os.path.expanduser(named))
    else:
        file = user_config_path("praval", appauthor=False) / "config.toml"
        # Without a home folder the path is relative, and so would lie in the working directory.
        if not file.is_absolute() or not os.path.exists(file):
            return Config()
    try:
        return _parse(_read(file), str(file))
    except ConfigurationError as error:
        raise ConfigurationError(f"{file}: {error}") from None


def _read(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise ConfigurationError(f"a config file may hold at most {MAX_CONFIG_BYTES >> 20} MiB.")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise ConfigurationError(f"{error.strerror}. Check `config=` or PRAVAL_CONFIG.") from None
    except UnicodeDecodeError:
        raise ConfigurationError("this is not UTF-8 text. Save the file as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigurationError(f"this is not valid TOML: {error}.") from None


def _parse(data: dict[str, Any], source: str) -> Config:
    _refuse_unknown_keys(data, ("profile", "provider"), "the file")
    rows = data.get("profile", [])
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise ConfigurationError("start each profile with [[profile]], in double brackets.")
    providers = data.get("provider", {})
    if not isinstance(providers, dict) or not all(isinstance(row, dict) for row in providers.values()):
        raise ConfigurationError(
            "start each provider with [provider.NAME], and each profile with [[profile]]."
        )
    return Config(
        profiles=[_checked_profile(row, number, source) for number, row in enumerate(rows, 1)],
        providers={name.lower(): _checked_provider(name, row) for name, row in providers.items()},
    )


def _checked_profile(row: dict[str, Any], number: int, source: str) -> Row:
    fields = {"source": source, **row}
    try:
        return Profile(**fields).as_row()
    except ConfigurationError as error:
        raise ConfigurationError(f"profile {number}: {error}") from None


def _checked_provider(name: str, settings: dict[str, Any]) -> dict[str, str]:
    _refuse_unknown_keys(settings, _PROVIDER_KEYS, f"[provider.{name}]")
    if not all(isinstance(value, str) for value in settings.values()):
        raise ConfigurationError(f"the values of [provider.{name}] must be strings, in quotes.")
    return settings


def _refuse_unknown_keys(table: dict[str, Any], known: tuple[str, ...], where: str) -> None:
    for key in table:
        if key not in known:
            raise ConfigurationError(f"{where} has the unknown key {key!r}. {suggest(key, known)}")
