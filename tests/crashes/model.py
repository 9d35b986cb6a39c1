"""A model that follows the plan in its prompt, and never says the same thing twice."""

import random
import re
import time
from dataclasses import dataclass
from itertools import count

from praval.models import ToolCall
from praval.testing import Reply
from tests.crashes.plans import calls_of, task_in
from tests.support.server import as_json
from tests.support.speakers import render
from tests.support.strict import Sent, broken_rules

_SECONDS_PER_WORD = 0.04


@dataclass(eq=False)
class Turn:
    """One request, and what became of its answer."""

    serial: int
    task: str
    step: int
    pid: int
    asked_at: float
    text: str
    history: list[tuple[str, str]]
    """The role and the text of each message in the request."""
    is_streaming: bool = True
    ended_at: float | None = None
    """When its last bytes went out, if the client stayed that long."""


def serial_in(text):
    """Which request a turn's text answers, or `None` if it is no turn's."""
    found = re.match(r"Turn (\d+):", text)
    return int(found[1]) if found else None


class MockModel:
    """A step for `Server`. A worker's key is its process id."""

    def __init__(self, seed):
        self._seed = seed
        self._serials = count(1)
        self.turns = []
        self.refused = []

    def streams_to(self, pid):
        return [turn for turn in self.turns if turn.is_streaming and turn.pid == pid]

    def __call__(self, request):
        body = request.json
        if broken := broken_rules(Sent("openai-chat", body["model"], body)):
            self.refused.append((broken, body["messages"]))
            return as_json({"error": {"message": f"The request breaks these rules: {broken}"}}, 400)
        history = [(message["role"], message.get("content") or "") for message in body["messages"]]
        task, plan, step = _place_of(history)
        serial = next(self._serials)
        pid = int(request.headers["authorization"].removeprefix("Bearer "))
        turn = Turn(serial, task, step, pid, time.time(), self._text_of(serial), history)
        self.turns.append(turn)

        calls = []
        for position, (label, tool, inner_plan) in enumerate(calls_of(task, plan, step)):
            arguments = {"label": label, "turn": serial}
            if inner_plan:
                arguments["plan"] = inner_plan
            calls.append(ToolCall(id=f"call_{serial}_{position}", name=tool, arguments=arguments))
        reply = Reply(turn.text, calls, delay=_SECONDS_PER_WORD)
        response = render(reply, request.path, body)
        if not body.get("stream"):  # That of an inner run, which must take as long, or no fault would hit it.
            response.chunks = [_SECONDS_PER_WORD * len(reply.pieces), *response.chunks]
        response.chunks = _watched(response.chunks, turn)
        return response

    def _text_of(self, serial):
        chance = random.Random(f"{self._seed} {serial}")
        words = [f"wörd{chance.randrange(10_000)}" for _ in range(chance.randint(3, 8))]
        return f"Turn {serial}: {' '.join(words)}."


def _place_of(history):
    """The name and the plan of the latest task, and the step that is asked for."""
    step = 1
    for role, text in reversed(history):
        if role == "assistant":
            step += 1
        elif role == "user" and (task := task_in(text)):
            return *task, step
    raise AssertionError(f"The request has no task: {history}")


def _watched(chunks, turn):
    """The server drops this as soon as the client hangs up."""
    try:
        yield from chunks[:-1]
        turn.is_streaming = False
        turn.ended_at = time.time()
        yield chunks[-1]
    finally:
        turn.is_streaming = False
