"""Resolve capabilities in layers, remembering which layer set each value."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from praval.models import Downgrade
from praval.profiles.aws_names import aws_name
from praval.profiles.capabilities import SELECTORS, Capabilities

Layer = Literal[
    "provider", "model", "endpoint", "local preset", "registered profile", "runtime override", "call override"
]
"""Where a value can be set. Each layer wins over those before it."""

Row = Mapping[str, Any]
"""A profile as plain data: the selectors that say which models it is for, and the values that it sets."""

_BUILT_IN_LAYERS: tuple[Layer, ...] = ("provider", "model", "endpoint", "local preset")
# The end of a name that only picks one release of a model.
_SNAPSHOT = re.compile(r"([-@]\d{4}-?\d\d-?\d\d|-\d{3}|-preview.*|:latest)$")
_CLOUDS = ("bedrock", "bedrock-mantle", "vertex")
"""Each serves other vendors' models, and has a data file for what differs there."""


@dataclass(frozen=True, slots=True)
class Target:
    """The model that a runtime calls, with all that profiles select it by. It prints as `provider:model`."""

    provider: str
    """The name before the colon."""
    model: str
    """The name after the colon."""
    endpoint: str
    """The protocol that is spoken, such as `responses`, or `adapter` for an adapter of your own."""
    local_preset: str | None = None
    """The kind of local server, such as `ollama`, if it is one."""
    table: str | None = None
    """The name of the data file that describes the provider."""
    like: str | None = None
    """The built-in provider whose rows a provider of the user's own starts from."""
    address: str | None = field(default=None, repr=False)
    """The base URL without its login and query, or `None` for a model that has no address."""

    def __str__(self) -> str:
        return f"{self.provider}:{self.model}"


@dataclass(frozen=True, slots=True)
class Resolved:
    """The value of one capability, and where it came from. It is what `explanation["tools"]` gives."""

    value: Any
    layer: Layer
    """The last layer that set it."""
    source: str
    """Whose word it is, such as a page of the vendor's documentation or the path of your config file."""
    assumed: bool = False
    """The table does not know the model, so this is its provider's default."""


class SetBy(NamedTuple):
    """The fields of `Resolved`, without the value."""

    layer: Layer
    source: str
    assumed: bool = False


@dataclass(frozen=True)
class Explanation(Mapping[str, Resolved]):
    """What `explain` gives: why a model has each capability, and what would happen to a request.

    It maps the name of each field of `Capabilities` to a `Resolved`, and prints as a table.

    Example:
        ```python
        explained = ModelRuntime("ollama:qwen3", capabilities={"tools": True}).explain("Hello")
        assert explained["tools"].layer == "runtime override"
        assert explained.problems == ()
        ```
    """

    target: Target
    """The model that is explained."""
    capabilities: Capabilities
    """The values alone."""
    origins: Mapping[str, SetBy] = field(repr=False)
    problems: tuple[str, ...] = ()
    """Each reason that the request would be refused for, with its cure. It is empty if the request fits."""
    downgrades: tuple[Downgrade, ...] = ()
    """What would be dropped or emulated, as `downgrade=` allows."""

    def __getitem__(self, name: str) -> Resolved:
        origin = self.origins[name]
        return Resolved(getattr(self.capabilities, name), *origin)

    def __iter__(self) -> Iterator[str]:
        return iter(self.origins)

    def __len__(self) -> int:
        return len(self.origins)

    def __str__(self) -> str:
        lines = [f"{self.target} ({self.target.endpoint} endpoint)"]
        for name, resolved in self.items():
            layer = f"{resolved.layer}, assumed" if resolved.assumed else resolved.layer
            lines.append(f"  {name:<25} {layer:<19} {_shown(resolved.value)}")
        lines += [f"downgrade: {downgrade.reason}" for downgrade in self.downgrades]
        lines += [f"problem: {problem}" for problem in self.problems]
        return "\n".join(lines)

    def overridden(self, values: Mapping[str, Any], layer: Layer) -> "Explanation":
        """A copy with `values`, which are already validated, laid on top."""
        origins = {**self.origins, **dict.fromkeys(values, SetBy(layer, "code"))}
        return Explanation(self.target, self.capabilities.model_copy(update=values), origins)


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(str, value)) or "-"
    return str(value)


def resolve(target: Target, registered: Iterable[Row], declared: Row | None = None) -> Explanation:
    """Lay the rows that match `target` over each other: the built-in ones, and then the `registered`.

    `declared` is what an adapter says of itself, and takes the place of the provider's rows.
    """
    built_in = [row for table in _tables_of(target) for row in _matching(built_in_rows(table), target)]
    built_in.sort(key=lambda row: _BUILT_IN_LAYERS.index(_layer_of(row)))

    layers: list[tuple[Layer, Row]] = []
    if declared is not None:
        layers.append(("provider", {**declared, "source": "the adapter"}))
    layers += [(_layer_of(row), row) for row in built_in]
    layers += [("registered profile", row) for row in _matching(registered, target)]

    # A local server's careful defaults are meant for any model, so nothing is assumed there.
    is_listed = any(row.get("model") for row in built_in)
    is_unknown = declared is None and not target.local_preset and not is_listed

    values: dict[str, Any] = {}
    origins = dict.fromkeys(Capabilities.model_fields, SetBy("provider", "default", assumed=is_unknown))
    for layer, row in layers:
        origin = SetBy(layer, row["source"], assumed=is_unknown and layer == "provider")
        for name in row.keys() - SELECTORS:
            values[name] = row[name]
            origins[name] = origin
    return Explanation(target, Capabilities.model_validate(values), origins)


def _tables_of(target: Target) -> list[str]:
    tables = [target.table] if target.table else []
    if target.like in _CLOUDS and target.like != target.table:
        tables.append(target.like)
    if target.endpoint == "converse" and is_claude(target):
        tables.append("anthropic")
    return tables


def is_claude(target: Target) -> bool:
    """Whether Anthropic's rules hold for the request, on its own protocol or behind Bedrock's."""
    if target.endpoint == "converse":
        return aws_name(target.model).maker == "anthropic"
    return target.endpoint == "messages"


def vendors_name(target: Target) -> str:
    """The model's name as its maker has it, without the region, the maker and the version that AWS adds."""
    is_on_aws = target.like in ("bedrock", "bedrock-mantle")
    return aws_name(target.model).name if is_on_aws else target.model


@cache
def built_in_rows(table: str) -> list[Row]:
    """The rows of one data file. A row takes the file's `provider` and `source` unless it has its own."""
    file = Path(__file__).parent / "data" / f"{table}.toml"
    shared = tomllib.loads(file.read_text("utf-8"))
    rows = shared.pop("profile")
    return [shared | row for row in rows]


def _layer_of(row: Row) -> Layer:
    """A built-in row belongs to the layer of its narrowest selector."""
    if "local_preset" in row:
        return "local preset"
    if "endpoint" in row:
        return "endpoint"
    return "model" if "model" in row else "provider"


def _matching(rows: Iterable[Row], target: Target) -> list[Row]:
    """The rows whose selectors all match the target."""
    model = target.model.lower()
    # A fine-tune is like its base.
    base = model.split(":")[1] if model.startswith("ft:") else vendors_name(target).lower()
    family = _SNAPSHOT.sub("", base)
    return [
        row
        for row in rows
        if _selects(row.get("provider"), target.provider, target.like)
        and _selects(row.get("endpoint"), target.endpoint)
        and _selects(row.get("local_preset"), target.local_preset)
        and _selects(row.get("model"), model, family)
    ]


def _selects(patterns: str | Iterable[str] | None, *names: str | None) -> bool:
    """Whether any of a selector's patterns matches any of the names. A selector that is left out does."""
    if not patterns:
        return True
    if isinstance(patterns, str):
        patterns = [patterns]
    for pattern in map(str.lower, patterns):
        prefix, star, _ = pattern.partition("*")
        for name in filter(None, names):
            if name == pattern:
                return True
            # The cheap test comes first because fnmatch compiles every pattern that it sees.
            if star and name.startswith(prefix) and fnmatchcase(name, pattern):
                return True
    return False
