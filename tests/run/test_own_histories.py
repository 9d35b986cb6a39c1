"""No history that the runtime wrote is refused, whatever its models and tools did and wherever it goes."""

import re
from collections import deque
from dataclasses import replace
from functools import cache

import anyio
import pytest

from praval import Agent, ModelMessage
from praval.errors import (
    ConfigurationError,
    InterventionRequired,
    InvalidRequestError,
    PravalError,
    StoreError,
)
from praval.testing import Reply
from tests.support.generated import models
from tests.support.generated.conversations import TOOLS, conversations
from tests.support.generated.drawing import distinct_examples
from tests.support.generated.survey import Survey
from tests.support.strict import SERVICES

ANSWER = {"type": "object", "properties": {"lake": {"type": "string"}}, "required": ["lake"]}
DOWN = [Reply("Overloaded.", status=503)] * 2


@cache
def drawn():
    return distinct_examples(conversations(), sample=12, full=300)


class Player:
    """Plays one conversation, mostly on one service."""

    def __init__(self, survey, service, number, conversation, folder):
        self.survey = survey
        self.service = service
        self.number = number
        self.conversation = conversation
        self.file = folder / "history.json"
        self.store = folder / "runs.db"
        self.history = []

    async def play(self):
        for position, turn in enumerate(self.conversation.turns):
            if not await self.take_turn(turn, f"Question {position}?"):
                return

    def models_of(self, turn):
        """The model to ask, and its fallback if it has one."""
        if turn.elsewhere is None:
            first = models.pick(self.service, self.number + 1 if turn.another_model else self.number)
        else:
            first = self.model_anywhere(turn.elsewhere)
        return [first] if turn.fallback is None else [first, self.model_anywhere(turn.fallback)]

    def model_anywhere(self, pick):
        return models.pick(SERVICES[(pick + self.number) % len(SERVICES)], pick // 3 + self.number)

    def runtime_for(self, turn, first, fallback=None):
        """Also gives the mocks their replies."""
        options = {"store": self.store}
        if turn.reasoning or turn.wants_json:
            options["downgrade"] = ("drop", "emulate")
        mock = self.survey.mock(first, turn.account)
        if fallback is None:
            mock.replies = deque(turn.replies)
            return self.survey.runtime(first, turn.account, **options)
        mock.replies = deque([*turn.replies[: turn.fails_after], *DOWN])
        self.survey.mock(fallback, "spare").replies = deque(turn.replies[turn.fails_after :])
        spare = self.survey.runtime(fallback, "spare", **options)
        return self.survey.runtime(first, turn.account, fallbacks=[spare], **options)

    async def take_turn(self, turn, question):
        """Whether the conversation can go on."""
        asked = self.models_of(turn)
        if not all(map(models.always_takes_tools, asked)):
            # Such a model rightly refuses tools, but must still take a history in which others used them.
            turn = replace(turn, tools=(), replies=turn.replies[-1:], fails_after=0)
        runtime = self.runtime_for(turn, *asked)
        model = ", then ".join(asked)
        fields = {
            "tools": [TOOLS[name] for name in turn.tools],
            "reasoning": turn.reasoning,
            "max_tool_rounds": turn.max_tool_rounds,
        }
        if turn.wants_json:
            fields["response_schema"] = ANSWER
        example = {"history": self.history.copy(), "turn": turn}
        try:
            if self.conversation.through_agent:
                await self.ask_agent(runtime, turn, question, fields)
            else:
                await self.ask_runtime(runtime, turn, question, fields)
        except InvalidRequestError as error:
            without_particulars = re.sub(r"'[^']*'|\S*[\d:]\S*", "_", error.problems[0])
            self.survey.fault(
                f"refused before sending: {without_particulars[:60]}", model, example, str(error)
            )
            return False
        except (ConfigurationError, StoreError):
            raise
        except PravalError as error:
            if getattr(error, "status", None) == 503:
                self.survey.fault("the fallback was passed over", model, example, str(error))
            self.survey.counts[f"turns ending in {type(error).__name__}"] += 1
        else:
            self.survey.counts["turns answered"] += 1
        return not self.survey.note_refusals(example)

    async def ask_agent(self, runtime, turn, question, fields):
        agent = Agent("guide", runtime, system_message=turn.system)
        agent.history += self.history
        try:
            asking = (
                final_of(agent.astream(question, **fields))
                if turn.streamed
                else agent.agenerate(question, **fields)
            )
            await with_decisions(asking, agent, turn, fields)
        finally:
            if turn.afterwards == "trim":
                agent.trim(keep_turns=1)
            elif turn.afterwards == "reload":
                agent.save(self.file)
                agent.load(self.file)
            self.history = agent.history

    async def ask_runtime(self, runtime, turn, question, fields):
        asked = [*self.history, ModelMessage(role="user", content=question)]
        messages = [ModelMessage(role="system", content=turn.system), *asked] if turn.system else asked
        asking = (
            final_of(runtime.astream(messages, **fields))
            if turn.streamed
            else runtime.ainvoke(messages, **fields)
        )
        response = await with_decisions(asking, runtime, turn, fields)
        if response.finish_reason == "paused":
            return
        # Without tools of its own to run, the runtime leaves a model's calls for the caller to answer.
        answers = [ModelMessage(role="tool", tool_call_id=c.id, content="No.") for c in response.tool_calls]
        self.history = [*asked, *response.messages, *answers]
        if turn.afterwards == "reload":
            self.history = [ModelMessage.model_validate_json(each.model_dump_json()) for each in self.history]


async def final_of(stream):
    events = [event async for event in stream]
    return events[-1].response


async def with_decisions(asking, asked, turn, fields):
    """The response, after a person has decided about the first pause, if there is one and they do."""
    try:
        response = await asking
    except InterventionRequired as pause:
        response = pause.partial
    if response.finish_reason != "paused" or turn.decision is None:
        return response
    decide = asked.aapprove if turn.decision == "approve" else asked.areject
    for waiting in await asked.apending(response.run_id):
        await decide(waiting.id)
    unstored = {name: fields[name] for name in ("tools", "response_schema") if name in fields}
    return await asked.aresume(response.run_id, **unstored)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("service", SERVICES)
def test_conversations_never_wedge(service, tmp_path):
    survey = Survey()

    async def play_all():
        for number, conversation in enumerate(drawn()):
            await Player(survey, service, number, conversation, tmp_path).play()

    anyio.run(play_all)
    survey.conclude(f"{len(drawn())} conversations on {service}")
    assert survey.counts["turns answered"] >= len(drawn())
