"""What several commands take from the user: the options that choose a model, attachments and JSON."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from praval import ContentPart, ModelRuntime, WebSearch
from praval._json import loads
from praval.cli.cures import OPT_INS, in_shell_terms
from praval.cli.terminal import note
from praval.errors import InvalidRequestError
from praval.models._media_types import type_from_name, type_from_signature
from praval.models.content import read_file
from praval.models.options import ReasoningLevel
from praval.run.structured import output_for

F = TypeVar("F", bound=Callable[..., Any])

FIRST_RUN_MODEL = "embedded:HuggingFaceTB/SmolLM2-135M-Instruct"

_REASONING_LEVELS = get_args(ReasoningLevel)


def _schema_in(given: str) -> dict[str, Any]:
    """The JSON Schema that is written out in `given`, or else is in the file of that name."""
    is_inline = given.lstrip().startswith(("{", "["))
    source = "It" if is_inline else given
    try:
        text = given if is_inline else read_file(Path(os.path.expanduser(given))).decode("utf-8-sig")
        schema = json_object(text)
        output_for(schema)
    except InvalidRequestError as error:
        raise click.BadParameter(in_shell_terms(str(error))) from None
    except UnicodeError:
        raise click.BadParameter(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise click.BadParameter(
            f"""{source} is not a JSON Schema: {error}. Give an object, such as '{{"type": "integer"}}'."""
        ) from None
    return schema


def _reasoning_in(given: str) -> str | int:
    if given.lower() in _REASONING_LEVELS:
        return given.lower()
    if given.isdecimal() and int(given) > 0:
        return int(given)
    raise click.BadParameter(f"Give one of {', '.join(_REASONING_LEVELS)}, or a number of tokens above 0.")


schema_option = click.option(
    "--schema", type=_schema_in, metavar="FILE|JSON", help="A JSON Schema that the answer must fit."
)
reasoning_option = click.option(
    "--reasoning",
    type=_reasoning_in,
    metavar="LEVEL|TOKENS",
    help=f"How hard the model thinks: {', '.join(_REASONING_LEVELS)}, or a budget in tokens.",
)
base_url_option = click.option(
    "--base-url", metavar="URL", help="The server's address. PRAVAL_API_KEY is its key."
)
config_option = click.option("--config", metavar="FILE", help="A TOML file of profiles and providers.")
search_option = click.option("--search", is_flag=True, help="Let the model search the web.")
media_dir_option = click.option(
    "--media-dir",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Where to save what the model makes, such as images. Default: the current folder.",
)


def with_options(command: F, *options: Callable[[F], F]) -> F:
    """The command with these options, which its help lists in this order."""
    for option in reversed(options):
        command = option(command)
    return command


def model_options(command: F) -> F:
    """Gives the command the keywords that `runtime_from` takes."""
    return with_options(
        command,
        click.option("-m", "--model", envvar="PRAVAL_MODEL", help="provider:model. Default: PRAVAL_MODEL."),
        base_url_option,
        config_option,
        click.option(
            "--allow",
            multiple=True,
            type=click.Choice(OPT_INS),
            metavar="CAPABILITY",
            help=f"Opt in to one of {', '.join(OPT_INS)}.",
        ),
        click.option(
            "--downgrade",
            multiple=True,
            type=click.Choice(["drop", "emulate"]),
            help="Drop or emulate what the model cannot take. By default that is an error.",
        ),
    )


def answer_options(command: F) -> F:
    """The options that `ask` and `chat` have in common, besides those of the model."""
    return with_options(
        command,
        click.option("-s", "--system", help="A system message."),
        search_option,
        reasoning_option,
        click.option("--temperature", type=float, help="Higher values make the answer more random."),
        click.option("--max-output-tokens", type=click.IntRange(1), metavar="N", help="Cut the answer here."),
        media_dir_option,
        click.option("--markdown/--no-markdown", default=True, help="Render Markdown on a terminal, or not."),
        click.option("-v", "--verbose", is_flag=True, help="Show each request and reply, without keys."),
    )


def runtime_from(
    model: str | None,
    base_url: str | None,
    config: str | None,
    allow: tuple[str, ...] = (),
    downgrade: tuple[str, ...] = (),
    sends_key: bool = True,
    **more: Any,
) -> ModelRuntime:
    """The runtime that the options of `model_options` describe. `more` goes to `ModelRuntime` as it is."""
    if not model:
        if base_url:
            raise click.UsageError("--base-url needs a model too, such as -m openai-compatible:NAME.")
        note(f"Using the tiny {FIRST_RUN_MODEL}. Choose a model with -m or PRAVAL_MODEL.")
    if downgrade:
        more["downgrade"] = downgrade  # An empty one would overrule that of a profile.
    return ModelRuntime(
        model or FIRST_RUN_MODEL,
        base_url=base_url,
        # This key is for the server at --base-url alone. Each provider has a variable of its own.
        api_key=os.environ.get("PRAVAL_API_KEY") if base_url and sends_key else None,
        config=config,
        capabilities=dict.fromkeys(allow, True),
        **more,
    )


def web_search_on(runtime: ModelRuntime) -> WebSearch:
    """The tool that `--search` stands for. A model without it is refused before anything is sent."""
    explanation = runtime.explain()
    if WebSearch.name not in explanation["hosted_tools"].value:
        target = explanation.target
        raise click.ClickException(
            f"{target.provider}:{target.model} has no web search. Leave out --search, or choose a model "
            "for which `praval explain` lists web_search under hosted_tools."
        )
    return WebSearch()


def attachment(source: str) -> ContentPart:
    """A file named on the command line. A text file becomes text, which every model takes."""
    if source.startswith(("http://", "https://", "gs://", "s3://")):
        return ContentPart.file(source)
    path = Path(os.path.expanduser(source))
    data = read_file(path)
    media_type = type_from_signature(data, "file")
    if media_type is None and b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return ContentPart.from_text(f"{path.name}:\n{data.decode('utf-8-sig')}")
    media_type = media_type or type_from_name(path.name, "file")
    if not media_type or media_type.startswith("text/"):
        raise click.ClickException(f"{path} is neither UTF-8 text nor a known kind of media. Convert it.")
    return ContentPart.file(data, filename=path.name)


def with_attachments(text: str, attachments: Iterable[ContentPart]) -> str | list[ContentPart]:
    """The content of a user's message. Without attachments it stays a plain string."""
    parts = list(attachments)
    return [ContentPart.from_text(text), *parts] if parts else text


def json_object(typed: str) -> dict[str, Any]:
    """The arguments that a person has typed for a call. Raises `ValueError` for anything but an object."""
    value = loads(typed)
    if not isinstance(value, dict):
        raise ValueError("this is JSON, but not an object")
    return value
