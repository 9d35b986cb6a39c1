"""Reshape a well-formed conversation into one that the model accepts, losing nothing that was said.

These steps change only what is sent. The caller's history stays as it is. A step that is marked as a
`Rewrite` is given one section of the history at a time, and the others need all of it.
"""

import itertools
import re

from praval._json import dumps, spelled
from praval.models import ContentPart, Downgrade, ModelMessage, ModelRequest, ToolCall
from praval.models.messages import checksum_of
from praval.profiles.dialogue import Dialogue, Rewrite
from praval.profiles.history import TOOL_NAME, History, is_blank, parts_of
from praval.profiles.media import can_be_shown, described, with_notes_for
from praval.profiles.resolution import Explanation, Target
from praval.profiles.sections import Messages
from praval.profiles.shown_outputs import with_outputs_shown
from praval.profiles.signatures import used_hosted_tools, without_foreign_state, without_stale_thinking

_NO_ANSWER = ModelMessage(role="assistant", content="(no answer)")
_ACKNOWLEDGEMENT = ModelMessage(role="assistant", content="OK")
_OPENING = ModelMessage(role="user", content=".")
_RESULTS_ARE_TEXT = ("chat", "cohere_chat", "ollama_chat")
_SPEAKER_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def fit(
    dialogue: Dialogue, history: History, request: ModelRequest, profile: Explanation
) -> tuple[Dialogue, list[Downgrade]]:
    """What to send, and what the model will not see of it.

    `downgrade=` is not consulted: the caller cannot correct what a model or a tool has said, so a refusal
    would end the conversation for good.
    """
    target = profile.target
    capabilities = profile.capabilities
    traits = history.traits
    repeats_an_id = history.call_count > 1 and len(dialogue.call_ids) < history.call_count
    has_odd_calls = repeats_an_id or "odd_names" in traits
    downgrades: list[Downgrade] = []
    if "odd_numbers" in traits:
        dialogue = dialogue.rewritten(_with_numbers_spelled)
    if "tool_media" in traits:
        downgrades += itertools.chain.from_iterable(dialogue.map(_unseen_media_downgrades, profile))
        if downgrades:
            dialogue = dialogue.rewritten(_without_unseen_media, profile)
    if "state" in traits:
        dialogue = without_foreign_state(dialogue, target, capabilities)
    if "outputs" in traits:
        dialogue, unseen = with_outputs_shown(dialogue, profile)
        downgrades += unseen
    if history.call_count > 0 and not capabilities.tools:
        dialogue = dialogue.rewritten(_with_calls_as_text)
        reason = f"{target} is not known to support tools, so earlier calls and results are shown as text."
        downgrades.append(Downgrade(setting="tools", action="emulate", reason=reason))
    elif has_odd_calls:
        dialogue = dialogue.with_messages(_with_valid_calls(dialogue.messages))
    if target.endpoint != "adapter":
        dialogue = _in_a_providers_terms(dialogue, history, target)
    dialogue = _in_a_templates_order(dialogue, history, profile)
    if "state" in traits and "bound_thinking" in capabilities.history_rules:
        fresh = without_stale_thinking(dialogue, request, target)
        if fresh is not dialogue:
            dialogue = fresh
            reason = f"{target} ties its earlier thinking to tools or messages that have changed since."
            downgrades.append(Downgrade(setting="provider_state", action="drop", reason=reason))
    return dialogue, downgrades


def _in_a_providers_terms(dialogue: Dialogue, history: History, target: Target) -> Dialogue:
    """An adapter is left to make these choices for the service behind it."""
    if "blanks" in history.traits:
        dialogue = dialogue.rewritten(_without_blanks, target)
    if "names" in history.traits:
        # Other hosts refuse the field, or pass it to a chat template that ignores it.
        has_name_field = target.endpoint == "chat" and target.table == "openai"
        dialogue = dialogue.rewritten(_with_names_in_text, has_name_field)
    if "tool_media" in history.traits and target.endpoint in _RESULTS_ARE_TEXT:
        dialogue = dialogue.rewritten(_with_result_media_moved)
    return dialogue


def _in_a_templates_order(dialogue: Dialogue, history: History, profile: Explanation) -> Dialogue:
    """Chat templates refuse roles in an order that they were not written for."""
    capabilities = profile.capabilities
    must_alternate = "alternating_roles" in capabilities.history_rules
    if "late_system" in history.traits:
        if capabilities.system_messages == "first":
            dialogue = dialogue.with_messages(_with_one_system_text(dialogue.messages))
        elif must_alternate:
            system_first = sorted(dialogue.messages, key=lambda message: message.role != "system")
            dialogue = dialogue.with_messages(system_first)
    if must_alternate:
        dialogue = _with_the_user_first(dialogue.rewritten(_with_alternating_roles))
    if "single_calls" in capabilities.history_rules:
        dialogue = dialogue.rewritten(_with_single_calls)
    return dialogue


@Rewrite
def _with_numbers_spelled(messages: Messages) -> Messages:
    """Infinity or NaN in an earlier call goes as "inf" or "nan", as a refusal would end the conversation."""
    fitted = []
    for message in messages:
        if message.tool_calls:
            calls = [
                call.model_copy(update={"arguments": spelled(call.arguments)}) for call in message.tool_calls
            ]
            message = message.model_copy(update={"tool_calls": calls})
        fitted.append(message)
    return fitted


def _unseen_media(message: ModelMessage, profile: Explanation) -> list[ContentPart]:
    if message.role != "tool":
        return []
    return [part for part in message.media if not can_be_shown(part, profile)]


def _unseen_media_downgrades(messages: Messages, profile: Explanation) -> list[Downgrade]:
    downgrades = []
    for message in messages:
        if unseen := _unseen_media(message, profile):
            what = "; ".join(map(described, unseen))
            reason = (
                f"{profile.target} cannot be shown what call {message.tool_call_id!r} returned ({what}), "
                "and is told so."
            )
            downgrades.append(Downgrade(setting="tool_result", action="drop", reason=reason))
    return downgrades


@Rewrite
def _without_unseen_media(messages: Messages, profile: Explanation) -> Messages:
    fitted = []
    for message in messages:
        if unseen := _unseen_media(message, profile):
            message = with_notes_for(message, unseen)
        fitted.append(message)
    return fitted


@Rewrite
def _with_result_media_moved(messages: Messages) -> Messages:
    """The media of a round's results follows them, in one user message."""
    fitted = []
    for are_results, group in itertools.groupby(messages, key=lambda message: message.role == "tool"):
        moved: list[ContentPart] = []
        for message in group:
            if are_results and message.media:
                moved.append(ContentPart.from_text(f"Attachments of tool call {message.tool_call_id}:"))
                moved += message.media
                text = message.text or "See the attachments that follow."
                message = message.model_copy(update={"content": text})
            fitted.append(message)
        if moved:
            fitted.append(ModelMessage(role="user", content=moved))
    return fitted


@Rewrite
def _without_blanks(messages: Messages, target: Target) -> Messages:
    """Most providers refuse a turn with nothing in it."""
    fitted = []
    for message, following in itertools.zip_longest(messages, messages[1:]):
        if not is_blank(message):
            fitted.append(message)
        elif message.role == "assistant" and following is not None and following.role == "user":
            if target.endpoint == "chat":
                fitted.append(_NO_ANSWER)  # Whatever template is behind it, the roles still alternate.
            elif used_hosted_tools(message, target):
                fitted.append(message)
    return fitted


@Rewrite
def _with_names_in_text(messages: Messages, has_name_field: bool) -> Messages:
    """A tool result's name is left out, since its call already has it."""
    fitted = []
    for message in messages:
        if message.name and message.role != "tool":
            fits_the_field = has_name_field and _SPEAKER_NAME.fullmatch(message.name)
            if not fits_the_field:
                message = _with_name_in_text(message)
        fitted.append(message)
    return fitted


def _with_name_in_text(message: ModelMessage) -> ModelMessage:
    content = message.content
    if isinstance(content, str):
        content = f"{message.name}: {content}"
    else:
        content = [ContentPart.from_text(f"{message.name}:"), *content]
    return message.model_copy(update={"content": content, "name": None})


def _with_valid_calls(messages: Messages) -> Messages:
    """Give each call a name that providers take in a history, and an id that no other call has."""
    all_ids = {call.id for message in messages for call in message.tool_calls}
    numbered_ids = (f"call_{number}" for number in itertools.count())
    spare_ids = (id for id in numbered_ids if id not in all_ids)
    used: set[str] = set()
    new_ids: dict[str | None, str] = {}
    fitted = []
    for message in messages:
        if message.tool_calls:
            new_ids = {call.id: next(spare_ids) for call in message.tool_calls if call.id in used}
            used.update(call.id for call in message.tool_calls)
            calls = [_renamed(call, new_ids.get(call.id, call.id)) for call in message.tool_calls]
            message = _with_calls(message, calls)
        elif message.tool_call_id in new_ids:
            message = message.model_copy(update={"tool_call_id": new_ids[message.tool_call_id]})
        fitted.append(message)
    return fitted


def _renamed(call: ToolCall, id: str) -> ToolCall:
    name = call.name
    if not TOOL_NAME.fullmatch(name):
        name = re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)[:64]
    if id == call.id and name == call.name:
        return call
    return call.model_copy(update={"id": id, "name": name})


def _with_calls(message: ModelMessage, calls: list[ToolCall]) -> ModelMessage:
    """The turn keeps its signatures, which cover its reasoning and not its calls."""
    if calls == message.tool_calls:
        return message
    state = message.provider_state
    if state is not None and message.items_for(state.provider) is not None:
        state = state.model_copy(update={"checksum": checksum_of(message.text, calls)})
    return message.model_copy(update={"tool_calls": calls, "provider_state": state})


@Rewrite
def _with_calls_as_text(messages: Messages) -> Messages:
    """For a model that has no tools, in a conversation that used some."""
    names: dict[str | None, str] = {}
    fitted = []
    for message in messages:
        if message.tool_calls:
            names = {call.id: call.name for call in message.tool_calls}
            lines = [
                f"[Called {call.name} with {dumps(call.arguments).decode()}]" for call in message.tool_calls
            ]
            message = ModelMessage(role="assistant", content="\n".join([message.text, *lines]).lstrip())
        elif message.role == "tool":
            label = "Error from" if message.is_error else "Result of"
            text = f"[{label} {names[message.tool_call_id]}]\n{message.text}"
            message = ModelMessage(role="user", content=[text, *message.media] if message.media else text)
        fitted.append(message)
    return fitted


@Rewrite
def _with_single_calls(messages: Messages) -> Messages:
    """For chat templates that take one call in a turn: each call is followed by its own result."""
    waiting: dict[str | None, ToolCall] = {}
    unsaid = ""
    fitted = []
    for message in messages:
        if len(message.tool_calls) > 1:
            waiting = {call.id: call for call in message.tool_calls}
            unsaid = message.text
            continue
        if message.role == "tool" and message.tool_call_id in waiting:
            call = waiting.pop(message.tool_call_id)
            fitted.append(ModelMessage(role="assistant", content=unsaid, tool_calls=[call]))
            unsaid = ""
        fitted.append(message)
    return fitted


def _with_one_system_text(messages: Messages) -> Messages:
    text = "\n\n".join(message.text for message in messages if message.role == "system")
    rest = [message for message in messages if message.role != "system"]
    if not text:
        return rest
    return [ModelMessage(role="system", content=text), *rest]


@Rewrite
def _with_alternating_roles(messages: Messages) -> Messages:
    """Nobody speaks twice in a row, and the model answers each round of results."""
    fitted: Messages = []
    for role, group in itertools.groupby(messages, key=lambda message: message.role):
        if role == "user" and fitted and fitted[-1].role == "tool":
            fitted.append(_ACKNOWLEDGEMENT)
        if role in ("system", "tool"):
            fitted += group
        else:
            fitted.append(_joined(list(group)))
    return fitted


def _with_the_user_first(dialogue: Dialogue) -> Dialogue:
    messages = dialogue.messages
    system = list(itertools.takewhile(lambda message: message.role == "system", messages))
    rest = messages[len(system) :]
    if rest and rest[0].role == "user":
        return dialogue
    return dialogue.with_messages([*system, _OPENING, *rest])


def _joined(turns: Messages) -> ModelMessage:
    """Of one speaker's turns in a row, only the last can have calls, since a result follows each call."""
    if len(turns) == 1:
        return turns[0]
    content: str | list[ContentPart]
    if any(message.media for message in turns):
        content = [part for message in turns for part in parts_of(message)]
    else:
        content = "\n\n".join(message.text for message in turns if message.text)
    return ModelMessage(role=turns[0].role, content=content, tool_calls=turns[-1].tool_calls)
