"""The library's errors name their cures as Python keywords. This says them in the command line's terms."""

import re

_CURES = {
    r"response_schema cannot be used: (.*)\. Give a pydantic .*": r"The schema cannot be used: \1.",
}


def in_shell_terms(message: str) -> str:
    """The message, with the option, variable or config key in place of each keyword of the library."""
    for pattern, cure in _CURES.items():
        message = re.sub(pattern, cure, message)
    return message
