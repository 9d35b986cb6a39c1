"""`Run`: a call in two steps, so that what it has done so far can be read after a cancel."""

from praval._forms import sync_form
from praval.models import ModelResponse
from praval.run.driver import Driver


class Run:
    """One request with all its rounds, which has been validated and not yet sent."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    @property
    def partial(self) -> ModelResponse:
        """The run so far. Its `messages` have one result for every call, so the next turn accepts them."""
        return self._driver.partial

    async def aresult(self) -> ModelResponse:
        """Run to the end. A pause raises `InterventionRequired`, so that it cannot pass for an answer."""
        return await self._driver.result()

    result = sync_form(aresult)
