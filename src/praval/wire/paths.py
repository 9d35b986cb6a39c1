"""What the URLs of each protocol look like, so that a pasted one can be cut back to its root."""

import re
from typing import NamedTuple


class ProtocolPaths(NamedTuple):
    """The shape of one protocol's URLs."""

    chat: str | None = None
    """A pattern for the end of the path that chat requests go to."""
    operations: tuple[str, ...] = ()
    """Patterns for ends of a path that are never part of this protocol's root."""
    own_parameters: tuple[str, ...] = ()
    """Those of the query that each request adds for itself."""
    fixed_root: str = ""
    """What the root always ends in."""
    usually_under_v1: bool = False
    has_azure_deployments: bool = True
    """On Azure, each deployment has a path of its own for this protocol."""

    def is_for_chat(self, operation: str) -> bool:
        return self.chat is not None and re.fullmatch(self.chat, operation) is not None


PROTOCOL_PATHS = {
    "chat": ProtocolPaths("/chat/completions", usually_under_v1=True),
    "responses": ProtocolPaths(
        "/responses", ("/responses$",), usually_under_v1=True, has_azure_deployments=False
    ),
    "messages": ProtocolPaths("/messages", ("/messages$",)),
    "generate_content": ProtocolPaths("/models/.*", own_parameters=("alt",)),
    "cohere_chat": ProtocolPaths(),
    "ollama_chat": ProtocolPaths(None, ("/api/(chat|generate|embed|embeddings|tags)$",), fixed_root="/api"),
    "converse": ProtocolPaths("/model/.*", ("/model/.+/(converse|converse-stream|invoke)$",)),
}

PROVIDERS_BY_OPERATION = {
    "/chat/completions": "openai-chat, azure or openai-compatible",
    "/responses": "openai or azure-responses",
    "/messages": "anthropic",
}


def on_azure(root: str, paths: ProtocolPaths, *, has_query: bool) -> tuple[str, tuple[str, ...]]:
    """The root that Azure serves the protocol at, and the parameters of the query that it refuses there."""
    if "/openai/deployments/" in root and not paths.has_azure_deployments:
        # All of a resource's deployments are served at one path, which has no dated versions.
        return root.partition("/deployments/")[0] + "/v1", ("api-version",)
    if root.endswith("/openai") and not has_query:
        return root + "/v1", ()
    return root, ()
