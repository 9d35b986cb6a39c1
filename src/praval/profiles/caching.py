"""What `prompt_cache="auto"` means for each model."""

from typing import Any

from praval.models import ModelRequest
from praval.models.request import options_for
from praval.profiles.resolution import Explanation


def caches_on_request(request: ModelRequest, profile: Explanation) -> bool:
    """Whether the model caches only when it is asked, and asking cannot get this request refused."""
    capabilities = profile.capabilities
    if not _must_be_asked(profile) or "short" not in capabilities.prompt_cache:
        return False
    if "prompt_cache" in capabilities.refused_parameters + capabilities.ignored_parameters:
        return False
    if any("prompt_cache" in combination for combination in capabilities.unsupported_combinations):
        return False
    # Anthropic limits the number of marks and the order of their lifetimes, so the caller's stand alone.
    return not _has_mark(options_for(request, profile.target.provider))


def _must_be_asked(profile: Explanation) -> bool:
    target = profile.target
    if target.endpoint in ("messages", "converse"):
        return True
    # A router's row, a user's profile or an adapter itself has to say that it takes the setting.
    is_declared = profile.origins["prompt_cache"].source != "default"
    return is_declared and (target.endpoint == "adapter" or is_routed_to_claude(target.model))


def is_routed_to_claude(model: str) -> bool:
    return model.lower().removeprefix("~").startswith("anthropic/")


def _has_mark(value: Any) -> bool:
    if isinstance(value, dict):
        return "cache_control" in value or "cachePoint" in value or any(map(_has_mark, value.values()))
    return isinstance(value, list | tuple) and any(map(_has_mark, value))
