"""The files that belong to one output."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click

from praval.cli.map.text_files import WORKBOOK_SUFFIXES
from praval.conversations.files import locked


class OutputFiles:
    """A JSONL output is its own record of the answers. A table is made from one in the folder beside it."""

    def __init__(self, output: Path, source: Path) -> None:
        suffix = output.suffix.lower()
        if suffix in WORKBOOK_SUFFIXES:
            raise click.UsageError(f"{output} would be a workbook. Name it .csv, which Excel opens.")
        if str(output) == "-" or (output.exists() and not output.is_file()):
            raise click.ClickException(
                "The output cannot be a pipe, since a later run reads it. Name a file."
            )
        if not output.parent.is_dir():
            raise click.ClickException(f"There is no folder {output.parent} for the output. Create it.")
        if output.exists() and source.exists() and output.samefile(source):
            raise click.ClickException(
                f"{output} is the input, which is never changed. Choose another output."
            )
        self.output = output
        self.is_table = suffix in (".csv", ".tsv")
        self.folder = Path(f"{output.resolve()}.praval")
        self.answers = self.folder / "answers.jsonl" if self.is_table else output

    @property
    def way_out(self) -> str:
        """The cure for answers that do not belong to this run."""
        if self.is_table:
            return f"start again: choose another output, or delete this one and {self.folder.name}"
        return "choose another output"

    @contextmanager
    def lock(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(Path(f"{self.output.resolve()}.lock"), patience=0))
            except TimeoutError:
                raise click.ClickException(f"Another `praval map` is writing {self.output}.") from None
            yield
