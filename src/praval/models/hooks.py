"""How code of your own takes part in a run: before and after each step, and before and after each call."""

from collections.abc import Awaitable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from praval._json import mend
from praval.errors import ConfigurationError
from praval.models.any_hooks import AnyHooks
from praval.models.content import ContentPart
from praval.models.messages import ToolCall
from praval.models.response import ModelResponse
from praval.models.step import Step
from praval.models.tool_context import ToolContext

HOOK_METHODS = ("before_step", "after_step", "before_call", "after_call")


class Stop(Exception):
    """Raise this in a hook or a tool to end the run, with `finish_reason` `"stopped"` and no error.

    Calls that have started finish, and no others start. `reason` becomes `response.stop_reason`.

    Example:
        ```python
        def submit(report: str) -> None:
            reports.append(report)
            raise Stop("The report is in.")
        ```
    """

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = mend(str(reason))


class Reask(Exception):
    """Raise this in `after_step` to refuse a turn. The model is told `reason`, and is asked again.

    None of the turn's calls runs. It counts against the request's `max_reasks`.

    Example:
        ```python
        def after_step(self, step, response):
            if "password" in response.content:
                raise Reask("Leave credentials out.")
        ```
    """

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = mend(str(reason)).strip() or "That answer was not accepted. Try again."


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What came of a call, as `after_call` gets it."""

    content: str | list[ContentPart]
    """What the model will be told."""
    is_error: bool = False
    value: Any = None
    """What the tool returned."""
    error: BaseException | None = None
    """What the tool raised."""

    @property
    def text(self) -> str:
        """The text of `content`, without its media."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text for part in self.content if part.text)

    def __str__(self) -> str:
        return self.text


class Hooks(AnyHooks):
    """Subclass this, and define the methods that you need. Returning `None` changes nothing.

    Each may be async. A sync one runs on the event loop, so it should not wait. Any of them may raise
    `Stop`. An exception that a method does not name ends the run with `HookError`. With
    `holds_output = True`, no part of a turn reaches an event or a `partial` until `after_step` accepts it.

    Example:
        ```python
        class NoDeletes(Hooks):
            def before_call(self, call, context):
                if call.name == "delete":
                    raise ToolError("Not allowed.")

        runtime.invoke("Tidy up.", tools=[read, delete], hooks=[NoDeletes()])
        ```
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A guard with a misspelt method would guard nothing, and nobody would know.
        undefined = [name for name in HOOK_METHODS if getattr(cls, name) is getattr(Hooks, name)]
        for name, member in vars(cls).items():
            if not (callable(member) and name.startswith(("before", "after"))):
                continue
            meant = get_close_matches(name, HOOK_METHODS, n=1, cutoff=0.68)
            if meant and meant[0] in undefined:
                raise ConfigurationError(
                    f"{cls.__name__}.{name} would never be called. The methods of Hooks are "
                    f"{', '.join(HOOK_METHODS)}. Rename it."
                )

    def before_step(self, step: Step) -> Awaitable[Step | None] | Step | None:
        """Called before the model is asked for a turn.

        Args:
            step: It has the request as earlier hooks have left it.

        Returns:
            `step.replace(...)`, which holds for this step only, or `None`.
        """

    def after_step(self, step: Step, response: ModelResponse) -> Awaitable[None] | None:
        """Called with the model's turn, before any of its calls is checked or run.

        Args:
            step: The step as it was sent. Its `usage` and `cost` now include this turn.
            response: This turn alone. It has `parsed` if it is an answer that fits `response_schema`.

        Raises:
            Reask: To refuse the turn, and have the model try again.
        """

    def before_call(
        self, call: ToolCall, context: ToolContext
    ) -> Awaitable[Mapping[str, Any] | None] | Mapping[str, Any] | None:
        """Called before a tool may run, and before it is decided whether a person must approve.

        Args:
            call: Its `arguments` are the validated values that the tool will get, with the defaults.
            context: What the tool will get, such as `deps`.

        Returns:
            All the arguments that the tool should get instead, or `None`.

        Raises:
            ToolError: To refuse the call. The model is told the error's text.
        """

    def after_call(self, call: ToolCall, result: ToolResult, context: ToolContext) -> Any:
        """Called when a tool has returned, raised or timed out, before anybody else sees its result.

        Args:
            call: The call, with the arguments that it ran with, as JSON.
            result: The result, as earlier hooks have left it.
            context: What the tool got.

        Returns:
            Anything that a tool may return, to take the result's place, or `None`. An error stays an
            error, unless you return a `ToolResult`.

        Raises:
            ToolError: To turn the result into an error with this text.
        """
