"""`praval models`."""

from collections.abc import Iterator
from typing import NamedTuple

import click

from praval.cli.options import config_option
from praval.cli.terminal import json_line, note, one_line, write
from praval.models._validation import suggest
from praval.profiles.config import Config, load_config
from praval.providers import catalogue

_LETTERS = {
    "tools": "T",
    "structured_output": "S",
    "reasoning": "R",
    "image_input": "I",
    "file_input": "F",
    "audio_input": "A",
    "web_search": "W",
}
_TASKS = ("chat", "embeddings", "transcription", "speech")
_KEY = "T tools, S schema, R reasoning, I images, F files, A audio, W web search"
_WIDEST_NAME = 42
"""With the other columns, this fills 80."""


class _ModelFacts(NamedTuple):
    """One model, with the fields that `--json` prints."""

    model: str
    provider: str
    context_window: int | None
    output_limit: int | None
    input_price: float | None
    output_price: float | None
    capabilities: list[str]
    assumed: bool


@click.command("models")
@click.argument("words", nargs=-1)
@click.option(
    "-p", "--provider", "providers", multiple=True, help="Only this provider's, such as openrouter."
)
@click.option(
    "--can",
    multiple=True,
    type=click.Choice([*_LETTERS, *_TASKS]),
    metavar="CAPABILITY",
    help=f"Only those that have it: {', '.join([*_LETTERS, *_TASKS])}.",
)
@click.option("--all", "everything", is_flag=True, help="Also resellers, and models that only have a price.")
@config_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(
    words: tuple[str, ...],
    providers: tuple[str, ...],
    can: tuple[str, ...],
    everything: bool,
    config: str | None,
    as_json: bool,
) -> None:
    """List models with their window, price and capabilities.

    Only those are listed whose provider:model has all the WORDS. Nothing is sent, and no key is needed.
    """
    settings = load_config(config)
    # Somebody who looks for a model or a provider by name wants it even if little is known of it.
    is_wide = everything or bool(words or providers)
    entries = []
    for model in _named(_providers(providers, settings, is_wide=is_wide), words, settings):
        if (is_wide or model.is_described) and set(can) <= set(_abilities(model)):
            entries.append(_facts_of(model))
    if as_json:
        write(json_line([entry._asdict() for entry in entries]))
        return
    if not entries:
        raise click.ClickException("No model matches. A model need not be listed for -m to take it.")
    write(_table(entries))
    note(_KEY)
    if any(entry.assumed for entry in entries):
        note("? No profile has this model, so these are its provider's defaults.")
    if not is_wide:
        note("--all adds resellers, and models of which only the price is known.")


def _providers(given: tuple[str, ...], config: Config, *, is_wide: bool) -> list[str]:
    known = catalogue.providers_in(config)
    chosen = list(dict.fromkeys(map(str.lower, given)))
    for provider in chosen:
        if provider not in known:
            raise click.UsageError(f"There is no provider {provider!r}. {suggest(provider, known)}")
    if is_wide:
        return chosen or known
    return [provider for provider in known if not catalogue.is_unused_reseller(provider, config)]


def _named(providers: list[str], words: tuple[str, ...], config: Config) -> Iterator[catalogue.ListedModel]:
    for provider in providers:
        for name in catalogue.names_of(provider, config):
            if all(word.lower() in f"{provider}:{name}".lower() for word in words):
                yield catalogue.listed_model(provider, name, config)


def _abilities(model: catalogue.ListedModel) -> list[str]:
    """A model for another task has its provider's defaults for chat too, which say nothing of it."""
    if model.task != "chat":
        return [model.task]
    capabilities = model.profile.capabilities
    has = capabilities.model_dump(include=set(_LETTERS))
    has["web_search"] = "web_search" in capabilities.hosted_tools
    return ["chat", *(name for name in _LETTERS if has[name])]


def _facts_of(model: catalogue.ListedModel) -> _ModelFacts:
    figures = catalogue.figures_of(model)
    profile = model.profile
    return _ModelFacts(
        model=str(profile.target),
        provider=profile.target.provider,
        context_window=figures.context_window,
        output_limit=profile.capabilities.output_limit,
        input_price=None if figures.input_price is None else float(figures.input_price),
        output_price=None if figures.output_price is None else float(figures.output_price),
        capabilities=_abilities(model),
        assumed=not model.is_described,
    )


def _table(entries: list[_ModelFacts]) -> str:
    """A name is never cut, since it is there to be copied. A long one has a line to itself."""
    width = min(max(len(entry.model) for entry in entries), _WIDEST_NAME)
    lines = [_line("MODEL".ljust(width), "WINDOW", "$/M IN", "$/M OUT", "CAN")]
    for entry in entries:
        name = one_line(entry.model)
        if len(name) > width:
            lines.append(name)
            name = ""
        prices = (_dollars(entry.input_price), _dollars(entry.output_price))
        lines.append(_line(name.ljust(width), _tokens(entry.context_window), *prices, _letters(entry)))
    return "\n".join(lines) + "\n"


def _line(name: str, window: str, input_price: str, output_price: str, can: str) -> str:
    return f"{name} {window:>6} {input_price:>7} {output_price:>7}  {can}"


def _tokens(count: int | None) -> str:
    if count is None:
        return "-"
    if count >= 10**6:
        return f"{count / 10**6:.3g}M"
    return f"{count // 1000}k" if count >= 10_000 else str(count)


def _dollars(price: float | None) -> str:
    if price is None:
        return "-"
    return f"{price:.2f}" if price == round(price, 2) or price >= 1 else f"{price:.4f}".rstrip("0")


def _letters(entry: _ModelFacts) -> str:
    if "chat" not in entry.capabilities:
        return entry.capabilities[0]
    letters = "".join(letter if name in entry.capabilities else "." for name, letter in _LETTERS.items())
    return f"{letters} ?" if entry.assumed else letters
