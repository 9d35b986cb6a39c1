"""`praval map`: ask a model about each row of a file."""

from praval.cli.map.usage import command

__all__ = ["command"]
