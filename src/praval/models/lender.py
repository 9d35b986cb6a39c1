"""`ModelRuntime`, as the layers below it can name it."""

from typing import Any, Protocol


class Lender(Protocol):
    """A `ModelRuntime` that lends its model and fallbacks to a run of another, and nothing else."""

    @property
    def assembly(self) -> Any: ...
