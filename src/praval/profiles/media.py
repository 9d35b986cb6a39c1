"""Which media a model can be shown, and what it is told in place of the rest."""

import hashlib
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from praval.errors import InvalidRequestError
from praval.models import ContentPart, ModelMessage
from praval.models.content import MEDIA_TYPES
from praval.profiles.findings import lacking
from praval.profiles.resolution import Explanation, Target

_LARGEST_IMAGE_ON_BEDROCK = 3_932_160
"""3.75 MiB. Its documents may be larger, and the profile's limit is theirs."""
_PLAIN_ROOT = r"(/v\d\w*)?"


def holder_of(target: Target) -> str:
    """The `held_by` of what is uploaded there, such as `openai@api.openai.com`. No model is part of it."""
    if target.address is None:
        return target.provider
    address = urlsplit(target.address)
    holder = f"{target.table}@{address.netloc.removesuffix(':443')}"
    if re.fullmatch(_PLAIN_ROOT, address.path):
        return holder
    # A gateway's path may choose an account, and may be a secret.
    return f"{holder}/{hashlib.sha256(address.path.encode()).hexdigest()[:12]}"


def media_problems(part: ContentPart, profile: Explanation) -> Iterator[str]:
    """Why a model that takes this kind of media cannot take this part."""
    capabilities = profile.capabilities
    model = profile.target
    if part.file_id:
        yield from _upload_problems(part, model)
    elif scheme := part.bucket_scheme:
        if scheme not in capabilities.buckets:
            yield (
                f"{model} reads nothing from {scheme}://, and Praval never downloads it; "
                "pass bytes or a Path, or choose a model whose `buckets` has that scheme."
            )
    elif part.url and part.type not in capabilities.media_by_url:
        yield f"{model} takes no {part.type} by URL, and Praval never downloads one; pass bytes or a Path."
    elif part.url and model.endpoint == "messages" and is_text_file(part):
        yield f"{model} takes no {part.mime_type} by URL; pass bytes or a Path."
    accepted = capabilities.media_types
    if part.mime_type and not any(fnmatchcase(part.mime_type, pattern) for pattern in accepted):
        yield f"{model} does not take {part.mime_type}; convert it to one of {', '.join(accepted)}."
    limit = capabilities.max_media_bytes
    if limit and model.endpoint == "converse" and part.type == "image":
        limit = min(limit, _LARGEST_IMAGE_ON_BEDROCK)
    if part.data and limit and len(part.data) > limit:
        yield f"it has {len(part.data):,} bytes and {model} takes at most {limit:,}; shrink or split it."


def _upload_problems(part: ContentPart, model: Target) -> Iterator[str]:
    if part.held_by != holder_of(model):
        yield (
            f"it was uploaded to {part.held_by!r}, and its id is not sent to {model} at "
            f"{holder_of(model)!r}; upload the file there too, or pass bytes or a Path."
        )
    elif model.endpoint == "chat" and part.type != "file":
        yield f"{model} takes no {part.type} by its id; use the 'openai:' provider, or pass bytes or a Path."


def user_media_problems(messages: list[ModelMessage], profile: Explanation) -> list[str]:
    """Why the model cannot be shown what the user has attached."""
    problems = []
    for index, message in enumerate(messages):
        if message.role != "user" or isinstance(message.content, str):
            continue
        for position, part in enumerate(message.content):
            if part.type not in MEDIA_TYPES:
                continue
            where = f"messages[{index}].content[{position}]"
            capability = f"{part.type}_input"
            if _may_go_to_a_container(part, profile):
                problems += [f"{where}: {problem}" for problem in _upload_problems(part, profile.target)]
            elif getattr(profile.capabilities, capability):
                problems += [f"{where}: {problem}" for problem in media_problems(part, profile)]
            else:
                problems.append(f"{where}: {lacking(profile, capability, f'{part.type} input')}.")
    return problems


def _may_go_to_a_container(part: ContentPart, profile: Explanation) -> bool:
    """Anthropic's code execution reads an upload of any type. The encoder knows whether it is offered."""
    runs_code = "code_execution" in profile.capabilities.hosted_tools
    return part.file_id is not None and profile.target.endpoint == "messages" and runs_code


def can_be_shown(part: ContentPart, profile: Explanation) -> bool:
    """For a part of a tool's result, which nobody can correct once it is in the history."""
    if not getattr(profile.capabilities, f"{part.type}_input") or any(media_problems(part, profile)):
        return False
    try:
        if is_text_file(part):
            part.decoded()
    except InvalidRequestError:
        return False
    return True


def described(part: ContentPart) -> str:
    """A part's name, type and size, as far as they are known."""
    facts = [part.mime_type or part.type]
    if part.filename:
        facts.insert(0, part.filename)
    if part.data:
        facts.append(f"{len(part.data):,} bytes")
    return ", ".join(facts)


def with_notes_for(message: ModelMessage, hidden: list[ContentPart]) -> ModelMessage:
    """A tool's result in which each `hidden` part is replaced by a sentence about it."""
    assert not isinstance(message.content, str)
    hidden_ids = set(map(id, hidden))
    content = [_note(part) if id(part) in hidden_ids else part for part in message.content]
    return message.model_copy(update={"content": content})


def _note(part: ContentPart) -> ContentPart:
    what = f"{described(part)}, at {part.url}" if part.url else described(part)
    return ContentPart.from_text(f"[The tool returned an attachment that you cannot be shown: {what}.]")


def is_text_file(part: ContentPart) -> bool:
    return (part.mime_type or "").startswith("text/")
