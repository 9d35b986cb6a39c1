"""Adapters: `connect` gives the one for a built-in model, and `Wrapper` changes what any adapter does."""

from praval.providers.adapter import BaseAdapter
from praval.providers.connecting import connect
from praval.providers.wrapper import Wrapper

__all__ = [
    "BaseAdapter",
    "Wrapper",
    "connect",
]
