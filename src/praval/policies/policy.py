"""What all policies have in common. Each wraps an adapter and is an adapter."""

import copy
from typing import Self

from praval.models import Adapter, ModelRequest
from praval.profiles.validation import Review
from praval.providers.adapter import AdapterSettings, BaseAdapter
from praval.providers.attempt import Items
from praval.providers.endpoint import Endpoint
from praval.providers.prepared import JobRequest, Prepared, TurnOptions
from praval.providers.registry import bridged
from praval.providers.timing import Deadline


class Policy(BaseAdapter):
    """Passes everything on. A policy overrides `send`, and `prepare` if it can refuse a request beforehand.

    It gets `ainvoke` and `astream` from its base, and so works alone around any adapter. A `send` must close
    the one below it, and give back what it holds in a `finally` that has no `await`: a cancel may come at
    any moment. The layers that every run passes close by hand, since `aclosing` in each adds 2% to a call.
    """

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = bridged(adapter)
        self.info = self.adapter.info

    def prepare(self, request: ModelRequest | JobRequest, options: TurnOptions) -> Prepared:
        return self.adapter.prepare(request, options)

    def send(self, prepared: Prepared, deadline: Deadline) -> Items:
        return self.adapter.send(prepared, deadline)

    def review(self, request: ModelRequest, options: TurnOptions) -> Review:
        return self.adapter.review(request, options)

    def configured(self, settings: AdapterSettings) -> Self:
        return self._around(self.adapter.configured(settings))

    def at(self, endpoint: Endpoint) -> Self:
        return self._around(self.adapter.at(endpoint))

    def for_jobs(self, model: str | None) -> Self:
        return self._around(self.adapter.for_jobs(model))

    async def wait_to_retry(self, seconds: float) -> None:
        await self.adapter.wait_to_retry(seconds)

    async def aclose(self) -> None:
        await self.adapter.aclose()

    def _around(self, adapter: BaseAdapter) -> Self:
        other = copy.copy(self)
        Policy.__init__(other, adapter)
        return other
