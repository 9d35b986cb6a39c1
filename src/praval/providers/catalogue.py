"""The models that the profiles, the user's config and the price list know by name. Nothing is sent."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

from praval.models.costs import Tariff
from praval.profiles import Explanation, Target
from praval.profiles.capabilities import Task
from praval.profiles.config import Config
from praval.profiles.resolution import Row, built_in_rows, resolve
from praval.providers.registry import service_named
from praval.providers.services import SERVICES

_RESELLERS = ("openai-chat", "xai-responses", "azure", "azure-responses", "bedrock", "vertex", "openrouter")

# The price list also has ids that no request can name: stems of fine-tunes, rows for a price tier, and the
# models that a vendor serves under another provider of ours.
_REAL_NAMES = {
    "gemini": r"gem(ini|ma)-.+(?<!-maas)",
    "vertex": r"gemini-.+",
    "bedrock": r"(?!regional\.).+",
    "openrouter": r".+/.+(?<!:batch)",
}
_USUAL_NAME = r"[^:]*[^-]"
_WITHOUT_AN_API_HERE = re.compile(r"moderation|rerank|ocr|realtime|-live|sonic|voice|^(chat)?gpt-image")
# Where a profile does not say which of its provider's tasks a model is for, its name does.
_TASK_WORDS: dict[Task, str] = {
    "embeddings": "embed",
    "transcription": "whisper|transcribe",
    "speech": "tts|orpheus",
}
_ON_AWS = ("bedrock", "bedrock-mantle")
_SHORT_PROMPT_TOKENS = 1000


@dataclass(frozen=True, slots=True)
class ListedModel:
    """One model of one provider."""

    profile: Explanation
    task: Task
    """What it is mainly for."""
    is_described: bool
    """A profile is for this model. Otherwise its capabilities are only its provider's defaults."""


@dataclass(frozen=True, slots=True)
class Figures:
    """What is known of a model's size and price. Prices are US dollars for a million tokens."""

    context_window: int | None
    input_price: Decimal | None
    output_price: Decimal | None


def providers_in(config: Config) -> list[str]:
    return list(dict.fromkeys([*SERVICES, "embedded", *config.providers]))


def is_unused_reseller(provider: str, config: Config) -> bool:
    """Whether it mostly repeats the models of others, and the config names none of its own."""
    return provider in _RESELLERS and not _exact_names(config.profiles, provider)


def names_of(provider: str, config: Config) -> list[str]:
    """The real names of the provider's models, in the order of the alphabet."""
    own = _exact_names(config.profiles, provider)
    if provider not in SERVICES or SERVICES[provider].local:
        return sorted(own, key=str.lower)
    from praval.models.price_list import listed_names  # It loads genai-prices, which is slow to import.

    service = SERVICES[provider]
    priced = {name for name in listed_names(provider) if _can_be_asked(provider, name)}
    described: set[str] = set()
    if provider not in _ON_AWS:  # There, a profile has a model's name without its maker and its version.
        tables = {service.table, *(variant.table for variant in service.variants)}
        described = _exact_names([row for table in tables for row in built_in_rows(table)], provider)
    # A profile names the family of a model that is served only as a preview.
    described = {name for name in described if name in priced or f"{name}-preview" not in priced}
    return sorted(own | priced | described, key=str.lower)


def _can_be_asked(provider: str, name: str) -> bool:
    if provider == "bedrock-mantle":  # The list has Bedrock's ids, which differ from Mantle's.
        return False
    is_real = re.fullmatch(_REAL_NAMES.get(provider, _USUAL_NAME), name) is not None
    return is_real and not _WITHOUT_AN_API_HERE.search(name)


def _exact_names(rows: Iterable[Row], provider: str) -> set[str]:
    names: set[str] = set()
    for row in rows:
        if provider in map(str.lower, _several(row.get("provider"))):
            names.update(name for name in _several(row.get("model")) if "*" not in name)
    return names


def _several(selector: str | Iterable[str] | None) -> list[str]:
    return [selector] if isinstance(selector, str) else list(selector or ())


def listed_model(provider: str, name: str, config: Config) -> ListedModel:
    """The model with the capabilities that a runtime would give it."""
    if provider == "embedded":
        target = Target(provider, name, "embedded", "embedded", "local")
    else:
        like, service = service_named(provider, config)
        service = service.for_model(name)
        target = Target(
            provider, name, service.protocol, like if service.local else None, service.table, like
        )
    profile = resolve(target, config.profiles)
    is_described = not any(origin.assumed for origin in profile.origins.values())
    is_configured = name in _exact_names(config.profiles, provider)
    return ListedModel(profile, _task_of(profile), is_described or is_configured)


def _task_of(profile: Explanation) -> Task:
    tasks = profile.capabilities.tasks
    for task, words in _TASK_WORDS.items():
        if task in tasks and re.search(words, profile.target.model):
            return task
    return "chat" if "chat" in tasks or not tasks else tasks[0]


def figures_of(model: ListedModel) -> Figures:
    """The standard prices of today, for a prompt in the first tier. A profile's word comes first."""
    target = model.profile.target
    capabilities = model.profile.capabilities
    vendor = None if target.table == "local" else target.like
    listed = Tariff(vendor, (target.model,)).listed_price({}, time.time())
    window = capabilities.context_window
    if window is None and listed is not None:
        window = listed.found.model.context_window
    if price := capabilities.price:
        return Figures(window, Decimal(str(price.input)), Decimal(str(price.output)))
    if listed is None:
        return Figures(window, None, None)
    rates = listed.rates(Decimal(_SHORT_PROMPT_TOKENS))
    if not rates:  # That is how the list says that a model is free.
        return Figures(window, Decimal(), Decimal())
    return Figures(window, rates.get("input_mtok"), rates.get("output_mtok"))
