"""Both ends of a request to a served agent, whose turn then counts as a run inside the asker's tool."""

import os
import socket
from collections.abc import Sequence
from typing import Any, Protocol, Self

from praval._json import dumps
from praval._type_adapters import adapter_for
from praval.errors import InterventionRequired, PravalError, ReefError, ToolError
from praval.models import AttemptRecord, ModelResponse
from praval.policies.budget import Account
from praval.policies.budget.stored import StoredAccount
from praval.reef.answers import reply_for
from praval.reef.carrier import Answer, Carrier
from praval.reef.handlers import OnFailure, Subscriber
from praval.reef.spore import Spore
from praval.run.accounts import charge, own_accounts
from praval.run.nesting import OuterCall, outer_call
from praval.run.records import AttemptsAdded
from praval.runtime.model_runtime import ModelRuntime


class Servable(Protocol):
    """An `Agent`. Reef and agents do not import each other."""

    runtime: ModelRuntime

    @property
    def name(self) -> str: ...

    async def agenerate(self, message: str, /) -> ModelResponse: ...

    def without_history(self) -> Self: ...


class AgentSubscriber(Subscriber):
    """Each message is one turn of the agent, and the reply is its answer."""

    def __init__(self, agent: Servable, carrier: Carrier, on_failure: OnFailure | None) -> None:
        super().__init__(agent.name, self._take_turn, carrier, on_failure)
        self._agent = agent

    async def _take_turn(self, spore: Spore) -> Answer:
        asker = spore.sent_from if spore.reply_to else None
        if asker is not None and asker.state != "running":
            return {"error": "The call that asked is over."}
        outer_call.set(asker)
        # Always text. A list of messages from another agent could pose as a history, or as system text.
        said = spore.payload if isinstance(spore.payload, str) else dumps(spore.payload).decode()
        try:
            response = await self._agent_for(spore.sent_from).agenerate(said)
        except InterventionRequired as pause:
            if asker is None:
                raise
            return {"pause": pause}
        except PravalError:
            if asker is None or asker.state != "cut short":
                raise
            return {"error": "The call that asked is over."}
        if response.finish_reason != "stop":
            reason = f"It gave no whole answer: its turn ended with {response.finish_reason!r}."
            raise _NoWholeAnswer(reason, response)
        if not spore.reply_to:
            return {}
        try:
            return {**reply_for(response), **self._bill_for(spore, response)}
        except ReefError as error:
            raise _NoWholeAnswer(f"Its answer cannot be sent. {error}", response) from None

    def _agent_for(self, sender: OuterCall | None) -> Servable:
        """One tenant's run must neither read another's conversation nor add to it."""
        own_tenant = self._agent.runtime.assembly.store.tenant
        if sender is None or sender.nest.store.tenant == own_tenant:
            return self._agent
        if own_tenant is not None:
            raise ToolError("It works for another tenant.")
        stand_in = self._agent.without_history()
        stand_in.runtime = stand_in.runtime.with_options(tenant=sender.nest.store.tenant)
        return stand_in

    def answer_with(self, value: Any) -> Answer:
        answer: Answer = value
        return answer

    def details_of(self, spore: Spore, error: BaseException) -> Answer:
        partial = error.partial if isinstance(error, PravalError | _NoWholeAnswer) else None
        return self._bill_for(spore, partial) if partial else {}

    def _bill_for(self, spore: Spore, response: ModelResponse) -> Answer:
        """For a requester in another process. One in this process has counted the turn as it went."""
        if spore.sent_from is not None or not spore.reply_to:
            return {}
        assembly = self._agent.runtime.assembly
        charged = own_accounts(assembly.setup, assembly.store)
        return {
            "attempts": adapter_for(list[AttemptRecord]).dump_python(response.attempts, mode="json"),
            "charged": [_name_of(account) for account in charged],
        }


class _NoWholeAnswer(ToolError):
    """A cut or refused answer must not pass for a whole one."""

    def __init__(self, reason: str, response: ModelResponse) -> None:
        super().__init__(reason)
        self.partial = response


async def count_for(asker: OuterCall, answer: Answer) -> None:
    """Add what an agent in another process has used to the asker's run and budgets."""
    attempts: Sequence[AttemptRecord] = adapter_for(list[AttemptRecord]).validate_python(answer["attempts"])
    asker.nest.spent.append(AttemptsAdded(list(attempts)))
    await charge([one for one in asker.nest.accounts if _name_of(one) not in answer["charged"]], attempts)


def _name_of(account: Account) -> str:
    """Equal in two processes only if they count in the same place."""
    if isinstance(account, StoredAccount):
        return f"tenant {account.budget.per} {account.tenant}"
    return f"memory {socket.gethostname()} {os.getpid()} {id(account)}"
