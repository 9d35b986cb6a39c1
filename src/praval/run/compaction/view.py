"""What the model is shown of a history."""

from praval.models import ModelRequest
from praval.models.compaction import Abridgement


def shown(request: ModelRequest, abridgement: Abridgement | None) -> ModelRequest:
    """`request` has the whole history."""
    return request
