"""What the checks of a request have found, and the request as they have changed it."""

from collections.abc import Sequence
from typing import Any

from praval.errors import CapabilityError, InvalidRequestError
from praval.models import Downgrade, HostedTool, ModelRequest
from praval.profiles.capabilities import SAMPLING
from praval.profiles.resolution import Explanation

_DROPPABLE = (*SAMPLING, "reasoning", "prompt_cache")


class Findings:
    """Every problem is collected before any is raised, so that one error can name them all."""

    def __init__(self, request: ModelRequest, profile: Explanation) -> None:
        self.request = request
        self.profile = profile
        self.hosted_tools: Sequence[HostedTool] = ()
        """The check of the tools moves them here, out of `request`."""
        self.invalid: list[str] = []
        """What no model could take."""
        self.unsupported: list[str] = []
        """What this model cannot take."""
        self.downgrades: list[Downgrade] = []

    @property
    def has_problems(self) -> bool:
        return bool(self.invalid or self.unsupported)

    def raise_problems(self) -> None:
        if self.unsupported:
            raise CapabilityError(self.invalid + self.unsupported)
        if self.invalid:
            raise InvalidRequestError(self.invalid)

    def change(self, **fields: Any) -> None:
        self.request = self.request.model_copy(update=fields)

    def reject(self, *problems: str) -> None:
        """Note what no model could take."""
        self.invalid += problems

    def refuse(self, *problems: str) -> None:
        """Note what this model cannot take."""
        self.unsupported += problems

    def drop(self, setting: str, reason: str) -> None:
        self.change(**{setting: None})
        self.downgrades.append(Downgrade(setting=setting, action="drop", reason=f"{reason}."))

    def drop_or_refuse(self, setting: str, reason: str) -> None:
        """Leave a setting out if the caller has allowed that, and otherwise refuse the request."""
        if setting not in _DROPPABLE:
            self.refuse(f"{reason}; change or remove it.")
        elif "drop" in self.profile.capabilities.downgrade:
            self.drop(setting, reason)
        else:
            self.refuse(f"{reason}; change or remove `{setting}`, or set downgrade='drop'.")

    def emulate_or_refuse(self, setting: str, reason: str, refusal: str) -> bool:
        """Whether the caller has allowed a setting to be emulated. If not, the request is refused."""
        if "emulate" not in self.profile.capabilities.downgrade:
            self.refuse(f"{refusal}, or set downgrade='emulate'.")
            return False
        self.downgrades.append(Downgrade(setting=setting, action="emulate", reason=f"{reason}."))
        return True

    def uses(self, feature: str) -> bool:
        """Whether the request has one of the `FEATURES` that a profile may forbid together."""
        request = self.request
        match feature:
            case "reasoning" if request.reasoning is None:
                return self.profile.capabilities.reasons_by_default
            case "reasoning" | "explicit_reasoning":
                return request.reasoning not in (None, "off")
            case "reasoning_budget":
                return type(request.reasoning) is int
            case "forced_tool":
                return request.tool_choice not in (None, "auto", "none")
            case "tools":
                return bool(request.tools)
            case "hosted_tools":
                return bool(self.hosted_tools)
        return getattr(request, feature) is not None


def lacking(profile: Explanation, capability: str, what: str) -> str:
    """Says that a model lacks a capability, who says so, and how to overrule them."""
    return (
        f"{profile.target} is not known to support {what} (set by the {profile[capability].layer}); "
        f"choose another model or, if it does, opt in with a profile or capabilities={{'{capability}': True}}"
    )
