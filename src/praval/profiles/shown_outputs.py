"""Show a model the hosted calls, sources and media of earlier turns that it cannot be sent as they came."""

import itertools

from praval._json import dumps
from praval.models import ContentPart, Downgrade, HostedCall, ModelMessage
from praval.models.messages import checksum_of
from praval.models.sources import sources_of
from praval.profiles.dialogue import Dialogue, Rewrite
from praval.profiles.media import can_be_shown, described
from praval.profiles.resolution import Explanation
from praval.profiles.sections import Messages

MAX_RESULT_CHARACTERS = 8000
_REPLAY_WHOLE_TURNS = ("responses", "messages", "generate_content", "converse", "cohere_chat")
_RULES_THAT_REBUILD_TURNS = {"alternating_roles", "single_calls"}


def with_outputs_shown(dialogue: Dialogue, profile: Explanation) -> tuple[Dialogue, list[Downgrade]]:
    """Each turn is left for its provider to replay, or becomes plain text."""
    if profile.target.endpoint == "adapter" and profile.capabilities.hosted_tools:
        return dialogue, []  # An adapter that has hosted tools knows their parts.
    downgrades = itertools.chain.from_iterable(dialogue.map(_downgrades, profile))
    return dialogue.rewritten(_in_plain_terms, profile), list(dict.fromkeys(downgrades))


def _needs_plain_terms(message: ModelMessage, profile: Explanation) -> bool:
    if message.role != "assistant" or isinstance(message.content, str):
        return False
    return any(part.type != "text" for part in message.content) and not _can_be_replayed(message, profile)


def _can_be_replayed(message: ModelMessage, profile: Explanation) -> bool:
    capabilities = profile.capabilities
    if profile.target.endpoint not in _REPLAY_WHOLE_TURNS or not message.items_for(profile.target.provider):
        return False
    # Later steps of fitting would rewrite such a turn, after which its provider's record no longer counts.
    if message.name or (message.tool_calls and not capabilities.tools):
        return False
    if not _RULES_THAT_REBUILD_TURNS.isdisjoint(capabilities.history_rules):
        return False
    return all(can_be_shown(part, profile) for part in message.media)


def _downgrades(messages: Messages, profile: Explanation) -> list[Downgrade]:
    downgrades = []
    for message in messages:
        if not _needs_plain_terms(message, profile):
            continue
        if message.hosted_calls:
            reason = (
                f"{profile.target} is shown earlier hosted calls as text, with at most "
                f"{MAX_RESULT_CHARACTERS:,} characters of each result."
            )
            downgrades.append(Downgrade(setting="hosted_calls", action="emulate", reason=reason))
        for part in message.media:
            if not can_be_shown(part, profile):
                reason = (
                    f"{profile.target} cannot be shown earlier media ({described(part)}), and is told so."
                )
                downgrades.append(Downgrade(setting="media", action="drop", reason=reason))
    return downgrades


@Rewrite
def _in_plain_terms(messages: Messages, profile: Explanation) -> Messages:
    """Providers take media only from a user, so it follows the turn, or the results of the turn's calls."""
    fitted = []
    waiting: list[ContentPart] = []
    for message in messages:
        if waiting and message.role != "tool":
            fitted.append(_handing_back(waiting))
            waiting = []
        if _needs_plain_terms(message, profile):
            waiting = [part for part in message.media if can_be_shown(part, profile)]
            message = _as_text(message, profile)
        fitted.append(message)
    if waiting and fitted[-1].role == "tool":
        fitted.append(_handing_back(waiting))
    return fitted


def _handing_back(media: list[ContentPart]) -> ModelMessage:
    return ModelMessage(role="user", content=["What you made in your last turn:", *media])


def _as_text(message: ModelMessage, profile: Explanation) -> ModelMessage:
    paragraphs = [*map(note_of_call, message.hosted_calls), message.text]
    for part in message.media:
        unseen = "" if can_be_shown(part, profile) else ", which you cannot be shown"
        paragraphs.append(f"[Made {described(part)}{unseen}]")
    if sources := sources_of(message.citations):
        paragraphs.append("\n".join(["[Sources]", *map(str, sources)]))
    text = "\n\n".join(filter(None, paragraphs))

    state = message.provider_state
    is_unedited = state is not None and message.items_for(state.provider) is not None
    if state is not None and is_unedited and profile.target.endpoint not in _REPLAY_WHOLE_TURNS:
        # There the record has only signed reasoning, which does not depend on the text.
        state = state.model_copy(update={"checksum": checksum_of(text, message.tool_calls)})
    elif text != message.text:
        state = None
    return message.model_copy(update={"content": text, "provider_state": state})


def note_of_call(call: HostedCall) -> str:
    """The result stays JSON, so that a page's words cannot pass for the model's own."""
    note = f"[The provider ran {call.name} with {dumps(call.arguments).decode()}"
    result = call.result
    if isinstance(result, dict):
        # Google's markup for a page, which says nothing to a model.
        result = {name: value for name, value in result.items() if name != "search_suggestions"}
    if result in (None, {}, []):
        return f"{note}, and it failed]" if call.is_error else f"{note}]"
    written = dumps(result, repr).decode()
    if len(written) > MAX_RESULT_CHARACTERS:
        written = f"{written[:MAX_RESULT_CHARACTERS]} (cut)"
    return f"{note}. {'Error' if call.is_error else 'Result'}: {written}]"
