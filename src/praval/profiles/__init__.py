"""What each model can do, where that knowledge came from, and whether a request fits it."""

from praval.profiles.capabilities import Capabilities, Profile
from praval.profiles.resolution import Explanation, Layer, Resolved, Target

__all__ = [
    "Capabilities",
    "Explanation",
    "Layer",
    "Profile",
    "Resolved",
    "Target",
]
