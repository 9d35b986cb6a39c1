"""What a model gives besides text, calls and media."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class Citation(BaseModel):
    """A source that the answer rests on. Its texts come from the web or from a document: do not trust them.

    Example:
        ```python
        for citation in response.citations:
            print(citation.url or citation.title, response.content[citation.start : citation.end])
        ```
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    url: str | None = None
    title: str | None = None
    quote: str | None = None
    """What the source says."""
    start: int | None = None
    """With `end`, the characters of the answer's text that cite it. Both are `None` if that is unknown."""
    end: int | None = None
    source_id: str | None = None
    """The provider's id for a file or a document, or the position of an attached document, from 0."""


class HostedCall(BaseModel):
    """Something that the provider did for the model, such as a search. Praval never runs one.

    Example:
        ```python
        searches = [call.arguments for call in response.hosted_calls if call.name == "web_search"]
        ```
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    id: str = ""
    """The provider's id for it, if it has one."""
    name: str
    """That of a hosted tool, such as `web_search`, or else the provider's own word."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    result: Any = None
    """JSON values in the provider's own form, without what is encrypted or is in `media`."""
    is_error: bool = False


class UnknownContent(BaseModel):
    """A piece of a reply that Praval has no class for, such as a new kind of block or a second choice.

    Example:
        ```python
        for piece in response.unknown_content:
            print(piece.kind, piece.data)
        ```
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    kind: str
    """The provider's word for it."""
    data: Any = None
    """The JSON as it came."""


@dataclass(frozen=True, slots=True)
class Logprob:
    """One token of the answer, with the natural logarithm of its probability."""

    token: str
    logprob: float
    """The natural logarithm of the token's probability."""
    bytes: tuple[int, ...] | None = None
    """Its UTF-8, where the provider gives that. A token may be only a part of a character."""
    top: tuple["Logprob", ...] = ()
    """The likeliest tokens at this place, as many as `top_logprobs` asked for."""
