"""`Run`: a request in two steps, so that what it has done so far can be read after a cancel."""

from typing import Generic

from praval._forms import sync_form
from praval.models import ModelResponse
from praval.models.response import Parsed
from praval.run.driver import Driver
from praval.runtime.steering import Steerable


class Run(Steerable, Generic[Parsed]):
    """One request with all its rounds, which `ModelRuntime.prepare` has validated and not yet sent.

    A cancel leaves `ainvoke` with no response to read. A run still has its `partial` then.

    Example:
        ```python
        run = runtime.prepare(history, tools=[stock])
        with anyio.move_on_after(30):
            await run.aresult()
        history += run.partial.messages
        ```
    """

    def __init__(self, driver: Driver) -> None:
        self.driver = driver

    @property
    def partial(self) -> ModelResponse:
        """The run so far. Its `messages` have one result for every call, so the next turn accepts them."""
        return self.driver.partial

    async def aresult(self) -> ModelResponse[Parsed]:
        """Send the request, and run it to its end. A run can be sent only once.

        Returns:
            What `invoke` would have returned.

        Raises:
            InterventionRequired: The run has paused for a person, which must not pass for an answer.
            PravalError: Any other error of `invoke`.

        Example:
            ```python
            response = await run.aresult()
            ```
        """
        return await self.driver.result()

    result = sync_form(aresult)
