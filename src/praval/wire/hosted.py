"""What the encoders share about hosted tools."""

from collections.abc import Collection

from praval.errors import CapabilityError
from praval.models import HostedTool
from praval.wire.codec import Recipient


def require_options(tool: HostedTool, taken: Collection[str], recipient: Recipient) -> None:
    """An option restricts the tool, so it is never left out, whatever `downgrade=` allows."""
    problems = [
        f"{recipient.provider}:{recipient.model} does not take `{option}` on {type(tool).__name__}; "
        "remove it, or choose another provider."
        for option in tool.options
        if option not in taken
    ]
    if problems:
        raise CapabilityError(problems)
