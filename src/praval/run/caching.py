"""Prompt caching for the runs that send the same beginning again and again."""

from praval.models import ModelRequest


def with_default_caching(request: ModelRequest) -> ModelRequest:
    """For a new run whose tools we run, or that is a turn of an agent.

    Each model that gets the request settles what `"auto"` means for it, so a fallback never refuses it.
    """
    if request.prompt_cache is not None:
        return request
    return request.model_copy(update={"prompt_cache": "auto"})
