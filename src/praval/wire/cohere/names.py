"""Cohere refuses a hyphen in the name of a tool."""

from collections.abc import Sequence

from praval.models import ToolSpec


def cohere_names(tools: Sequence[ToolSpec]) -> dict[str, str]:
    """What Cohere is told that each tool with a hyphen is called."""
    taken = {tool.name for tool in tools}
    names = {}
    for ours in sorted(name for name in taken if "-" in name):
        theirs = ours.replace("-", "_")
        while theirs in taken:
            theirs += "_"
        taken.add(theirs)
        names[ours] = theirs
    return names
