"""Prompt caching for the runs that send the same beginning again and again."""

from praval.models import ModelRequest


def with_default_caching(request: ModelRequest) -> ModelRequest:
    """For a new run whose tools we run, or that is a turn of an agent."""
    return request
