"""Every error that Praval raises, arranged by what a caller would catch.

PravalError
    ConfigurationError            the runtime is set up wrongly
    InvalidRequestError           refused before anything was sent
        CapabilityError           the model cannot do what the request asks
    ProviderError                 the provider failed, or its answer cannot be trusted
        AuthenticationError
        RateLimitError
        QuotaExceededError
        ContextWindowError
            TooLargeForRateLimitError     (a RateLimitError too)
        RequestRejectedError
        ProviderUnavailableError
        ProviderTimeoutError
        IncompleteStreamError
        InvalidResponseError
            ToolChoiceError
    IncompleteAnswerError         a refusal, filter or token limit, where only a whole answer will do
    StructuredOutputError         the answer does not fit the response schema
    ToolRoundLimitError           the model was still calling tools at max_tool_rounds
    BudgetExceededError           the next request would pass the budget
    HookError                     a hook failed, so the run ended
        ReaskLimitError           a hook was still refusing turns at max_reasks
    RunEndedError                 a message came too late for its run
    InterventionRequired          the run has paused for a person
    UnsettledBatchError           a batch was sent, and there is no telling whether the provider made it
    JobCancelledError             a row was not answered, since its map job was cancelled
    StoreError                    the run store failed, or refused
        NotFoundError
        AlreadyDecidedError
        RunBusyError
    CacheError                    the cache's file cannot be used
        CacheMissError            a cache with only=True has no answer, so nothing was sent
    ReefError                     a message could not be sent
        ReefTimeoutError
        HandlerError              the handler of a request failed

ToolError is for tools to raise: the model is shown its text.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterable
from decimal import Decimal
from importlib.metadata import requires
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    # The only import that points back. An error holds a response, and making one's parts can raise an error.
    from praval.models import Intervention, ModelResponse


class PravalError(Exception):
    """The base of every error that Praval raises. Each can be pickled, and none holds a key.

    Example:
        ```python
        try:
            response = runtime.invoke(history, tools=tools)
        except PravalError as error:
            if error.partial is not None:
                history += error.partial.messages
        ```
    """

    partial: ModelResponse | None = None
    """The output, messages and usage of the run so far, or `None` if no run had started."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The default would call __init__ again, with arguments that subclasses do not take.
        return type(self).__new__, (type(self), *self.args), self.__dict__


class ConfigurationError(PravalError):
    """A name, an address, a setting or a file is wrong, or a key or an extra is missing."""

    @classmethod
    def missing_extra(cls, feature: str, extra: str) -> ConfigurationError:
        """Names the extra's own packages, so that the command works wherever Praval came from."""
        packages = []
        for requirement in requires("praval-runtime") or ():
            package, _, marker = requirement.partition(";")
            if marker.strip("'\"").endswith(extra):
                packages.append(package.strip())
        return cls(f"{feature} needs the {extra} extra. Run: pip install {shlex.join(packages)}")


class InvalidRequestError(PravalError, ValueError):
    """The input was refused before anything was sent. `problems` has a sentence for each thing to change."""

    def __init__(self, problems: str | Iterable[str]) -> None:
        self.problems = [problems] if isinstance(problems, str) else list(problems)
        if len(self.problems) == 1:
            message = self.problems[0]
        else:
            listed = "".join(f"\n- {problem}" for problem in self.problems)
            message = f"The request has {len(self.problems)} problems:{listed}"
        super().__init__(message)


class CapabilityError(InvalidRequestError):
    """The model cannot do what the request asks. `ModelRuntime.explain` shows what it can do."""


class ProviderError(PravalError):
    """The provider failed, or its answer cannot be trusted. An adapter raises this or a subclass.

    Each argument but the message becomes an attribute, and the runtime adds the name of the `provider`.

    Args:
        message: What went wrong.
        status: The HTTP status.
        code: The provider's own name for the error.
        request_id: The provider's id for the request, which its support will ask for.
        retry_after: The wait in seconds that the provider asked for.
        retryable: Whether another attempt may succeed. Each subclass has its default.
        partial: What had arrived.

    Example:
        ```python
        try:
            runtime.invoke("Hello")
        except ProviderError as error:
            print(error.provider, error.status, error.code, error.request_id)
        ```
    """

    retryable = False

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        request_id: str | None = None,
        retry_after: float | None = None,
        retryable: bool | None = None,
        partial: ModelResponse | None = None,
    ) -> None:
        super().__init__(message)
        self.provider: str | None = None
        self.status = status
        self.code = code
        self.request_id = request_id
        self.retry_after = retry_after
        self.partial = partial
        if retryable is not None:
            self.retryable = retryable


class AuthenticationError(ProviderError):
    """The key is missing or wrong, or has no permission for this."""


class RateLimitError(ProviderError):
    """The provider asks for fewer requests or tokens for now. `retry_after` may say for how long."""

    retryable = True
    only_sets_pace = False
    """Others share the quota and some get through, so this refusal does not use up one of the retries."""


class QuotaExceededError(ProviderError):
    """The account is out of credit, or over a spend limit or a daily quota, so a retry does not help."""


class ContextWindowError(ProviderError):
    """The prompt is too long for the model. Shorten the history."""


class TooLargeForRateLimitError(ContextWindowError, RateLimitError):
    """One request needs more tokens than the account may use in a minute. Shorten it; waiting cannot help."""

    retryable = False


class RequestRejectedError(ProviderError):
    """The provider refused the request itself: an unknown model, a wrong path, a bad value or moderation."""


class ProviderUnavailableError(ProviderError):
    """The provider cannot be reached, has no capacity, or failed on its own side."""

    retryable = True


class ProviderTimeoutError(ProviderError):
    """The provider took too long. If one of the runtime's `Timeouts` ended the wait, `code` names it."""

    retryable = True


class IncompleteStreamError(ProviderError):
    """The reply ended before the provider said that it was finished."""

    retryable = True


class InvalidResponseError(ProviderError):
    """The reply is malformed, too large or unusable."""


class ToolChoiceError(InvalidResponseError):
    """The answer breaks the request's `tool_choice`. None of its calls ran."""


class IncompleteAnswerError(PravalError):
    """A method that gives a string met a refusal, a filter or a limit. See `partial.finish_reason`."""


class StructuredOutputError(PravalError):
    """The answer does not fit `response_schema`, even after re-asks. `partial.content` is the last one."""


class ToolRoundLimitError(PravalError):
    """The model was still calling tools after `max_tool_rounds`. `partial` has the rounds so far."""


class BudgetExceededError(PravalError):
    """The budget is used up, so the next request was not sent. `partial` has the run so far."""

    scope: str | None = None
    """That of the budget which is used up, since several may hold one run. It is unset if none is yet."""
    batch_cost: Decimal | None = None
    """If a batch did not fit in the money that is left, the US dollars that it would have reserved."""

    def __init__(self, message: str, scope: str | None = None) -> None:
        super().__init__(message)
        self.scope = scope


class HookError(PravalError):
    """A hook raised what is in `__cause__`, or returned what it may not. `partial` has the run so far."""


class ReaskLimitError(HookError):
    """`after_step` was still refusing the model's turns after `max_reasks`."""


class RunEndedError(PravalError):
    """`send` came after the run had finished, paused, failed or been closed. The message was not taken."""


class InterventionRequired(PravalError):
    """The run `run_id` has paused, and is in the store. Decide its `interventions`, then resume it.

    Example:
        ```python
        try:
            response = runtime.invoke("Refund order 7.", tools=[refund])
        except InterventionRequired as paused:
            runtime.approve(paused.interventions[0].id, reviewer="ada")
            response = runtime.resume(paused.run_id, tools=[refund])
        ```
    """

    def __init__(self, run_id: str, interventions: list[Intervention]) -> None:
        needs = {"pending": "needs approval", "unknown": "outcome unknown"}
        waiting = ", ".join(
            f"{call.tool_call.name} ({call.id}, {needs[call.state]})" for call in interventions
        )
        waiting = waiting or "a run inside one of its tools waits"
        super().__init__(f"{run_id} has paused for a person: {waiting}. Decide, then resume it.")
        self.run_id = run_id
        self.interventions = interventions


class UnsettledBatchError(PravalError):
    """The provider may or may not have made a batch. Find out there, then call `settle_map_job`."""


class JobCancelledError(PravalError):
    """The row's map job was cancelled before the row was answered. `retry_errors=True` sends it."""


class StoreError(PravalError):
    """The run store failed, or refused what was asked of it."""


class NotFoundError(StoreError):
    """The store has no run or intervention with this id."""


class AlreadyDecidedError(StoreError):
    """The call no longer waits for this decision, since another came first."""


class RunBusyError(StoreError):
    """A live process holds the run."""


class CacheError(PravalError):
    """The file of a `Cache` cannot be opened, is damaged, or is not a cache."""


class CacheMissError(CacheError):
    """A `Cache` with `only=True` has no answer to the request, so nothing was sent."""


class ReefError(PravalError):
    """A message between agents was not sent, or not answered."""


class ReefTimeoutError(ReefError, TimeoutError):
    """No answer to a request came in time."""


class HandlerError(ReefError):
    """The handler of a request failed."""


class ToolError(Exception):
    """Raise this in a tool to tell the model what went wrong. Of other exceptions it sees only the type.

    Example:
        ```python
        def stock(sku: str) -> int:
            if sku not in shelves:
                raise ToolError("There is no such product.")
            return shelves[sku]
        ```
    """
