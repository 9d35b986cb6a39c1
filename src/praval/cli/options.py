"""The options that choose a model, shared by the commands that call one."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import click

from praval import ContentPart, ModelRuntime
from praval.cli.terminal import note
from praval.models._media_types import type_from_name, type_from_signature
from praval.models.content import read_file

F = TypeVar("F", bound=Callable[..., Any])

FIRST_RUN_MODEL = "embedded:HuggingFaceTB/SmolLM2-135M-Instruct"

_OPT_INS = ("tools", "structured_output", "reasoning", "image_input", "file_input", "audio_input")

base_url_option = click.option(
    "--base-url", metavar="URL", help="The server's address. PRAVAL_API_KEY is its key."
)
config_option = click.option("--config", metavar="FILE", help="A TOML file of profiles and providers.")


def model_options(command: F) -> F:
    """Gives the command the keywords that `runtime_from` takes."""
    for option in (
        click.option("--allow", multiple=True, type=click.Choice(_OPT_INS), help="Opt in to a capability."),
        config_option,
        base_url_option,
        click.option("-m", "--model", envvar="PRAVAL_MODEL", help="provider:model. Default: PRAVAL_MODEL."),
    ):
        command = option(command)
    return command


def runtime_from(
    model: str | None, base_url: str | None, config: str | None, allow: tuple[str, ...] = (), **more: Any
) -> ModelRuntime:
    if not model:
        if base_url:
            raise click.UsageError("--base-url needs a model too, such as -m openai-compatible:NAME.")
        note(f"Using the tiny {FIRST_RUN_MODEL}. Choose a model with -m or PRAVAL_MODEL.")
    return ModelRuntime(
        model or FIRST_RUN_MODEL,
        base_url=base_url,
        api_key=os.environ.get("PRAVAL_API_KEY") if base_url else None,
        config=config,
        capabilities=dict.fromkeys(allow, True),
        **more,
    )


def attachment(source: str) -> ContentPart:
    """A file named on the command line. A text file becomes text, which every model takes."""
    if source.startswith(("http://", "https://")):
        return ContentPart.file(source)
    path = Path(os.path.expanduser(source))
    data = read_file(path)
    signed = type_from_signature(data, "file")
    if signed is None and b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return ContentPart.from_text(f"{path.name}:\n{data.decode('utf-8-sig')}")
    if (signed or type_from_name(path.name, "file") or "text/").startswith("text/"):
        raise click.ClickException(f"{path} is neither UTF-8 text nor a known kind of media. Convert it.")
    return ContentPart.file(data, filename=path.name)
