"""What a reply says about its own price, beyond the token counts of `Usage`."""

from dataclasses import dataclass, field

from praval.models.usage import Usage

Units = dict[str, float]
"""Amounts that have rates of their own, under the names of genai-prices, such as `input_audio_tokens`."""

Terms = dict[str, str]
"""The `service_tier`, `speed` and `region` that a request was served on, and its `processing` in a batch."""

_STANDARD = frozenset(
    ("default", "standard", "standard_only", "auto", "on_demand", "unspecified", "global", "not_available")
)


@dataclass(frozen=True, slots=True)
class ModelPass:
    """One of several times that a provider ran a model to answer one request."""

    usage: Usage
    units: Units = field(default_factory=dict)
    model: str | None = None
    """Set if it is not the model that answered."""
    terms: Terms = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Bill:
    """What, besides its tokens, decides the cost of one attempt."""

    stated: str | None = None
    """The provider's own figure in US dollars. It is text, so that JSON keeps every digit."""
    terms: Terms = field(default_factory=dict)
    units: Units = field(default_factory=dict)
    """Parts of the usage that are not billed as text."""
    fees: Units = field(default_factory=dict)
    """Calls of the provider's own tools, which are billed on top of the usage."""
    passes: tuple[ModelPass, ...] = ()
    """If there are any, they are billed in place of the usage."""
    unpriced: str | None = None
    """Something that was billed, in an amount that the reply does not tell."""
    figure_is_lost: bool = False
    """The provider gives its own figure at the end of a reply, and this attempt did not get that far."""


PLAIN = Bill()
UNREADABLE = Bill(unpriced="unreadable usage")


def terms_of(service_tier: object = None, speed: object = None, region: object = None) -> Terms:
    """The terms that were named, with every provider's word for its ordinary one as `standard`."""
    terms = {}
    for name, value in (("service_tier", service_tier), ("speed", speed), ("region", region)):
        if value and isinstance(value, str):
            word = value.lower()
            terms[name] = "standard" if word in _STANDARD else word
    return terms
