"""The options that choose a model, shared by the commands that call one."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from praval import ContentPart, ModelRuntime
from praval.cli.terminal import note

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
    part = ContentPart.file(
        source if source.startswith(("http://", "https://")) else Path(source).expanduser()
    )
    kind = (part.mime_type or "").partition("/")[0]
    if part.data and (kind == "text" or part.mime_type == "application/json"):
        return ContentPart.from_text(f"{part.filename}:\n{part.decoded()}")
    return part.model_copy(update={"type": kind}) if kind in ("image", "audio") else part
