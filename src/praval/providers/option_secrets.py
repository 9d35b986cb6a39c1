"""Find the credentials that a request carries in its body, such as those of a hosted MCP server."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_NAMES_A_CREDENTIAL = re.compile(
    r"(?i)authorization|headers|server_url|[\w-]*(api[_-]?key|_token|secret|password)"
)
_LISTS_OF_SERVERS = ("mcp_servers", "mcpServers")


def secrets_in_options(value: Any, *, is_secret: bool = False, in_server: bool = False) -> Iterator[str]:
    """The texts in `provider_options` that must be redacted. A server's URL counts, as it may hold a key."""
    if isinstance(value, str):
        if is_secret:
            yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_in_options(item, is_secret=is_secret, in_server=in_server)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            is_credential = bool(_NAMES_A_CREDENTIAL.fullmatch(str(name))) or (in_server and name == "url")
            yield from secrets_in_options(
                item, is_secret=is_secret or is_credential, in_server=in_server or name in _LISTS_OF_SERVERS
            )
