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
        if not _needs_plain_terms(message, profile) or _is_to_be_continued(message, messages):
            continue
        if message.hosted_calls:
            reason = (
                f"{profile.target} is shown earlier hosted calls as text, with at most "
                f"{MAX_RESULT_CHARACTERS:,} characters of each result."
            )
            downgrades.append(Downgrade(setting="hosted_calls", action="emulate", reason=reason))
        for part in message.media:
            if not can_be_shown(part, profile):
                what = described(part)
                reason = f"{profile.target} cannot be shown earlier media ({what}), and is told so."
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
            text = message.text if _is_to_be_continued(message, messages) else _words_for(message, profile)
            message = _with_only(text, message, profile)
        fitted.append(message)
    if waiting and fitted[-1].role == "tool":
        fitted.append(_handing_back(waiting))
    return fitted


def _is_to_be_continued(message: ModelMessage, section: Messages) -> bool:
    """The model would go on from our notes. Only a history's last section can end with its turn."""
    return message is section[-1] and bool(message.text.strip())


def _handing_back(media: list[ContentPart]) -> ModelMessage:
    return ModelMessage(role="user", content=["What you made in your last turn:", *media])


def _is_its_own(message: ModelMessage, profile: Explanation) -> bool:
    """Whether this provider wrote the turn, and nobody has edited it since."""
    state = message.provider_state
    if state is None or message.items_for(state.provider) is None:
        return False
    return state.provider.partition("@")[0] == profile.target.provider  # A tag may also name a host.


def _words_for(message: ModelMessage, profile: Explanation) -> str:
    """A model would learn to copy a list of sources from its own answers."""
    unseen = [part for part in message.media if not can_be_shown(part, profile)]
    return in_words(message, unseen, with_sources=not _is_its_own(message, profile))


def _with_only(text: str, message: ModelMessage, profile: Explanation) -> ModelMessage:
    state = message.provider_state
    has_only_reasoning = profile.target.endpoint not in _REPLAY_WHOLE_TURNS
    if state is not None and has_only_reasoning and _is_its_own(message, profile):
        # Signed reasoning does not depend on the text.
        state = state.model_copy(update={"checksum": checksum_of(text, message.tool_calls), "outputs": None})
    else:
        state = None
    return message.model_copy(update={"content": text, "provider_state": state})


def only_in_words(message: ModelMessage, longest_result: int = MAX_RESULT_CHARACTERS) -> ModelMessage:
    """The turn without its media, and without the provider's record, which would bring all of it back."""
    text = in_words(message, message.media, longest_result)
    return message.model_copy(update={"content": text, "provider_state": None})


def in_words(
    message: ModelMessage,
    unseen: list[ContentPart],
    longest_result: int = MAX_RESULT_CHARACTERS,
    *,
    with_sources: bool = True,
) -> str:
    """A turn's text between notes of all else in it. `unseen` is the media that will not be sent."""
    paragraphs = [note_of_call(call, longest_result) for call in message.hosted_calls]
    paragraphs.append(message.text)
    for part in message.media:
        remark = ", which you cannot be shown" if part in unseen else ""
        paragraphs.append(f"[Made {described(part)}{remark}]")
    if message.citations and with_sources:
        paragraphs.append(f"[Sources]\n{list_of_sources(message)}")
    return "\n\n".join(filter(None, paragraphs))


def list_of_sources(message: ModelMessage) -> str:
    return "\n".join(map(str, sources_of(message.citations)))


def note_of_call(call: HostedCall, longest_result: int = MAX_RESULT_CHARACTERS) -> str:
    note = f"The provider ran {call.name} with {_as_json(call.arguments, longest_result)}"
    if result := written_result(call, longest_result):
        return f"[{note}. {'Error' if call.is_error else 'Result'}: {result}]"
    return f"[{note}, and it failed]" if call.is_error else f"[{note}]"


def written_result(call: HostedCall, longest: int = MAX_RESULT_CHARACTERS) -> str:
    """It stays JSON, so that a page's words cannot pass for the model's own."""
    result = call.result
    if isinstance(result, dict):
        # Google's markup for a page, which says nothing to a model.
        result = {name: value for name, value in result.items() if name != "search_suggestions"}
    return "" if result in (None, {}, []) else _as_json(result, longest)


def _as_json(value: object, longest: int) -> str:
    written = dumps(value, repr).decode()
    return written if len(written) <= longest else f"{written[:longest]} (cut)"
