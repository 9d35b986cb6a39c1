"""Converse has one form of request, yet each maker's models take another part of it.

What a user can ask for is in the profiles. This is how it is then written. The rows follow recorded traffic
and the live trials of pydantic-ai 2.85, read on 2027-01-04.
"""

from collections.abc import Callable
from typing import NamedTuple

from praval._json import Json
from praval.profiles.aws_names import aws_name
from praval.wire.anthropic.request import effort_config_of, thinking_of
from praval.wire.checked import CheckedRequest
from praval.wire.writing import effort_of


def _claudes_thinking(checked: CheckedRequest) -> Json:
    fields: Json = {"thinking": thinking_of(checked)}
    if effort := effort_config_of(checked):
        fields["output_config"] = effort
    return fields


def _novas_reasoning(checked: CheckedRequest) -> Json:
    if checked.request.reasoning == "off":
        return {"reasoningConfig": {"type": "disabled"}}
    return {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": effort_of(checked)}}


def _effort_at(*path: str) -> Callable[[CheckedRequest], Json]:
    """For models that take one of OpenAI's words, in the field at this path."""

    def write(checked: CheckedRequest) -> Json:
        effort = effort_of(checked)
        if effort is None:
            return {}
        fields: Json = {path[-1]: effort}
        for name in reversed(path[:-1]):
            fields = {name: fields}
        return fields

    return write


class ModelFamily(NamedTuple):
    """The defaults are what every model takes."""

    reasoning: Callable[[CheckedRequest], Json] | None = None
    """Gives the additional fields that ask for it. Without this, Converse's own field is used."""
    in_results: tuple[str, ...] = ()
    """The kinds of media that a tool's result may hold. Others follow the results."""
    beside_results: tuple[str, ...] = ()
    """The kinds of block that may share a turn with results."""
    has_status: bool = False
    """A result can be flagged as an error."""
    call_ids: str = r"[A-Za-z0-9_.:-]{1,64}"


CLAUDE = ModelFamily(
    _claudes_thinking,
    ("image", "document"),
    ("text", "image"),
    has_status=True,
    call_ids=r"[A-Za-z0-9_-]{1,64}",
)
NOVA = ModelFamily(_novas_reasoning, ("image",), ("text", "image", "document", "video"), has_status=True)

# By the start of `<maker>.<name>`. The first that fits is taken.
_FAMILIES = {
    "anthropic.": CLAUDE,
    "amazon.nova": NOVA,
    "meta.": ModelFamily(in_results=("image", "document")),
    "mistral.": ModelFamily(in_results=("document",)),
    "openai.gpt-oss": ModelFamily(_effort_at("reasoning_effort")),
    "openai.": ModelFamily(_effort_at("reasoning", "effort")),
    "xai.": ModelFamily(_effort_at("reasoning", "effort")),
    "qwen.": ModelFamily(_effort_at("reasoning_config")),
    "deepseek.": ModelFamily(_effort_at("reasoning_effort")),
    "zai.": ModelFamily(_effort_at("reasoning_effort")),
}
_ANY = ModelFamily()

SYSTEM_TOOLS = {"web_search": "nova_grounding", "code_execution": "nova_code_interpreter"}
"""Bedrock's name for each hosted tool. Only Nova has any."""


def family_of(model: str) -> ModelFamily:
    base_id = aws_name(model).base_id
    return next((family for start, family in _FAMILIES.items() if base_id.startswith(start)), _ANY)
