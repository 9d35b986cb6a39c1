"""All that is taken from a browser: a new message with inline attachments, and decisions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from praval._json import whole_characters
from praval.errors import InvalidRequestError
from praval.models import ContentPart, ModelMessage
from praval.ui.refusals import RequestRefused

MOST_PARTS = 100
MOST_DECISIONS = 1000
MOST_REASON_CHARACTERS = 2000

# No colon, since that parts the pieces of a stored name and marks the ids that we make.
_ID = re.compile(r"[A-Za-z0-9_.@-]{1,64}")
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII)
_MOST_FILENAME_CHARACTERS = 255


class Question(NamedTuple):
    """A user's message, and the browser's id for it."""

    id: str
    message: ModelMessage


class Verdict(NamedTuple):
    """What the visitor says about the call whose intervention has this `id`."""

    id: str
    approved: bool
    reason: str | None = None
    is_dismissal: bool = False
    """It only rejects a call that still waits, and has no quarrel with a decision that was made."""


@dataclass(frozen=True)
class Submission:
    """One POST. With neither a question nor verdicts, it asks for the current turn."""

    chat_id: str
    question: Question | None = None
    verdicts: Sequence[Verdict] = ()
    is_regeneration: bool = False
    steps_held: int = 0
    """How many steps of the answer the browser says that it shows. It only tells what not to send again."""
    waiting_held: Sequence[str] = ()
    """The interventions that it shows as waiting. It must be told how those end."""
    adds_to_its_answer: bool = False
    """The browser puts what comes into the answer that has the verdicts, so no other turn will do."""


def malformed(message: str) -> RequestRefused:
    return RequestRefused("bad_request", message)


def is_id(given: object) -> bool:
    return isinstance(given, str) and _ID.fullmatch(given) is not None


def checked_id(given: object, what: str) -> str:
    if not is_id(given):
        raise malformed(f"{what} must be 1 to 64 letters, digits or characters of _.@-")
    return str(given)


def text_part(text: str) -> ContentPart:
    return ContentPart.from_text(whole_characters(text))


def attachment(data_url: object, media_type: object, filename: object) -> ContentPart:
    """Any other URL would be fetched by the provider, with the operator's account."""
    if not isinstance(data_url, str) or data_url[:5].lower() != "data:":
        raise malformed("An attachment must be sent inline. URLs and file ids are not accepted.")
    try:
        part = ContentPart.file(data_url, _text_or_none(media_type), filename=_checked_filename(filename))
    except InvalidRequestError:
        raise malformed("An attachment is empty, is damaged, or is not of the type that it claims.") from None
    # It is written into the data URL that a page gets back.
    if not _MEDIA_TYPE.fullmatch(part.mime_type or ""):
        raise malformed("An attachment's media type must be like image/png.")
    return part


def _text_or_none(given: object) -> str | None:
    return whole_characters(given) if isinstance(given, str) and given else None


def _checked_filename(given: object) -> str | None:
    filename = _text_or_none(given)
    if filename is not None and len(filename) > _MOST_FILENAME_CHARACTERS:
        raise malformed(f"A file's name may have at most {_MOST_FILENAME_CHARACTERS} characters.")
    return filename


def limited(items: list[Any], most: int, what: str) -> list[Any]:
    if len(items) > most:
        raise malformed(f"A request may have at most {most:,} {what}.")
    return items


def question_of(message_id: object, parts: list[ContentPart]) -> Question:
    checked = checked_id(message_id, "A message's `id`")
    parts = [part for part in parts if part.text is None or part.text.strip()]
    if not parts:
        raise malformed("The message is empty.")
    message = ModelMessage(role="user", content=parts)
    if not message.media:
        message = ModelMessage(role="user", content=message.text)
    return Question(checked, message)


def verdict_of(approval_id: object, approved: object, reason: object) -> Verdict:
    if not isinstance(approved, bool):
        raise malformed("A decision needs `approved`, which is true or false.")
    if reason is not None and not (isinstance(reason, str) and len(reason) <= MOST_REASON_CHARACTERS):
        raise malformed(f"A decision's reason must be text of at most {MOST_REASON_CHARACTERS:,} characters.")
    return Verdict(checked_id(approval_id, "An approval's id"), approved, _text_or_none(reason))
