"""Mocks that are as strict as the services: each refuses a request that breaks one of its service's rules.

The rules come from the services and never from Praval's own tables, so that they can judge those tables.
Each names its source. Words in quotation marks are the service's own error, as its users have reported it.
"pydantic-ai" means version 2.85, whose authors tried the behaviour live. A rule without a source is left out.

    server.default = StrictService("anthropic", Reply(tool_calls=[...]), "Done.")
"""

from tests.support.strict import (
    anthropic,
    bedrock,
    chat,
    cohere,
    gemini,
    hosted_tools,
    hosts,
    local,
    openai,
    responses,
    shapes,
)
from tests.support.strict.rules import RULES, Sent, broken_rules
from tests.support.strict.service import SERVICES, StrictService

__all__ = [
    "RULES",
    "SERVICES",
    "Sent",
    "StrictService",
    "anthropic",
    "bedrock",
    "broken_rules",
    "chat",
    "cohere",
    "gemini",
    "hosted_tools",
    "hosts",
    "local",
    "openai",
    "responses",
    "shapes",
]
