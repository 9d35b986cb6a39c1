"""Ask Gemini for the tools that it runs itself."""

import re

from praval._json import Json
from praval.wire.codec import Recipient


def shows_its_calls(recipient: Recipient) -> bool:
    """Whether it has `toolCall` and `toolResponse` parts, which came with Gemini 3 and are not on Vertex."""
    return recipient.provider != "vertex" and not re.search(r"gemini-[12]\b|gemma", recipient.model)


def is_taken_back(part: Json, recipient: Recipient) -> bool:
    """Whether a part that Gemini wrote may be in a later request to this model."""
    step = part.get("toolCall") or part.get("toolResponse")
    if not step:
        return True
    return shows_its_calls(recipient) and step.get("toolType") != "MEDIA_PROCESSING"
