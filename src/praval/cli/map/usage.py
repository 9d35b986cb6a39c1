"""The options of `praval map`."""

import codecs
import math
from dataclasses import fields
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar, get_args

import click
from platformdirs import user_cache_path

from praval import Cache, Limits, ModelRuntime
from praval.cli.map.batch_jobs import BatchJobs
from praval.cli.map.estimate import DryRun
from praval.cli.map.formats import InputFormat, format_of
from praval.cli.map.headers import TableOptions
from praval.cli.map.places import OutputFiles
from praval.cli.map.settings import MapSettings
from praval.cli.map.source import MapInput
from praval.cli.map.text_files import TextFile
from praval.cli.map.work import MapRun, RunChoices
from praval.cli.options import (
    model_options,
    reasoning_option,
    runtime_from,
    schema_option,
    search_option,
    web_search_on,
)
from praval.cli.terminal import note
from praval.errors import InvalidRequestError
from praval.runtime.errands import batch_api_of

Group = TypeVar("Group", TableOptions, RunChoices)

_FILE = click.Path(dir_okay=False, path_type=Path)


def _encoding_in(given: str) -> str:
    try:
        "".encode(given)
    except LookupError:
        raise click.BadParameter(f"{given} is unknown. Try cp1252, shift_jis or utf-16.") from None
    return codecs.lookup(given).name


def _delimiter_in(given: str) -> str:
    delimiter = "\t" if given.lower() in ("tab", "\\t") else given
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise click.BadParameter("Give one character, such as ';', or the word tab.")
    return delimiter


def _amount_in(given: str) -> float:
    amount = float(given)
    if amount < 0 or math.isnan(amount):
        raise click.BadParameter("It must be zero or more.")
    return amount


@click.command("map")
@click.argument("path", metavar="INPUT", type=_FILE)
@click.option("-o", "--output", type=_FILE, help="A .csv or .tsv file. Any other name gets JSONL.")
@click.option(
    "-p", "--prompt", metavar="TEXT", help="What to ask, with {column} for each cell that it needs."
)
@click.option("-s", "--system", metavar="TEXT", help="A system message.")
@schema_option
@model_options
@search_option
@reasoning_option
@click.option("--temperature", type=float, help="Higher values make the answers more random.")
@click.option("--max-output-tokens", type=click.IntRange(1), metavar="N", help="Cut each answer here.")
@click.option("--dry-run", is_flag=True, help="Show the first request and the likely cost. Send nothing.")
@click.option("--max-cost", type=_amount_in, metavar="DOLLARS", help="Stop once all runs have spent this.")
@click.option("-c", "--concurrency", type=click.IntRange(1), default=16, show_default=True)
@click.option("--rpm", type=click.IntRange(1), help="Requests per minute.")
@click.option("--tpm", type=click.IntRange(1), help="Tokens per minute.")
@click.option(
    "--cache",
    is_flag=False,
    flag_value=str(user_cache_path("praval") / "answers.db"),
    metavar="[FILE]",
    help="Pay once for identical requests. The default file is in your cache folder.",
)
@click.option("--retry-errors", is_flag=True, help="Run the rows that failed earlier again.")
@click.option("--mix", is_flag=True, help="Keep earlier answers, though they were asked in another way.")
@click.option("--batch", is_flag=True, help="Use the provider's batch API, which is cheaper and slower.")
@click.option("--cancel", is_flag=True, help="Cancel the batch job, and collect what it has finished.")
@click.option("--settle", metavar="ID|none", help="Say which batch a submission in doubt has made, if any.")
@click.option("--forget", is_flag=True, help="Only delete the output's batch jobs from the store.")
@click.option(
    "--poll-interval",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="How often to ask about a batch.",
)
@click.option(
    "--store", metavar="PATH|URL", help="For batch jobs. Default: PRAVAL_STORE, else your data folder."
)
@click.option(
    "--format",
    "form",
    type=click.Choice(get_args(InputFormat), case_sensitive=False),
    help="The input's format. By default its name tells.",
)
@click.option("--encoding", type=_encoding_in, default="utf-8", metavar="NAME", help="Default: UTF-8.")
@click.option("--delimiter", type=_delimiter_in, metavar="CHARACTER", help="What is between a table's cells.")
@click.option("--header-line", type=click.IntRange(1), metavar="N", help="The line of a table's header.")
@click.option("--no-quotes", is_flag=True, help="Read the quotes in a table as ordinary text.")
@click.option("--decimal-comma", is_flag=True, help="Write the answers' fractions as 0,5 in a table.")
def command(
    path: Path,
    output: Path | None,
    prompt: str | None,
    form: InputFormat | None,
    encoding: str,
    dry_run: bool,
    forget: bool,
    **options: Any,
) -> None:
    """Ask a model about each row of a CSV, TSV, JSON, JSONL or text file.

    Run the same command again to go on where it stopped.

    \b
      praval map reviews.csv -o labels.csv --prompt "Classify: {text}" --schema label.json

    Without --prompt, a JSON row is a string, or an object with `prompt` or `messages`, any request fields,
    and an `id`.
    """
    if output is None and not dry_run:
        raise click.UsageError("Name the output, as in -o answers.csv, or add --dry-run.")
    choices = _group(RunChoices, options)
    if dry_run and (forget or choices.cancel or choices.settle):
        raise click.UsageError(
            "--dry-run changes nothing, so it cannot go with --cancel, --settle or --forget."
        )
    files = None if output is None else OutputFiles(output, path)
    with _runtime(options) as runtime:
        settings = _settings(runtime, prompt, options)
        if files is not None and choices.settle is not None:
            # It comes first, since a batch in doubt may be what keeps the job from being cancelled.
            BatchJobs(runtime, files).settle(choices.settle)
        if files is not None and forget:
            with files.lock():
                BatchJobs(runtime, files).forget(settings.model)
            return
        if files is not None and choices.cancel:
            # It comes before the input is read, and without the lock, since each minute may cost money.
            BatchJobs(runtime, files).cancel(settings)

        file = TextFile(path, encoding)
        file.require_text()
        form = form or format_of(file, has_prompt=prompt is not None)
        to_table = files is not None and files.is_table
        source = MapInput(file, form, prompt, _group(TableOptions, options), to_table=to_table)
        _require_servable(runtime, source, settings, batch=choices.batch)
        if source.total == 0:
            note(f"{file} has no rows.")
        if source.table is not None and source.table.header.above:
            note(f"The header of {file} is on line {source.table.header.line}. What is above it is left out.")

        if files is None:
            estimate = DryRun(runtime, settings, choices.money_left(spent=Decimal()), batch=choices.batch)
            estimate.report(source.questions(), source.total)
        elif dry_run:
            MapRun(runtime, source, files, settings, choices).estimate()
        else:
            with files.lock():
                MapRun(runtime, source, files, settings, choices).run()


def _group(kind: type[Group], options: dict[str, Any]) -> Group:
    return kind(**{field.name: options[field.name] for field in fields(kind)})


def _runtime(options: dict[str, Any]) -> ModelRuntime:
    rpm = options["rpm"]
    tpm = options["tpm"]
    return runtime_from(
        **{name: options[name] for name in ("model", "base_url", "config", "allow", "downgrade", "store")},
        limits=Limits(rpm, tpm) if rpm or tpm else None,
        cache=Cache(options["cache"]) if options["cache"] else None,
    )


def _settings(runtime: ModelRuntime, prompt: str | None, options: dict[str, Any]) -> MapSettings:
    given = ("system", "schema", "reasoning", "temperature", "max_output_tokens")
    return MapSettings(
        model=str(runtime.explain().target),
        prompt=prompt,
        web_search=web_search_on(runtime) if options["search"] else None,
        **{name: options[name] for name in given},
    )


def _require_servable(runtime: ModelRuntime, source: MapInput, settings: MapSettings, *, batch: bool) -> None:
    """What the model cannot take is said once, and not for each row."""
    if batch:
        batch_api_of(runtime.assembly.setup)
    request = settings.request({"messages": "Any text."})
    # A row that is a whole request may bring capabilities of its own.
    if source.template is not None and (problems := runtime.explain(request).problems):
        raise InvalidRequestError(list(problems))
