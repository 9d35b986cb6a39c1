"""Tools that the provider runs itself. They mean the same on each provider that has them."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from praval.errors import InvalidRequestError

HostedToolName = Literal["web_search", "web_fetch", "code_execution", "file_search", "image_generation"]
"""The `name` of each hosted tool, as in the capability `hosted_tools`."""

_PARTS_OF_A_LOCATION = ("city", "region", "country", "timezone")


@dataclass(frozen=True, slots=True)
class HostedTool:
    """The base of `WebSearch`, `WebFetch`, `CodeExecution`, `FileSearch` and `ImageGeneration`."""

    name: ClassVar[HostedToolName]

    @property
    def options(self) -> dict[str, Any]:
        """The settings that were given."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: value for name, value in values.items() if value}


@dataclass(frozen=True, slots=True, kw_only=True)
class WebSearch(HostedTool):
    """Lets the model search the web. What it cites is in `response.citations`.

    Args:
        allowed_domains: The only sites to search, such as `["python.org"]`.
        blocked_domains: Sites to leave out. Give this or `allowed_domains`, not both.
        max_uses: The most searches in one request.
        location: Where the user is: any of `city`, `region`, `country` (two letters) and `timezone`.

    Raises:
        InvalidRequestError: A setting has a wrong value.

    Example:
        ```python
        response = runtime.invoke("What is new in Python?", tools=[WebSearch(allowed_domains=["python.org"])])
        ```
    """

    name: ClassVar[HostedToolName] = "web_search"

    allowed_domains: Sequence[str] | None = None
    blocked_domains: Sequence[str] | None = None
    max_uses: int | None = None
    location: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        _settle_web_options(self)
        if self.location is None:
            return
        location = dict(self.location) if isinstance(self.location, Mapping) else {"": None}
        if not all(name in _PARTS_OF_A_LOCATION and isinstance(part, str) for name, part in location.items()):
            raise InvalidRequestError(
                f"WebSearch takes as its location a dict of texts, under {', '.join(_PARTS_OF_A_LOCATION)}."
            )
        if len(location.get("country", "--")) != 2:
            raise InvalidRequestError("WebSearch takes as its country a code of two letters, such as 'GB'.")
        object.__setattr__(self, "location", location)


@dataclass(frozen=True, slots=True, kw_only=True)
class WebFetch(HostedTool):
    """Lets the model read pages whose addresses are in the conversation. The provider fetches them.

    Args:
        allowed_domains: The only sites to read.
        blocked_domains: Sites never to read. Give this or `allowed_domains`, not both.
        max_uses: The most pages in one request.

    Raises:
        InvalidRequestError: A setting has a wrong value.

    Example:
        ```python
        response = runtime.invoke("Summarise https://peps.python.org/pep-0008/", tools=[WebFetch()])
        ```
    """

    name: ClassVar[HostedToolName] = "web_fetch"

    allowed_domains: Sequence[str] | None = None
    blocked_domains: Sequence[str] | None = None
    max_uses: int | None = None

    def __post_init__(self) -> None:
        _settle_web_options(self)


@dataclass(frozen=True, slots=True)
class CodeExecution(HostedTool):
    """Lets the model run code on the provider's machines. Each run is in `response.hosted_calls`.

    Example:
        ```python
        response = runtime.invoke("What is the 500th prime?", tools=[CodeExecution()])
        ```
    """

    name: ClassVar[HostedToolName] = "code_execution"


@dataclass(frozen=True, slots=True)
class FileSearch(HostedTool):
    """Lets the model search documents that you have put in a store at the provider.

    Args:
        stores: The ids of OpenAI's vector stores (`vs_...`), or the names of Gemini's file search stores
            (`fileSearchStores/...`).
        max_results: The most passages that one search gives.

    Raises:
        InvalidRequestError: No store is named, or a setting has a wrong value.

    Example:
        ```python
        response = runtime.invoke("How long is the warranty?", tools=[FileSearch(["vs_manuals"])])
        ```
    """

    name: ClassVar[HostedToolName] = "file_search"

    stores: Sequence[str]
    max_results: int | None = None

    def __post_init__(self) -> None:
        _settle_names(self, "stores")
        _require_count(self, "max_results")
        if not self.stores:
            raise InvalidRequestError("FileSearch needs the id of a store, as in FileSearch([id]).")


@dataclass(frozen=True, slots=True, kw_only=True)
class ImageGeneration(HostedTool):
    """Lets the model make images, which are in `response.media`.

    Args:
        aspect_ratio: Width to height, such as `"3:2"`.
        quality: `"low"`, `"medium"` or `"high"`.
        format: `"png"`, `"jpeg"` or `"webp"`.

    Raises:
        InvalidRequestError: A setting has a wrong value.

    Example:
        ```python
        [image] = runtime.invoke("Draw an otter.", tools=[ImageGeneration()]).media
        ```
    """

    name: ClassVar[HostedToolName] = "image_generation"

    aspect_ratio: str | None = None
    quality: Literal["low", "medium", "high"] | None = None
    format: Literal["png", "jpeg", "webp"] | None = None

    def __post_init__(self) -> None:
        _require_one_of(self, "quality", ("low", "medium", "high"))
        _require_one_of(self, "format", ("png", "jpeg", "webp"))
        sides = str(self.aspect_ratio).split(":")
        is_a_ratio = len(sides) == 2 and all(side.isdecimal() for side in sides)
        if self.aspect_ratio is not None and not is_a_ratio:
            raise InvalidRequestError("ImageGeneration takes an aspect_ratio such as '3:2'.")


HOSTED_TOOLS: dict[str, type[HostedTool]] = {
    kind.name: kind for kind in (WebSearch, WebFetch, CodeExecution, FileSearch, ImageGeneration)
}


def _settle_web_options(tool: WebSearch | WebFetch) -> None:
    kind = type(tool).__name__
    _settle_names(tool, "allowed_domains")
    _settle_names(tool, "blocked_domains")
    _require_count(tool, "max_uses")
    if tool.allowed_domains == ():
        # Left out, it would allow every site.
        raise InvalidRequestError(f"{kind} has an empty allowed_domains. Name a site, or leave the tool out.")
    if tool.allowed_domains and tool.blocked_domains:
        raise InvalidRequestError(f"{kind} takes allowed_domains or blocked_domains, not both.")
    for domain in (*(tool.allowed_domains or ()), *(tool.blocked_domains or ())):
        if "://" in domain:
            raise InvalidRequestError(f"{kind} takes domains such as 'python.org', not the URL {domain!r}.")


def _settle_names(tool: HostedTool, setting: str) -> None:
    """Leave a tuple of texts, which nobody can edit later. A lone string is one name."""
    given = getattr(tool, setting)
    if given is None:
        return
    names = tuple(given) if isinstance(given, list | tuple | set | frozenset) else (given,)
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise InvalidRequestError(f"{type(tool).__name__} takes a list of texts as its {setting}.")
    object.__setattr__(tool, setting, tuple(name.strip() for name in names))


def _require_count(tool: HostedTool, setting: str) -> None:
    value = getattr(tool, setting)
    if value is not None and (type(value) is not int or value < 1):
        raise InvalidRequestError(f"{type(tool).__name__} takes a whole number above 0 as its {setting}.")


def _require_one_of(tool: HostedTool, setting: str, values: tuple[str, ...]) -> None:
    if getattr(tool, setting) not in (None, *values):
        raise InvalidRequestError(f"{type(tool).__name__} takes as its {setting} one of {', '.join(values)}.")
