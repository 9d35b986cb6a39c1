"""Serve an agent to a browser: `praval.ui.vercel` and `praval.ui.ag_ui` each speak one protocol."""

from praval.errors import ConfigurationError

try:
    from praval.ui.chat_app import ChatApp
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "starlette":
        raise
    raise ConfigurationError.missing_extra("praval.ui", "ui") from None

from praval.ui.visitors import Visitor, conversation_prefix

__all__ = [
    "ChatApp",
    "Visitor",
    "conversation_prefix",
]
