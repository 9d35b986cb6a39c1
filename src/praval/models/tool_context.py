"""What a tool may know about the call that it serves."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import GenericAlias
from typing import Any, Generic

from typing_extensions import TypeVar

Deps = TypeVar("Deps", default=Any, covariant=True)


@dataclass(frozen=True, slots=True)
class ToolContext(Generic[Deps]):
    """Annotate a tool's parameter with this type to receive it. The model never sees that parameter.

    `ToolContext[Warehouse]` tells a type checker what `deps` is. Praval never looks at the type in the
    brackets, so it may be imported under `TYPE_CHECKING`.

    Example:
        ```python
        def stock(sku: str, context: ToolContext[Warehouse]) -> int:
            return context.deps.count(sku)

        runtime.invoke("Is B7 in stock?", tools=[stock], deps=Warehouse())
        ```
    """

    run_id: str
    """The id of the run that made the call."""
    call_id: str
    """The model's id for this call."""
    idempotency_key: str
    """The same each time this call is tried: after a timeout, a crash or a redelivered message."""
    metadata: Mapping[str, Any]
    """The request's `metadata`."""
    deps: Deps
    """The request's `deps`."""
    on_progress: Callable[[Any], None] | None = field(default=None, repr=False, compare=False)
    """Where `progress` goes. A test that makes a context by hand may give its own."""

    def progress(self, value: Any) -> None:
        """Tell the run's stream how the work is going, as a `tool_progress` event. The model is not told.

        It never waits, and is safe from any thread. Without a stream it does nothing.

        Args:
            value: Anything. Give JSON values if the event is to be written with `to_json`.

        Example:
            ```python
            context.progress({"done": 3, "of": 10})
            ```
        """
        if self.on_progress is not None:
            self.on_progress(value)

    def __getstate__(self) -> list[Any]:
        # Without `on_progress`, which leads to a live run, so that a tool can hand it to another process.
        return [self.run_id, self.call_id, self.idempotency_key, self.metadata, self.deps]

    def __setstate__(self, state: list[Any]) -> None:
        ToolContext.__init__(self, *state)

    def __class_getitem__(cls, deps: Any) -> GenericAlias:
        # On early Python 3.11, calling typing's own alias of a frozen, slotted class raises TypeError.
        return GenericAlias(cls, deps)
