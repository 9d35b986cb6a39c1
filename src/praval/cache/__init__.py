"""Answers that are kept on disk, so that an identical request is not sent again."""

from praval.cache.cache import Cache

__all__ = ["Cache"]
