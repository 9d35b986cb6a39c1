"""Where the runs of a runtime begin, for the runtime itself and for the agents that use it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from praval._portal import Latch
from praval.errors import InvalidRequestError
from praval.models import Compaction, ModelMessage, ModelRequest
from praval.models.any_hooks import AnyHooks
from praval.profiles import Explanation
from praval.providers.open_streams import bound
from praval.run.agent_link import AgentLink
from praval.run.assignment import assignment_for
from praval.run.driver import Driver
from praval.run.durable_run import DurableRun, is_durable
from praval.run.inner_run import InnerRun
from praval.run.nesting import current_outer_call
from praval.run.open_run import RunSettings
from praval.run.opening import NO_AGENT, open_new
from praval.run.prompts import digest_of
from praval.run.resuming import StoredRun, Takeover
from praval.runtime.assembly import Assembly
from praval.tools import ToolPolicy
from praval.tools.key_source import KeySource, key_source

Prompt = str | ModelRequest | Sequence[ModelMessage | Mapping[str, Any]]
"""A user's message, a whole request, or a list of messages. Keywords beside it set request fields."""


class Runs:
    """Makes drivers. None of this does I/O: a run begins when its driver is first read."""

    def __init__(
        self,
        assembly: Assembly,
        tool_policy: ToolPolicy,
        hooks: Iterable[AnyHooks],
        compaction: Compaction | None,
    ) -> None:
        self._assembly = assembly
        self.settings = RunSettings(
            assembly.setup, tool_policy, assembly.store, tuple(hooks), compaction, assembly.cache
        )

    def new(
        self, prompt: Prompt, fields: Mapping[str, Any], *, stream: bool, link: AgentLink | None = None
    ) -> Driver:
        """Raises `InvalidRequestError` if the model cannot be asked this."""
        request = self.request(prompt, fields)
        if (outer := current_outer_call()) is not None:
            return Driver(InnerRun.new(outer, self.settings, request, link, stream), link)
        if is_durable(request, link):
            return Driver(DurableRun(self.settings, request, link, stream=stream), link)
        return Driver(open_new(self.settings, request, link, stream=stream), link)

    def resumed(
        self, run_id: str, fields: Mapping[str, Any], *, stream: bool, link: AgentLink | None = None
    ) -> Driver:
        if (outer := current_outer_call()) is not None:
            return Driver(InnerRun.resumed(outer, self.settings, run_id, fields, link, stream), link)
        return Driver(StoredRun(self.settings, run_id, fields, link, stream=stream), link)

    def for_a_worker(self, prompt: Prompt, fields: Mapping[str, Any], link: AgentLink | None) -> DurableRun:
        """A run that is to be stored now, and advanced later. It is no part of any tool that asks for it."""
        request = self.request(prompt, fields)
        source = key_source.get()
        if source is not None:
            # It will count its keys apart from the other runs of this Reef handler, in a scope of its own.
            digest = digest_of(request, link.origin if link else NO_AGENT)
            source = KeySource(source.next_key(f"{self.settings.store.tenant} {request.run_id} {digest}"))
        with bound(key_source, source):
            return DurableRun(self.settings, request, link, stream=False)

    def taken_up(
        self, run_id: str, fields: Mapping[str, Any], link: AgentLink | None, takeover: Takeover, leave: Latch
    ) -> Driver:
        stored = StoredRun(self.settings, run_id, fields, link, stream=False, takeover=takeover)
        return Driver(stored, link, leave)

    def first_request(self, prompt: Prompt, fields: Mapping[str, Any]) -> ModelRequest:
        """What a new run would ask the model first, before hooks and compaction."""
        return assignment_for(self.request(prompt, fields), self.settings.tool_policy).request

    def explain(self, prompt: Prompt, fields: Mapping[str, Any], *, stream: bool) -> Explanation:
        """The model's profile, with what would be refused or changed in a new run."""
        review = self._assembly.route.review(self.first_request(prompt, fields), stream=stream)
        problems = (*review.invalid, *review.unsupported)
        return replace(review.profile, problems=problems, downgrades=tuple(review.downgrades))

    def request(self, prompt: Prompt, fields: Mapping[str, Any]) -> ModelRequest:
        if not isinstance(prompt, ModelRequest):
            request = ModelRequest(messages=prompt, **fields)
        elif fields:
            request = prompt.replace(**fields)
        else:
            request = prompt
        if request.cache and self._assembly.cache is None:
            raise InvalidRequestError(
                "cache=True needs a runtime with cache=Cache(path). For the provider's own cache of "
                "prompts, pass prompt_cache=True."
            )
        if request.provider_options:
            self._assembly.check_options(request.provider_options)
        return request
