"""All that a worker's runs have alike, and that no store can hold: runtimes, tools, hooks and `deps`."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import anyio

from praval._concurrency import current_loop, in_thread, is_own_failure
from praval._portal import Latch
from praval.agent import Agent
from praval.agent.turn_maker import TurnMaker
from praval.conversations.conversation import Conversation
from praval.conversations.stored import StoredConversation
from praval.errors import ConfigurationError, HookError, InvalidRequestError
from praval.models import ModelRequest
from praval.models.names import checked_name
from praval.models.plain_arguments import require_flag
from praval.providers.option_secrets import holds_a_credential
from praval.run.assignment import assignment_for
from praval.run.driver import Driver
from praval.run.durable_run import DurableRun
from praval.run.line import RunLeft
from praval.run.resuming import Check, Takeover
from praval.run.state import RunState
from praval.runtime.local_tools import remember_types_of
from praval.runtime.model_runtime import ModelRuntime
from praval.store.log import RunName
from praval.tools import ToolPolicy

RuntimeFor = Callable[[str], ModelRuntime]

_CODE = ("tools", "hooks", "response_schema", "deps", "compaction")
_RESUME_FLAGS = ("accept_changed_tools", "accept_changed_hooks", "accept_changed_model")


class Recipe:
    """Makes the runs of one worker: those that it stores, and those that it takes up."""

    def __init__(
        self, served: ModelRuntime | Agent[Any], runtime_for: RuntimeFor | None, options: Mapping[str, Any]
    ) -> None:
        self.agent = served if isinstance(served, Agent) else None
        self.runtime = served.runtime if isinstance(served, Agent) else served
        self._runtime_for = runtime_for
        self._flags = {name: options[name] for name in _RESUME_FLAGS if name in options}
        self._fields = {name: value for name, value in options.items() if name not in _RESUME_FLAGS}
        for name, value in self._flags.items():
            require_flag(name, value)
        for name in ("messages", "run_id"):
            if name in options:
                raise ConfigurationError(f"A worker takes no `{name}`. Pass it to `start`, for one run.")
        checked = ModelRequest(messages="A mistake shows now, and not at the first run.", **self._fields)
        for name in self._fields.keys() & {"tools", "hooks"}:
            self._fields[name] = getattr(checked, name)  # They may have come as iterators.
        remember_types_of(self._fields.get("tools"))

    @property
    def metadata(self) -> Mapping[str, Any]:
        fields = self.agent.turn_maker.fields(self._fields) if self.agent else self._fields
        return fields.get("metadata") or {}

    def runtime_of(self, tenant: str | None) -> ModelRuntime:
        own = self.runtime.store_location
        if tenant is None or tenant == own.tenant:
            return self.runtime
        if own.tenant is not None:
            raise ConfigurationError("This worker's runtime has a tenant, and serves no other.")
        if self._runtime_for is None:
            return self.runtime.with_options(tenant=tenant)
        runtime = self._runtime_for(tenant)
        if not isinstance(runtime, ModelRuntime) or runtime.store_location.key != own.for_tenant(tenant).key:
            raise ConfigurationError(
                "runtime_for must give a runtime with that tenant and the worker's store, such as "
                "runtime.with_options(tenant=tenant, api_key=...)."
            )
        return runtime

    def new_run(
        self, runtime: ModelRuntime, prompt: Any, conversation: str | None, options: Mapping[str, Any]
    ) -> DurableRun:
        _require_storable(prompt, options)
        own_fields = prompt.model_fields_set if isinstance(prompt, ModelRequest) else ()
        fields = {name: value for name, value in self._fields.items() if name not in own_fields}
        fields |= options
        if self.agent is None:
            if conversation is not None:
                raise InvalidRequestError("A conversation needs an agent. Make the worker with one.")
            return runtime.runs.for_a_worker(prompt, fields, None)
        own = self.agent.turn_maker.conversation
        if conversation is None and isinstance(own, StoredConversation):
            conversation = own.name
        turns = self._turns(runtime, conversation)
        link, messages = turns.new(prompt, fields)
        return runtime.runs.for_a_worker(messages, turns.fields(fields), link)

    def driver_for(self, run: RunName, takeover: Takeover, leave: Latch) -> Driver:
        runtime = self.runtime_of(run.tenant)
        request = takeover.request
        # The run has its plain fields in the store, and those may be its own.
        given = {"tools", "hooks", "response_schema", "deps", *request.withheld}
        fields = {name: value for name, value in self._fields.items() if name in given}
        if _is_a_function(fields.get("deps")):
            make_deps = partial(
                _deps_unless_left, leave, fields["deps"], run.tenant, dict(request.metadata or {})
            )
            takeover = takeover._replace(make_deps=make_deps)
        if not request.has_tools and self._offers_tools(runtime):
            takeover = takeover._replace(check=partial(_refuse_a_first_step, takeover.check))
        conversation = request.origin.conversation_name
        link = None if self.agent is None else self._turns(runtime, conversation).resumed()
        return runtime.runs.taken_up(run.id, fields | self._flags, link, takeover, leave)

    def _offers_tools(self, runtime: ModelRuntime) -> bool:
        """A run keeps the tools that it was started with, so the model would answer without these."""
        if self._flags.get("accept_changed_tools"):
            return False
        tools = self._fields.get("tools", self.agent.tools if self.agent else ())
        policy = runtime.run_rules.tool_policy or ToolPolicy()
        permitted = assignment_for(ModelRequest(messages="Any", tools=tools), policy).request.tools
        return bool(permitted)

    def _turns(self, runtime: ModelRuntime, conversation: str | None) -> TurnMaker:
        assert self.agent is not None
        if conversation is None:
            return replace(self.agent.turn_maker, conversation=Conversation())
        stored = StoredConversation(runtime.store_location, checked_name("conversation", conversation))
        return replace(self.agent.turn_maker, conversation=stored)


def _require_storable(prompt: Any, options: Mapping[str, Any]) -> None:
    given = dict(prompt) if isinstance(prompt, ModelRequest) else {}
    given = {name: value for name, value in given.items() if name in prompt.model_fields_set} | dict(options)
    for name in _CODE:
        if name in given:
            raise InvalidRequestError(
                f"`{name}` cannot be stored with one run, for any worker to go on with. Pass it to Worker."
            )
    if holds_a_credential(given.get("provider_options")):
        raise InvalidRequestError(
            "These provider_options hold a credential, which is never stored. Pass them to Worker."
        )


def _refuse_a_first_step(check: Check, metadata: Mapping[str, Any] | None, state: RunState) -> None:
    check(metadata, state)
    if state.steps == 0:
        raise InvalidRequestError(
            "The run was started without tools, and this worker has some. Give all workers of one name the "
            "same tools, also those that only start runs, or pass accept_changed_tools=True."
        )


def _is_a_function(deps: object) -> bool:
    """Not just anything that can be called, since a factory of sessions is a common `deps`."""
    return inspect.isroutine(deps) or isinstance(deps, partial)


async def _deps_unless_left(leave: Latch, function: Callable[..., Any], *arguments: Any) -> Any:
    with anyio.CancelScope() as scope:
        leave.when_set(partial(current_loop().call_soon, scope.cancel))
        return await _deps_from(function, *arguments)
    raise RunLeft("The worker was leaving before the run could go on.")


async def _deps_from(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        if inspect.iscoroutinefunction(function):
            return await function(*arguments)
        value = await in_thread(function, *arguments)  # It may well ask a database.
        return await value if inspect.isawaitable(value) else value
    except BaseException as error:
        if not is_own_failure(error):
            raise
        raise HookError(f"The worker's deps function raised {type(error).__name__}.") from error
