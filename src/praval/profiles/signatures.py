"""Who may be sent a turn's signatures and encrypted reasoning again.

A provider refuses those that it cannot verify, so each turn is stamped with what its own depend on.
"""

import zlib
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from praval._json import dumps
from praval.models import ModelMessage, ModelRequest, ProviderState, ToolSpec
from praval.models.request import options_for
from praval.profiles.aws_names import aws_name
from praval.profiles.capabilities import Capabilities
from praval.profiles.dialogue import Dialogue, Rewrite
from praval.profiles.resolution import Target
from praval.profiles.sections import Messages

_THINKING = ("thinking", "redacted_thinking")


@lru_cache(maxsize=1024)
def issuer_of(target: Target) -> int | None:
    """A number that is equal for the targets that can verify each other's signatures."""
    if target.address is None:
        return None
    # Each Azure resource has its own keys, and a gateway may tell resources apart by the path alone.
    is_azure = (target.like or "").startswith("azure")
    # These serve several protocols at one host, each under a path of its own.
    has_many_vendors = target.like in ("vertex", "bedrock-mantle")
    place = target.address if is_azure or has_many_vendors else urlsplit(target.address).hostname
    # A host of Chat Completions serves many vendors' models, which know nothing of each other.
    model = target.model.lower() if target.endpoint == "chat" else None
    if target.endpoint == "converse":
        model = aws_name(target.model).maker or target.model
    return zlib.crc32(dumps([place, model]))


def stamped(
    message: ModelMessage,
    dialogue: Dialogue,
    request: ModelRequest,
    target: Target,
    capabilities: Capabilities,
) -> ModelMessage:
    """`message` is the answer to `request`, as that was sent, and `dialogue` is that request's."""
    state = message.provider_state
    if state is None or target.address is None:
        return message
    prefix = None
    if "bound_thinking" in capabilities.history_rules and has_thinking(message):
        prefix = _chain_of(dialogue, request, target)[-1].checksum
    stamps = {"issuer": issuer_of(target), "prefix": prefix}
    return with_state(message, state.model_copy(update=stamps))


def with_state(message: ModelMessage, state: ProviderState | None) -> ModelMessage:
    return message.model_copy(update={"provider_state": state})


def without_foreign_state(dialogue: Dialogue, target: Target, capabilities: Capabilities) -> Dialogue:
    """State that has no stamp, which an adapter's never has, is left to the provider to judge."""
    if target.endpoint == "responses" and not capabilities.reasoning:
        return dialogue.rewritten(_without_reasoning_items)
    return dialogue.rewritten(_without_other_issuers, issuer_of(target))


@Rewrite
def _without_reasoning_items(messages: Messages) -> Messages:
    fitted = []
    for message in messages:
        if _has_item(message, ("reasoning",)):
            message = with_state(message, None)
        fitted.append(message)
    return fitted


@Rewrite
def _without_other_issuers(messages: Messages, issuer: int | None) -> Messages:
    fitted = []
    for message in messages:
        state = message.provider_state
        if state is not None and state.issuer not in (None, issuer):
            message = with_state(message, None)
        fitted.append(message)
    return fitted


def without_stale_thinking(dialogue: Dialogue, request: ModelRequest, target: Target) -> Dialogue:
    """For models that tie thinking to everything before it. Gives `dialogue` itself if none is stale."""
    replacements: list[Messages | None] = []
    for section, link in zip(dialogue.sections, _chain_of(dialogue, request, target), strict=True):
        replacements.append(section.once(_without_thinking_at, link.stale) if link.stale else None)
    return dialogue.with_sections(replacements)


@Rewrite
def _without_thinking_at(messages: Messages, positions: list[int]) -> Messages:
    fitted = list(messages)
    for position in positions:
        fitted[position] = without_thinking(messages[position])
    return fitted


def without_thinking(message: ModelMessage) -> ModelMessage:
    """What is left of the turn is tied to nothing that came before it."""
    state = message.provider_state
    if state is None or not has_thinking(message):
        return message
    items = [item for item in state.items if item.get("type") not in _THINKING]
    return with_state(message, state.model_copy(update={"items": items, "prefix": None}))


class _Link(NamedTuple):
    """One section's part in the checksum that runs through a request."""

    stale: list[int]
    """The positions of the turns that were stamped with another prefix than they now have."""
    checksum: int
    """Of everything up to the section's end, once those turns have lost their thinking."""


def _chain_of(dialogue: Dialogue, request: ModelRequest, target: Target) -> list[_Link]:
    options = options_for(request, target.provider)
    preamble = [options.get("tools"), options.get("system")]
    preamble += [[tool.name, tool.options] for tool in dialogue.hosted_tools]
    if request.cite_documents:
        preamble.append("cite_documents")
    checksum = dialogue.tools.once(_preamble_checksum, dumps(preamble, repr))
    chain = []
    for section in dialogue.sections:
        link = section.once(_link, checksum)
        checksum = link.checksum
        chain.append(link)
    return chain


# Stored conversations hold these checksums, so what goes into them can never change.


def _preamble_checksum(tools: list[ToolSpec], options: bytes) -> int:
    """Of one JSON array: the tools, and then the items of the array `options`."""
    return zlib.crc32(b"[" + dumps(tools, repr) + b"," + options.removeprefix(b"["))


def _link(messages: Messages, checksum: int) -> _Link:
    stale = []
    for position, message in enumerate(messages):
        state = message.provider_state
        is_stale = state is not None and state.prefix not in (None, checksum)
        if is_stale:
            stale.append(position)
        checksum = _extended(checksum, message, thinks=has_thinking(message) and not is_stale)
    return _Link(stale, checksum)


def _extended(checksum: int, message: ModelMessage, *, thinks: bool) -> int:
    said = [message.role, message.text, message.tool_calls, message.tool_call_id, message.is_error, thinks]
    checksum = zlib.crc32(dumps(said, repr), checksum)
    for part in message.media:
        checksum = zlib.crc32(part.data or dumps(part.url or part.file_id), checksum)
    return checksum


def has_thinking(message: ModelMessage) -> bool:
    return _has_item(message, _THINKING)


def _has_item(message: ModelMessage, kinds: tuple[str, ...]) -> bool:
    state = message.provider_state
    return state is not None and any(item.get("type") in kinds for item in state.items)


def used_hosted_tools(message: ModelMessage, target: Target) -> bool:
    """Whether a turn that said nothing still ends in work that the provider did for it."""
    kinds = [item.get("type") for item in message.items_for(target.provider) or ()]
    unsaid = [kind for kind in kinds if kind not in (None, "text", "message")]
    return bool(unsaid) and unsaid[-1] not in (*_THINKING, "reasoning")


def calls_began_without_thinking(dialogue: Dialogue, target: Target) -> bool:
    """Whether the model is in the middle of tool calls that it did not begin with thinking of its own."""
    first = None
    for section in reversed(dialogue.sections):
        user_spoke, position = section.once(_first_answer_since_the_user)
        if position is not None:
            first = section.items[position]
        if user_spoke:
            break
    if first is None:
        return False
    return not (first.items_for(target.provider) and has_thinking(first))


def _first_answer_since_the_user(messages: Messages) -> tuple[bool, int | None]:
    """Whether the user speaks in these messages, and the position of the first answer after that."""
    answer = None
    for position in reversed(range(len(messages))):
        if messages[position].role == "user":
            return True, answer
        if messages[position].role == "assistant":
            answer = position
    return False, answer
