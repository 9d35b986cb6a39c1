"""The conversations that `--save` and `-c` keep in the store, and the options that they go on with.

Each turn's run has those options as its metadata, and those of the last turn that finished count.
"""

import hashlib
import os
import time
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import click
from click.core import ParameterSource

from praval import ModelRuntime
from praval.cli.options import F, runtime_from, with_options
from praval.durable import RunStore
from praval.errors import NotFoundError
from praval.providers.address import with_query_redacted
from praval.providers.registry import split_name

_PREFIX = "cli-"
_METADATA_KEY = "praval_cli"


def keeping_options(command: F) -> F:
    """Gives the command `save`, `go_on` and `conversation`, which `kept_conversation` takes."""
    return with_options(
        command,
        click.option("--save", is_flag=True, help="Keep this conversation, for -c."),
        click.option(
            "-c", "--continue", "go_on", is_flag=True, help="Go on with the last one that was kept."
        ),
        click.option("--conversation", metavar="NAME", help="Go on with this one of `praval conversations`."),
    )


@dataclass(frozen=True)
class Choices:
    """The options that say who answers in a conversation."""

    model: str | None = None
    base_url: str | None = None
    config: str | None = None
    allow: tuple[str, ...] = ()
    downgrade: tuple[str, ...] = ()
    system: str | None = None
    sends_key: bool = True
    """Whether PRAVAL_API_KEY is meant for `base_url`, as it is whenever the user has typed that."""

    def runtime(self, **more: Any) -> ModelRuntime:
        options = asdict(self)
        del options["system"]
        return runtime_from(**options, **more)

    def as_metadata(self) -> dict[str, Any]:
        """With no key: not that of the environment, and none that the address holds."""
        stored = asdict(self)
        del stored["sends_key"]
        if self.config:
            stored["config"] = os.path.abspath(os.path.expanduser(self.config))
        if self.base_url and _may_hold_a_key(self.base_url):
            stored["base_url"] = None
            stored["withholds_address"] = True
        elif self.base_url and self.sends_key and os.environ.get("PRAVAL_API_KEY"):
            stored["salt"] = os.urandom(16).hex()
            stored["key_check"] = _check_of_the_key(stored["salt"])
        return {_METADATA_KEY: stored}


def _may_hold_a_key(url: str) -> bool:
    return "@" in url or "#" in url or with_query_redacted(url) != url


def _check_of_the_key(salt: str) -> str:
    """Tells whether the key is the same as before. It is made as for a password, since a key may be one."""
    key = os.fsencode(os.environ.get("PRAVAL_API_KEY", ""))
    return hashlib.scrypt(key, salt=salt.encode(), n=2**12, r=8, p=1, dklen=16).hex()


class Kept(NamedTuple):
    name: str | None
    """`None` if nothing is to be kept."""
    choices: Choices


def kept_conversation(given: Choices, *, save: bool, go_on: bool, conversation: str | None) -> Kept:
    """The conversation that the options ask for, and its choices with the `given` ones laid over them."""
    if go_on and conversation is not None:
        raise click.UsageError("Give either -c or --conversation, and not both.")
    if not go_on and conversation is None:
        return Kept(new_name() if save else None, given)
    store = RunStore()
    name = _last_kept(store) if conversation is None else conversation
    if conversation is not None and not _has_messages(store, name):
        raise click.ClickException(f"There is no conversation {name!r}. See `praval conversations list`.")
    for run in store.list_runs(conversation=name, status="finished", limit=1):
        if _METADATA_KEY in run.metadata:
            return Kept(name, _going_on(run.metadata[_METADATA_KEY], given))
    if not _is_model_typed():
        raise click.ClickException(
            f"The model and the system text of {name} are not known, since its runs were pruned or are a "
            "program's. Give them with -m and -s."
        )
    return Kept(name, given)


def new_name() -> str:
    return f"{_PREFIX}{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"


def _last_kept(store: RunStore) -> str:
    # One whose first answer has not come, because it is still running or was killed, is not kept yet.
    for conversation in store.list_conversations(prefix=_PREFIX, limit=None):
        if _has_messages(store, conversation.name):
            return conversation.name
    raise click.ClickException("No conversation has been kept yet. Begin one with --save.")


def _has_messages(store: RunStore, name: str) -> bool:
    try:
        return bool(store.export_conversation(name).messages)
    except NotFoundError:
        return False


def discard_if_empty(name: str) -> None:
    """A new conversation whose turns have all failed leaves nothing in the store."""
    store = RunStore()
    if store.list_conversations(prefix=name) and not _has_messages(store, name):
        store.delete_conversation(name)


def _is_model_typed() -> bool:
    """PRAVAL_MODEL is a default, so it does not take a conversation to another model."""
    return click.get_current_context().get_parameter_source("model") is ParameterSource.COMMANDLINE


def _going_on(stored: dict[str, Any], given: Choices) -> Choices:
    model = given.model if _is_model_typed() else stored["model"]
    is_same_model = model == stored["model"]
    choices = replace(
        given,
        model=model,
        config=given.config or stored["config"],
        downgrade=given.downgrade or tuple(stored["downgrade"]),
        system=stored["system"] if given.system is None else given.system,
    )
    if is_same_model:
        choices = replace(choices, allow=tuple(dict.fromkeys([*stored["allow"], *given.allow])))
    if given.base_url is not None or _provider_of(model) != _provider_of(stored["model"]):
        return choices
    return _at_its_address(choices, stored)


def _provider_of(model: str | None) -> str | None:
    return split_name(model)[0] if model else None


def _at_its_address(choices: Choices, stored: dict[str, Any]) -> Choices:
    """PRAVAL_API_KEY may be another server's by now, so it goes there only if it went there before."""
    if stored.get("withholds_address"):
        raise click.ClickException(
            "This conversation's address may hold a key, so it was not stored. Give --base-url again."
        )
    had_a_key = "key_check" in stored
    if had_a_key and _check_of_the_key(stored["salt"]) != stored["key_check"]:
        raise click.ClickException(
            f"PRAVAL_API_KEY is not the key that this conversation used at {stored['base_url']}, so nothing "
            "was sent. Set that key, or give --base-url to send the present one."
        )
    return replace(choices, base_url=stored["base_url"], sends_key=had_a_key)
